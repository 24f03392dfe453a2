//! The kinds of file that can be told apart.

/// A JSON file is of the kind of its first row.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    JsonPrompts,
    OpenaiBatch,
    Sharegpt,
    Conversations,
    Embeddings,
    Rerank,
    Mooncake,
    JsonTrace,
    CsvPrompts,
    Azure,
    Burstgpt,
    CsvTrace,
    Audio,
}

impl Format {
    /// As `inspect` shows it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
