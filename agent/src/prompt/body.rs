//! The JSON of a request: a row's own fields, then the API's options, then the user's
//! `--extra-body`.

use serde_json::{Map, Value};
use tokenswarm_common::protocol::Target;

use crate::api::{self, Ask};

/// The body up to the prompt's field, which comes last. `own` are a row's other fields.
pub(super) fn opening(target: &Target, ask: Ask, own: Map<String, Value>) -> String {
    let mut text = fields(target, ask, own).to_string();
    let closing_brace = text.pop();
    debug_assert_eq!(closing_brace, Some('}'));
    text
}

/// All that comes before a made-up prompt's text. The API's frame has what comes after.
pub(crate) fn before_prompt(target: &Target, ask: Ask) -> String {
    opening(target, ask, Map::new()) + api::codec(target.api).frame().opening
}

/// The whole body for a made-up prompt.
pub(crate) fn of_prompt(target: &Target, ask: Ask, prompt: &str) -> String {
    before_prompt(target, ask) + prompt + api::codec(target.api).frame().closing
}

/// The whole body for a row of a data set.
pub(super) fn of_row(target: &Target, ask: Ask, row: &str) -> String {
    let row = serde_json::from_str(row).unwrap_or_default();
    fields(target, ask, api::codec(target.api).row_fields(row)).to_string()
}

/// A row that begins a conversation.
pub(super) struct FirstTurn {
    /// All its fields but the prompt.
    pub(super) own: Map<String, Value>,
    /// Follows the [`opening`], and ends inside the text of the user's message.
    pub(super) prompt: String,
}

/// The row's prompt is a text, or messages of which the last has a role and then a text.
pub(super) fn first_turn(target: &Target, row: &str) -> FirstTurn {
    let codec = api::codec(target.api);
    let fields = codec.row_fields(serde_json::from_str(row).unwrap_or_default());
    let (prompt, own): (Map<_, _>, Map<_, _>) = fields
        .into_iter()
        .partition(|(name, _)| name == "prompt" || name == "messages");
    let json = Value::from(prompt).to_string();
    let inside = json[1..]
        .strip_suffix(codec.frame().closing)
        .unwrap_or_default();
    FirstTurn {
        own,
        prompt: format!(",{inside}"),
    }
}

fn fields(target: &Target, ask: Ask, own: Map<String, Value>) -> Value {
    let mut fields = Value::from(own);
    api::codec(target.api).set_options(&mut fields, target, ask);

    // The user's fields are a merge patch on ours, so a null takes one out. A field with nothing to
    // merge into is sent as written, since a merge would also drop the nulls in a schema.
    let (patch, written): (Map<_, _>, Map<_, _>) = target
        .extra_body
        .clone()
        .into_iter()
        .partition(|(name, value)| value.is_null() || fields[name].is_object());
    json_patch::merge(&mut fields, &patch.into());
    for (name, value) in written {
        fields[name] = value;
    }
    fields
}
