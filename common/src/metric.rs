//! The times that agents keep histograms of.

use tokenswarm_proto::v1;

/// Each is described in `tally.proto`, whose numbers it has.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::FromRepr,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Metric {
    Ttft = v1::Metric::Ttft as i32,
    FirstAnswer = v1::Metric::FirstAnswer as i32,
    Tpot = v1::Metric::Tpot as i32,
    ChunkGap = v1::Metric::ChunkGap as i32,
    Latency = v1::Metric::Latency as i32,
    Connect = v1::Metric::Connect as i32,
    TtftFromSchedule = v1::Metric::TtftFromSchedule as i32,
    LatencyFromSchedule = v1::Metric::LatencyFromSchedule as i32,
    SendLag = v1::Metric::SendLag as i32,
    LongestGap = v1::Metric::LongestGap as i32,
}

impl Metric {
    /// From its number in a tally.
    pub fn from_code(code: i32) -> Option<Self> {
        Self::from_repr(code)
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    /// As in histogram logs, Prometheus and SLOs.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Of its summary in a cell of `result.json`.
    pub fn path(self) -> String {
        format!("{}_ms", self.name())
    }
}

/// The times that a request can be held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitedTime {
    Ttft,
    FirstAnswer,
    Tpot,
    /// The request's longest.
    ChunkGap,
    Latency,
}

impl LimitedTime {
    /// For any one request.
    pub fn is_never_under(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::FirstAnswer, Self::Ttft) | (Self::Latency, Self::Ttft | Self::FirstAnswer)
            )
    }

    pub const ALL: [Self; 5] = [
        Self::Ttft,
        Self::FirstAnswer,
        Self::Tpot,
        Self::ChunkGap,
        Self::Latency,
    ];

    pub fn metric(self) -> Metric {
        match self {
            Self::Ttft => Metric::Ttft,
            Self::FirstAnswer => Metric::FirstAnswer,
            Self::Tpot => Metric::Tpot,
            Self::ChunkGap => Metric::ChunkGap,
            Self::Latency => Metric::Latency,
        }
    }

    pub(crate) fn of(metric: Metric) -> Option<Self> {
        Self::ALL.into_iter().find(|time| time.metric() == metric)
    }

    /// Whether it grows while a request stands in a queue.
    pub fn includes_waiting(self) -> bool {
        match self {
            Self::Ttft | Self::FirstAnswer | Self::Latency => true,
            Self::Tpot | Self::ChunkGap => false,
        }
    }
}
