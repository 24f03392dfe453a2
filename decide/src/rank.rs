//! A sweep's results, from the best to the worst.

use std::collections::BTreeMap;

use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Cell, Phase, Run};

use crate::compare::{Change, Direction, Estimator};
use crate::verdict::trusted_limit;

/// What a result is ranked by: a search's answer, or else its best load with the repeats of that.
pub struct Score<'a> {
    /// Among the results.
    pub place: usize,
    pub run: &'a Run,
    pub value: f64,
    pub cells: Vec<&'a Cell>,
    /// None for the best itself.
    pub against_best: Option<Change>,
}

/// The best first. Results without a score are left out.
pub fn rank<'a>(runs: impl Iterator<Item = Option<&'a Run>>) -> Vec<Score<'a>> {
    let mut scores: Vec<_> = runs
        .enumerate()
        .filter_map(|(place, run)| Score::of(place, run?))
        .collect();
    scores.sort_by(|a, b| b.value.total_cmp(&a.value));
    if let [best, others @ ..] = &mut scores[..] {
        for score in others {
            score.against_best = score.against(best);
        }
    }
    scores
}

fn estimator_of(run: &Run) -> Estimator {
    Estimator::new(if run.workload.slo.is_some() {
        Measure::GOODPUT
    } else {
        Measure::THROUGHPUT
    })
}

impl<'a> Score<'a> {
    fn of(place: usize, run: &'a Run) -> Option<Self> {
        let score = |value, cells| Self {
            place,
            run,
            value,
            cells,
            against_best: None,
        };
        if run.is_search() {
            return trusted_limit(run).map(|answer| score(answer.load(), vec![answer]));
        }
        let loads = loaded_cells(run)
            .map(|first| Vec::from_iter(loaded_cells(run).filter(|cell| cell.is_repeat_of(first))));
        loads
            .filter_map(|cells| Some(score(estimator_of(run).over(&cells)?.value, cells)))
            .filter(|score| score.value > 0.0)
            .max_by(|a, b| a.value.total_cmp(&b.value))
    }

    fn against(&self, best: &Self) -> Option<Change> {
        if self.run.is_search() {
            return Change::of_answers(best.run, self.run);
        }
        let mut estimator = estimator_of(self.run);
        // Two cells of one load were sent the same requests.
        if self.cells[0].as_planned() == best.cells[0].as_planned() {
            estimator = estimator.of_same_seed(best.cells[0], self.cells[0]);
        }
        Change::of(estimator, &best.cells, &self.cells)
    }

    /// It differs from the best by no more than noise.
    pub fn is_tied(&self) -> bool {
        self.against_best
            .is_some_and(|change| change.verdict != Direction::Worse)
    }
}

/// The cells under load that can be trusted.
pub fn loaded_cells(run: &Run) -> impl Iterator<Item = &Cell> {
    run.cells
        .iter()
        .filter(|cell| cell.phase != Phase::Prefill && cell.status.is_trusted() && !cell.partial)
}

/// A search fails its heavier probes on purpose.
pub fn has_untrusted(run: &Run) -> bool {
    match run.confirming_cell() {
        Some(answer) => answer.status.is_untrusted(),
        None => run.cells.iter().any(|cell| cell.status.is_untrusted()),
    }
}

/// A cell that no other of its workload beats in both throughput and each user's speed.
pub struct FrontierPoint<'a> {
    /// Of its result.
    pub place: usize,
    pub cell: &'a Cell,
    pub total: f64,
    pub each: f64,
}

/// By context, and then from the quickest for each user.
pub fn frontier<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<FrontierPoint<'a>> {
    let mut points = Vec::new();
    for (place, run) in runs.enumerate() {
        points.extend(loaded_cells(run).filter_map(|cell| {
            Some(FrontierPoint {
                place,
                cell,
                total: cell.output_tokens_per_s?,
                each: cell.request_tokens_per_s?,
            })
        }));
    }
    points.sort_by(|a, b| {
        a.cell
            .context_tokens
            .cmp(&b.cell.context_tokens)
            .then(b.each.total_cmp(&a.each))
    });
    let mut highest = BTreeMap::new();
    points.retain(|FrontierPoint { cell, total, .. }| {
        let workload = cell.workload.as_deref().ok_or(cell.context_tokens);
        let highest = highest.entry(workload).or_insert(0.0);
        let is_ahead = *total > *highest;
        *highest = total.max(*highest);
        is_ahead
    });
    points
}
