//! What a cell's figures stand for. That decides its warm-up, its window and its intervals.

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Regime {
    /// A few prompts, one after another.
    Prefill,
    /// Streams that start together on cached prompts, and run for a time. Their contexts grow, so
    /// the figures are those of that window.
    WarmStreams,
    /// A number of requests, a replay or stages. The figures are those of that run.
    #[default]
    Finite,
    /// A timed closed loop of new requests or whole replies.
    SteadyClosed,
    /// A timed open loop at one rate.
    SteadyOpen,
    /// A timed closed loop of coding agents' sessions. They begin at mixed ages with their caches
    /// filled, so they need no time to spread out.
    Sessions,
}

impl Regime {
    /// Its figures stand for the same load going on for hours.
    pub fn is_steady(self) -> bool {
        matches!(self, Self::SteadyClosed | Self::SteadyOpen | Self::Sessions)
    }
}
