//! The columns that are fields of a request, and go to the server as they are written.

use serde_json::Value;

use crate::column::plain;

const NUMBERS: [&str; 9] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "top_logprobs",
];
/// A data set may hold these as JSON in a string.
const STRUCTURES: [&str; 8] = [
    "tools",
    "response_format",
    "logit_bias",
    "chat_template_kwargs",
    "structured_outputs",
    "guided_json",
    "guided_choice",
    "reasoning",
];
const OTHERS: [&str; 9] = [
    "stop",
    "tool_choice",
    "parallel_tool_calls",
    "logprobs",
    "reasoning_effort",
    "guided_regex",
    "guided_grammar",
    "continue_final_message",
    "add_generation_prompt",
];

/// The field's name, for a column's plain one.
pub(crate) fn name(column: &str) -> Option<&'static str> {
    NUMBERS
        .into_iter()
        .chain(STRUCTURES)
        .chain(OTHERS)
        .find(|name| plain(name) == column)
}

/// None if the field can't have this value. A column may have such a name by chance, as `seed` does
/// for the text that a prompt grew from.
pub(crate) fn value(name: &str, value: &Value) -> Option<Value> {
    let is_typed = NUMBERS.contains(&name) || STRUCTURES.contains(&name);
    let value = match value {
        Value::String(text) if text.trim().is_empty() => return None,
        Value::String(text) if is_typed => serde_json::from_str(text).ok()?,
        other => other.clone(),
    };
    let fits = if NUMBERS.contains(&name) {
        value.is_number()
    } else if STRUCTURES.contains(&name) {
        value.is_object() || value.is_array()
    } else {
        !value.is_null()
    };
    fits.then_some(value)
}

/// The same, for a table's cell.
pub(crate) fn of_cell(name: &str, text: &str) -> Option<Value> {
    let json = if NUMBERS.contains(&name) {
        text.replace(',', ".")
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        text.to_lowercase()
    } else {
        text.to_owned()
    };
    value(
        name,
        &serde_json::from_str(&json).unwrap_or_else(|_| text.into()),
    )
}
