//! What a response's headers tell of a gateway's doings.

/// With these, gateways say whether a reply came from their cache: vLLM's semantic router,
/// Cloudflare, Portkey, Helicone, Kong and others.
const CACHE_STATUSES: [&str; 6] = [
    "x-vsr-cache-hit",
    "cf-aig-cache-status",
    "x-portkey-cache-status",
    "helicone-cache",
    "x-cache-status",
    "x-cache",
];
/// LiteLLM sends this only with a stored reply.
const CACHE_KEY: &str = "x-litellm-cache-key";
/// SGLang's gateway names the worker in this.
const WORKER: &str = "x-smg-routed-worker-id";
const DROPPED_REASON: &str = "x-llm-d-request-dropped-reason";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notices {
    pub(crate) status: u16,
    /// The reply is one that a gateway had stored.
    pub(crate) is_replayed: bool,
    /// A gateway turned the request away for want of capacity.
    pub(crate) is_shed: bool,
    /// Seconds, or a date.
    pub(crate) retry_after: Option<String>,
    /// TEI's count of a request's tokens.
    pub(crate) input_tokens: Option<u64>,
    pub(crate) worker: Option<String>,
}

impl Notices {
    /// `header` gives a value in lower case, by its name.
    pub(crate) fn new(status: u16, header: impl Fn(&str) -> Option<String>) -> Self {
        let is_hit =
            |value: String| value == "true" || value.split([' ', ',']).any(|word| word == "hit");
        Self {
            status,
            is_replayed: CACHE_STATUSES.into_iter().filter_map(&header).any(is_hit)
                || header(CACHE_KEY).is_some_and(|key| !key.is_empty()),
            is_shed: header(DROPPED_REASON).is_some(),
            worker: header(WORKER),
            retry_after: header("retry-after"),
            input_tokens: header("x-compute-tokens").and_then(|tokens| tokens.parse().ok()),
        }
    }
}
