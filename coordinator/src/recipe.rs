//! What a cell is meant to be, and the load that makes it so.

use std::time::Duration;

use tokenswarm_common::result::{Cell, Phase, Workload};
use tokenswarm_common::seed::mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::{SECOND, nanos};
use tokenswarm_proto::v1::{Prompts, Recipe};

use crate::attempt::{Load, Timing};
use crate::estimate::{PREFILL_BUDGET, PREFILL_SAMPLES};
use crate::evidence::Intent;
use crate::script::Script;
use crate::settings::Length;
use crate::site::Site;

/// All that a run's cells have in common.
pub(crate) struct Cookbook<'a> {
    pub(crate) workload: Workload,
    pub(crate) script: Option<Script<'a>>,
}

/// What a cell needs to know of the others.
#[derive(Clone, Copy)]
pub(crate) struct Brief {
    pub(crate) length: Length,
    /// A guess at the seconds to prefill one prompt.
    pub(crate) prefill_s: f64,
    /// No load of this run has gone before.
    pub(crate) is_first: bool,
}

impl Cookbook<'_> {
    pub(crate) fn prepare(&self, site: &Site, cell: &Cell, brief: Brief) -> (Intent, Load) {
        let (matrix, mut intent) = (&site.settings.matrix, self.intent(site, cell));
        let (traffic, longest) = self
            .script
            .as_ref()
            .map(|script| script.traffic(cell, intent.template_tokens))
            .unzip();
        let classes = traffic.iter().flat_map(|traffic| &traffic.classes);
        intent.classes = classes.clone().map(|class| class.name.clone()).collect();
        intent.has_pauses = classes.clone().any(|class| class.think.is_some());
        let remembered = self
            .script
            .as_ref()
            .filter(|script| script.is_real_text() && !site.can_forget());
        let is_first = brief.is_first && cell.attempts <= 1;
        intent.unseen_rows = remembered
            .and_then(|script| script.rows.as_ref())
            .map(|rows| if is_first { rows.count } else { 0 });

        // The last stream waits for every other's prefill, at a CPU's 20 tokens a second if nothing better is known.
        let prompt_s = (brief.prefill_s * 10.0).max(f64::from(intent.prompt_tokens) / 20.0);
        let prompts_s =
            (f64::from(intent.streams) * prompt_s).max(f64::from(longest.unwrap_or(0)) / 20.0);
        let timeout = matrix
            .timeout
            .unwrap_or(Duration::from_secs_f64(60.0 + prompts_s.min(3600.0)));
        let cold_salt = (!intent.is_warm).then(|| fastrand::u64(..));
        // Outside the matrix, even what prompts share is new in each attempt, so that every cell begins alike.
        let place = cold_salt
            .filter(|_| traffic.is_some())
            .unwrap_or(cell.context_tokens.into());
        let mut recipe = Recipe {
            prompts: Some(Prompts {
                calibration: Some(site.calibration.clone()),
                tokens: intent.prompt_tokens,
                shared_tokens: intent.shared_tokens,
                seed: mix(&[
                    self.workload.seed,
                    self.workload.salt.into(),
                    place,
                    cell.repeat.into(),
                ]),
                cold_salt,
            }),
            max_tokens: cell.max_tokens,
            force_length: !matrix.respect_eos || intent.is_prefill,
            fleet_slots: intent.streams,
            timeout_ns: nanos(timeout),
            traced_slots: site.settings.traced_streams,
            tokens_per_chunk: intent.server.tokens_per_chunk.unwrap_or(1.0),
            hidden_tokens_per_chunk: intent.server.hidden_tokens_per_chunk,
            traffic,
            limits: matrix.slo.as_ref().map(Slo::limits).unwrap_or_default(),
            keep_records: site.settings.saves_requests,
            ..Recipe::default()
        };
        let rows = self.script.as_ref().and_then(|script| script.rows.clone());
        let (patience_s, whole_s) = (timeout.as_secs() as u32 + 10, |time: Duration| {
            time.as_secs_f64().ceil() as u32
        });
        let timing = match (cell.phase, brief.length) {
            (Phase::Prefill, _) => {
                (recipe.sessions, recipe.last_send_ns) = (PREFILL_SAMPLES, nanos(PREFILL_BUDGET));
                Timing::Whole
            }
            (Phase::Replay, _) => {
                recipe.sessions = rows.as_ref().map_or(0, |rows| rows.count);
                Timing::Whole
            }
            (_, Length::Requests(count)) => {
                recipe.sessions = count;
                Timing::Whole
            }
            (Phase::Rate, Length::Timed { duration, warmup }) => Timing::Built {
                start_s: warmup.map(whole_s),
                length_ns: nanos(duration),
                stretches: matrix.stretches,
                patience_s: patience_s.max(300),
            },
            (
                _,
                Length::Timed {
                    duration,
                    warmup: Some(warmup),
                },
            ) => Timing::Fixed {
                start_s: whole_s(warmup),
                length_ns: nanos(duration),
            },
            (
                _,
                Length::Timed {
                    duration,
                    warmup: None,
                },
            ) => {
                recipe.deadline_ns = u64::from(patience_s + 30) * SECOND + nanos(duration);
                let ramp_s = if intent.is_warm {
                    4
                } else {
                    4 + (brief.prefill_s * 2.0).min(3600.0) as u32
                };
                Timing::Steady {
                    length_ns: nanos(duration),
                    ramp_s,
                    patience_s,
                }
            }
        };
        let slo = matrix.slo.as_ref().filter(|_| matrix.search.is_some());
        let hopeless_beyond = slo.map(|slo| slo.0.iter().map(|clause| 1.0 - clause.share).sum());
        let load = Load {
            recipe,
            timing,
            is_watched: !intent.is_prefill,
            rows,
            hopeless_beyond,
        };
        (intent, load)
    }

    fn intent(&self, site: &Site, cell: &Cell) -> Intent {
        let (matrix, limits, first) = (&site.settings.matrix, site.limits(), &site.replicas[0]);
        let (is_prefill, is_varied) = (cell.phase == Phase::Prefill, self.script.is_some());
        let thinking = self
            .workload
            .extra_body
            .as_ref()
            .and_then(|body| body.get("chat_template_kwargs"));
        let mut server = first.server.clone();
        server.is_balanced = site
            .replicas
            .iter()
            .any(|replica| replica.server.is_balanced);
        let trials = site
            .replicas
            .iter()
            .map(|replica| &replica.server)
            .filter(|server| server.tokens_per_chunk.is_some());
        server.tokens_per_chunk = mean(trials.clone().filter_map(|server| server.tokens_per_chunk));
        server.hidden_tokens_per_chunk =
            mean(trials.map(|server| server.hidden_tokens_per_chunk)).unwrap_or(0.0);
        Intent {
            is_prefill,
            is_varied,
            is_open: cell.phase.is_open(),
            has_own_cap: matrix.max_in_flight.is_some(),
            streams: cell.streams(),
            prompt_tokens: limits.prompt_tokens(cell),
            shared_tokens: if is_prefill || is_varied {
                0
            } else {
                matrix.prefix.tokens_of(cell.context_tokens)
            },
            template_tokens: site.least_tokens(),
            max_tokens: cell.max_tokens,
            is_warm: !is_prefill && !is_varied && !matrix.is_cold,
            respects_eos: matrix.respect_eos,
            wants_no_thinking: thinking.is_some_and(|switches| {
                switches["enable_thinking"] == false || switches["thinking"] == false
            }),
            running_limit: limits.running,
            chunk_sizes: site
                .replicas
                .iter()
                .map(|replica| replica.server.tokens_per_chunk.unwrap_or(1.0))
                .collect(),
            replicas: site
                .replicas
                .iter()
                .map(|replica| replica.name.clone())
                .collect(),
            slo: matrix.slo.clone(),
            server,
            ..Intent::default()
        }
    }
}
