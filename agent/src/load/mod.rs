//! Drives one attempt's streams and measures them. All times here are nanoseconds since the
//! attempt's start, unless their type says otherwise.
//!
//! `attempt` starts the load threads, and `feed` makes their sessions ahead of time. A thread
//! (`worker`) runs a `closed_loop` or an `open_loop`. Both send through `stream`, the one request
//! loop, in which an `exchange` is one request and its reply. What it reads goes into
//! `thread_stats`.

pub(crate) mod attempt;
mod backoff;
mod cap;
mod checkpoint;
mod chunk_sizes;
mod class_stats;
pub(crate) mod clock;
mod closed_loop;
mod exchange;
pub(crate) mod feed;
mod lag_monitor;
mod moments;
mod open_loop;
mod open_request;
mod play;
mod pool;
pub mod rehearsal;
mod reporter;
mod sample;
mod served;
mod staggered;
mod stream;
#[cfg(test)]
mod tests;
mod thread;
mod thread_stats;
mod timeout;
mod wake_batching;
mod worker;
