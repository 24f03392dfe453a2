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
}

impl Api {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a request is a list of messages, which the server puts through a chat template.
    pub fn takes_messages(self) -> bool {
        match self {
            Self::Chat => true,
            Self::Completions => false,
        }
    }
}
