//! What a deployment serves. The engines treat all of it as prompts and replies.

use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::images::Images;
use tokenswarm_common::protocol::{Calibration, Target};

/// As the simulator's `--image-tokens`.
pub(crate) const IMAGE_TOKENS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Service {
    Chat,
    Responses,
    /// Its replies can't be forced to their length.
    Messages,
    /// Chat with `--no-stream`.
    WholeReplies,
    /// Chat with a new image in each first prompt.
    Images,
    /// With the batch size.
    Embeddings(u32),
    /// With the batch size.
    Rerank(u32),
    /// A mix's lengths stand for the recordings, so it has no flags and no figures of audio.
    Transcriptions,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::WholeReplies => "whole replies",
            Self::Images => "images",
            _ => self.api().name(),
        }
    }

    pub(crate) fn api(self) -> Api {
        match self {
            Self::Chat | Self::WholeReplies | Self::Images => Api::Chat,
            Self::Responses => Api::Responses,
            Self::Messages => Api::Messages,
            Self::Embeddings(_) => Api::Embeddings,
            Self::Rerank(_) => Api::Rerank,
            Self::Transcriptions => Api::Transcriptions,
        }
    }

    pub(crate) fn target(self) -> Target {
        Target {
            api: self.api(),
            no_stream: self == Self::WholeReplies,
            ..Target::default()
        }
    }

    pub(crate) fn is_whole(self) -> bool {
        self == Self::WholeReplies || self.pools()
    }

    pub(crate) fn pools(self) -> bool {
        self.api().task() == Task::Pool
    }

    pub(crate) fn batch_size(self) -> Option<u32> {
        match self {
            Self::Embeddings(size) | Self::Rerank(size) => Some(size),
            _ => None,
        }
    }

    /// What the server counts for a request with this much text in each input.
    pub(crate) fn prompt_tokens(self, text_tokens: u32) -> u32 {
        match self {
            Self::Images => text_tokens + IMAGE_TOKENS,
            _ => text_tokens * self.batch_size().unwrap_or(1),
        }
    }

    /// What an agent would learn by counting prompts.
    pub(crate) fn calibration(self) -> Calibration {
        let mut calibration = Calibration::default();
        if self == Self::Images {
            calibration.image_tokens.insert(
                Images {
                    count: 1,
                    ..Images::default()
                }
                .name(),
                IMAGE_TOKENS,
            );
        }
        calibration
    }

    /// Of `tokenswarm run`.
    pub(crate) fn flags(self) -> Vec<String> {
        let mut flags = vec![format!("--endpoint={}", self.api().name())];
        flags.extend(self.batch_size().map(|size| format!("--batch-size={size}")));
        match self {
            Self::WholeReplies => flags.push("--no-stream".into()),
            Self::Images => flags.push("--images=1".into()),
            _ => {}
        }
        flags
    }
}
