//! Workers that are slower than their load explains.
//!
//! Beside prefill, a step has a fixed part, and one that grows at most in proportion to the streams and
//! their contexts. So a peer's step bounds what a worker of its kind takes under another load. Only
//! peers that did about as much work count, since little is known of a far greater load.

use tokenswarm_common::units::{figure, seconds};
use tokenswarm_stats::median;

use super::member::Member;
use crate::analyze::evidence::Evidence;

pub(super) const MOST_NAMED: usize = 4;
/// GPUs of one kind differ by less than this factor.
const SLOW: f64 = 1.3;
/// A peer did at least this share of the worker's work.
const LIKE_WORK: f64 = 0.67;
/// The work that a window shows may be off by this factor.
const WORK_ERROR: f64 = 1.1;
const MOST_PREFILL_SHARE: f64 = 0.95;
const LEAST_STEPS: f64 = 50.0;
/// A whole reply's time also holds its prefill, which differs from one to the next.
const LEAST_WHOLE_REPLIES: u64 = 30;
/// A gauge that is read once a second tells a worker's time only once it sums to this many seconds.
const LEAST_RUNNING_S: f64 = 30.0;

pub(super) struct Slow {
    pub(super) name: String,
    step_s: f64,
    peers_step_s: f64,
}

impl Slow {
    pub(super) fn tell(&self) -> String {
        format!(
            "Worker {} is slower than its load explains: a step takes {} ms, and the others' {} ms. Compare its GPUs and launch flags with theirs.",
            self.name,
            figure(1000.0 * self.step_s),
            figure(1000.0 * self.peers_step_s)
        )
    }
}

/// A worker's speed, and what it carried.
#[derive(Clone, Copy)]
struct Load {
    step_s: f64,
    /// Those that were decoding, on average.
    streams: f64,
    /// Of a stream, on average.
    context: f64,
    steps: f64,
    new_prompt_tokens: f64,
    /// Of its time, at the speed of the quickest prefill that any worker showed.
    prefill_share: f64,
}

impl Load {
    fn of(member: &Member, evidence: &Evidence) -> Option<Self> {
        member.tokens?;
        let load = match member.replied {
            Some(replied) => {
                let work = &replied.work;
                let time_s = seconds(work.steps_ns);
                if evidence.has_whole_replies() && work.requests < LEAST_WHOLE_REPLIES {
                    return None;
                }
                Self {
                    step_s: time_s / work.steps as f64,
                    streams: time_s / evidence.length_s(),
                    context: work.context_seconds / time_s,
                    steps: work.steps as f64,
                    prefill_share: 0.0,
                    new_prompt_tokens: work.new_prompt_tokens as f64,
                }
            }
            None => {
                let metrics = &member.metrics;
                let time_s = metrics
                    .running
                    .filter(|time_s| *time_s >= LEAST_RUNNING_S)?;
                let is_live = evidence
                    .readings
                    .during
                    .iter()
                    .all(|reading| !reading.value.output_counted_at_end);
                let steps =
                    metrics.tokens.filter(|_| is_live)? - metrics.accepted_tokens.unwrap_or(0.0);
                Self {
                    step_s: time_s / steps,
                    streams: time_s / metrics.seconds,
                    context: metrics.kv_usage.map_or(1.0, |usage| usage / time_s),
                    steps,
                    prefill_share: 0.0,
                    new_prompt_tokens: metrics.prompt_tokens.unwrap_or(0.0)
                        - metrics.cached_tokens.unwrap_or(0.0),
                }
            }
        };
        let prefill_s = load.new_prompt_tokens
            * seconds(evidence.total.shortest_prefill_ns_a_token.unwrap_or(0));
        // The gauge also counts requests that are being prefilled.
        let is_mostly_prefill = member.replied.is_none() && prefill_s > evidence.length_s() / 2.0;
        (load.steps >= LEAST_STEPS && load.step_s > 0.0 && !is_mostly_prefill).then_some(Self {
            // One prompt more or less is chance.
            new_prompt_tokens: load.new_prompt_tokens + evidence.prompt_tokens(),
            prefill_share: (prefill_s / evidence.length_s()).min(MOST_PREFILL_SHARE),
            ..load
        })
    }

    fn did_about_as_much_as(&self, other: &Self) -> bool {
        self.steps >= LIKE_WORK * other.steps
            && self.new_prompt_tokens >= LIKE_WORK * other.new_prompt_tokens
    }

    /// The longest step that this worker would take under the other's load.
    fn step_under(&self, other: &Self, fixed_s: f64) -> f64 {
        let context = (other.context / self.context).max(1.0);
        let decode_s = self.step_s * (1.0 - self.prefill_share);
        let fixed_s = fixed_s.min(decode_s);
        let streams = other.streams.max(1.0) / self.streams.max(1.0);
        let by_streams = (fixed_s + (decode_s - fixed_s) * (context * streams).max(1.0))
            / (1.0 - other.prefill_share.max(self.prefill_share));
        // A slow worker gathers streams because it is slow. But by Little's law, the part of its time
        // that isn't fixed grows only with the work that it gets done.
        let decoding =
            (decode_s - fixed_s) / self.step_s * (context * other.steps / self.steps).max(1.0);
        let busy_share = WORK_ERROR * (decoding + other.prefill_share.max(self.prefill_share));
        if busy_share < 1.0 {
            by_streams.min(fixed_s / (1.0 - busy_share))
        } else {
            by_streams
        }
    }
}

/// The slowest first.
pub(super) fn find(evidence: &Evidence, members: &[Member]) -> Vec<Slow> {
    let loads = Vec::from_iter(
        members
            .iter()
            .filter_map(|member| Some((&member.name, Load::of(member, evidence)?))),
    );
    let unloaded_s = evidence
        .server
        .token_time
        .map_or(0.0, |time| time.as_secs_f64());
    let mut slow = Vec::new();
    for (name, load) in &loads {
        let peers = || {
            loads
                .iter()
                .filter(|(other, peer)| other != name && peer.did_about_as_much_as(load))
                .map(|(_, peer)| peer)
        };
        let explained_s = median(peers().map(|peer| peer.step_under(load, unloaded_s)));
        if explained_s.is_some_and(|explained_s| load.step_s > SLOW * explained_s) {
            slow.push(Slow {
                name: (*name).clone(),
                step_s: load.step_s,
                peers_step_s: median(peers().map(|peer| peer.step_s)).unwrap_or_default(),
            });
        }
    }
    slow.sort_by(|a, b| b.step_s.total_cmp(&a.step_s));
    slow
}
