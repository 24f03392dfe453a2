//! What is said of each figure.

use crate::metric::Metric;
use crate::result::{Cell, Summary};

/// One row of the list of figures.
#[derive(Clone, Copy)]
pub struct Spec {
    /// Its place in a cell of `result.json`. A dot leads into an object, and becomes `_` in the
    /// CSV.
    pub path: &'static str,
    pub unit: Unit,
    reader: Reader,
    /// The agents' histogram that it summarizes.
    pub metric: Option<Metric>,
    pub rule: Option<Rule>,
    pub noise: Noise,
    pub column: Option<Column>,
    /// The help text of its Prometheus histogram.
    pub live_help: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Reader {
    Number(fn(&Cell) -> Option<f64>),
    Count(fn(&Cell) -> Option<u64>),
    Times(Metric),
}

/// A figure as one cell has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Number(f64),
    Count(u64),
    Times(&'a Summary),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Tokens,
    TokensPerSecond,
    Requests,
    RequestsPerSecond,
    InputsPerSecond,
    /// Of two times.
    Ratio,
    /// From 0 to 1.
    Share,
    Seconds,
    Milliseconds,
    /// How often something happened, by a server's counter.
    Events,
    Gibibytes,
    Watts,
    JoulesPerToken,
}

/// How `compare --fail-on` knows a figure.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub name: &'static str,
    pub better: Better,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Higher,
    Lower,
}

/// Where a figure's interval comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    /// It has none.
    Unknown,
    /// The interval of its own statistic.
    OwnSamples,
    /// The interval of the cell's throughput.
    Throughput,
    /// That, and which requests happened to meet the SLO.
    ThroughputAndAttainment,
    /// It is worked out from the median TTFT.
    MedianTtft,
    /// It is worked out from the median TPOT.
    MedianTpot,
    /// Under speculation it is worked out from the mean gap between chunks, and else from the median TPOT.
    Steps,
}

/// A figure's place in the reports.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub table: Table,
    pub heading: &'static str,
}

/// The reports' tables that have a row for each cell and a column for each figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Measurements,
    /// Of embeddings, rerank and transcriptions.
    Work,
    Server,
    Gpus,
}

impl Spec {
    fn new(path: &'static str, unit: Unit, reader: Reader) -> Self {
        Self {
            path,
            unit,
            reader,
            metric: None,
            rule: None,
            noise: Noise::Unknown,
            column: None,
            live_help: None,
        }
    }

    pub(super) fn number(path: &'static str, unit: Unit, read: fn(&Cell) -> Option<f64>) -> Self {
        Self::new(path, unit, Reader::Number(read))
    }

    pub(super) fn count(path: &'static str, unit: Unit, read: fn(&Cell) -> Option<u64>) -> Self {
        Self::new(path, unit, Reader::Count(read))
    }

    pub(super) fn times(path: &'static str, metric: Metric) -> Self {
        Self {
            metric: Some(metric),
            noise: Noise::OwnSamples,
            ..Self::new(path, Unit::Milliseconds, Reader::Times(metric))
        }
    }

    pub(super) fn rule(self, name: &'static str, better: Better) -> Self {
        Self {
            rule: Some(Rule { name, better }),
            ..self
        }
    }

    pub(super) fn noise(self, noise: Noise) -> Self {
        Self { noise, ..self }
    }

    pub(super) fn column(self, table: Table, heading: &'static str) -> Self {
        Self {
            column: Some(Column { table, heading }),
            ..self
        }
    }

    pub(super) fn live(self, help: &'static str) -> Self {
        Self {
            live_help: Some(help),
            ..self
        }
    }

    /// Whether it is a distribution of times, with a mean and percentiles.
    pub fn is_times(&self) -> bool {
        matches!(self.reader, Reader::Times(_))
    }

    /// None if the cell doesn't have it.
    pub fn read<'a>(&self, cell: &'a Cell) -> Option<Value<'a>> {
        match self.reader {
            Reader::Number(read) => read(cell).map(Value::Number),
            Reader::Count(read) => read(cell).map(Value::Count),
            Reader::Times(metric) => cell.times(metric).map(Value::Times),
        }
    }
}
