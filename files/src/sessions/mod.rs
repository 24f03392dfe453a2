//! Recordings of agents' sessions. Each format's reader tells a `Recorder` of its requests.

mod bailian;
mod claude_code;
mod messages;
mod mlperf;
mod mooncake;
mod otel;
mod overlap;
mod read;
mod recorder;
mod rows;
mod summary;
#[cfg(test)]
mod tests;
mod tracelab;
mod weka;

pub use mooncake::RowPrompts;
#[cfg(any(test, fuzzing))]
pub(crate) use read::fuzz;
pub use read::{read_sessions, session_format};
pub use recorder::Recording;
pub use summary::{SessionFormat, SessionSummary};
