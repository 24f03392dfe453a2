//! The seam between an API and the rest of the agent.

use serde_json::{Map, Value};
use tokenswarm_common::protocol::{Extension, Target};

use super::event::Event;

/// How one API writes requests and reads events. It knows nothing of sockets, framing or
/// statistics.
pub(crate) trait Codec: Sync {
    /// Under the server's `/v1`.
    fn route(&self) -> &'static str;

    /// Where some servers have it instead, beside their `/v1`.
    fn other_routes(&self) -> &'static [&'static str] {
        &[]
    }

    /// The headers that every request needs.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The headers that carry the API key, with their values.
    fn key_headers(&self, key: &str) -> Vec<(&'static str, String)> {
        vec![("authorization", format!("Bearer {key}"))]
    }

    /// The fields to try, given those that the engine takes in a chat request.
    fn extensions(&self, of_engine: &[Extension]) -> Vec<Extension> {
        of_engine.to_vec()
    }

    /// The JSON around a made-up prompt.
    fn frame(&self, target: &Target) -> Frame;

    /// None unless it takes images.
    fn image_frame(&self) -> Option<ImageFrame> {
        None
    }

    /// What ends a block of text that prompts share and opens the next, within the
    /// [`image_frame`](Self::image_frame). None unless the server caches only whole blocks.
    fn after_shared_text(&self, _: &Target) -> Option<&'static str> {
        None
    }

    /// A stream that ends without saying why was aborted.
    fn needs_finish_reason(&self) -> bool {
        false
    }

    /// The fields for a row of a data set, which has `prompt` or `messages`, and perhaps others.
    /// A prompt that is sent to be counted goes through this too.
    fn row_fields(&self, row: Map<String, Value>) -> Map<String, Value>;

    /// Sets all fields but the prompt: the model, the length, and those that ask for a stream.
    fn set_options(&self, fields: &mut Value, target: &Target, ask: Ask);

    /// Reads the data of one event. This runs for every chunk on a load thread, so it must borrow
    /// and not allocate.
    fn decode<'a>(&self, data: &'a str) -> Result<Event<'a>, serde_json::Error>;

    /// Reads a reply that isn't streamed, as one step that holds all of it.
    fn decode_whole<'a>(&self, body: &'a str) -> Result<Event<'a>, serde_json::Error>;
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
    /// Later requests will begin alike.
    pub(crate) wants_cache: bool,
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
    /// Stands for a reply that was all reasoning or tool calls, since some templates refuse an
    /// empty turn.
    pub(crate) empty_reply: &'static str,
}

impl Frame {
    /// For messages whose content is a text, given the opening of their list.
    pub(super) const fn of_messages(opening: &'static str) -> Self {
        Self {
            opening,
            before_reply: r#""},{"role":"assistant","content":""#,
            after_reply: r#""},{"role":"user","content":""#,
            closing: r#""}]}"#,
            empty_reply: "OK.",
        }
    }

    /// For a prompt that is one text, or a list of them.
    pub(super) const fn of_text(opening: &'static str, closing: &'static str) -> Self {
        Self {
            opening,
            before_reply: "",
            after_reply: "",
            closing,
            empty_reply: "",
        }
    }
}

/// The JSON of a first message that has images after its text.
#[derive(Clone, Copy)]
pub(crate) struct ImageFrame {
    /// Follows the other fields, and opens the text.
    pub(crate) opening: &'static str,
    /// What stands before a JPEG in base64.
    pub(crate) before_image: &'static str,
    /// What stands after the JPEG.
    pub(crate) after_image: &'static str,
}

impl ImageFrame {
    pub(crate) const AFTER_TEXT: &str = r#""}"#;

    /// Its message ends with a list of parts, and not inside a text.
    pub(crate) fn frame(self) -> Frame {
        Frame {
            before_reply: r#"]},{"role":"assistant","content":""#,
            closing: "]}]}",
            ..Frame::of_messages(self.opening)
        }
    }
}
