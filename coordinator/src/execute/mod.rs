//! One attempt at a cell: prime the cache, start the agents together, decide the window, and gather
//! what they and the server say.

mod attempt;
mod drive;
mod executor;
mod load;
mod observed;
mod priming;
mod start;
#[cfg(test)]
mod tests;
mod warmup;
mod watch;

pub(crate) use executor::{Aftermath, Executor};
pub(crate) use load::{CPU_PREFILL_TOKENS_PER_S, PromptSeed};
pub(crate) use observed::{Measured, Observed, Part, Readings, Sampled};
