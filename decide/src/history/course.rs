//! One figure's course over the runs: its levels, its jumps and its drifts.

use tokenswarm_stats::{Levels, drift, levels, mean, median};

use super::luck::{self, Point};

/// The chance that a history without any change shows one, in any of its figures.
const FALSE_ALARMS: f64 = 0.025;
/// A smaller change isn't worth a look, however sure it is.
const LEAST_CHANGE: f64 = 0.02;
/// One run is odd if it lies this many of the usual differences between two runs from both its neighbours,
/// and this share.
const ODD_DIFFERENCES: f64 = 6.0;
const LEAST_ODD: f64 = 0.05;
const LEAST_DRIFTING_RUNS: usize = 6;

/// A figure moved to another level, and stayed there.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The places of the last run before it, and of the first after.
    pub last_before: usize,
    pub first_run: usize,
    /// As a share of the level before.
    pub change: f64,
    /// It moved a little with each run from there on, and by that much in all.
    pub is_gradual: bool,
}

/// From each run to the next, as logarithms.
pub(super) fn rises(points: &[Point]) -> impl Iterator<Item = f64> {
    points
        .windows(2)
        .map(|pair| (pair[1].value / pair[0].value).ln())
}

/// The rises, with 0 for those of the usual size.
pub(super) fn odd_rises(points: &[Point]) -> Vec<f64> {
    let usual = median(rises(points)).unwrap_or(0.0);
    let spread = median(rises(points).map(|rise| (rise - usual).abs())).unwrap_or(0.0);
    let odd = (usual.abs() + ODD_DIFFERENCES * spread).max(LEAST_ODD);
    rises(points)
        .map(|rise| if rise.abs() > odd { rise } else { 0.0 })
        .collect()
}

/// A short series gets few cuts, and a jump that is left uncut would hide the others.
fn jumps(points: &[Point]) -> Vec<usize> {
    let places = (1..).zip(odd_rises(points));
    places
        .filter(|(_, rise)| *rise != 0.0)
        .map(|(place, _)| place)
        .collect()
}

/// A spike takes two cuts to set apart, and until then it swells the deviation that they are tested by.
fn without_spikes(points: &[Point]) -> Vec<Point> {
    let rises = odd_rises(points);
    let is_spike = |place: usize| {
        let both = place
            .checked_sub(1)
            .and_then(|before| rises.get(before..=place));
        both.is_some_and(|both| both[0] * both[1] < 0.0)
    };
    (0..points.len())
        .filter(|place| !is_spike(*place))
        .map(|place| points[place])
        .collect()
}

/// A series without its odd runs, cut into levels.
pub(super) struct Course {
    pub(super) points: Vec<Point>,
    pub(super) logs: Vec<f64>,
    pub(super) levels: Levels,
}

impl Course {
    pub(super) fn of(points: &[Point], tests: usize) -> Self {
        let mut points = without_spikes(points);
        let mut logs = Vec::from_iter(points.iter().map(|point| point.value.ln()));
        loop {
            let levels = levels(
                &logs,
                jumps(&points),
                LEAST_CHANGE,
                FALSE_ALARMS / tests.max(1) as f64,
            );
            // A level of one run didn't last, unless that run is the newest, or on the way to another level.
            let starts = [0].into_iter().chain(levels.steps.iter().copied());
            let is_on_the_way = |place: usize| {
                let [before, own, after] = [place - 1, place, place + 1].map(|place| logs[place]);
                (after - before).abs() > (own - before).abs().min((own - after).abs())
            };
            let Some((odd, _)) = starts
                .zip(&levels.steps)
                .find(|(start, end)| start + 1 == **end && (*start == 0 || !is_on_the_way(*start)))
            else {
                return Self {
                    points,
                    logs,
                    levels,
                };
            };
            points.remove(odd);
            logs.remove(odd);
        }
    }

    /// Where the last level but one began, if the last run undid that step.
    pub(super) fn excursion_before_the_last(&self) -> Option<usize> {
        let edges = [&[0], &self.levels.steps[..]].concat();
        let [.., earlier, start, last] = edges[..] else {
            return None;
        };
        let level = mean(self.logs[earlier..start].iter().copied())?;
        let excursion = mean(self.logs[start..last].iter().copied())?;
        ((self.logs[last] - level).abs() < (excursion - level).abs() / 4.0).then_some(start)
    }

    /// A drift swells the deviation that steps are tested by. So where there is one, each stretch between jumps is taken by itself.
    pub(super) fn steps(&self, tests: usize) -> Vec<Step> {
        let cuts = jumps(&self.points);
        let edges = [&[0], &cuts[..], &[self.logs.len()]].concat();
        let step = |first: usize, rise: f64, is_gradual| Step {
            last_before: self.points[first - 1].place,
            first_run: self.points[first].place,
            change: rise.exp_m1(),
            is_gradual,
        };
        let chance = FALSE_ALARMS / tests as f64;
        let mut steps = Vec::new();
        for edges in edges.windows(2) {
            let (points, logs) = (
                self.points[edges[0]..edges[1]].to_vec(),
                self.logs[edges[0]..edges[1]].to_vec(),
            );
            let levels = levels(&logs, Vec::new(), LEAST_CHANGE, chance);
            match drift(&logs, &levels, chance)
                .filter(|rise| logs.len() >= LEAST_DRIFTING_RUNS && rise.abs() > LEAST_ODD)
            {
                Some(rise) => steps.push(step(edges[0] + 1, rise, true)),
                None => steps.extend(
                    Self {
                        points,
                        logs,
                        levels,
                    }
                    .steps_between_levels(),
                ),
            }
        }
        if !steps.iter().any(|step| step.is_gradual) {
            return self.steps_between_levels();
        }
        steps.extend(
            cuts.into_iter()
                .map(|first| step(first, self.logs[first] - self.logs[first - 1], false)),
        );
        steps
    }

    fn steps_between_levels(&self) -> Vec<Step> {
        let edges = [&[0], &self.levels.steps[..], &[self.logs.len()]].concat();
        let level =
            |from: usize, to: usize| mean(self.logs[from..to].iter().copied()).unwrap_or(0.0);
        let step = |edges: &[usize]| {
            let (before, first) = (&self.points[edges[0]..edges[1]], self.points[edges[1]]);
            let rise = level(edges[1], edges[2]) - level(edges[0], edges[1]);
            (rise.abs() > luck::margin(before, first)).then(|| Step {
                last_before: before[before.len() - 1].place,
                first_run: first.place,
                change: rise.exp_m1(),
                is_gradual: false,
            })
        };
        edges.windows(3).filter_map(step).collect()
    }
}
