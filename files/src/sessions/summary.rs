//! What a recording holds.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SessionFormat {
    #[default]
    Weka,
    Otel,
    MooncakeSessions,
    MlperfAgentic,
    Tracelab,
    TracelabCsv,
    Bailian,
    ClaudeCode,
    Langfuse,
}

impl SessionFormat {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its rows may also be a trace's, each with its own time.
    pub fn may_be_a_trace(self) -> bool {
        matches!(
            self,
            Self::MooncakeSessions | Self::Bailian | Self::Langfuse
        )
    }
}

/// What `tokenswarm inspect --json` tells of sessions. Tokens are of the prompts as they are sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SessionSummary {
    pub format: SessionFormat,
    pub sessions: u64,
    pub requests: u64,
    pub sub_agents: u64,
    pub sub_agent_requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub longest_input_tokens: u32,
    pub longest_output_tokens: u32,
    /// Some are guessed from text, at four characters each.
    pub tokens_are_estimates: bool,
    /// What an unlimited cache would serve, not counting replies.
    pub reusable_tokens: u64,
    pub reusable_share: f64,
    /// What it would serve if it also held each reply for the request that continues from it.
    pub reusable_tokens_with_replies: u64,
    /// What the recording itself says was cached.
    pub recorded_cached_tokens: Option<u64>,
    pub recorded_cached_share: Option<f64>,
    pub pauses_s: f64,
    pub longest_pause_s: f64,
    /// The longest time from a session's first request to its last one's end, where the file tells.
    pub longest_session_s: Option<f64>,
    /// The file's rows, messages or spans, where those aren't its requests.
    pub entries: Option<u64>,
    /// Where rows hold only their new input: of those inputs alone.
    pub new_input: Option<Amounts>,
    /// Where the file has text and no counts.
    pub characters: Option<Amounts>,
    /// How the file was read, where it could be read in another way.
    pub readings: BTreeSet<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amounts {
    pub input: u64,
    pub output: u64,
    pub reusable: u64,
}

impl SessionSummary {
    /// From a session's first request to the end of a later one.
    pub(super) fn add_span(&mut self, seconds: f64) {
        self.longest_session_s = Some(self.longest_session_s.unwrap_or(0.0).max(seconds));
    }

    pub(super) fn add_entry(&mut self) {
        *self.entries.get_or_insert(0) += 1;
    }
}
