//! The cells of a mix or a file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tokenswarm_common::distribution::Distribution;
use tokenswarm_common::mix::{Class, Mix};
use tokenswarm_common::profile;
use tokenswarm_common::result::Cell;
use tokenswarm_common::units::{self, grouped, percent};

use super::cell_key::{CellKey, Fit, Load};
use super::cell_plan::Workload;
use super::grid;
use super::means::Means;
use super::rows::Rows;
use super::sessions::Plays;
use crate::error::Error;
use crate::settings::{CellSettings, Prefix, Settings};
use crate::target::Limits;

/// Where a run's requests come from, outside the speed matrix.
pub(super) enum Varied<'a> {
    /// With its means at each context, as far as they have been needed.
    Mix(&'a Mix, RefCell<BTreeMap<Option<u32>, Means>>),
    Rows(Arc<Rows>),
    Sessions(Arc<Plays>),
    /// Each cell has a mix of its own.
    Profile,
}

impl Varied<'_> {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Mix(mix, _) => &mix.name,
            Self::Rows(rows) => &rows.name,
            Self::Sessions(plays) => &plays.name,
            Self::Profile => profile::NAME,
        }
    }

    /// Every load at every context that was asked for, or else at the workload's own lengths.
    pub(super) fn cells(
        &self,
        loads: &[Load],
        settings: &Settings,
        limits: &Limits,
    ) -> Result<Vec<Cell>, Error> {
        let own_means = self.means(None, settings, limits);
        let contexts = grid::resolve(
            &settings.cells.contexts,
            limits,
            own_means.max_tokens() as u32,
        )?;
        let contexts: Vec<_> = if contexts.is_empty() {
            vec![None]
        } else {
            contexts.into_iter().map(Some).collect()
        };
        let asked_batches = &settings.cells.batch_sizes;
        let batch_sizes: Vec<_> =
            if asked_batches.is_empty() || matches!(self, Self::Rows(rows) if rows.are_batches) {
                vec![None]
            } else {
                grid::sorted(asked_batches.iter().copied())
                    .into_iter()
                    .map(Some)
                    .collect()
            };
        grid::require_few(
            contexts.len() * batch_sizes.len() * loads.len(),
            &settings.cells,
        )?;

        let mut once = Vec::new();
        for context in contexts {
            let (name, means) = match context {
                Some(tokens) => (
                    format!("{} {}", self.name(), units::tokens(tokens)),
                    self.means(context, settings, limits),
                ),
                None => (self.name().to_owned(), own_means),
            };
            let context_tokens = context.unwrap_or(means.prompt_tokens().round() as u32);
            let max_tokens = means.max_tokens().round() as u32;
            if matches!(self, Self::Mix(..)) {
                grid::require_new_prompts(context_tokens, &settings.cells)?;
            }
            let fit = fit(context, &means, &settings.cells, limits);
            for batch_size in batch_sizes.iter().copied() {
                let name =
                    batch_size.map_or(name.clone(), |inputs| format!("{name}, batch {inputs}"));
                for load in loads {
                    let key = CellKey {
                        workload_name: Some(name.clone()),
                        batch_size,
                        ..CellKey::new(*load, context_tokens, max_tokens)
                    };
                    once.push(key.listed(fit.clone()));
                }
            }
        }
        Ok(grid::repeated(&once, &settings.cells))
    }

    pub(super) fn workload(&self, key: &CellKey, settings: &CellSettings) -> Workload {
        match self {
            Self::Rows(rows) => Workload::Rows(rows.clone()),
            Self::Sessions(plays) => Workload::Sessions(plays.clone()),
            Self::Profile => {
                let name = key.workload_name.clone().unwrap_or_default();
                Workload::Mix {
                    classes: profile::mix(&name, key.context_tokens, key.max_tokens).classes,
                    name,
                }
            }
            Self::Mix(mix, _) => {
                let context = asked_context(key, settings);
                Workload::Mix {
                    name: key.workload_name.clone().unwrap_or_default(),
                    classes: overridden(mix, context, settings),
                }
            }
        }
    }

    pub(super) fn means_in(&self, key: &CellKey, settings: &Settings, limits: &Limits) -> Means {
        if matches!(self, Self::Profile) {
            let workload = self.workload(key, &settings.cells);
            return Means::of_mix(
                workload.classes(),
                limits.prompt_range(0),
                settings.workload.seed,
            );
        }
        self.means(asked_context(key, &settings.cells), settings, limits)
    }

    /// Of all its cells at this context.
    fn means(&self, context: Option<u32>, settings: &Settings, limits: &Limits) -> Means {
        match self {
            Self::Rows(rows) => rows.means,
            Self::Sessions(plays) => plays.means,
            Self::Profile => Means::default(),
            Self::Mix(mix, known) => *known.borrow_mut().entry(context).or_insert_with(|| {
                let range = limits.prompt_range(0);
                Means::of_mix(
                    &overridden(mix, context, &settings.cells),
                    range,
                    settings.workload.seed,
                )
            }),
        }
    }
}

/// None if the cell has the workload's own lengths.
fn asked_context(key: &CellKey, settings: &CellSettings) -> Option<u32> {
    (!settings.contexts.is_empty()).then_some(key.context_tokens)
}

/// The mix's classes, with the lengths and the prefix that the flags set.
fn overridden(mix: &Mix, context: Option<u32>, settings: &CellSettings) -> Vec<Class> {
    let mut classes = mix.classes.clone();
    for class in &mut classes {
        if let Some(tokens) = context {
            class.prompt = Distribution::Fixed(tokens.into());
        }
        if let Some(tokens) = settings.max_tokens {
            class.output = Distribution::Fixed(tokens.into());
        }
        class.images = class.images.with(settings.images);
        (class.prefix_tokens, class.prefix_share) = match settings.prefix {
            Prefix::Unique => continue,
            Prefix::Shared => (0, 1.0),
            Prefix::Tokens(tokens) => (tokens, 0.0),
            Prefix::Percent(percent) => (0, percent / 100.0),
        };
        class.groups = 1;
    }
    classes
}

/// Drawn lengths are shortened to fit the model, but a context that the user named is not.
fn fit(context: Option<u32>, means: &Means, settings: &CellSettings, limits: &Limits) -> Fit {
    let Some(limit) = limits.longest_input().or(limits.context) else {
        return Fit::Whole;
    };
    if let Some(context) = context {
        let need = match limits.longest_input() {
            Some(_) => context,
            None => context + settings.max_tokens.unwrap_or(1),
        };
        if need > limit {
            return Fit::OverContext(format!(
                "Needs {} tokens, and the model takes {}.",
                grouped(need),
                grouped(limit)
            ));
        }
    }
    if means.fitted_share() > 0.0 {
        return Fit::Shortened(format!(
            "{} of the sessions are shortened to fit the model's {} tokens.",
            percent(means.fitted_share()),
            grouped(limit)
        ));
    }
    Fit::Whole
}
