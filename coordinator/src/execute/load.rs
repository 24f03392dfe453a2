//! From a cell's plan to the load that the fleet is given.

use std::sync::Arc;
use std::time::Duration;

use tokenswarm_common::protocol::{Density, Lengths, Prompts, Recipe, Requests, Source, Traffic};
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::traffic::{Arrivals, PromptRange, Session};

use super::attempt::Terms;
use super::precision::Precision;
use super::probe_end::ProbeEnd;
use super::run_on::RunOn;
use super::warmup::WindowRule;
use crate::fleet::Supply;
use crate::plan::{CellPlan, End, Load, Playlist, Regime, Workload, guessed_pace};
use crate::target::Deployment;

/// Without `--timeout`, a token is awaited for this long, plus the time for the prefills that may
/// come before it.
const BASE_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_PREFILL_WAIT_S: f64 = 3600.0;
/// A reply that isn't streamed is also awaited for this long for each of its tokens.
const SLOWEST_TOKEN_S: f64 = 0.5;
/// A prefill is allowed this many times its estimate, and no less than a CPU would take.
const PREFILL_ALLOWANCE: f64 = 10.0;
pub(crate) const CPU_PREFILL_TOKENS_PER_S: f64 = 20.0;

/// With a cell's context and repeat, these decide its prompts' text. A resumed run has those that
/// it began with.
#[derive(Clone, Copy)]
pub(crate) struct PromptSeed {
    pub(crate) seed: u64,
    pub(crate) salt: u32,
}

/// Some load for the whole fleet.
pub(crate) struct FleetLoad {
    pub(super) recipe: Recipe,
    pub(super) width: Width,
    pub(super) window: WindowRule,
    /// Read the server's metrics and its GPUs each second.
    pub(super) is_watched: bool,
    pub(super) rows: Option<Supply>,
    /// What must be in the server's cache before the load begins, a session for each stream.
    pub(super) priming_rows: Option<Supply>,
    /// Ends the window early once a probe is lost.
    pub(super) probe_end: Option<ProbeEnd>,
    /// Ends the window early once the figure is exact enough.
    pub(super) precision: Option<Precision>,
    pub(super) run_on: Option<RunOn>,
    /// When each stage begins, if there are any.
    pub(super) stage_starts_s: Vec<u32>,
}

/// How many requests may be open at once.
#[derive(Clone, Copy)]
pub(super) enum Width {
    /// A closed loop's.
    Streams(u32),
    /// An open loop's cap. Without one, it is what the agents can carry.
    InFlight(Option<u32>),
}

impl FleetLoad {
    pub(super) fn terms(&self) -> Terms {
        let streams = match self.width {
            Width::Streams(streams) => Some(streams),
            Width::InFlight(_) => None,
        };
        Terms {
            rule: self.window,
            streams,
            probe_end: self.probe_end.clone(),
            precision: self.precision.clone(),
            run_on: self.run_on.clone(),
            stage_starts_s: self.stage_starts_s.clone(),
        }
    }

    /// Each call gives a cold cell new prompts.
    pub(super) fn of(plan: &CellPlan, deployment: &Deployment, seed: PromptSeed) -> Self {
        let rules = &plan.rules;
        let range = deployment
            .limits()
            .prompt_range(deployment.calibration.least_tokens());
        let requests = requests(plan, range);
        let timeout = timeout(plan);
        let window = WindowRule::of(plan, timeout);
        let (sessions, last_send) = match plan.end {
            End::After(_) => (None, None),
            End::Requests(count) => (Some(count), None),
            // Its one prompt is new only once.
            End::Samples { .. } if plan.primes_its_row => (Some(1), None),
            End::Samples { most, budget } => (Some(most), Some(budget)),
        };
        let recipe = Recipe {
            requests,
            prompts: prompts(plan, deployment, seed),
            force_length: !rules.respects_eos || plan.regime() == Regime::Prefill,
            sessions,
            last_send,
            deadline: window.deadline(),
            timeout,
            density: deployment.facts().density.unwrap_or(Density::ONE),
            limits: rules.slo.as_ref().map(Slo::limits).unwrap_or_default(),
            traced_slots: deployment.settings.traced_streams,
            keep_records: deployment.settings.saves_requests,
            // A warm stream repeats its first request, so that can't be cut short.
            staggers: matches!(plan.regime(), Regime::SteadyClosed | Regime::Sessions)
                && !plan.workload.is_warm(),
            batch_size: plan.inputs(),
            abandon_share: rules.abandon_share,
            least_output: deployment.limits().least_output,
            checkpoints: plan.has_checkpoints(),
        };

        let width = if plan.load.is_open() {
            Width::InFlight(rules.max_in_flight)
        } else {
            Width::Streams(plan.load.streams())
        };
        let (rows, priming_rows) = supplies(plan, deployment);

        Self {
            recipe,
            width,
            window,
            is_watched: plan.regime() != Regime::Prefill,
            rows,
            priming_rows,
            probe_end: ProbeEnd::of(plan),
            run_on: RunOn::of(plan),
            precision: Precision::of(plan, &deployment.facts()),
            stage_starts_s: rules.stages.ramps().map(|ramp| ramp.start_s).collect(),
        }
    }
}

/// Of the load, and of its priming.
fn supplies(plan: &CellPlan, deployment: &Deployment) -> (Option<Supply>, Option<Supply>) {
    let plays = match &plan.workload {
        Workload::Fixed { .. } | Workload::Mix { .. } => return (None, None),
        Workload::Rows(rows) => return (Some(Supply::File(rows.spool.clone())), None),
        Workload::Sessions(plays) => plays.clone(),
    };

    let pace = guessed_pace(plan, deployment.limits().token_time);
    let list = if plan.regime() == Regime::Sessions {
        Playlist::steady(plays, pace, plan.load.streams(), plan.draw_seed)
    } else {
        Playlist::from_the_beginning(plays, pace)
    };
    let supply = |session: fn(&Playlist, u64) -> Session| {
        let list = list.clone();
        Supply::Plays(Arc::new(move |index| session(&list, index)))
    };
    (
        Some(supply(Playlist::play)),
        (plan.regime() == Regime::Sessions).then(|| supply(Playlist::priming)),
    )
}

fn requests(plan: &CellPlan, range: PromptRange) -> Requests {
    let source = match &plan.workload {
        Workload::Fixed { shared_tokens, .. } => {
            let lengths = Lengths {
                prompt: plan.prompt_tokens,
                shared: *shared_tokens,
                output: plan.max_tokens,
            };
            return Requests::Fixed(lengths);
        }
        Workload::Mix { classes, .. } => Source::Mix(classes.clone()),
        Workload::Sessions(_) => Source::Rows {
            classes: sessions::CLASSES.len() as u32,
        },
        Workload::Rows(rows) => Source::Rows {
            classes: rows.classes.len() as u32,
        },
    };
    let means = plan.means;
    let stages = plan.rules.stages.divided_by(means.turns());
    let arrivals = match plan.load {
        Load::Prefill | Load::Streams(_) => None,
        // A rate is of requests, and a conversation has several.
        Load::Rate(rate) => Some(Arrivals::Rate {
            sessions_per_s: rate / means.turns(),
            gaps: plan.rules.gaps,
        }),
        Load::Stages { .. } => Some(Arrivals::Rate {
            sessions_per_s: stages.peak_rate(),
            gaps: plan.rules.gaps,
        }),
        Load::Replay { .. } => Some(Arrivals::Recorded),
    };
    Requests::Varied(Traffic {
        source,
        arrivals,
        seed: plan.draw_seed,
        range,
        stages,
    })
}

fn prompts(plan: &CellPlan, deployment: &Deployment, seed: PromptSeed) -> Prompts {
    let cold_salt = (!plan.workload.is_warm() && !plan.primes_its_row).then(|| fastrand::u64(..));
    // The cells of a matrix's row share their prompts. Outside the matrix, even what prompts share
    // is new in each attempt, so that every cell begins alike.
    let row = match cold_salt {
        Some(salt) if plan.workload.is_varied() => salt,
        _ => plan.text_row.into(),
    };
    Prompts {
        calibration: deployment.calibration.clone(),
        model_calibrations: deployment.models.calibrations.clone(),
        seed: mix(&[seed.seed, seed.salt.into(), row, plan.repeat.into()]),
        cold_salt,
        first_marked_lap: None,
        has_codes: deployment.settings.cells.verifies,
    }
}

/// How long a token is awaited. The last stream waits for every other's prefill.
pub(crate) fn timeout(plan: &CellPlan) -> Duration {
    if let Some(timeout) = plan.rules.timeout {
        return timeout;
    }
    let longest_prompt = if plan.workload.is_varied() {
        plan.means.longest_prompt
    } else {
        plan.prompt_tokens
    };
    let on_a_cpu_s =
        |tokens: u32| f64::from(tokens) * f64::from(plan.inputs()) / CPU_PREFILL_TOKENS_PER_S;
    let one_prompt_s = (plan.prefill_s * PREFILL_ALLOWANCE).max(on_a_cpu_s(plan.prompt_tokens));
    let all_prompts_s =
        (f64::from(plan.load.streams()) * one_prompt_s).max(on_a_cpu_s(longest_prompt));
    let reply_s = if plan.rules.has_whole_replies {
        f64::from(plan.means.longest_reply) * SLOWEST_TOKEN_S
    } else {
        0.0
    };
    BASE_TIMEOUT + Duration::from_secs_f64((all_prompts_s + reply_s).min(LONGEST_PREFILL_WAIT_S))
}
