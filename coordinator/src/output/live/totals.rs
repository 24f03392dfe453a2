//! All that the cells' agents have sent since this process started, merged.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Status};
use tokenswarm_common::tally::{Health, Interval, Merge, Second, Series};

use crate::progress::Progress;

#[derive(Default)]
pub(super) struct Totals {
    pub(super) running: Option<Cell>,
    pub(super) cells: BTreeMap<Status, u64>,
    /// Without its seconds.
    pub(super) series: Series,
    pub(super) agents: BTreeMap<String, AgentTotals>,
}

#[derive(Default)]
pub(super) struct AgentTotals {
    pub(super) seconds: Second,
    /// Its lag is that of the last interval alone.
    pub(super) health: Health,
    pub(super) late_chunks: u64,
}

impl Totals {
    pub(super) fn add(&mut self, progress: Progress) {
        match progress {
            Progress::Planned { run, .. } | Progress::Ended { run, .. } => {
                self.running = None;
                self.cells.clear();
                for cell in &run.cells {
                    *self.cells.entry(cell.status).or_default() += 1;
                }
            }
            Progress::Began { cell, .. } => self.running = Some(cell.clone()),
            Progress::Interval { agent, interval } => self.add_interval(agent, interval),
            Progress::Stage(_) | Progress::Speed(_) | Progress::Waiting(_) => {}
        }
    }

    fn add_interval(&mut self, agent: &str, interval: &Interval) {
        let mut series = Series::total(interval.series.values());
        let agent = self.agents.entry(agent.into()).or_default();
        agent.seconds.merge(&Second::total(series.seconds.values()));
        agent.late_chunks += series.counts.map_or(0, |counts| counts.late_chunks);
        agent.health.lag = None;
        agent
            .health
            .merge(&interval.health.clone().unwrap_or_default());
        series.seconds.clear();
        self.series.merge(&series);
    }
}
