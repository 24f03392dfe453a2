//! Two results, cell by cell: what changed, and whether that is more than noise.

mod change;
mod gate;
mod render;
mod setup;
#[cfg(test)]
mod tests;

use change::{Change, Measure};
pub use gate::{Gate, Rules};
use serde::Serialize;
use tokenswarm_common::result::{Cell, Run, Status};
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::figure;

/// The output of `tokenswarm compare --format json`.
#[derive(Debug, Serialize)]
pub struct Comparison {
    base: String,
    new: String,
    simulated: bool,
    differences: Vec<setup::Difference>,
    cells: Vec<Pair>,
    /// Null without rules.
    pub gate: Option<Gate>,
}

/// One load in both results.
#[derive(Debug, Serialize)]
struct Pair {
    cell: String,
    standing: Standing,
    /// Why it has no changes.
    reason: Option<String>,
    changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Compared,
    /// The base measured it, and the new result didn't.
    Missing,
    /// The reverse.
    Added,
    Untrusted,
}

/// Each result comes with its name. Unlike workloads are refused.
pub fn compare(base: (&str, &Run), new: (&str, &Run), rules: Option<&Rules>) -> Result<Comparison, String> {
    setup::require_alike(base.1, new.1)?;
    let mut measures = Measure::usual();
    measures
        .extend(rules.iter().flat_map(|rules| rules.measures()).filter(|measure| !Measure::usual().contains(measure)));
    let (before, after) = (groups(base.1), groups(new.1));
    let is_twin = |one: &[&Cell], other: &[&Cell]| base.1.is_search() || key(one[0]) == key(other[0]);
    if !base.1.is_search() && !before.iter().any(|one| after.iter().any(|other| is_twin(one, other))) {
        let loads = |groups: &[Vec<&Cell>]| {
            groups
                .iter()
                .take(6)
                .map(|group| format!("{} ({} out)", group[0].label(), group[0].max_tokens))
                .collect::<Vec<_>>()
                .join(", ")
        };
        return Err(format!(
            "they have no measured cell in common: one has [{}], and the other [{}]. Run the same settings on both",
            loads(&before),
            loads(&after)
        ));
    }
    let name = |group: &[&Cell]| {
        if base.1.is_search() {
            "the search's answer".into()
        } else {
            Cell { repeat: 0, ..group[0].as_planned() }.label()
        }
    };
    let lone = |group: &[&Cell], standing, side| Pair {
        cell: name(group),
        standing,
        reason: Some(format!("only the {side} result has it")),
        changes: Vec::new(),
    };
    let mut cells: Vec<_> = before
        .iter()
        .map(|one| match after.iter().find(|other| is_twin(one, other)) {
            Some(other) => pair(name(one), [one, other], &measures, base.1.is_search()),
            None => lone(one, Standing::Missing, "base"),
        })
        .collect();
    cells.extend(
        after
            .iter()
            .filter(|other| !before.iter().any(|one| is_twin(one, other)))
            .map(|other| lone(other, Standing::Added, "new")),
    );
    let gate = rules.map(|rules| rules.judge(&cells)).transpose()?;
    let simulated = base.1.target.simulated || new.1.target.simulated;
    Ok(Comparison {
        base: base.0.into(),
        new: new.0.into(),
        simulated,
        differences: setup::differences(base.1, new.1),
        cells,
        gate,
    })
}

/// A mix's mean lengths differ a little with the seed, so its name stands for them.
fn key(cell: &Cell) -> impl PartialEq {
    let lengths = cell.workload.is_none().then_some((cell.context_tokens, cell.max_tokens));
    (cell.phase, lengths, cell.workload.as_deref(), cell.concurrency, cell.rate_per_s)
}

/// The cells that ran, each with its repeats. A search has only its answer.
fn groups(run: &Run) -> Vec<Vec<&Cell>> {
    if run.is_search() {
        return run.search.iter().filter_map(|search| Some(vec![run.cells.get(search.confirming_cell?)?])).collect();
    }
    let mut groups: Vec<Vec<&Cell>> = Vec::new();
    for cell in run.cells.iter().filter(|cell| cell.status <= Status::Valid) {
        match groups.iter_mut().find(|group| key(group[0]) == key(cell)) {
            Some(group) => group.push(cell),
            None => groups.push(vec![cell]),
        }
    }
    groups
}

fn pair(cell: String, sides: [&[&Cell]; 2], measures: &[Measure], is_search: bool) -> Pair {
    let untrusted = ["base", "new"].into_iter().zip(sides).find_map(|(side, cells)| {
        let cell = cells.iter().find(|cell| cell.status.is_untrusted())?;
        Some(format!(
            "it is {} in the {side} result ({})",
            cell.status.words(),
            cell.faults().map(|check| check.name.as_str()).collect::<Vec<_>>().join(", ")
        ))
    });
    let [before, after] = sides.map(|cells| mean(cells.iter().filter_map(|cell| cell.prompt_tokens_mean)));
    let allowed = if sides[0][0].workload.is_some() { 0.25 } else { 0.05 };
    let unlike = before.zip(after).filter(|(before, after)| (after - before).abs() > allowed * before + 8.0);
    let reason = untrusted
        .or(unlike
            .map(|(before, after)| format!("its prompts had {} tokens, and then {}", figure(before), figure(after))));
    let changes = measures
        .iter()
        .filter(|_| reason.is_none())
        .filter_map(|measure| Change::of(measure, sides, is_search))
        .collect();
    Pair { cell, standing: if reason.is_some() { Standing::Untrusted } else { Standing::Compared }, reason, changes }
}
