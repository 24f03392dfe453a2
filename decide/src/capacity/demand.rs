//! What a fleet is to serve.

use super::periods::{Lengths, Periods};

const LARGEST: f64 = 1e12;

/// One kind of demand.
#[derive(Clone, Debug, PartialEq)]
pub enum Demand {
    /// A second.
    Requests(f64),
    /// Output tokens a second.
    Tokens(f64),
    /// A second, of what an API other than text takes in.
    Work(Work, f64),
    /// At once. A warm matrix needs their context, and the speed that each is to get.
    Users {
        count: f64,
        context: Option<u32>,
        speed: Option<f64>,
    },
    /// Of agents, at once.
    Sessions(f64),
    Periods(Periods),
    /// Requests a second of each named class of a mix, and of all.
    Classes(Vec<(String, f64)>, f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Inputs,
    InputTokens,
    AudioSeconds,
}

impl Demand {
    /// Reads `400/s`, `24000/min`, `50000tok/s`, `2000users`, or rates apart by commas. None for
    /// anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let demand = if text.contains('=') {
            Self::parse_classes(text)?
        } else if text.contains(',') {
            Self::parse_rates(text)?
        } else {
            Self::parse_one(text)?
        };
        (demand.peak() > 0.0).then_some(demand)
    }

    /// Such as `chat=400/s,batch=100/s`.
    fn parse_classes(text: &str) -> Option<Self> {
        let of_class = |text: &str| {
            let (name, rate) = text.rsplit_once('=')?;
            let Self::Requests(rate) = Self::parse_one(rate)? else {
                return None;
            };
            Some((name.trim().to_owned(), rate))
        };
        let rates: Vec<_> = text.split(',').map(of_class).collect::<Option<_>>()?;
        let all = rates.iter().map(|(_, rate)| rate).sum();
        Some(Self::Classes(rates, all))
    }

    fn parse_rates(text: &str) -> Option<Self> {
        let mut rates = Vec::new();
        for text in text.split(',') {
            let Self::Requests(rate) = Self::parse_one(text)? else {
                return None;
            };
            rates.push(rate);
        }
        Some(Self::Periods(Periods::even(rates)))
    }

    fn parse_one(text: &str) -> Option<Self> {
        let text = text.to_lowercase().replace([' ', '_'], "");
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let value = number
            .parse::<f64>()
            .ok()
            .filter(|value| *value <= LARGEST)?;
        let (what, per) = unit.split_once('/').unwrap_or((unit, ""));
        let seconds = match per {
            "s" => Some(1.0),
            "min" => Some(60.0),
            "h" => Some(3600.0),
            "day" => Some(86_400.0),
            _ => None,
        };
        match what {
            "" | "req" | "requests" => Some(Self::Requests(value / seconds?)),
            "tok" | "tokens" => Some(Self::Tokens(value / seconds?)),
            "inputs" | "docs" | "documents" => Some(Self::Work(Work::Inputs, value / seconds?)),
            "input-tok" | "input-tokens" | "inputtok" | "inputtokens" => {
                Some(Self::Work(Work::InputTokens, value / seconds?))
            }
            "audio" | "audio-s" | "audios" | "audio-seconds" | "audioseconds" => {
                Some(Self::Work(Work::AudioSeconds, value / seconds?))
            }
            "audio-h" | "audio-hours" | "audiohours" => {
                Some(Self::Work(Work::AudioSeconds, value * 3600.0 / seconds?))
            }
            "sessions" | "session" | "agents" if per.is_empty() => Some(Self::Sessions(value)),
            "users" | "user" if per.is_empty() => Some(Self::Users {
                count: value,
                context: None,
                speed: None,
            }),
            _ => None,
        }
    }

    pub fn is_users(&self) -> bool {
        matches!(self, Self::Users { .. } | Self::Sessions(_))
    }

    pub fn periods(&self) -> Option<&Periods> {
        match self {
            Self::Periods(periods) => Some(periods),
            Self::Requests(_)
            | Self::Classes(..)
            | Self::Tokens(_)
            | Self::Work(..)
            | Self::Sessions(_)
            | Self::Users { .. } => None,
        }
    }

    /// Only a trace has them.
    pub fn lengths(&self) -> Option<Lengths> {
        self.periods()?.lengths
    }

    /// What a fleet must hold if the demand isn't played: its peak, with a trace's bursts.
    pub fn burst_peak(&self) -> f64 {
        let bursts = self
            .periods()
            .into_iter()
            .flat_map(|periods| &periods.burst_rates);
        bursts.copied().fold(self.peak(), f64::max)
    }

    fn values(&self) -> &[f64] {
        match self {
            Self::Requests(value)
            | Self::Tokens(value)
            | Self::Work(_, value)
            | Self::Sessions(value)
            | Self::Classes(_, value)
            | Self::Users { count: value, .. } => std::slice::from_ref(value),
            Self::Periods(periods) => &periods.rates,
        }
    }

    pub fn peak(&self) -> f64 {
        self.values().iter().copied().fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.values().iter().sum::<f64>() / self.values().len() as f64
    }
}
