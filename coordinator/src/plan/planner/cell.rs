//! What one cell sends, and when it ends.

use std::time::Duration;

use tokenswarm_common::result::{CacheMode, Cell, Phase};
use tokenswarm_common::seed::mix;
use tokenswarm_common::stages::Stages;

use crate::experiment::{Experiment, Loads};
use crate::plan::cell_key::{CellKey, Load};
use crate::plan::cell_plan::{CellPlan, End, PREFILL_BUDGET, Rules, Shown, Timed, Workload};
use crate::plan::estimate::{self};
use crate::plan::means::Means;
use crate::plan::profile;
use crate::plan::{matrix, reuse};
use crate::settings::{Length, Prefix};

use super::Planner;

/// A quick prefill row takes enough samples for a gate to tell a few percent. A slow one takes one.
const PREFILL_END: End = End::Samples {
    most: 32,
    budget: PREFILL_BUDGET,
};

impl Planner<'_> {
    /// Each stream repeats a prompt of its own.
    fn is_private_and_warm(&self) -> bool {
        let settings = &self.settings.cells;
        self.varied.is_none()
            && settings.cache == CacheMode::Warm
            && settings.prefix == Prefix::Unique
    }

    pub(super) fn reuses_prefill(&self) -> bool {
        self.is_private_and_warm() && self.settings.cells.has_new_prompts
    }

    pub(super) fn plan(&self, cell: &Cell, all: &[Cell]) -> CellPlan {
        let settings = &self.settings.cells;
        let key = CellKey::of(cell);
        let workload = match &self.varied {
            Some(varied) => varied.workload(&key, self.settings, &self.limits),
            None => Workload::Fixed {
                shared_tokens: matrix::shared_tokens(&key, settings),
                cache: if key.load == Load::Prefill {
                    CacheMode::Cold
                } else {
                    settings.cache
                },
            },
        };
        let prompt_tokens = matrix::prompt_tokens(&key, &self.limits);
        let means = match &self.varied {
            Some(varied) => varied.means_in(&key, self.settings, &self.limits),
            None => Means::of_one_size(prompt_tokens, key.max_tokens),
        };
        // Under speculation the text decides the speed, so each row draws its own.
        let extends = settings.precision.is_some()
            && self.is_private_and_warm()
            && !self.limits.speculates
            && cell.phase == Phase::Decode;
        CellPlan {
            classes: self
                .varied
                .as_ref()
                .map(|varied| varied.classes(&key, self.settings, &self.limits))
                .unwrap_or_default(),
            neighbour: reuse::neighbour(cell, all).filter(|_| self.is_private_and_warm()),
            primes_its_row: self.reuses_prefill() && reuse::primes_its_row(cell, all),
            text_row: if extends {
                reuse::extended_row(cell, all)
            } else {
                key.context_tokens
            },
            load: key.load,
            workload,
            end: self.end(&key),
            context_tokens: key.context_tokens,
            max_tokens: key.max_tokens,
            prompt_tokens,
            means,
            batch_size: key.batch_size,
            neighbours_prefill_s: estimate::by_neighbours(all, key.context_tokens),
            repeat: key.repeat,
            confirms: key.confirms,
            rules: self.rules(&key),
            shown: Shown::default(),
            draw_seed: self.draw_seed(&key),
            prefill_s: estimate::prefill_s(all, key.context_tokens)
                * f64::from(key.batch_size.unwrap_or(1)),
        }
    }

    fn end(&self, key: &CellKey) -> End {
        match (key.load, self.settings.cells.length) {
            _ if self.is_profile() => End::Requests(profile::requests(key, self.replicas())),
            (Load::Prefill, _) => PREFILL_END,
            (Load::Stages { .. }, _) => End::After(Timed {
                duration: self.stages().length(),
                warmup: Some(Duration::ZERO),
                may_stretch: false,
            }),
            (Load::Replay { .. }, _) => {
                End::Requests(self.rows().map_or(0, |rows| rows.spool.count))
            }
            (Load::Streams(_) | Load::Rate(_), Length::Requests(count)) => End::Requests(count),
            (Load::Streams(_) | Load::Rate(_), Length::Timed { duration, warmup }) => {
                End::After(Timed {
                    duration: duration.unwrap_or(Length::USUAL_DURATION),
                    warmup,
                    may_stretch: duration.is_none(),
                })
            }
        }
    }

    /// Empty unless the run has them.
    fn stages(&self) -> Stages {
        match self.experiment {
            Experiment::Cells {
                loads: Loads::Stages(stages),
                ..
            } => stages.clone(),
            _ => Stages::default(),
        }
    }

    pub(super) fn rules(&self, key: &CellKey) -> Rules {
        let is_probe = matches!(self.experiment, Experiment::Search(search) if !search.is_baseline(key.to_cell().load()));
        let mix = self.experiment.mix().filter(|mix| mix.has_tenants());
        let settings = &self.settings.cells;
        Rules {
            task: self.limits.api.task(),
            has_whole_replies: self.limits.has_whole_replies,
            slo: mix.map_or(settings.slo.clone(), |mix| {
                mix.all_clauses(settings.slo.as_ref())
            }),
            has_tenants: mix.is_some(),
            is_probe,
            runs_on: (key.confirms || !is_probe)
                && matches!(settings.length, Length::Timed { duration: None, .. }),
            respects_eos: settings.respect_eos,
            precision: settings.precision,
            is_thinking_off: self.settings.target.turns_thinking_off(),
            takes_any_replies: settings.takes_any_replies,
            cuts_text: self.settings.text.is_some(),
            abandon_share: settings.abandon_share,
            timeout: settings.timeout,
            stages: self.stages(),
            gaps: settings.gaps,
            max_in_flight: settings.max_in_flight,
        }
    }

    /// Cells share one draw of lengths and times, so that they differ only in their load. A repeat
    /// gets its own, and so does each probe of a search, or all would share one draw's luck.
    fn draw_seed(&self, key: &CellKey) -> u64 {
        let seed = self.settings.workload.seed;
        if matches!(self.experiment, Experiment::Search(_)) {
            mix(&[seed, key.to_cell().load().to_bits(), key.confirms.into()])
        } else if key.repeat > 0 {
            mix(&[seed, key.repeat.into()])
        } else {
            seed
        }
    }
}
