//! What is kept of an attempt while it runs, so that no end of it loses more than its last seconds.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::tally::{Record, Series};

use crate::analyze::Evidence;
use crate::error::Error;
use crate::output::{Records, Store};

/// A server that breaks connections all the time has no checkpoint without. One this much newer
/// than the last sound one then counts all the same.
const LONGEST_LOSS_S: f64 = 30.0;

pub(crate) struct Kept<'a> {
    run: &'a mut Run,
    /// The cell's place in the result.
    index: usize,
    store: &'a Store,
    records: Option<Records>,
    /// At the latest checkpoint.
    signs: Signs,
    /// The latest checkpoint at which the server seemed well.
    sound: Option<(Cell, Series)>,
}

/// Counts that tell whether the server still serves.
#[derive(Clone, Copy, Default)]
struct Signs {
    last_token_ns: Option<u64>,
    broken_connections: u64,
}

impl<'a> Kept<'a> {
    pub(crate) fn new(
        run: &'a mut Run,
        index: usize,
        store: &'a Store,
        records: Option<Records>,
    ) -> Self {
        Self {
            run,
            index,
            store,
            records,
            signs: Signs::default(),
            sound: None,
        }
    }

    pub(crate) fn add_records(&mut self, agent: &str, records: &[Record]) {
        if let Some(file) = &mut self.records {
            file.write(agent, records);
        }
    }

    /// Saves the result with this partial cell in it.
    pub(crate) fn checkpoint(&mut self, cell: Cell, evidence: Evidence) -> Result<(), Error> {
        let cell = self.with_files(cell, &evidence.total)?;
        place(self.run, self.index, cell.clone());
        self.store.save(self.run)?;

        let signs = Signs {
            last_token_ns: evidence.total.last_token_ns,
            broken_connections: evidence.failures(Cause::Connect) + evidence.failures(Cause::Cut),
        };
        let still_serves =
            signs.last_token_ns > self.signs.last_token_ns && !evidence.saw_a_restart();
        let is_untroubled = signs.broken_connections == self.signs.broken_connections
            && !evidence.ends_in_silence();
        let sound_s = self
            .sound
            .as_ref()
            .and_then(|(sound, _)| sound.measured_s)
            .unwrap_or(0.0);
        let is_overdue = cell.measured_s > Some(sound_s + LONGEST_LOSS_S);
        if still_serves && cell.measured_s.is_some() && (is_untroubled || is_overdue) {
            self.sound = Some((cell, evidence.total));
        }
        self.signs = signs;
        Ok(())
    }

    /// The cell as it was before the server was lost, with its histograms.
    pub(crate) fn take_sound(&mut self) -> Option<(Cell, Series)> {
        self.sound.take()
    }

    /// Saves its histograms and its records, and names them in it.
    pub(crate) fn with_files(&mut self, mut cell: Cell, total: &Series) -> Result<Cell, Error> {
        if cell.measured_s.is_some() {
            cell.histograms = Some(self.store.save_histograms(self.index, &cell, total)?);
        }
        if let Some(records) = &mut self.records {
            cell.request_records = Some(self.store.save_records(self.index, &cell, records)?);
        }
        let checkpoint = &self.run.cells[self.index];
        if !cell.partial && checkpoint.partial && checkpoint.attempts == cell.attempts {
            self.store.remove_histograms(checkpoint);
        }
        Ok(cell)
    }
}

/// Puts a cell in its place. What an earlier attempt had left there is kept apart.
pub(crate) fn place(run: &mut Run, index: usize, cell: Cell) {
    let is_same_attempt = run.cells[index].attempts == cell.attempts;
    let replaced = std::mem::replace(&mut run.cells[index], cell);
    if replaced.partial && !is_same_attempt {
        run.partial_cells.push(replaced);
    }
}
