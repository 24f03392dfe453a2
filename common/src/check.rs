//! The names of the checks. The checks themselves are in `coordinator/src/analyze/checks`.

/// A cell lists its checks in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CheckId {
    ClientResources,
    Backlog,
    InFlight,
    ClientLag,
    PromptSize,
    Cache,
    Failures,
    Quota,
    OtherTraffic,
    Queue,
    OutputSize,
    Concurrency,
    TokenCount,
    Stalls,
    Hangs,
    Loops,
    Replies,
    Buffering,
    Steadiness,
    Warmup,
    Thinking,
    ReplyCache,
    MediaCache,
    Partial,
    Workers,
    /// The server was lost or restarted, so the attempt was never judged.
    Server,
    /// Every attempt lost an agent, likewise.
    Fleet,
}

impl CheckId {
    /// As in results and in the manual.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
