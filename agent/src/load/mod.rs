//! Drives one attempt's streams and measures them.

pub(crate) mod attempt;
pub(crate) mod clock;
mod ledger;
mod pulse;
mod sample;
mod slot;
#[cfg(test)]
mod tests;
mod thread;
