//! One attempt at a cell: prime the cache, start the agents together, decide the window, and gather
//! what they and the server say.

mod attempt;
mod checkpoints;
mod drive;
mod ended;
mod executor;
mod forecast;
mod idle;
mod load;
mod observed;
mod precision;
mod priming;
mod probe_end;
mod rehearsal;
mod run_on;
mod site;
mod slices;
mod start;
#[cfg(test)]
mod tests;
mod timeline;
mod unseen;
mod warmup;
mod watch;
mod worker_log;

pub(crate) use executor::{Aftermath, Executor};
pub(crate) use forecast::Forecast;
pub(crate) use load::{CPU_PREFILL_TOKENS_PER_S, PromptSeed, timeout};
pub(crate) use observed::{Measured, Observed, Part, Readings, Sampled};
pub(crate) use rehearsal::Rehearsal;
pub use rehearsal::Testbed;
pub(crate) use site::{RealSite, Site};
pub(crate) use timeline::Timeline;
pub(crate) use warmup::LONGEST_WARMUP_S;
pub(crate) use worker_log::{Bins, Change, Replied, Replier, Stretch};
