//! Shows a run's progress: a bar on a terminal, plain lines elsewhere.

use std::time::{Duration, Instant};

use tokenswarm_common::units::{grouped, rough_time};
use tokenswarm_coordinator::{Progress, Stage};
use tokenswarm_report::{cell_summary, opening_summary};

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
            Progress::Planned {
                run,
                estimate,
                with_precision,
            } => {
                self.is_search = run.is_search();
                self.print(opening_summary(run, estimate, with_precision));
            }
            Progress::Ended { cell, .. } => self.print(cell_summary(cell)),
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
            Progress::Stage(stage) => {
                self.stage = stage;
                self.speed = None;
            }
            Progress::Speed(tokens) => self.speed = Some(tokens),
        }
        self.draw();
    }

    fn print(&self, lines: Vec<String>) {
        for line in lines {
            self.console.line(line);
        }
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
