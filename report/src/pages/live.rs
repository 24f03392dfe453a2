//! The picture of a run that is going on. It knows no clock and no terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokenswarm_common::result::{Cell, Phase, Run, Status};
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::{self, figure, rough_time};

use crate::document::sparkline::Sparkline;
use crate::document::{Block, Entry, Tone, number, row, status, table};
use crate::pages::run::curve;
use crate::render::terminal::Screen;

const SECONDS_SHOWN: usize = 180;
/// An older value is no longer shown as the current one.
const FRESH_SECONDS: usize = 3;
const BAR_WIDTH: usize = 20;
/// The columns beside a sparkline, for its name and its last value.
const BESIDE_SPARKLINE: usize = 32;
const MOST_ROWS: usize = 10;
const MOST_AGENTS: usize = 4;
const LONGEST_NAME: usize = 24;
const RUNNING: &str = "▶";
const WAITING: &str = "·";

/// How an agent is doing. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Health {
    /// It has load, and has sent nothing for a while.
    Silent,
    /// Its timers ran this late.
    Lagging(Duration),
    /// It has load, and keeps up.
    Well,
    /// It has no part in this cell.
    Idle,
}

/// What is kept of a cell.
struct CellView {
    label: String,
    /// Its context and its streams, if it is in the matrix's grid.
    place: Option<(u32, u32)>,
    status: Status,
    work: Option<(f64, &'static str)>,
    slo: Entry,
}

/// The last minutes of one figure, a value a second.
#[derive(Default)]
struct History(Vec<Option<f64>>);

impl History {
    fn push(&mut self, value: Option<f64>) {
        if self.0.len() == SECONDS_SHOWN {
            self.0.remove(0);
        }
        self.0.push(value);
    }

    fn line(&self, name: &str, unit: &str, screen: Screen) -> Option<String> {
        let bars = Sparkline::of(&self.0, screen.width.saturating_sub(BESIDE_SPARKLINE))?.bars;
        let last = self
            .0
            .iter()
            .rev()
            .take(FRESH_SECONDS)
            .find_map(|value| *value);
        Some(format!("{name:<11}{bars} {} {unit}", number(last)))
    }
}

/// The cells so far, the last minutes, and the agents.
#[derive(Default)]
pub struct LiveView {
    entries: Vec<CellView>,
    running: String,
    throughput: History,
    ttft: History,
    queue: History,
}

impl LiveView {
    /// Takes in the cells as they stand.
    pub fn update(&mut self, run: &Run) {
        let entry = |cell: &Cell| CellView {
            label: cell.label(),
            place: (cell.phase == Phase::Decode && cell.workload.is_none())
                .then(|| (cell.context_tokens, cell.streams())),
            status: cell.status,
            work: cell.work(),
            slo: if cell.slo.is_empty() {
                "".into()
            } else {
                curve::outcome(cell)
            },
        };
        self.entries = run
            .cells
            .iter()
            .filter(|cell| cell.phase != Phase::Prefill)
            .map(entry)
            .collect();
        self.running.clear();
    }

    /// Marks the cell that runs now.
    pub fn begin(&mut self, cell: &Cell) {
        self.running = cell.label();
    }

    /// Adds a second: its output tokens, its mean TTFT in ms, and the requests that wait in the
    /// server.
    pub fn add_second(&mut self, tokens: Option<f64>, ttft_ms: Option<f64>, waiting: Option<f64>) {
        self.throughput.push(tokens);
        self.ttft.push(ttft_ms);
        self.queue.push(waiting);
    }

    /// The most needed lines come first, for a terminal that has few.
    pub fn lines(
        &self,
        screen: Screen,
        doing: &str,
        elapsed: Duration,
        left: Duration,
        agents: &BTreeMap<String, Health>,
    ) -> Vec<String> {
        let done = (elapsed.div_duration_f64(elapsed + left) * BAR_WIDTH as f64) as usize;
        let bar = "█".repeat(done) + &"░".repeat(BAR_WIDTH - done);
        let mut lines = vec![
            one_line(doing, screen.width),
            format!("{bar} about {} left", rough_time(left)),
        ];
        lines.extend(self.throughput.line("Throughput", "tok/s", screen));
        lines.extend(self.ttft.line("Mean TTFT", "ms", screen));
        lines.extend(self.queue.line("Queue", "waiting", screen));
        lines.extend(agent_lines(agents, screen));
        if let Some(cells) = self.grid().or_else(|| self.list()) {
            lines.push(String::new());
            lines.extend(screen.lines_of(&cells));
        }
        lines
    }

    fn mark(&self, entry: &CellView) -> String {
        match (entry.status, entry.work) {
            _ if entry.label == self.running => RUNNING.into(),
            (Status::NotRun, _) => WAITING.into(),
            (Status::OverCapacity | Status::OverContext, _) => "skip".into(),
            (status, Some((work, _))) if !status.is_untrusted() => figure(work),
            (status, _) => status.words().into(),
        }
    }

    fn grid(&self) -> Option<Block> {
        let mut rows = BTreeMap::<_, BTreeMap<_, _>>::new();
        for entry in &self.entries {
            let (context, streams) = entry.place?;
            let mark = self.mark(entry);
            let shown = rows
                .entry(context)
                .or_default()
                .entry(streams)
                .or_insert(WAITING.to_owned());
            // A repeat that waits doesn't hide one that has run.
            if mark != WAITING {
                *shown = mark;
            }
        }
        let levels: BTreeSet<_> = rows.values().flat_map(BTreeMap::keys).collect();
        let head = ["tok/s".to_owned()]
            .into_iter()
            .chain(levels.iter().map(|level| format!("x {level}")))
            .collect();
        let row = |(context, marks): (&u32, &BTreeMap<u32, String>)| {
            let marks = levels
                .iter()
                .map(|level| marks.get(level).cloned().unwrap_or_default());
            [units::tokens(*context)]
                .into_iter()
                .chain(marks)
                .map(Entry::from)
                .collect()
        };
        (!rows.is_empty()).then(|| Block::Table {
            head,
            rows: rows.iter().map(row).collect(),
            labels: 1,
        })
    }

    /// The last cells that have run.
    fn list(&self) -> Option<Block> {
        let row = |entry: &CellView| {
            let work = entry
                .work
                .map(|(work, unit)| format!("{} {unit}", figure(work)));
            row![
                entry.label.clone(),
                status(entry.status),
                entry.slo.clone(),
                work.unwrap_or_default(),
            ]
        };
        let rows: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| entry.status.has_run())
            .map(row)
            .collect();
        let hidden = rows.len().saturating_sub(MOST_ROWS);
        (!rows.is_empty()).then(|| {
            table(
                &["Cell", "Status", "SLO", "Throughput"],
                3,
                rows.into_iter().skip(hidden),
            )
        })
    }
}

fn agent_lines(agents: &BTreeMap<String, Health>, screen: Screen) -> Vec<String> {
    let mut agents: Vec<_> = agents.iter().collect();
    agents.sort_by(|(_, a), (_, b)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let line = |(name, health): &(&String, &Health)| {
        let (words, tone) = match health {
            Health::Silent => ("silent".into(), Some(Tone::Bad)),
            Health::Lagging(lag) => (
                format!("lagging by {} ms", lag.as_millis()),
                Some(Tone::Mind),
            ),
            Health::Well => ("keeping up".into(), Some(Tone::Good)),
            Health::Idle => ("idle".into(), None),
        };
        format!(
            "{:<11}{}: {}",
            "Agent",
            one_line(name, LONGEST_NAME),
            screen.toned(&words, tone)
        )
    };
    let mut lines: Vec<_> = agents.iter().take(MOST_AGENTS).map(line).collect();
    if agents.len() > MOST_AGENTS {
        lines.push(format!(
            "{:<11}and {} more, none worse",
            "",
            agents.len() - MOST_AGENTS
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_fills_in_and_the_worst_agent_comes_first() {
        let cell = |streams, status, speed| Cell {
            phase: Phase::Decode,
            context_tokens: 1024,
            concurrency: Some(streams),
            status,
            output_tokens_per_s: speed,
            ..Cell::default()
        };
        let cells = vec![
            cell(1, Status::Valid, Some(120.0)),
            cell(2, Status::Suspect, Some(999.0)),
            cell(4, Status::NotRun, None),
            cell(8, Status::NotRun, None),
        ];
        let run = Run {
            cells,
            ..Run::default()
        };
        let mut view = LiveView::default();
        view.update(&run);
        view.begin(&run.cells[2]);
        view.add_second(Some(0.0), None, Some(7.0));
        view.add_second(Some(400.0), None, Some(0.0));
        let agents = BTreeMap::from([("a".into(), Health::Well), ("b".into(), Health::Silent)]);
        let minute = Duration::from_secs(60);
        let lines = view.lines(Screen::PIPE, "measuring", minute, minute, &agents);
        assert!(lines[1].starts_with("██████████░░░░░░░░░░ about"));
        let expected = [
            "Throughput ▁█ 400.0 tok/s",
            "Queue      █▁ 0.0 waiting",
            "Agent      b: silent",
            "Agent      a: keeping up",
            "",
            "  tok/s    x 1      x 2  x 4  x 8",
            "  -------------------------------",
            "  1K     120.0  suspect    ▶    ·",
        ];
        assert_eq!(lines[2..], expected);
    }
}
