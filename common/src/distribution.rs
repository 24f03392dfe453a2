//! Random lengths and times, as users write them.

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;

/// The most tokens in any one length.
pub const MOST_TOKENS: u32 = 1 << 24;
/// A range of whole numbers is widened by this before rounding, so that its ends are as likely as
/// the numbers between.
const JUST_UNDER_HALF: f64 = 0.499_999;

/// A generator that depends on these parts alone.
pub(crate) fn generator(parts: &[u64]) -> Pcg64Mcg {
    Pcg64Mcg::seed_from_u64(crate::seed::mix(parts))
}

/// A random quantity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Fixed(f64),
    Uniform { mean: f64, half_width: f64 },
    Normal { mean: f64, deviation: f64 },
    Lognormal { mean: f64, deviation: f64 },
    Exponential { mean: f64 },
}

impl Distribution {
    /// Reads `V`, `LOW..HIGH`, `normal:MEAN,SD`, `lognormal:MEAN,SD` or `exponential:MEAN`.
    pub(crate) fn parse(
        text: &str,
        value: impl Fn(&str) -> Result<f64, String>,
    ) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (name, rest) = lower.split_once(':').unwrap_or(("", &lower));
        let range = rest.split_once("..");
        let pair = rest.split_once(',');
        match name.trim() {
            "" | "uniform" if let Some((low, high)) = range => {
                let low = value(low)?;
                let high = value(high)?;
                if low > high {
                    return Err("write the lower end first".into());
                }
                Ok(Self::Uniform {
                    mean: (low + high) / 2.0,
                    half_width: (high - low) / 2.0,
                })
            }
            "" => Ok(Self::Fixed(value(rest)?)),
            "normal" if let Some((mean, deviation)) = pair => Ok(Self::Normal {
                mean: value(mean)?,
                deviation: value(deviation)?,
            }),
            "lognormal" if let Some((mean, deviation)) = pair => Ok(Self::Lognormal {
                mean: value(mean)?,
                deviation: value(deviation)?,
            }),
            "exponential" => Ok(Self::Exponential { mean: value(rest)? }),
            _ => Err(
                "write a value, LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exponential:MEAN"
                    .into(),
            ),
        }
    }

    /// One value, never below 0.
    pub(crate) fn draw(self, rng: &mut Pcg64Mcg) -> f64 {
        let value = match self {
            Self::Fixed(value) => value,
            Self::Uniform { mean, half_width } => {
                mean + half_width * (2.0 * rng.random::<f64>() - 1.0)
            }
            Self::Normal { mean, deviation } => {
                mean + deviation * rng.sample::<f64, _>(StandardNormal)
            }
            Self::Lognormal { mean, deviation } => {
                let log_variance = (deviation / mean).powi(2).ln_1p();
                let normal: f64 = rng.sample(StandardNormal);
                mean * (log_variance.sqrt() * normal - log_variance / 2.0).exp()
            }
            Self::Exponential { mean } => mean * rng.sample::<f64, _>(Exp1),
        };
        value.max(0.0)
    }

    /// One whole number, at least 1.
    pub(crate) fn draw_count(mut self, rng: &mut Pcg64Mcg) -> u32 {
        if let Self::Uniform { half_width, .. } = &mut self {
            *half_width += JUST_UNDER_HALF;
        }
        self.draw(rng).round().clamp(1.0, MOST_TOKENS.into()) as u32
    }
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
            let distribution = Distribution::parse(text, |value| {
                value.trim().parse().map_err(|_| String::new())
            })
            .unwrap();
            let mut rng = generator(&[1]);
            let values: Vec<_> = (0..50_000)
                .map(|_| f64::from(distribution.draw_count(&mut rng)))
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
