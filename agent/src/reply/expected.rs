//! What a request is to get back.

use tokenswarm_common::api::Api;
use tokenswarm_common::protocol::Target;

use crate::prompt::code::Code;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Expected {
    pub(crate) api: Api,
    /// One JSON document, and no stream.
    pub(crate) is_whole: bool,
    pub(crate) max_tokens: u32,
    /// Vectors or scores, where the API gives those.
    pub(crate) results: u32,
    /// The server is known to say why each stream ends.
    pub(crate) has_finish_reason: bool,
    pub(crate) code: Option<Code>,
}

impl Expected {
    /// For a request with one input.
    pub(crate) fn of(target: &Target, max_tokens: u32) -> Self {
        Self {
            api: target.api,
            is_whole: target.has_whole_replies(),
            has_finish_reason: target
                .quirks
                .as_ref()
                .is_some_and(|quirks| quirks.gives_finish_reasons),
            max_tokens,
            results: 1,
            code: None,
        }
    }

    #[cfg(test)]
    pub(crate) fn stream(api: Api, max_tokens: u32) -> Self {
        Self {
            api,
            is_whole: false,
            has_finish_reason: false,
            max_tokens,
            results: 1,
            code: None,
        }
    }
}
