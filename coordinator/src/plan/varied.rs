//! The cells of a mix or a file.

use std::cell::RefCell;
use std::sync::Arc;

use tokenswarm_common::distribution::Distribution;
use tokenswarm_common::mix::{Class, Mix};
use tokenswarm_common::profile;
use tokenswarm_common::result::Cell;
use tokenswarm_common::units::{self, grouped, percent};

use super::cell_key::{CellKey, Fit, Load};
use super::cell_plan::Workload;
use super::classes::{self, ClassPlan};
use super::grid;
use super::means::Means;
use super::rows::Rows;
use super::sessions::Plays;
use crate::error::Error;
use crate::settings::{CellSettings, Prefix, Settings};
use crate::target::Limits;

/// Where a run's requests come from, outside the speed matrix.
pub(super) enum Varied<'a> {
    /// With the means of any classes of which they have been needed.
    Mix(&'a Mix, RefCell<Vec<(Vec<Class>, Means)>>),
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
                    once.push(Cell {
                        has_tenants: matches!(self, Self::Mix(mix, _) if mix.has_tenants()),
                        ..key.listed(fit.clone())
                    });
                }
            }
        }
        Ok(grid::repeated(&once, &settings.cells))
    }

    pub(super) fn workload(&self, key: &CellKey, settings: &Settings, limits: &Limits) -> Workload {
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
                let mut classes =
                    overridden(mix, asked_context(key, &settings.cells), &settings.cells);
                if mix.has_tenants() {
                    let means = self.means_of_each(&classes, settings, limits);
                    classes::weigh_by_rates(&mut classes, &means, key.load);
                    for class in &mut classes {
                        class.slo = class.slo.take().or(settings.cells.slo.clone());
                    }
                }
                Workload::Mix {
                    name: key.workload_name.clone().unwrap_or_default(),
                    classes,
                }
            }
        }
    }

    /// Empty unless it is a mix whose classes get figures of their own.
    pub(super) fn classes(
        &self,
        key: &CellKey,
        settings: &Settings,
        limits: &Limits,
    ) -> Vec<ClassPlan> {
        let workload = self.workload(key, settings, limits);
        let classes = workload.classes();
        if classes.len() < 2 && classes.iter().all(|class| class.slo.is_none()) {
            return Vec::new();
        }
        classes::plans(
            classes,
            &self.means_of_each(classes, settings, limits),
            settings.cells.slo.as_ref(),
        )
    }

    pub(super) fn means_in(&self, key: &CellKey, settings: &Settings, limits: &Limits) -> Means {
        match self.workload(key, settings, limits).classes() {
            [] => self.means(None, settings, limits),
            classes => self.means_of(classes, settings, limits),
        }
    }

    fn means_of_each(&self, classes: &[Class], settings: &Settings, limits: &Limits) -> Vec<Means> {
        let alone = |class: &Class| {
            self.means_of(
                &[Class {
                    weight: 1.0,
                    ..class.clone()
                }],
                settings,
                limits,
            )
        };
        classes.iter().map(alone).collect()
    }

    fn means_of(&self, classes: &[Class], settings: &Settings, limits: &Limits) -> Means {
        let draw = || Means::of_mix(classes, limits.prompt_range(0), settings.workload.seed);
        let Self::Mix(_, known) = self else {
            return draw();
        };
        let mut known = known.borrow_mut();
        if let Some((_, means)) = known.iter().find(|(theirs, _)| theirs == classes) {
            return *means;
        }
        let means = draw();
        known.push((classes.into(), means));
        means
    }

    /// Of all its cells at this context.
    fn means(&self, context: Option<u32>, settings: &Settings, limits: &Limits) -> Means {
        match self {
            Self::Rows(rows) => rows.means,
            Self::Sessions(plays) => plays.means,
            Self::Profile => Means::default(),
            Self::Mix(mix, _) => {
                self.means_of(&overridden(mix, context, &settings.cells), settings, limits)
            }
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
