//! What a request is to get back.

use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::Target;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Expected {
    pub(crate) api: Api,
    /// One JSON document, and no stream.
    pub(crate) is_whole: bool,
    pub(crate) max_tokens: u32,
    /// Vectors or scores, where the API gives those.
    pub(crate) results: u32,
}

impl Expected {
    /// For a request with one input.
    pub(crate) fn of(target: &Target, max_tokens: u32) -> Self {
        Self {
            api: target.api,
            is_whole: target.has_whole_replies(),
            max_tokens,
            results: 1,
        }
    }

    #[cfg(test)]
    pub(crate) fn stream(api: Api, max_tokens: u32) -> Self {
        Self {
            api,
            is_whole: false,
            max_tokens,
            results: 1,
        }
    }
}
