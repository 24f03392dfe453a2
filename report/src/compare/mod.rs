//! Two results, cell by cell: what changed, and whether that is more than noise.

mod change;
mod gate;
mod render;
mod searches;
mod setup;
#[cfg(test)]
mod tests;

use change::{Change, Measure};
pub use gate::{Gate, Rules};
use serde::Serialize;
use tokenswarm_common::result::{Cell, Phase, Run, TokenTime};
use tokenswarm_common::statistics::mean;
use tokenswarm_common::units::figure;

const SIDES: [&str; 2] = ["base", "new"];

/// The output of `tokenswarm compare --format json`.
#[derive(Debug, Serialize)]
pub struct Comparison {
    format_version: u32,
    base: String,
    new: String,
    simulated: bool,
    notes: Vec<String>,
    differences: Vec<setup::Difference>,
    /// The base's and the new result's fits of the time for a token, if both have one.
    token_times: Option<[TokenTime; 2]>,
    cells: Vec<Pair>,
    /// Null without rules.
    pub gate: Option<Gate>,
}

/// One load in both results.
#[derive(Debug, Serialize)]
struct Pair {
    cell: String,
    /// Null for the answers of two searches.
    load: Option<Load>,
    standing: Standing,
    /// Why it has no changes.
    reason: Option<String>,
    changes: Vec<Change>,
    /// Figures that the base has and the new result lacks.
    missing_metrics: Vec<String>,
}

/// What makes two cells twins.
#[derive(Debug, PartialEq, Serialize)]
struct Load {
    phase: Phase,
    /// A mix's mean lengths differ a little with the seed, so its name stands for them and they are null.
    workload: Option<String>,
    context_tokens: Option<u32>,
    max_tokens: Option<u32>,
    concurrency: Option<u32>,
    rate_per_s: Option<f64>,
}

impl Load {
    fn of(cell: &Cell) -> Self {
        let length = |tokens| cell.workload.is_none().then_some(tokens);
        Self {
            phase: cell.phase,
            workload: cell.workload.clone(),
            context_tokens: length(cell.context_tokens),
            max_tokens: length(cell.max_tokens),
            concurrency: cell.concurrency,
            rate_per_s: cell.rate_per_s,
        }
    }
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
pub fn compare(
    base: (&str, &Run),
    new: (&str, &Run),
    rules: Option<&Rules>,
) -> Result<Comparison, String> {
    setup::require_alike(base.1, new.1)?;
    let mut measures = Measure::usual();
    measures.extend(
        rules
            .iter()
            .flat_map(|rules| rules.measures())
            .filter(|measure| !Measure::usual().contains(measure)),
    );
    let (before, after) = (groups(base.1), groups(new.1));
    let is_twin = |one: &[&Cell], other: &[&Cell]| {
        base.1.is_search() || Load::of(one[0]) == Load::of(other[0])
    };
    if !base.1.is_search()
        && !before
            .iter()
            .any(|one| after.iter().any(|other| is_twin(one, other)))
    {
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
            Cell {
                repeat: 0,
                ..group[0].as_planned()
            }
            .label()
        }
    };
    let lone = |group: &[&Cell], standing, side| Pair {
        cell: name(group),
        load: (!base.1.is_search()).then(|| Load::of(group[0])),
        standing,
        reason: Some(format!("only the {side} result has it")),
        changes: Vec::new(),
        missing_metrics: Vec::new(),
    };
    let mut cells: Vec<_> = before
        .iter()
        .map(|one| match after.iter().find(|other| is_twin(one, other)) {
            Some(other) => pair(name(one), [one, other], [base.1, new.1], &measures),
            None => lone(one, Standing::Missing, "base"),
        })
        .collect();
    cells.extend(
        after
            .iter()
            .filter(|other| !before.iter().any(|one| is_twin(one, other)))
            .map(|other| lone(other, Standing::Added, "new")),
    );
    let mut gate = rules
        .map(|rules| rules.judge(&cells, base.1.is_search()))
        .transpose()?;
    if let Some(gate) = &mut gate {
        gate.missed.extend(
            (base.1.complete && !new.1.complete).then(|| "the new run is incomplete".into()),
        );
        gate.passed = gate.missed.is_empty() && gate.untrusted.is_empty();
    }
    let incomplete = [base, new].into_iter().filter(|(_, run)| !run.complete);
    let simulated = base.1.target.simulated || new.1.target.simulated;
    Ok(Comparison {
        format_version: 1,
        base: base.0.into(),
        new: new.0.into(),
        simulated,
        notes: incomplete
            .map(|(name, _)| format!("The run of {name} is incomplete."))
            .chain(searches::understatement([base.1, new.1]))
            .collect(),
        differences: setup::differences(base.1, new.1),
        token_times: base
            .1
            .diagnosis
            .token_time
            .clone()
            .zip(new.1.diagnosis.token_time.clone())
            .map(Into::into),
        cells,
        gate,
    })
}

/// The cells that ran, each with its repeats. A search has only its answer.
fn groups(run: &Run) -> Vec<Vec<&Cell>> {
    if run.is_search() {
        return run
            .confirming_cell()
            .into_iter()
            .map(|cell| vec![cell])
            .collect();
    }
    let mut groups: Vec<Vec<&Cell>> = Vec::new();
    for cell in run.cells.iter().filter(|cell| cell.status.has_run()) {
        match groups
            .iter_mut()
            .find(|group| Load::of(group[0]) == Load::of(cell))
        {
            Some(group) => group.push(cell),
            None => groups.push(vec![cell]),
        }
    }
    groups
}

fn pair(cell: String, sides: [&[&Cell]; 2], runs: [&Run; 2], measures: &[Measure]) -> Pair {
    let is_search = runs[0].is_search();
    let untrusted = SIDES.into_iter().zip(sides).find_map(|(side, cells)| {
        let cell = cells.iter().find(|cell| cell.status.is_untrusted())?;
        Some(format!(
            "it is {} in the {side} result ({})",
            cell.status.words(),
            cell.faults()
                .map(|check| check.name.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        ))
    });
    let [before, after] =
        sides.map(|cells| mean(cells.iter().filter_map(|cell| cell.prompt_tokens_mean)));
    let allowed = if sides[0][0].workload.is_some() {
        0.25
    } else {
        0.05
    };
    let unlike = before
        .zip(after)
        .filter(|(before, after)| (after - before).abs() > allowed * before + 8.0);
    let reason = untrusted
        .or_else(|| searches::doubt(runs))
        .or(unlike.map(|(before, after)| {
            format!(
                "its prompts had {} tokens, and then {}",
                figure(before),
                figure(after)
            )
        }));
    let changes = measures
        .iter()
        .filter(|_| reason.is_none())
        .filter_map(|measure| Change::of(measure, sides, is_search))
        .collect();
    let is_lost = |measure: &&Measure| {
        !is_search && reason.is_none() && measure.is_in(sides[0]) && !measure.is_in(sides[1])
    };
    let missing_metrics = measures
        .iter()
        .filter(is_lost)
        .map(|measure| measure.name().into())
        .collect();
    Pair {
        cell,
        load: (!is_search).then(|| Load::of(sides[0][0])),
        standing: if reason.is_some() {
            Standing::Untrusted
        } else {
            Standing::Compared
        },
        reason,
        changes,
        missing_metrics,
    }
}
