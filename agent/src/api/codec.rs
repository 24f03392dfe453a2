//! The seam between an API and the rest of the agent.

use serde_json::{Map, Value};
use tokenswarm_common::protocol::Target;

use super::event::Event;

/// How one API writes requests and reads events. It knows nothing of sockets, framing or
/// statistics.
pub(crate) trait Codec: Sync {
    /// Under the server's `/v1`.
    fn route(&self) -> &'static str;

    /// The header that carries the API key, and its value.
    fn key_header(&self, key: &str) -> (&'static str, String) {
        ("authorization", format!("Bearer {key}"))
    }

    /// The JSON around a made-up prompt.
    fn frame(&self) -> Frame;

    /// The fields for a row of a data set, which has `prompt` or `messages`, and perhaps others.
    /// A prompt that is sent to be counted goes through this too.
    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value>;

    /// Sets all fields but the prompt: the model, the length, and those that ask for a stream.
    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask);

    /// Reads the data of one event. This runs for every chunk on a load thread, so it must borrow
    /// and not allocate.
    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error>;
}

/// What a request asks for, besides its prompt.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a> {
    /// In place of the target's.
    pub(crate) model: Option<&'a str>,
    pub(crate) max_tokens: u32,
    pub(crate) force_length: bool,
    /// Keeps the server from using its prefix cache, even for the chat template.
    pub(crate) cache_salt: Option<u64>,
}

/// Pieces of JSON that are written around a prompt's text, which is shared between requests and
/// never copied.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// Follows the other fields, and opens the text.
    pub(crate) opening: &'static str,
    /// In a conversation: closes a user's message and opens the reply.
    pub(crate) before_reply: &'static str,
    /// Closes the reply and opens the next message.
    pub(crate) after_reply: &'static str,
    /// Closes the text and the whole body.
    pub(crate) closing: &'static str,
    /// Stands for a reply that was all reasoning or tool calls, since some templates refuse an empty turn.
    pub(crate) empty_reply: &'static str,
}
