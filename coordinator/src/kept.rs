//! What is kept of an attempt while it runs, so that no end of it loses more than its last seconds.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Check, Outcome, Run};
use tokenswarm_common::tally::{Record, Series};

use crate::analyze::Evidence;
use crate::error::Error;
use crate::output::{Records, Store};

/// A server that fails requests all the time has no checkpoint without. One this much newer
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
    failed: u64,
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

    /// Saves the result with this partial cell in it, or with an earlier one if the server is lost.
    pub(crate) fn checkpoint(&mut self, cell: Cell, evidence: Evidence) -> Result<(), Error> {
        let signs = Signs {
            last_token_ns: evidence.total.last_token_ns,
            failed: evidence.counts.all_failed,
        };
        let earlier = std::mem::replace(&mut self.signs, signs);
        let has_new_tokens = signs.last_token_ns > earlier.last_token_ns;
        let is_troubled = signs.failed > earlier.failed || evidence.ends_in_silence();
        let loss = if evidence.saw_a_restart() {
            Some("the server restarted during the cell. Look at its log.")
        } else if is_troubled && !has_new_tokens {
            Some("the server stopped answering during the cell. Look at its log.")
        } else {
            None
        };

        if let Some(loss) = loss {
            let ending = Check::new(CheckId::Server, Outcome::Fail, loss.into());
            if let Some((sound, total)) = self.sound_before(ending, &cell) {
                return self.save(sound, &total);
            }
        }
        self.save(cell.clone(), &evidence.total)?;

        let sound_s = self
            .sound
            .as_ref()
            .and_then(|(sound, _)| sound.measured_s)
            .unwrap_or(0.0);
        let is_overdue = cell.measured_s > Some(sound_s + LONGEST_LOSS_S);
        if has_new_tokens
            && loss.is_none()
            && cell.measured_s.is_some()
            && (!is_troubled || is_overdue)
        {
            self.sound = Some((cell, evidence.total));
        }
        Ok(())
    }

    fn save(&mut self, cell: Cell, total: &Series) -> Result<(), Error> {
        let cell = self.with_files(cell, total)?;
        place(self.run, self.index, cell);
        self.store.save(self.run)
    }

    /// The cell as it was before this ending, with its histograms. Its timeline and its stages are
    /// the `latest` cell's, so that they show what came after.
    pub(crate) fn sound_before(&self, ending: Check, latest: &Cell) -> Option<(Cell, Series)> {
        let (mut sound, total) = self.sound.clone()?;
        sound.checks.retain(|check| check.name != ending.name);
        sound.checks.push(ending);
        if !latest.timeline.is_empty() {
            sound.timeline.clone_from(&latest.timeline);
            sound.stages.clone_from(&latest.stages);
            sound.slo_missed_in.clone_from(&latest.slo_missed_in);
        }
        Some((sound, total))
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
