//! The speed matrix: its prefill table and decode grid.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::result::{Cell, Phase, Run, Status};
use tokenswarm_common::units::{self, figure};
use tokenswarm_stats::{interval, mean};

use crate::document::{Block, Entry, Tone, length, millis, number, row, shown, status, table};

/// A cell whose throughput is less sure than this share shows its interval in the grid.
const NOISY: f64 = 0.05;

/// One place of the matrix: a cell and its repeats.
#[derive(Default)]
pub(crate) struct Place<'a> {
    pub(crate) repeats: Vec<&'a Cell>,
}

impl Place<'_> {
    /// The worst repeat's.
    pub(crate) fn status(&self) -> Status {
        self.repeats
            .iter()
            .map(|cell| cell.status)
            .min()
            .unwrap_or_default()
    }

    /// Over the repeats that have the value.
    pub(crate) fn mean(&self, value: fn(&Cell) -> Option<f64>) -> Option<f64> {
        mean(self.repeats.iter().copied().filter_map(value))
    }

    /// Of whole replies, their latency.
    pub(crate) fn ttft(&self) -> Option<f64> {
        self.mean(|cell| cell.users_wait()?.p50)
    }

    /// Stands before a figure whose tokens were estimated.
    pub(crate) fn estimate_mark(&self) -> &'static str {
        let is_estimated = self
            .repeats
            .iter()
            .any(|cell| cell.output_tokens_estimated.is_some());
        if is_estimated { "~" } else { "" }
    }

    /// Half the 95% interval of a lone cell's throughput, if that is too wide to pass unmarked.
    pub(crate) fn noise(&self) -> Option<f64> {
        let [cell] = self.repeats[..] else {
            return None;
        };
        let (speed, range) = cell
            .output_tokens_per_s
            .zip(cell.output_tokens_per_s_ci95)?;
        Some((range.high - range.low) / 2.0).filter(|margin| *margin > NOISY * speed)
    }

    /// The mean over repeats, with its 95% interval if there are several, or if it is noisy.
    pub(crate) fn speed(&self, width: Width) -> Option<String> {
        let speeds: Vec<_> = self
            .repeats
            .iter()
            .filter_map(|cell| cell.output_tokens_per_s.or(cell.prompt_tokens_per_s))
            .collect();
        let speed = mean(speeds.iter().copied())?;
        let mut text = format!("{}{}", self.estimate_mark(), figure(speed));
        if let Some(margin) = interval(speed, &speeds)
            .map(|range| range.high - speed)
            .or(self.noise())
        {
            text += &format!("{}±{}", width.gap(), figure(margin));
        }
        Some(text)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Width {
    Wide,
    /// Without the unit of each time, and with long entries over two lines.
    Narrow,
}

impl Width {
    fn gap(self) -> char {
        if self == Self::Wide { ' ' } else { '\n' }
    }
}

/// The tokens of a row's requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lengths {
    pub(crate) context: u32,
    output: u32,
}

impl Lengths {
    /// The context, and the output where that had to be shorter than the run's.
    pub(crate) fn name(self, run: &Run) -> String {
        let context = units::tokens(self.context);
        if self.output == run.workload.max_tokens {
            context
        } else {
            format!("{context}\n({} out)", units::tokens(self.output))
        }
    }
}

/// Each row's places are by their number of streams.
pub(crate) type Rows<'a> = BTreeMap<Lengths, BTreeMap<u32, Place<'a>>>;

pub(crate) fn rows(run: &Run, phase: Phase) -> Rows<'_> {
    let mut rows = Rows::new();
    for cell in &run.cells {
        if cell.phase == phase && cell.workload.is_none() {
            let row = rows
                .entry(Lengths {
                    context: cell.context_tokens,
                    output: cell.max_tokens,
                })
                .or_default();
            row.entry(cell.streams()).or_default().repeats.push(cell);
        }
    }
    rows
}

/// The context of the row that the usual grid adds, for the levels that fit in no other. Nobody asked for it, so it
/// makes no headline and sets no scale.
pub(crate) fn added_row(run: &Run) -> Option<u32> {
    let rows = rows(run, Phase::Decode);
    let (lengths, places) = rows.first_key_value()?;
    let has_others = rows
        .values()
        .skip(1)
        .flat_map(BTreeMap::values)
        .any(|place| place.status().is_trusted());
    let is_usual = run.imported_from.is_none() && !run.workload.asked.contains_key("contexts");
    (is_usual && has_others && places.len() < levels(&rows).len()).then_some(lengths.context)
}

/// The numbers of streams that any row has.
pub(crate) fn levels(rows: &Rows) -> BTreeSet<u32> {
    rows.values().flat_map(BTreeMap::keys).copied().collect()
}

pub(crate) fn prefill(run: &Run) -> Block {
    let mut entries = Vec::new();
    for (lengths, row) in rows(run, Phase::Prefill) {
        let Some(place) = row.values().next() else {
            continue;
        };
        let samples = place
            .repeats
            .iter()
            .filter_map(|cell| Some(cell.ttft_ms.as_ref()?.count))
            .reduce(u64::saturating_add);
        entries.push(row![
            units::tokens(lengths.context),
            status(place.status()),
            shown(place.speed(Width::Wide), |speed| speed),
            millis(place.ttft()),
            length(place.mean(|cell| cell.prompt_tokens_mean)),
            shown(samples, units::grouped),
        ]);
    }
    table(
        &[
            "Context",
            "Status",
            "Prompt tok/s",
            "TTFT",
            "Prompt tokens",
            "Samples",
        ],
        2,
        entries,
    )
}

pub(crate) fn grid(run: &Run, width: Width) -> Block {
    let places = rows(run, Phase::Decode);
    let levels = levels(&places);
    let mut head = vec!["Context".into()];
    head.extend(levels.iter().map(u32::to_string));
    let mut rows = Vec::new();
    for (lengths, places) in &places {
        let mut row = row![lengths.name(run)];
        row.extend(
            levels
                .iter()
                .map(|level| shown(places.get(level), |place| entry(place, width))),
        );
        rows.push(row);
    }
    Block::Table {
        head,
        rows,
        labels: 1,
    }
}

fn entry(place: &Place, width: Width) -> Entry {
    let ttft = match place.ttft() {
        None if place.repeats.iter().any(|cell| cell.users_wait().is_some()) => Entry::Withheld,
        ttft if width == Width::Narrow => number(ttft),
        ttft => millis(ttft),
    };
    match (place.speed(width), place.status()) {
        (None, Status::Valid) if place.ttft().is_some() => format!("no usage\n{ttft}").into(),
        (None, Status::OverCapacity) => format!("Over{}capacity", width.gap()).into(),
        (None, Status::OverContext) => format!("Over{}context", width.gap()).into(),
        (None, other) => status(other),
        (Some(speed), Status::Valid) => format!("{speed}\n{ttft}").into(),
        (Some(speed), status) => Entry::verdict(
            Tone::of(status),
            format!("{speed}\n{ttft}\n{}", status.words().to_uppercase()),
        ),
    }
}
