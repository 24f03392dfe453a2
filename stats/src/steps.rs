//! Where a series of independent values moved to another level.

use std::ops::Range;

use crate::average::mean;
use crate::interval::students_t;

/// No more steps than this are looked for, nor more than one in four values.
const MOST_STEPS: usize = 40;

/// A series, cut into stretches of one level.
pub struct Levels {
    /// The place of each stretch's first value, but for the first stretch.
    pub steps: Vec<usize>,
    /// Within the stretches, and its degrees of freedom.
    pub deviation: f64,
    pub freedom: f64,
}

/// By binary segmentation. Steps are then taken out again, the weakest first, until each is at
/// least `least_step` and passes Student's test. A series without any gets one with the chance
/// `false_alarms`. It begins with the `steps` that are plain to see.
pub fn levels(values: &[f64], mut steps: Vec<usize>, least_step: f64, false_alarms: f64) -> Levels {
    for _ in 0..(values.len() / 4).clamp(1, MOST_STEPS) {
        let cuts = stretches(values.len(), &steps).filter_map(|stretch| best_cut(values, stretch));
        steps.extend(
            cuts.max_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(place, _)| place),
        );
        steps.sort_unstable();
    }
    loop {
        let spans: Vec<_> = stretches(values.len(), &steps)
            .map(|span| &values[span])
            .collect();
        let (deviation, freedom) = pooled_deviation(&spans);
        let needed = students_t(freedom, false_alarms / values.len() as f64)
            .unwrap_or(f64::INFINITY)
            * deviation;
        let strength = |pair: &[&[f64]]| {
            let [before, after] =
                [pair[0], pair[1]].map(|span| mean(span.iter().copied()).unwrap_or(0.0));
            let step = (after - before).abs();
            let error = (1.0 / pair[0].len() as f64 + 1.0 / pair[1].len() as f64).sqrt();
            if step < least_step {
                -1.0 / step
            } else {
                step / error
            }
        };
        let weakest = spans
            .windows(2)
            .map(strength)
            .enumerate()
            .min_by(|a, b| a.1.total_cmp(&b.1));
        match weakest {
            Some((place, strength)) if freedom < 1.0 || strength <= needed => steps.remove(place),
            _ => {
                return Levels {
                    steps,
                    deviation,
                    freedom,
                };
            }
        };
    }
}

/// The whole rise of a straight line through the values, if that describes them better than their `levels` do, and passes
/// Student's test.
pub fn drift(values: &[f64], levels: &Levels, false_alarms: f64) -> Option<f64> {
    let (count, centre) = (values.len() as f64, mean(values.iter().copied())?);
    let places = || (0..values.len()).map(|place| place as f64 - (count - 1.0) / 2.0);
    let spread: f64 = places().map(|place| place * place).sum();
    let slope = places()
        .zip(values)
        .map(|(place, value)| place * value)
        .sum::<f64>()
        / spread;
    let squares: f64 = places()
        .zip(values)
        .map(|(place, value)| (value - centre - slope * place).powi(2))
        .sum();
    let deviation = (squares / (count - 2.0)).sqrt();
    let is_real = slope.abs() * spread.sqrt() > students_t(count - 2.0, false_alarms)? * deviation;
    (is_real && 2.0 * deviation < levels.deviation).then_some(slope * (count - 1.0))
}

/// The standard deviation within groups, and its degrees of freedom. It is 0 without any.
pub fn pooled_deviation(groups: &[impl AsRef<[f64]>]) -> (f64, f64) {
    let mut squares = 0.0;
    let mut freedom = 0.0;
    for group in groups.iter().map(AsRef::as_ref) {
        let centre = mean(group.iter().copied()).unwrap_or(0.0);
        squares += group
            .iter()
            .map(|value| (value - centre).powi(2))
            .sum::<f64>();
        freedom += group.len().saturating_sub(1) as f64;
    }
    ((squares / f64::max(freedom, 1.0)).sqrt(), freedom)
}

fn stretches(length: usize, steps: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let starts = [0].into_iter().chain(steps.iter().copied());
    starts
        .zip(steps.iter().copied().chain([length]))
        .map(|(start, end)| start..end)
}

/// With the sum of squares that it explains.
fn best_cut(values: &[f64], stretch: Range<usize>) -> Option<(usize, f64)> {
    let centre = mean(values[stretch.clone()].iter().copied())?;
    let mut sum = 0.0;
    let cut = |place: usize| {
        sum += values[place - 1] - centre;
        let [before, after] =
            [place - stretch.start, stretch.end - place].map(|count| count as f64);
        (place, sum * sum * (1.0 / before + 1.0 / after))
    };
    (stretch.start + 1..stretch.end)
        .map(cut)
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_found_where_they_are_and_noise_has_none() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut found = |level: fn(usize) -> f64| {
            let noise = |night| level(night) + (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
            levels(&Vec::from_iter((0..30).map(noise)), Vec::new(), 0.0, 0.02).steps
        };
        let alarms = (0..500).filter(|_| !found(|_| 0.0).is_empty()).count();
        let up_and_down = |night| if (9..20).contains(&night) { 6.0 } else { 0.0 };
        let exact = (0..500).filter(|_| found(up_and_down) == [9, 20]).count();
        assert!(alarms < 25 && exact > 450, "{alarms}, {exact}");
    }
}
