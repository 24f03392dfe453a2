//! The APIs that can be measured. What each one sends and receives is in `agent/src/api`.

/// Its name is the value of `--endpoint`, and stands for it in results and in the protocol.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
    Rerank,
    Transcriptions,
}

/// What a request gives, and gets back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// A prompt, for a reply of a length that we set.
    Generate,
    /// A batch of texts, for a vector or a score each.
    Pool,
    /// A recording, for its text.
    Transcribe,
}

impl Api {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a request is a list of messages, which the server puts through a chat template.
    pub fn takes_messages(self) -> bool {
        match self {
            Self::Chat | Self::Responses | Self::Messages => true,
            Self::Completions | Self::Embeddings | Self::Rerank | Self::Transcriptions => false,
        }
    }

    pub fn task(self) -> Task {
        match self {
            Self::Chat | Self::Completions | Self::Responses | Self::Messages => Task::Generate,
            Self::Embeddings | Self::Rerank => Task::Pool,
            Self::Transcriptions => Task::Transcribe,
        }
    }
}
