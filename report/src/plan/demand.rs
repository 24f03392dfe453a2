//! What a fleet is to serve.

use std::fmt;

use tokenswarm_common::units::{self, counted, figure, rate};

use super::Spells;

/// One kind of demand.
#[derive(Clone, Debug, PartialEq)]
pub enum Demand {
    Requests(f64),
    /// Output tokens a second.
    Tokens(f64),
    /// At once. A warm matrix needs their context, and the speed that each is to get.
    Users {
        count: f64,
        context: Option<u32>,
        speed: Option<f64>,
    },
    Spells(Spells),
}

impl Demand {
    /// Reads `400/s`, `24000/min`, `50000tok/s`, `2000users`, or rates apart by commas. None for anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let one = |text: &str| {
            let text = text.to_lowercase().replace([' ', '_'], "");
            let (number, unit) =
                text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
            let value = number.parse::<f64>().ok().filter(|value| *value <= 1e12)?;
            let (what, per) = unit.split_once('/').unwrap_or((unit, ""));
            let seconds = [("s", 1.0), ("min", 60.0), ("h", 3600.0), ("day", 86_400.0)]
                .into_iter()
                .find(|time| time.0 == per)
                .map(|time| time.1);
            match what {
                "" | "req" | "requests" => Some(Self::Requests(value / seconds?)),
                "tok" | "tokens" => Some(Self::Tokens(value / seconds?)),
                "users" | "user" if per.is_empty() => Some(Self::Users {
                    count: value,
                    context: None,
                    speed: None,
                }),
                _ => None,
            }
        };
        let demand = if text.contains(',') {
            let rates = text
                .split(',')
                .map(|text| {
                    if let Self::Requests(rate) = one(text)? {
                        Some(rate)
                    } else {
                        None
                    }
                })
                .collect::<Option<_>>()?;
            Self::Spells(Spells {
                rates,
                spell_s: None,
                lengths: None,
            })
        } else {
            one(text)?
        };
        (demand.peak() > 0.0).then_some(demand)
    }

    pub(super) fn spells(&self) -> Option<&Spells> {
        if let Self::Spells(spells) = self {
            Some(spells)
        } else {
            None
        }
    }

    fn values(&self) -> &[f64] {
        match self {
            Self::Requests(value) | Self::Tokens(value) | Self::Users { count: value, .. } => {
                std::slice::from_ref(value)
            }
            Self::Spells(spells) => &spells.rates,
        }
    }

    pub(super) fn peak(&self) -> f64 {
        self.values().iter().copied().fold(0.0, f64::max)
    }

    pub(super) fn mean(&self) -> f64 {
        self.values().iter().sum::<f64>() / self.values().len() as f64
    }

    pub(super) fn unit(&self) -> &'static str {
        match self {
            Self::Requests(_) | Self::Spells(_) => "requests/s",
            Self::Tokens(_) => "output tok/s",
            Self::Users { .. } => "users",
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} {}",
            if self.spells().is_some() {
                figure(self.peak())
            } else {
                rate(self.peak())
            },
            self.unit()
        )?;
        match self {
            Self::Users {
                context: Some(context),
                speed: Some(speed),
                ..
            } => {
                write!(f, " at {} and {speed} tok/s each", units::tokens(*context))
            }
            Self::Spells(spells) => {
                write!(
                    f,
                    " at the peak of {}, and {} on average",
                    counted(spells.rates.len() as u64, "spell"),
                    figure(self.mean())
                )
            }
            _ => Ok(()),
        }
    }
}
