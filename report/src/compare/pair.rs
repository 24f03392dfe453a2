//! Finds each cell's twin in the other result, and says whether the two can be compared.

use serde::Serialize;
use tokenswarm_common::result::{Cell, Phase, Run};
use tokenswarm_common::units::figure;
use tokenswarm_stats::mean;

use super::change::Change;
use super::measure::Measure;
use super::searches;

/// The share by which twins' mean prompts may differ. Drawn lengths differ by chance, and a chat
/// template adds a few tokens.
const FIXED_PROMPT_TOLERANCE: f64 = 0.05;
const VARIED_PROMPT_TOLERANCE: f64 = 0.25;
const TEMPLATE_TOKENS: f64 = 8.0;
/// In an error message.
const MOST_LISTED: usize = 6;

/// One load in both results.
#[derive(Debug, Serialize)]
pub(super) struct Pair {
    pub(super) cell: String,
    /// Null for the answers of two searches.
    pub(super) load: Option<Load>,
    pub(super) standing: Standing,
    /// Why it has no changes.
    pub(super) reason: Option<String>,
    pub(super) changes: Vec<Change>,
    /// Figures that the base has and the new result lacks.
    pub(super) missing_metrics: Vec<String>,
    /// Figures that a result withholds, or that their methods define differently.
    pub(super) undecided: Vec<Undecided>,
}

#[derive(Debug, Serialize)]
pub(super) struct Undecided {
    pub(super) metric: String,
    pub(super) reason: String,
}

/// What makes two cells twins.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Load {
    pub(super) phase: Phase,
    /// A mix's mean lengths differ a little with the seed, so its name stands for them and they
    /// are null.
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
pub(super) enum Standing {
    Compared,
    /// The base measured it, and the new result didn't.
    Missing,
    /// The reverse.
    Added,
    Untrusted,
}

/// A cell that ran, with its repeats.
struct Group<'a> {
    run: &'a Run,
    /// None for a search's answer.
    load: Option<Load>,
    cells: Vec<&'a Cell>,
}

impl Group<'_> {
    /// As a pair that has no changes yet.
    fn pair(&self, standing: Standing, reason: Option<String>) -> Pair {
        let cell = match self.load {
            Some(_) => self.cells[0].load_label(),
            None => "the search's answer".into(),
        };
        Pair {
            cell,
            load: self.load.clone(),
            standing,
            reason,
            changes: Vec::new(),
            missing_metrics: Vec::new(),
            undecided: Vec::new(),
        }
    }

    fn twin_in<'b>(&self, groups: &'b [Group<'b>]) -> Option<&'b Group<'b>> {
        let same = groups.iter().find(|other| other.load == self.load);
        same.or_else(|| groups.iter().find(|other| self.is_like(other)))
    }

    /// Another tool's file has only the mean lengths that came about, so those need only be close.
    fn is_like(&self, other: &Group) -> bool {
        let (ours, theirs) = (self.cells[0], other.cells[0]);
        let is_close = |a: u32, b: u32| {
            f64::from(a.abs_diff(b))
                <= FIXED_PROMPT_TOLERANCE * f64::from(a.max(b)) + TEMPLATE_TOKENS
        };
        (self.run.is_unchecked() || other.run.is_unchecked())
            && (ours.phase, ours.concurrency, ours.rate_per_s)
                == (theirs.phase, theirs.concurrency, theirs.rate_per_s)
            && is_close(ours.context_tokens, theirs.context_tokens)
            && is_close(ours.max_tokens, theirs.max_tokens)
    }

    /// `side` is "base" or "new".
    fn distrust(&self, side: &str) -> Option<String> {
        if self.cells.iter().any(|cell| cell.partial) {
            return Some(format!("it was stopped early in the {side} result"));
        }
        let cell = self.cells.iter().find(|cell| cell.status.is_untrusted())?;
        let checks: Vec<_> = cell.faults().map(|check| check.name.as_str()).collect();
        Some(format!(
            "it is {} in the {side} result ({})",
            cell.status.words(),
            checks.join(", ")
        ))
    }

    /// None if any repeat gives the figure.
    fn why_withheld(&self, measure: Measure, side: &str) -> Option<String> {
        let reason = self
            .cells
            .iter()
            .find_map(|cell| measure.why_withheld(cell))?;
        measure
            .over(&self.cells)
            .is_none()
            .then(|| format!("the {side} result withholds it: {reason}"))
    }

    fn prompt_tokens(&self) -> Option<f64> {
        mean(self.cells.iter().filter_map(|cell| cell.prompt_tokens_mean))
    }
}

/// The base's cells in their order, and then those that only the new result has.
pub(super) fn all(base: &Run, new: &Run, measures: &[Measure]) -> Result<Vec<Pair>, String> {
    let before = groups(base, base.is_search());
    let after = groups(new, base.is_search());
    if !base.is_search() && before.iter().all(|group| group.twin_in(&after).is_none()) {
        return Err(format!(
            "they have no measured cell in common: one has [{}], and the other [{}]. Run the same \
             settings on both",
            list(&before),
            list(&after)
        ));
    }
    let mut pairs = Vec::new();
    for group in &before {
        let Some(twin) = group.twin_in(&after) else {
            pairs.push(group.pair(
                Standing::Missing,
                Some("only the base result has it".into()),
            ));
            continue;
        };
        let obstacle = group
            .distrust("base")
            .or_else(|| twin.distrust("new"))
            .or_else(|| searches::doubt(base, new))
            .or_else(|| unlike_prompts(group, twin));
        pairs.push(match obstacle {
            Some(_) => group.pair(Standing::Untrusted, obstacle),
            None => compare(group, twin, measures),
        });
    }
    for group in &after {
        if group.twin_in(&before).is_none() {
            pairs.push(group.pair(Standing::Added, Some("only the new result has it".into())));
        }
    }
    Ok(pairs)
}

/// A search has only its answer.
fn groups(run: &Run, is_search: bool) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    if is_search {
        if let Some(answer) = run.confirming_cell() {
            groups.push(Group {
                run,
                load: None,
                cells: vec![answer],
            });
        }
        return groups;
    }
    for cell in run.cells.iter().filter(|cell| cell.status.has_run()) {
        let load = Some(Load::of(cell));
        match groups.iter_mut().find(|group| group.load == load) {
            Some(group) => group.cells.push(cell),
            None => groups.push(Group {
                run,
                load,
                cells: vec![cell],
            }),
        }
    }
    groups
}

fn list(groups: &[Group]) -> String {
    let describe = |group: &Group| {
        format!(
            "{} ({} out)",
            group.cells[0].label(),
            group.cells[0].max_tokens
        )
    };
    let loads: Vec<_> = groups.iter().take(MOST_LISTED).map(describe).collect();
    loads.join(", ")
}

fn unlike_prompts(base: &Group, new: &Group) -> Option<String> {
    let before = base.prompt_tokens()?;
    let after = new.prompt_tokens()?;
    let tolerance = if base.cells[0].workload.is_some() {
        VARIED_PROMPT_TOLERANCE
    } else {
        FIXED_PROMPT_TOLERANCE
    };
    ((after - before).abs() > tolerance * before + TEMPLATE_TOKENS).then(|| {
        format!(
            "its prompts had {} tokens, and then {}",
            figure(before),
            figure(after)
        )
    })
}

fn compare(base: &Group, new: &Group, measures: &[Measure]) -> Pair {
    let mut pair = base.pair(Standing::Compared, None);
    if base.load.is_none() {
        let is_redefined = |group: &Group| {
            group
                .run
                .search
                .as_ref()
                .is_some_and(|search| search.redefined)
        };
        if is_redefined(base) == is_redefined(new) {
            pair.changes.extend(Change::of_answers(base.run, new.run));
        } else {
            pair.undecided.push(Undecided {
                metric: Measure::THROUGHPUT.name(),
                reason: REDEFINED.into(),
            });
        }
        return pair;
    }
    let of_windows = unlike_windows(base, new);
    for measure in measures {
        let is_unlike = measure.is_redefined_in(base.cells[0])
            != measure.is_redefined_in(new.cells[0])
            && measure.over(&base.cells).is_some();
        let doubt = is_unlike
            .then(|| REDEFINED.into())
            .or_else(|| of_windows.clone().filter(|_| measure.follows_the_context()))
            .or_else(|| base.why_withheld(*measure, "base"))
            .or_else(|| new.why_withheld(*measure, "new"));
        if let Some(reason) = doubt {
            pair.undecided.push(Undecided {
                metric: measure.name(),
                reason,
            });
            continue;
        }

        let measure = if base.run.workload.seed == new.run.workload.seed {
            measure.of_same_seed(base.cells[0], new.cells[0])
        } else {
            *measure
        };
        pair.changes
            .extend(Change::of(measure, &base.cells, &new.cells));
        if measure.over(&base.cells).is_some() && measure.over(&new.cells).is_none() {
            pair.missing_metrics.push(measure.name());
        }
    }
    pair
}

/// A warm stream's context grows all through the window, so a longer window is a heavier load.
fn unlike_windows(base: &Group, new: &Group) -> Option<String> {
    let timed_and_warm = |group: &Group| {
        let (cell, workload) = (group.cells[0], &group.run.workload);
        let is_warm = group.run.is_warm(cell) && workload.requests.is_none();
        is_warm.then_some((workload.duration_s?, cell.mean_warm_context()?))
    };
    let (before_s, before) = timed_and_warm(base)?;
    let (after_s, after) = timed_and_warm(new)?;
    (before_s != after_s && (after / before - 1.0).abs() > FIXED_PROMPT_TOLERANCE).then(|| {
        format!(
            "windows of {before_s} and {after_s} s let the contexts grow to {} and {} tokens \
             on average. Run both with one --duration.",
            figure(before),
            figure(after)
        )
    })
}

const REDEFINED: &str = "one result measured it by an earlier definition. Measure that again.";
