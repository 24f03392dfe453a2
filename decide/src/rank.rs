//! A sweep's set-ups, from the best to the worst. A server's speed differs from one start to the
//! next, so only several starts can show an order.

use std::collections::BTreeMap;

use tokenswarm_common::figure::Figure;
use tokenswarm_common::gate::Measure;
use tokenswarm_common::result::{Cell, Phase, Run, SearchOutcome, SloOutcome, Statistic, Status};
use tokenswarm_stats::{Estimate, mean, pooled_deviation, students_t};

use crate::compare::{Change, Direction, value};
use crate::intervals::follows_arrivals;
use crate::verdict::trusted_limit;

/// The chance that two alike set-ups are told apart: while they may be started again, and at last.
const EARLY_FALSE_WINS: f64 = 0.005;
const LAST_FALSE_WINS: f64 = 0.025;
/// Two set-ups whose mixes were fitted to other lengths than this ran other loads.
const LIKE_LENGTHS: f64 = 0.02;
const USERS_TIME: Measure = Measure {
    figure: Figure::Latency,
    statistic: Some(Statistic::Mean),
};

/// What a set-up is ranked by: a search's answer, or else its best load.
pub struct Score<'a> {
    /// Among the set-ups.
    pub place: usize,
    /// Its first.
    pub run: &'a Run,
    pub measure: Measure,
    /// One for each start.
    pub values: Vec<f64>,
    /// At that load, in the first start.
    pub cells: Vec<&'a Cell>,
    /// As a share of the best's value. None for the best, and where that held a higher rate.
    pub against_best: Option<f64>,
    /// Nothing shows that the best is better.
    pub is_tied: bool,
}

pub struct Ranking<'a> {
    /// The best first. Set-ups without a score are left out.
    pub scores: Vec<Score<'a>>,
    /// The set-up whose next start might settle the order.
    pub next_start: Option<usize>,
}

/// Each set-up has the results of its starts, and may have up to `most_starts`.
pub fn rank<'a>(setups: &[&'a [Run]], most_starts: usize) -> Ranking<'a> {
    let mut scores: Vec<_> = setups
        .iter()
        .enumerate()
        .filter(|(_, starts)| {
            starts
                .first()
                .is_some_and(|run| !has_shorter_requests(run, setups))
        })
        .filter_map(|(place, starts)| Score::of(place, starts))
        .collect();
    scores.sort_by(|a, b| {
        b.merit()
            .partial_cmp(&a.merit())
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    let [best, others @ ..] = &mut scores[..] else {
        return Ranking {
            scores,
            next_start: None,
        };
    };

    let alike = others
        .iter()
        .chain([&*best])
        .filter(|score| score.measure == best.measure);
    let (deviation, freedom) = pooled_deviation(&Vec::from_iter(alike.map(Score::logs)));
    for score in &mut *others {
        if score.held_rate() != best.held_rate() {
            // It was ranked at a lower rate, and is behind if the best's was surely too much for it.
            score.is_tied = setups[score.place]
                .iter()
                .any(|run| may_hold(run, best.cells[0]));
            continue;
        }
        score.against_best = Some(score.value() / best.value() - 1.0);
        let counts = [&*score, &*best].map(|score| score.values.len());
        score.is_tied = if most_starts == 1 {
            score
                .within_one_start(best)
                .is_none_or(|change| change.verdict != Direction::Worse)
        } else {
            let is_last = counts.iter().all(|count| *count >= most_starts);
            let chance = if is_last {
                LAST_FALSE_WINS
            } else {
                EARLY_FALSE_WINS
            };
            let error = deviation
                * counts
                    .iter()
                    .map(|count| 1.0 / *count as f64)
                    .sum::<f64>()
                    .sqrt();
            let margin = students_t(freedom, chance).map_or(f64::INFINITY, |t| t * error);
            Estimate::new(score.value() / best.value(), margin)
                .interval()
                .holds(1.0)
                || freedom == 0.0
        };
    }

    for score in &mut *others {
        // It would win if its SLO turned out to be met at a higher rate.
        let is_higher = |cell: &&Cell| best.held_rate().is_some_and(|rate| cell.load() > rate);
        let mut higher = loaded_cells(score.run).filter(is_higher);
        score.is_tied |= higher
            .any(|cell| is_held(cell) && setups[score.place].iter().all(|run| may_hold(run, cell)));
    }

    let mut leaders: Vec<_> = others
        .iter()
        .filter(|score| score.is_tied)
        .map(|score| score.place)
        .collect();
    if !leaders.is_empty() {
        leaders.insert(0, best.place);
    }
    // One whose SLO was only undecided has no score yet, and may turn out the best.
    let best_cell = best.cells[0];
    let is_open = |place: &usize| {
        scores.iter().all(|score| score.place != *place)
            && setups[*place]
                .iter()
                .all(|run| !run.is_search() && may_hold(run, best_cell))
            && setups[*place]
                .first()
                .is_some_and(|run| !has_shorter_requests(run, setups))
    };
    leaders.extend((0..setups.len()).filter(is_open));
    let starts = |place: &usize| setups[*place].len();
    let next_start = leaders
        .into_iter()
        .filter(|place| starts(place) < most_starts)
        .min_by_key(starts);
    Ranking { scores, next_start }
}

/// Its mix was cut to fit a smaller context than another set-up has.
pub fn has_shorter_requests(run: &Run, setups: &[&[Run]]) -> bool {
    let lengths = |run: &Run| {
        let cell = run.cells.first().filter(|cell| cell.workload.is_some())?;
        Some(f64::from(cell.context_tokens) + f64::from(cell.max_tokens))
    };
    let longest = setups
        .iter()
        .filter_map(|starts| lengths(starts.first()?))
        .fold(0.0, f64::max);
    lengths(run).is_some_and(|own| own < longest * (1.0 - LIKE_LENGTHS))
}

fn counts(cell: &Cell) -> bool {
    cell.slo_met != Some(false)
}

fn may_hold(run: &Run, like: &Cell) -> bool {
    let mut same = run.cells.iter().filter(|cell| cell.is_repeat_of(like));
    same.any(|cell| {
        cell.status.is_trusted() && cell.kept_up() && cell.slo_outcome != Some(SloOutcome::Missed)
    })
}

impl<'a> Score<'a> {
    fn of(place: usize, starts: &'a [Run]) -> Option<Self> {
        let run = starts.first()?;
        let score = |measure, values: Vec<f64>, cells| {
            // A start that gave no answer doesn't undo the others.
            let has_most =
                2 * values.len() >= starts.len() && values.iter().all(|value| *value > 0.0);
            has_most.then_some(Self {
                place,
                run,
                measure,
                values,
                cells,
                against_best: None,
                is_tied: false,
            })
        };
        if run.is_search() {
            let met_nothing = |run: &Run| {
                run.search
                    .as_ref()
                    .is_some_and(|search| search.outcome == SearchOutcome::NothingPasses)
            };
            if starts.iter().any(met_nothing) {
                return None;
            }
            let answers: Vec<_> = starts.iter().filter_map(trusted_limit).collect();
            return score(
                Measure::THROUGHPUT,
                answers.iter().map(|answer| answer.load()).collect(),
                vec![*answers.first()?],
            );
        }
        let at_load_of = |first: &'a Cell| {
            let cells = |run: &'a Run| {
                Vec::from_iter(loaded_cells(run).filter(|cell| cell.is_repeat_of(first)))
            };
            // At a rate that it holds, a server's throughput is only what it was offered.
            let holds_its_rate = cells(run).into_iter().all(is_held);
            let gave_way = |cell: &Cell| {
                cell.slo_outcome == Some(SloOutcome::Missed) || holds_its_rate && !is_held(cell)
            };
            if starts.iter().flat_map(cells).any(gave_way) {
                return None;
            }
            let measure = match (holds_its_rate, first.slo_met) {
                (true, _) => USERS_TIME,
                (false, Some(_)) => Measure::GOODPUT,
                (false, None) => Measure::THROUGHPUT,
            };
            let of_start = |run| {
                let cells = cells(run);
                let all_count = cells
                    .iter()
                    .all(|cell| counts(cell) && is_held(cell) == holds_its_rate);
                mean(
                    cells
                        .into_iter()
                        .filter(|_| all_count)
                        .filter_map(|cell| value(measure, cell)),
                )
            };
            score(
                measure,
                starts.iter().filter_map(of_start).collect(),
                cells(run),
            )
        };
        loaded_cells(run).filter_map(at_load_of).max_by(|a, b| {
            a.merit()
                .partial_cmp(&b.merit())
                .unwrap_or(std::cmp::Ordering::Equal)
        })
    }

    pub fn value(&self) -> f64 {
        mean(self.logs()).map_or(0.0, f64::exp)
    }

    fn logs(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.ln()).collect()
    }

    /// None unless it is ranked by its users' time at that rate.
    pub fn held_rate(&self) -> Option<f64> {
        (self.measure == USERS_TIME).then(|| self.cells[0].load())
    }

    /// The higher the better.
    fn merit(&self) -> (Option<f64>, f64) {
        (
            self.held_rate(),
            if self.measure.is_better_lower() {
                -self.value()
            } else {
                self.value()
            },
        )
    }

    fn within_one_start(&self, best: &Self) -> Option<Change> {
        if self.run.is_search() {
            return Change::of_answers(best.run, self.run);
        }
        Change::of(
            self.measure,
            &best.cells,
            &self.cells,
            self.cells[0].is_repeat_of(best.cells[0]),
        )
    }
}

fn is_held(cell: &Cell) -> bool {
    let is_whole_run = cell.phase.is_open() && cell.warmup_s.is_none() && cell.kept_up();
    (follows_arrivals(cell) || is_whole_run)
        && cell
            .requests
            .is_some_and(|requests| requests.lost() == 0 || cell.slo_met == Some(true))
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

/// By context, and then from the quickest for each user. A cell in which users queued, or that
/// didn't meet the SLO, has no place on it: the speed of those who were served says too little.
pub fn frontier<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<FrontierPoint<'a>> {
    let mut points = Vec::new();
    for (place, run) in runs.enumerate() {
        let cells = loaded_cells(run).filter(|cell| cell.status == Status::Valid && counts(cell));
        points.extend(cells.filter_map(|cell| {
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
