//! Sends the reference load between a run's cells, and carries what it shows into their intervals.

use std::time::Duration;

use tokenswarm_common::result::{Run, Stability};
use tokenswarm_decide::intervals::{add_pass, settle};

use crate::cell::CellRunner;
use crate::error::Error;
use crate::execute::Site;
use crate::plan::Reference;

/// Up to this many passes, each revises every cell. Later ones change the spread ever less.
const REVISING_PASSES: usize = 64;

pub(crate) struct Passes {
    /// None if the run has none.
    reference: Option<Reference>,
    began: Duration,
    spent: Duration,
}

impl Passes {
    pub(crate) fn new(reference: Option<Reference>, site: &impl Site) -> Self {
        Self {
            reference,
            began: site.now(),
            spent: Duration::ZERO,
        }
    }

    /// `is_needed` before the first cell and after the last. In between, a pass is sent only if
    /// there is time for it.
    pub(crate) async fn send(
        &mut self,
        runner: &mut CellRunner<'_, impl Site>,
        run: &mut Run,
        is_needed: bool,
    ) -> Result<(), Error> {
        let asked = runner.site.now();
        let for_cells = asked.saturating_sub(self.began + self.spent);
        // What ended a cell before its time would end a pass too.
        let is_due = (is_needed || Reference::is_due(self.spent, for_cells))
            && !run.cells.iter().any(|cell| cell.partial);
        let Some(Reference { plan }) = self.reference.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        let shown = runner.pass(plan).await?;
        self.spent += runner.site.now().saturating_sub(asked);
        let Some((reads_per_s, pass)) = shown else {
            return Ok(());
        };

        let stability = run.stability.get_or_insert_with(|| Stability {
            load: plan.to_cell().label(),
            max_tokens: plan.max_tokens,
            ..Stability::default()
        });
        add_pass(stability, reads_per_s, pass);
        let passes = stability.values.len();
        if is_needed || passes <= REVISING_PASSES || passes.is_power_of_two() {
            settle(run, |_| true);
        }
        Ok(())
    }
}
