//! Shows a run's progress: a bar on a terminal, plain lines elsewhere.

use std::time::{Duration, Instant};

use tokenswarm_common::units::{grouped, rough_time};
use tokenswarm_coordinator::{Progress, Stage};

use crate::console::Console;

pub(crate) struct Display<'a> {
    console: &'a Console,
    began: Instant,
    ends: Instant,
    cell: String,
    stage: Stage,
    speed: Option<u64>,
    /// Its number of cells isn't known.
    is_search: bool,
}

impl<'a> Display<'a> {
    pub(crate) fn new(console: &'a Console) -> Self {
        Self {
            console,
            began: Instant::now(),
            ends: Instant::now(),
            cell: String::new(),
            stage: Stage::Starting,
            speed: None,
            is_search: false,
        }
    }

    pub(crate) fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Planned { run, estimate } => {
                self.is_search = run.is_search();
                tokenswarm_report::opening_summary(run, estimate)
                    .into_iter()
                    .for_each(|line| self.console.line(line))
            }
            Progress::Ended { cell, .. } => tokenswarm_report::cell_summary(cell)
                .into_iter()
                .for_each(|line| self.console.line(line)),
            Progress::Began {
                cell,
                done,
                of,
                left,
            } => {
                let place = if self.is_search {
                    format!("probe {}", done + 1)
                } else {
                    format!("{}/{of}", done + 1)
                };
                self.cell = format!("[{place}] {}", cell.label());
                self.ends = Instant::now() + left;
                self.stage = Stage::Starting;
                self.speed = None;
                if !self.console.is_terminal {
                    self.console
                        .line(format!("{}, about {} left", self.cell, rough_time(left)));
                }
            }
            Progress::Interval { .. } => return,
            Progress::Stage(stage) => (self.stage, self.speed) = (stage, None),
            Progress::Speed(tokens) => self.speed = Some(tokens),
        }
        self.draw();
    }

    pub(crate) fn draw(&self) {
        if !self.cell.is_empty() {
            let left = self
                .ends
                .saturating_duration_since(Instant::now())
                .max(Duration::from_secs(1));
            let speed = self
                .speed
                .map(|tokens| format!(", {} tok/s", grouped(tokens)))
                .unwrap_or_default();
            let share = self
                .began
                .elapsed()
                .div_duration_f64(self.began.elapsed() + left);
            self.console.bar(
                share,
                format!(
                    "{}: {}{speed}; about {} left",
                    self.cell,
                    self.stage.words(),
                    rough_time(left)
                ),
            );
        }
    }
}
