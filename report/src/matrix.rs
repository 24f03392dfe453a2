//! The speed matrix: its prefill table and decode grid, and the order of the whole report.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::result::{Cell, Phase, Run, Status};
use tokenswarm_common::statistics::{interval, mean};
use tokenswarm_common::units::{self, figure};

use crate::document::{Block, MISSING, capital, millis, number, section, shown, table};
use crate::{header, load, measurements, notes};

pub(crate) fn document(run: &Run) -> Vec<Block> {
    let simulated = if run.target.simulated { " (simulated)" } else { "" };
    let mut blocks = header::top(run);
    blocks.extend(header::setup(run));
    blocks.extend(section(format!("Prefill{simulated}: private prompts, never cached"), [prefill(run)]));
    let legend = "Total tok/s and median TTFT. Rows are context length; columns are requests at once.";
    blocks.extend(section(
        format!("Sustained decode{simulated}: {}", header::prompts(&run.workload)),
        [Block::Paragraph(legend.into()), grid(run)],
    ));
    blocks.extend([load::answer(run), load::sections(run), notes::failed_checks(run)].into_iter().flatten());
    blocks.extend(notes::sections(run));
    blocks.extend(measurements::sections(run));
    blocks
}

/// One place of the matrix: a cell and its repeats.
#[derive(Default)]
pub(crate) struct Place<'a>(pub(crate) Vec<&'a Cell>);

impl Place<'_> {
    /// The worst repeat's.
    pub(crate) fn status(&self) -> Status {
        self.0.iter().map(|cell| cell.status).min().unwrap_or_default()
    }

    pub(crate) fn ttft(&self) -> Option<f64> {
        mean(self.0.iter().filter_map(|cell| Some(cell.ttft_ms.as_ref()?.p50)))
    }

    /// The mean over repeats, with its 95% interval if there are several.
    pub(crate) fn speed(&self) -> Option<String> {
        let speeds: Vec<_> =
            self.0.iter().filter_map(|cell| cell.output_tokens_per_s.or(cell.prompt_tokens_per_s)).collect();
        let speed = mean(speeds.iter().copied())?;
        let about = if self.0.iter().any(|cell| cell.output_tokens_estimated.is_some()) { "~" } else { "" };
        let spread = interval(speed, &speeds).map(|range| format!(" ±{}", figure(range.high - speed)));
        Some(format!("{about}{}{}", figure(speed), spread.unwrap_or_default()))
    }
}

/// By context, output and streams.
pub(crate) fn places(run: &Run, phase: Phase) -> BTreeMap<(u32, u32), BTreeMap<u32, Place<'_>>> {
    let mut rows: BTreeMap<_, BTreeMap<_, Place>> = BTreeMap::new();
    for cell in run.cells.iter().filter(|cell| cell.phase == phase && cell.workload.is_none()) {
        rows.entry((cell.context_tokens, cell.max_tokens)).or_default().entry(cell.streams()).or_default().0.push(cell);
    }
    rows
}

pub(crate) fn prefill(run: &Run) -> Block {
    let row = |((context, _), row): (_, BTreeMap<_, Place>)| {
        let place = row.into_values().next()?;
        let samples = place.0.iter().filter_map(|cell| Some(cell.ttft_ms.as_ref()?.count)).reduce(u64::saturating_add);
        let prompt = mean(place.0.iter().filter_map(|cell| cell.prompt_tokens_mean));
        Some(vec![
            units::tokens(context),
            capital(place.status().words()),
            shown(place.speed(), |speed| speed),
            millis(place.ttft()),
            number(prompt),
            shown(samples, units::grouped),
        ])
    };
    table(
        &["Context", "Status", "Prompt tok/s", "TTFT", "Prompt tokens", "Samples"],
        2,
        places(run, Phase::Prefill).into_iter().filter_map(row),
    )
}

fn grid(run: &Run) -> Block {
    let rows = places(run, Phase::Decode);
    let levels: BTreeSet<u32> = rows.values().flat_map(BTreeMap::keys).copied().collect();
    let entry = |place: &Place| match (place.speed(), place.status()) {
        (None, status) => capital(status.words()),
        (Some(speed), Status::Valid) => format!("{speed}\n{}", millis(place.ttft())),
        (Some(speed), status) => format!("{speed}\n{}\n{}", millis(place.ttft()), status.words().to_uppercase()),
    };
    let row = |((context, output), row): (&(u32, u32), &BTreeMap<u32, Place>)| {
        let shorter = if *output == run.workload.max_tokens {
            String::new()
        } else {
            format!("\n({} out)", units::tokens(*output))
        };
        [units::tokens(*context) + &shorter]
            .into_iter()
            .chain(levels.iter().map(|level| row.get(level).map_or(MISSING.into(), entry)))
            .collect()
    };
    Block::Table {
        head: ["Context".into()].into_iter().chain(levels.iter().map(u32::to_string)).collect(),
        rows: rows.iter().map(row).collect(),
        labels: 1,
    }
}
