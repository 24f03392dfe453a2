//! Random lengths and times, as users write them.

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;
use tokenswarm_proto::v1::{Distribution, Shape};

/// A generator that depends on these parts alone.
pub(crate) fn generator(parts: &[u64]) -> Pcg64Mcg {
    Pcg64Mcg::seed_from_u64(crate::seed::mix(parts))
}

/// Always this value.
pub fn fixed(value: impl Into<f64>) -> Distribution {
    Distribution {
        mean: value.into(),
        ..Distribution::default()
    }
}

/// Reads `V`, `LOW..HIGH`, `normal:MEAN,SD`, `lognormal:MEAN,SD` or `exponential:MEAN`.
pub(crate) fn parse(
    text: &str,
    value: impl Fn(&str) -> Result<f64, String>,
) -> Result<Distribution, String> {
    let lower = text.trim().to_lowercase();
    let (name, rest) = lower.split_once(':').unwrap_or(("", &lower));
    let (shape, mean, spread) = match (name.trim(), rest.split_once(".."), rest.split_once(',')) {
        ("" | "uniform", Some((low, high)), _) => match (value(low)?, value(high)?) {
            (low, high) if low <= high => (Shape::Uniform, (low + high) / 2.0, (high - low) / 2.0),
            _ => return Err("write the lower end first".into()),
        },
        ("", None, _) => (Shape::Unspecified, value(rest)?, 0.0),
        ("normal", _, Some((mean, spread))) => (Shape::Normal, value(mean)?, value(spread)?),
        ("lognormal", _, Some((mean, spread))) => (Shape::Lognormal, value(mean)?, value(spread)?),
        ("exponential", ..) => (Shape::Exponential, value(rest)?, value(rest)?),
        _ => {
            return Err(
                "write a value, LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exponential:MEAN"
                    .into(),
            );
        }
    };
    Ok(Distribution {
        shape: shape.into(),
        mean,
        spread,
    })
}

/// One value, never below 0.
pub(crate) fn draw(distribution: Option<Distribution>, rng: &mut Pcg64Mcg) -> f64 {
    let distribution @ Distribution { mean, spread, .. } = distribution.unwrap_or_default();
    let value = match distribution.shape() {
        Shape::Unspecified => mean,
        Shape::Uniform => mean + spread * (2.0 * rng.random::<f64>() - 1.0),
        Shape::Normal => mean + spread * rng.sample::<f64, _>(StandardNormal),
        Shape::Lognormal => {
            let variance = (spread / mean).powi(2).ln_1p();
            mean * (variance.sqrt() * rng.sample::<f64, _>(StandardNormal) - variance / 2.0).exp()
        }
        Shape::Exponential => mean * rng.sample::<f64, _>(Exp1),
    };
    value.max(0.0)
}

/// One whole number, at least 1. Both ends of a range are as likely as the numbers between.
pub(crate) fn draw_count(distribution: Option<Distribution>, rng: &mut Pcg64Mcg) -> u32 {
    let widen = |range: Distribution| Distribution {
        spread: range.spread
            + if range.shape() == Shape::Uniform {
                0.499_999
            } else {
                0.0
            },
        ..range
    };
    draw(distribution.map(widen), rng)
        .round()
        .clamp(1.0, f64::from(1 << 24)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_the_mean_and_deviation_that_were_written() {
        let cases = [
            ("7", 7.0, 0.0),
            ("1..6", 3.5, 1.708),
            ("normal:500,50", 500.0, 50.0),
            ("LogNormal: 500, 300", 500.0, 300.0),
            ("exponential:200", 200.0, 200.0),
        ];
        for (text, mean, deviation) in cases {
            let distribution = parse(text, |value| {
                value.trim().parse().map_err(|_| String::new())
            })
            .ok();
            let mut rng = generator(&[1]);
            let values: Vec<_> = (0..50_000)
                .map(|_| f64::from(draw_count(distribution, &mut rng)))
                .collect();
            let found = values.iter().sum::<f64>() / 50_000.0;
            let spread = (values
                .iter()
                .map(|value| (value - found).powi(2))
                .sum::<f64>()
                / 50_000.0)
                .sqrt();
            assert!(
                (found - mean).abs() <= mean / 50.0
                    && (spread - deviation).abs() <= deviation / 25.0,
                "{text}: {found}, {spread}"
            );
        }
    }
}
