//! Which load to try next: bracket, narrow, confirm.

use crate::settings::SearchRange;

/// The answer is confirmed once a load this much higher has failed.
const PRECISION: f64 = 1.05;
const MOST_PROBES: usize = 24;

/// What one probe showed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) load: f64,
    pub(super) passes: bool,
    pub(super) confirms: bool,
    /// It had enough requests to carry the SLO's percentiles, and any random arrivals were its own.
    pub(super) is_conclusive: bool,
    /// The requests a second that an overloaded server completed.
    pub(super) capacity: Option<f64>,
    /// The mean number of open requests; none without figures.
    pub(super) open: Option<f64>,
    pub(super) attainment: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Probe {
        load: f64,
        confirms: bool,
    },
    /// With the place of the probe that confirms the answer.
    Done {
        confirmed: Option<usize>,
    },
}

/// The places of the lightest probe that failed, and of the heaviest and latest that passed below it.
pub(super) fn bracket(probes: &[Probe]) -> (Option<usize>, Option<usize>) {
    let by_load = |a: &usize, b: &usize| probes[*a].load.total_cmp(&probes[*b].load);
    let high = (0..probes.len())
        .filter(|place| !probes[*place].passes)
        .min_by(by_load);
    let is_below = |place: &usize| {
        probes[*place].passes && high.is_none_or(|high| probes[*place].load < probes[high].load)
    };
    ((0..probes.len()).filter(is_below).max_by(by_load), high)
}

pub(super) fn next(range: SearchRange, probes: &[Probe]) -> Step {
    let (low_place, high_place) = bracket(probes);
    let (low, high) = (
        low_place.map(|place| probes[place]),
        high_place.map(|place| probes[place]),
    );
    let round = |load: f64| {
        let unit = if range.is_rate {
            10f64.powf(2.0 - load.log10().floor())
        } else {
            1.0
        };
        ((load * unit).floor() / unit).clamp(range.least, range.most)
    };
    let (probe, confirm) = (
        |load| Step::Probe {
            load: round(load),
            confirms: false,
        },
        |load| Step::Probe {
            load,
            confirms: true,
        },
    );
    // A closed loop's requests can only be guessed beforehand, so a confirmation that had too few gets another try.
    let settle = |low: Probe| match probes
        .iter()
        .filter(|probe| probe.confirms && probe.load == low.load)
        .count()
    {
        _ if low.is_conclusive => Step::Done {
            confirmed: low_place,
        },
        ..3 => confirm(low.load),
        _ => Step::Done { confirmed: None },
    };
    let refuted = probes
        .iter()
        .filter(|probe| probe.confirms && !probe.passes)
        .count() as i32;
    match (low, high) {
        (Some(low), _) if low.confirms => settle(low),
        _ if probes.len() >= MOST_PROBES => Step::Done {
            confirmed: low_place.filter(|_| low.is_some_and(|low| low.is_conclusive)),
        },
        (None, None) => probe(range.first),
        (Some(low), None) if low.load >= range.most => settle(low),
        // Most servers take some tens of requests at once, and a probe far too high is soon cut short.
        (Some(low), None) => probe(
            low.load
                * (32.0 / low.open.unwrap_or(8.0))
                    .clamp(4.0, if range.is_rate { 32.0 } else { 8.0 }),
        ),
        (None, Some(high)) if high.load <= range.least || is_in_vain(range, high, probes) => {
            Step::Done { confirmed: None }
        }
        // Short probes have proved too kind, so from here on each is long, and a larger step down.
        (low, Some(high)) if refuted > 0 => match (
            low,
            round(high.load / PRECISION.powi(1 << (refuted - 1).min(5))),
        ) {
            (Some(low), load) if low.load >= load => settle(low),
            (_, load) => confirm(load),
        },
        (None, Some(high)) => probe(
            high.capacity
                .map_or(high.load / 4.0, |capacity| capacity * 0.7),
        ),
        (Some(low), Some(high))
            if high.load <= low.load * PRECISION + 1e-9
                || !range.is_rate && high.load - low.load < 2.0 =>
        {
            settle(low)
        }
        (Some(low), Some(high)) => {
            let capacity = probes
                .iter()
                .filter(|probe| probe.capacity.is_some())
                .min_by(|a, b| a.load.total_cmp(&b.load))
                .and_then(|probe| probe.capacity);
            let guess = match capacity {
                Some(capacity) if low.load < capacity * 0.93 && high.load > capacity * 0.98 => {
                    capacity * 0.97
                }
                Some(capacity) if (0.93..1.05).contains(&(low.load / capacity)) => {
                    low.load * PRECISION
                }
                // The answer is seldom far below the capacity.
                Some(capacity) if low.load < capacity => (low.load + high.load) / 2.0,
                _ => (low.load * high.load).sqrt(),
            };
            probe(guess.max(low.load + if range.is_rate { low.load / 50.0 } else { 1.0 }))
        }
    }
}

/// A lighter load can't help when the requests hardly met each other, or none is served.
fn is_in_vain(range: SearchRange, lightest: Probe, probes: &[Probe]) -> bool {
    match lightest.open {
        Some(open) => {
            range.is_rate
                && lightest.capacity.is_none()
                && (open < 0.05
                    || open < 1.0
                        && (lightest.attainment < 0.2 || probes.len() >= 3 && open < 0.25))
        }
        None => probes.iter().filter(|probe| probe.open.is_none()).count() >= 3,
    }
}
