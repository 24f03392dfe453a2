//! What the trusted cells of our own results show.

use tokenswarm_common::api::Task;
use tokenswarm_common::cause::Cause;
use tokenswarm_common::check::CheckId;
use tokenswarm_common::distribution::Distribution;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::profile;
use tokenswarm_common::result::{Cell, Cluster, Phase, Run, Statistic, Summary, UNIQUE_PREFIX};
use tokenswarm_common::traffic::Gaps;
use tokenswarm_stats::mean;

use crate::evidence::{Evidence, Observation};
use crate::outcome::{Extent, Figures};
use crate::table::steady_state_with;
use crate::traffic::{Intensity, Workload};

/// So many sessions stand for a steady-state cell's, and no more are simulated of a whole run.
const SAMPLE: u64 = 1000;
const MOST_SESSIONS: u64 = 5000;
/// A file's lengths are taken to vary within this share of their mean.
const FILE_SPREAD: f64 = 0.5;
/// A cell shows whether the server caches if this share of its prompts could be.
const TELLING_SHARE: f64 = 0.1;
/// Replies that are shorter than this share of their cap stopped by themselves.
const FULL_LENGTH: f64 = 0.95;

/// An engine's KV cache varies by less than this between its starts, as a logarithm.
const SAME_SIZE: f64 = 0.05;

impl Evidence {
    /// Each result comes with its name. They must be of one deployment.
    pub fn of_runs(runs: &[(&str, &Run)]) -> Result<Self, String> {
        let (first_name, first) = runs.first().ok_or("give a result")?;

        let identity = |run: &Run| {
            (
                run.target.engine.clone(),
                run.target.model.clone(),
                run.replica_count(),
                run.setup.meta.get("gpu").cloned(),
            )
        };
        let mut evidence = Self::about(first);
        let mut output_shares = Vec::new();
        for (name, run) in runs {
            if identity(run) != identity(first) || are_set_up_apart(run, first) {
                return Err(format!(
                    "{name} is of another deployment than {first_name}. `tokenswarm compare` \
                     shows what differs"
                ));
            }
            if let Some(what) = beyond_the_model(run) {
                return Err(format!(
                    "{name} measured {what}, which the model doesn't describe. `tokenswarm \
                     profile` measures what it needs"
                ));
            }
            evidence.simulated |= run.target.simulated;
            for cell in run
                .current_cells()
                .filter(|cell| is_sound(cell) && cell.failures.is_empty())
            {
                evidence.add(cell, run, &mut output_shares);
            }
        }
        evidence.sheds_past = sheds_past(
            runs.iter().flat_map(|(_, run)| run.current_cells()),
            evidence.replicas,
        );
        evidence.output_share = mean(output_shares).filter(|share| *share < FULL_LENGTH);
        Ok(evidence)
    }

    /// What a run's server told of itself, without any cell.
    pub(crate) fn about(run: &Run) -> Self {
        let replicas = run.replica_count();
        let urls_each = run.target.replicas.len().max(1) as f64 / f64::from(replicas);
        // Behind a balancer that lists no workers, what one replica tells may be its own or all of theirs.
        let is_of_all = urls_each == 1.0
            || run
                .target
                .workers
                .is_some_and(|count| count.serving == replicas);
        let flag = |names: [&str; 2]| {
            names
                .iter()
                .find_map(|name| run.setup.server_flags.get(*name)?.parse().ok())
                .filter(|number: &f64| *number >= 1.0)
        };
        let first = run.target.replicas.first();
        Self {
            replicas,
            kv_tokens: run
                .target
                .kv_capacity_tokens
                .filter(|_| is_of_all)
                .map(|tokens| tokens as f64 / f64::from(replicas)),
            running: first
                .and_then(|replica| replica.running_limit)
                .map(|limit| f64::from(limit) * urls_each)
                .or(flag(["max_num_seqs", "max_running_requests"]))
                .filter(|_| is_of_all),
            are_dealt_by_us: urls_each == 1.0 && replicas > 1,
            block_tokens: first
                .and_then(|replica| replica.cache_block_tokens)
                .map(f64::from),
            budget: flag(["max_num_batched_tokens", "chunked_prefill_size"]),
            context_limit: run.target.max_context_tokens,
            ..Self::default()
        }
    }

    fn add(&mut self, cell: &Cell, run: &Run, output_shares: &mut Vec<f64>) {
        self.speculates |= cell.speculation().is_some();
        self.has_made_up_text |= !run.workload.own_text;
        if run.is_warm(cell) {
            if cell.has_passed(CheckId::Cache) {
                self.caches = Some(true);
            }
            return self.observations.extend(of_warm(cell));
        }
        let Some(mut observation) = of_new_requests(cell, run) else {
            return;
        };
        let mut workload = observation.workload;
        if let Some(tokens) = cell
            .output_tokens_mean
            .filter(|_| !cell.has_passed(CheckId::OutputSize) && classes(cell, run).is_some())
        {
            let share = tokens / workload.output_tokens();
            output_shares.push(share);
            workload = workload.with_outputs(share);
        }
        let reusable = workload.reusable_share();
        if reusable >= TELLING_SHARE {
            // Without the server's word, such a cell's prefill is unknown.
            let Some(cached) = cell.cached_share else {
                return;
            };
            // Behind a balancer, each replica must compute a text once, and may seldom meet it again.
            let apart = if self.are_dealt_by_us {
                1.0
            } else {
                f64::from(self.replicas)
            };
            let has_met_again = cell
                .requests
                .is_some_and(|requests| requests.started as f64 > apart);
            if cached > reusable / apart / 2.0 {
                self.caches = Some(true);
            } else if has_met_again {
                self.caches.get_or_insert(false);
            }
            if cached < reusable / 2.0 || apart > 1.0 {
                workload = workload.cached(cached);
            }
        }
        observation.workload = workload;
        self.observations.push(observation);
    }
}

/// The most requests that a replica held on average in any cell. None if no cell had requests refused.
fn sheds_past<'a>(cells: impl Iterator<Item = &'a Cell>, replicas: u32) -> Option<f64> {
    // By Little's law.
    let held = |cell: &&Cell| {
        Some(cell.requests_per_s? * cell.raw_time(Metric::Latency, Statistic::Mean)? / 1000.0)
    };
    let (refusing, others): (Vec<_>, Vec<_>) = cells.partition(|cell| {
        cell.failures
            .iter()
            .any(|failure| failure.cause() == Cause::Refused)
    });
    let unrefused = others.iter().filter_map(held).fold(1.0, f64::max);
    let most = refusing
        .iter()
        .map(|cell| held(cell).unwrap_or(0.0).max(unrefused))
        .reduce(f64::max)?;
    Some((most / f64::from(replicas)).round().max(1.0))
}

/// It was measured truly, on workers that were alike and shared the load.
pub(crate) fn is_sound(cell: &Cell) -> bool {
    let is_even = |cluster: &Cluster| {
        cluster.changes.is_empty() && cluster.slow.is_empty() && !cluster.uneven
    };
    cell.status.is_trusted()
        && !cell.has_fault(CheckId::Quota)
        && cell.cluster.as_ref().is_none_or(is_even)
}

pub(crate) fn beyond_the_model(run: &Run) -> Option<&'static str> {
    let workload = &run.workload;
    if run.is_unchecked() {
        Some("a load that can't be checked")
    } else if workload.task() != Task::Generate || workload.whole_replies {
        Some("replies that aren't streamed text")
    } else if run.target.workers.is_some_and(|count| count.prefill > 0) {
        Some("prefill and decode apart")
    } else if run.has_tenants() {
        Some("classes with settings of their own")
    } else if workload.sessions {
        Some("agents' sessions")
    } else if workload.asked.contains_key("abandon") {
        Some("clients that hang up")
    } else if workload.asked.contains_key("images") {
        Some("images")
    } else {
        None
    }
}

/// By what both of them tell.
fn are_set_up_apart(one: &Run, other: &Run) -> bool {
    let differ = |size: fn(&Run) -> Option<f64>| {
        size(one)
            .zip(size(other))
            .is_some_and(|(one, other)| (one / other).ln().abs() > SAME_SIZE)
    };
    let [flags, others] = [one, other].map(|run| &run.setup.server_flags);
    differ(|run| run.setup.gpus_per_replica)
        || differ(|run| Some(run.target.kv_capacity_tokens? as f64))
        || !flags.is_empty() && !others.is_empty() && flags != others
}

/// Its streams decode in step, so one wave with the same mean context stands for it.
fn of_warm(cell: &Cell) -> Option<Observation> {
    let prompt = f64::from(cell.context_tokens);
    let tpot_p50 = Some(cell.tpot_ms.as_ref()?.p50?);
    let workload =
        Workload::one_size(prompt, 2.0 * (cell.mean_warm_context()? - prompt).max(1.0)).cached(1.0);
    (!cell.has_fault(CheckId::Queue)).then(|| Observation {
        workload,
        load: Intensity::Streams(cell.streams()),
        extent: Extent::Whole(cell.streams() as usize),
        seen: Figures {
            tpot_p50,
            ..Figures::default()
        },
        replayed: None,
    })
}

fn of_new_requests(cell: &Cell, run: &Run) -> Option<Observation> {
    let reported =
        |times: Option<&Summary>, statistic| times?.get(statistic).filter(|time| *time > 0.0);
    let seen = Figures {
        throughput: cell
            .output_tokens_per_s
            .filter(|_| cell.phase == Phase::Decode),
        ttft_mean: reported(cell.users_ttft(), Statistic::Mean)
            .filter(|_| cell.phase != Phase::Prefill),
        ttft_p50: reported(cell.users_ttft(), Statistic::P50),
        ttft_p99: None,
        cached_share: None,
        tpot_mean: reported(cell.tpot_ms.as_ref(), Statistic::Mean),
        tpot_p50: reported(cell.tpot_ms.as_ref(), Statistic::P50),
    };
    let load = match cell.phase {
        Phase::Prefill | Phase::Decode => Intensity::Streams(cell.streams()),
        Phase::Rate if cell.kept_up() => Intensity::Rate(
            cell.offered_requests_per_s
                .unwrap_or(cell.load())
                .max(f64::EPSILON),
            run.workload.gaps().unwrap_or(Gaps::POISSON),
        ),
        Phase::Rate | Phase::Replay => return None,
    };
    let sent = cell.requests?.started.clamp(2, MOST_SESSIONS);
    let (extent, count) = match cell.warmup_s {
        Some(_) => (
            steady_state_with(cell.active_requests_mean?.max(cell.streams().into())),
            SAMPLE,
        ),
        None => {
            let count = run.workload.requests.unwrap_or(sent).min(sent).max(2);
            (Extent::Whole(count as usize), count)
        }
    };
    let means = || {
        Some(
            Workload::one_size(
                cell.prompt_tokens_mean?,
                cell.output_tokens_mean.unwrap_or(cell.max_tokens.into()),
            )
            .cached(cell.cached_share.unwrap_or(0.0)),
        )
    };
    let workload = match classes(cell, run) {
        Some(mix) => Workload::drawn(
            &mix.classes,
            run.target.max_context_tokens,
            run.workload.seed,
            0..count,
        ),
        None if cell.workload.is_some() => means()?.spread(FILE_SPREAD),
        None => means()?,
    };
    Some(Observation {
        workload,
        load,
        extent,
        seen,
        replayed: None,
    })
}

/// None for the matrix and for a file.
fn classes(cell: &Cell, run: &Run) -> Option<Mix> {
    let asked = &run.workload.asked;
    if run.is_profile() {
        return Some(profile::mix(
            cell.workload.as_deref()?,
            cell.context_tokens,
            cell.max_tokens,
        ));
    }
    let mut mix = Mix::parse(asked.get("workload")?.as_str()?).ok()?;
    for class in &mut mix.classes {
        if asked.contains_key("contexts") {
            class.prompt = Distribution::Fixed(cell.context_tokens.into());
        }
        if asked.contains_key("max-tokens") {
            class.output = Distribution::Fixed(cell.max_tokens.into());
        }
        if run.workload.prefix != UNIQUE_PREFIX {
            (class.prefix_tokens, class.prefix_share) = (0, cell.cached_share?);
        }
    }
    Some(mix)
}
