//! The speed matrix: its prefill table and decode grid.

use std::collections::{BTreeMap, BTreeSet};

use tokenswarm_common::result::{Cell, Phase, Run, Status};
use tokenswarm_common::statistics::{interval, mean};
use tokenswarm_common::units::{self, figure};

use crate::document::{Block, MISSING, capital, millis, number, shown, table};

/// One place of the matrix: a cell and its repeats.
#[derive(Default)]
pub(crate) struct Place<'a>(pub(crate) Vec<&'a Cell>);

impl Place<'_> {
    /// The worst repeat's.
    pub(crate) fn status(&self) -> Status {
        self.0
            .iter()
            .map(|cell| cell.status)
            .min()
            .unwrap_or_default()
    }

    pub(crate) fn ttft(&self) -> Option<f64> {
        mean(
            self.0
                .iter()
                .filter_map(|cell| Some(cell.ttft_ms.as_ref()?.p50)),
        )
    }

    pub(crate) fn is_estimated(&self) -> bool {
        self.0
            .iter()
            .any(|cell| cell.output_tokens_estimated.is_some())
    }

    /// The mean over repeats, with its 95% interval if there are several.
    pub(crate) fn speed(&self) -> Option<String> {
        let speeds: Vec<_> = self
            .0
            .iter()
            .filter_map(|cell| cell.output_tokens_per_s.or(cell.prompt_tokens_per_s))
            .collect();
        let speed = mean(speeds.iter().copied())?;
        let about = if self.is_estimated() { "~" } else { "" };
        let spread =
            interval(speed, &speeds).map(|range| format!(" ±{}", figure(range.high - speed)));
        Some(format!(
            "{about}{}{}",
            figure(speed),
            spread.unwrap_or_default()
        ))
    }
}

/// By context, output and streams.
pub(crate) fn places(run: &Run, phase: Phase) -> BTreeMap<(u32, u32), BTreeMap<u32, Place<'_>>> {
    let mut rows: BTreeMap<_, BTreeMap<_, Place>> = BTreeMap::new();
    for cell in run
        .cells
        .iter()
        .filter(|cell| cell.phase == phase && cell.workload.is_none())
    {
        rows.entry((cell.context_tokens, cell.max_tokens))
            .or_default()
            .entry(cell.streams())
            .or_default()
            .0
            .push(cell);
    }
    rows
}

pub(crate) fn prefill(run: &Run) -> Block {
    let row = |((context, _), row): (_, BTreeMap<_, Place>)| {
        let place = row.into_values().next()?;
        let samples = place
            .0
            .iter()
            .filter_map(|cell| Some(cell.ttft_ms.as_ref()?.count))
            .reduce(u64::saturating_add);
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
        &[
            "Context",
            "Status",
            "Prompt tok/s",
            "TTFT",
            "Prompt tokens",
            "Samples",
        ],
        2,
        places(run, Phase::Prefill).into_iter().filter_map(row),
    )
}

/// A row's context, and its output where that had to be shorter than the run's.
pub(crate) fn row_name(run: &Run, (context, output): (u32, u32)) -> String {
    let shorter =
        (output != run.workload.max_tokens).then(|| format!("\n({} out)", units::tokens(output)));
    units::tokens(context) + &shorter.unwrap_or_default()
}

pub(crate) fn grid(run: &Run) -> Block {
    let rows = places(run, Phase::Decode);
    let levels: BTreeSet<u32> = rows.values().flat_map(BTreeMap::keys).copied().collect();
    let entry = |place: &Place| match (place.speed(), place.status()) {
        (None, status) => capital(status.words()),
        (Some(speed), Status::Valid) => format!("{speed}\n{}", millis(place.ttft())),
        (Some(speed), status) => format!(
            "{speed}\n{}\n{}",
            millis(place.ttft()),
            status.words().to_uppercase()
        ),
    };
    let row = |(key, row): (&(u32, u32), &BTreeMap<u32, Place>)| {
        [row_name(run, *key)]
            .into_iter()
            .chain(
                levels
                    .iter()
                    .map(|level| row.get(level).map_or(MISSING.into(), entry)),
            )
            .collect()
    };
    Block::Table {
        head: ["Context".into()]
            .into_iter()
            .chain(levels.iter().map(u32::to_string))
            .collect(),
        rows: rows.iter().map(row).collect(),
        labels: 1,
    }
}
