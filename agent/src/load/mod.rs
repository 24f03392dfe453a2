//! Drives one attempt's streams and measures them.

pub(crate) mod attempt;
mod book;
pub(crate) mod clock;
mod exchange;
pub(crate) mod feed;
mod flight;
mod ledger;
mod pool;
mod pulse;
mod rest;
mod sample;
mod schedule;
mod slot;
mod stream;
#[cfg(test)]
mod tests;
mod thread;
mod worker;
