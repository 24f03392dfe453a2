//! The rules of `compare --fail-on`, such as `throughput:-5%,ttft.p99:+10%`.

use std::ops::Range;

use crate::figure::{Better, Figure};
use crate::result::{Cell, Statistic};

const PERCENTS: Range<f64> = 0.0..1e6;

#[derive(Clone, Debug)]
pub struct Rules(pub Vec<Rule>);

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub measure: Measure,
    /// The share by which it may get worse.
    pub allowed: f64,
}

/// One number that can be compared: a figure that has a rule in the list of figures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    pub figure: Figure,
    /// Of a distribution of times.
    pub statistic: Option<Statistic>,
}

impl Rules {
    /// Reads `throughput:-5%,ttft.p99:+10%`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for rule in text
            .to_lowercase()
            .replace(char::is_whitespace, "")
            .split(',')
        {
            rules.push(Rule::parse(rule).map_err(|cause| format!("in \"{rule}\", {cause}"))?);
        }
        Ok(Self(rules))
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, bound) = text
            .split_once(':')
            .ok_or("write a rule like throughput:-5% or ttft.p99:+10%")?;
        let measure = Measure::parse(name)?;
        let (worse, better) = if measure.is_better_lower() {
            ('+', '-')
        } else {
            ('-', '+')
        };
        let number = bound.strip_prefix(worse).unwrap_or(bound).strip_suffix('%');
        match number.and_then(|number| number.parse().ok()) {
            Some(percent) if PERCENTS.contains(&percent) && !bound.starts_with(better) => {
                Ok(Self {
                    measure,
                    allowed: percent / 100.0,
                })
            }
            _ => Err(format!("give the change for the worse, such as {worse}5%")),
        }
    }
}

impl Measure {
    pub const THROUGHPUT: Self = Self::number(Figure::Throughput);
    pub const GOODPUT: Self = Self::number(Figure::Goodput);
    pub const MEDIAN_TPOT: Self = Self::time(Figure::Tpot, Statistic::P50);
    /// A comparison shows it where a server speculates.
    pub const STEPS: Self = Self::number(Figure::StepRate);
    /// Every comparison shows these.
    pub const USUAL: [Self; 5] = [
        Self::THROUGHPUT,
        Self::GOODPUT,
        Self::time(Figure::Ttft, Statistic::P50),
        Self::time(Figure::Ttft, Statistic::P99),
        Self::MEDIAN_TPOT,
    ];

    /// What a comparison of whole replies shows beside the usual.
    pub const OF_WHOLE_REPLIES: [Self; 2] = [
        Self::time(Figure::Latency, Statistic::P50),
        Self::time(Figure::Latency, Statistic::P99),
    ];

    const fn number(figure: Figure) -> Self {
        Self {
            figure,
            statistic: None,
        }
    }

    const fn time(figure: Figure, statistic: Statistic) -> Self {
        Self {
            figure,
            statistic: Some(statistic),
        }
    }

    /// Reads `throughput` or `ttft.p99`. A time without a statistic is its median.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = Vec::new();
        let mut times = Vec::new();
        for figure in Figure::all() {
            let spec = figure.spec();
            let Some(rule) = spec.rule else { continue };
            if spec.is_times() {
                if text == rule.name {
                    return Ok(Self::time(figure, Statistic::P50));
                }
                let measures = Statistic::ESTIMATES.map(|statistic| Self::time(figure, statistic));
                if let Some(measure) = measures.into_iter().find(|measure| measure.name() == text) {
                    return Ok(measure);
                }
                times.push(rule.name);
            } else {
                if text == rule.name {
                    return Ok(Self::number(figure));
                }
                numbers.push(rule.name);
            }
        }
        Err(format!(
            "name {}, or one of {} with .mean, .p50, .p90, .p95 or .p99",
            numbers.join(", "),
            times.join(", ")
        ))
    }

    /// As in `--fail-on`.
    pub fn name(self) -> String {
        let figure = self.figure.spec().rule.map_or("", |rule| rule.name);
        match self.statistic {
            Some(statistic) => format!("{figure}.{}", statistic.name()),
            None => figure.into(),
        }
    }

    pub fn is_better_lower(self) -> bool {
        self.figure
            .spec()
            .rule
            .is_some_and(|rule| rule.better == Better::Lower)
    }

    /// The reason, if this cell withholds it.
    pub fn why_withheld(self, cell: &Cell) -> Option<&str> {
        let path = self.figure.as_meant_in(cell).spec().path;
        match self.statistic {
            Some(statistic) => cell.why_withheld(&format!("{path}.{}", statistic.name())),
            None => cell.why_withheld(path).or(cell
                .why_withheld(Figure::PrefillSpeed.spec().path)
                .filter(|_| self.figure == Figure::Throughput)),
        }
    }

    /// Whether the cell measured it by an earlier definition.
    pub fn is_redefined_in(self, cell: &Cell) -> bool {
        cell.redefined
            .iter()
            .any(|path| path == self.figure.spec().path)
    }
}

impl serde::Serialize for Measure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}
