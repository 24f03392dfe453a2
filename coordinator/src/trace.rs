//! A trace's rows on the run's clock.

use tokenswarm_proto::v1::Session;

use crate::settings::Replay;

/// Puts the first row at the start, and the others after it at the replay's speed.
#[derive(Default)]
pub(crate) struct Timeline {
    origin: Option<u64>,
    /// Rows that share a time, until the next time is known.
    burst: Vec<Session>,
    last_step: u64,
}

impl Timeline {
    /// A trace that has one time throughout needn't fit in memory.
    const LONGEST_BURST: usize = 100_000;

    pub(crate) fn place(&mut self, replay: Replay, row: Option<Session>, made: &mut Vec<Session>) {
        if let Some(at) = self.burst.first().map(|first| first.at_ns)
            && (!replay.spreads
                || self.burst.len() == Self::LONGEST_BURST
                || row.as_ref().is_none_or(|row| row.at_ns > at))
        {
            self.last_step = row.as_ref().map_or(self.last_step, |row| row.at_ns - at);
            let (since, step) = (
                at - *self.origin.get_or_insert(at),
                self.last_step / self.burst.len() as u64,
            );
            made.extend((0..).zip(self.burst.drain(..)).map(|(place, row)| Session {
                at_ns: ((since + place * step) as f64 / replay.speed) as u64,
                ..row
            }));
        }
        self.burst.extend(row);
    }
}
