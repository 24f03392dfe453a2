//! The columns that are fields of a request, and go to the server as they are written.

use serde_json::Value;

use crate::name::plain;

/// What a field may hold. A column can have a field's name by chance, as `seed` does for the text
/// that a prompt grew from, and is then left out.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Integer,
    Switch,
    SwitchOrInteger,
    Object,
    Texts,
    TextOrObject,
    Tools,
}

use Kind::{Integer, Number, Object, Switch, SwitchOrInteger, TextOrObject, Texts, Tools};

const FIELDS: [(&str, Kind); 27] = [
    ("temperature", Number),
    ("top_p", Number),
    ("min_p", Number),
    ("frequency_penalty", Number),
    ("presence_penalty", Number),
    ("repetition_penalty", Number),
    ("top_k", Integer),
    ("seed", Integer),
    ("top_logprobs", Integer),
    ("logprobs", SwitchOrInteger),
    ("parallel_tool_calls", Switch),
    ("continue_final_message", Switch),
    ("add_generation_prompt", Switch),
    ("response_format", Object),
    ("logit_bias", Object),
    ("chat_template_kwargs", Object),
    ("structured_outputs", Object),
    ("guided_json", Object),
    ("reasoning", Object),
    ("thinking", Object),
    ("stop", Texts),
    ("guided_choice", Texts),
    ("reasoning_effort", Texts),
    ("guided_regex", Texts),
    ("guided_grammar", Texts),
    ("tool_choice", TextOrObject),
    ("tools", Tools),
];

/// The field's name, for a column's plain one.
pub(crate) fn name(column: &str) -> Option<&'static str> {
    FIELDS
        .into_iter()
        .map(|(name, _)| name)
        .find(|name| plain(name) == column)
}

/// None if the field can't have this value. A table, and many a data set, holds JSON in a string.
pub(crate) fn value(name: &str, value: &Value) -> Option<Value> {
    let (_, kind) = FIELDS.into_iter().find(|(field, _)| *field == name)?;
    let Value::String(text) = value else {
        return fitting(kind, value.clone());
    };
    let json = match kind {
        _ if text.trim().is_empty() => return None,
        Number | Integer => text.replace(',', "."),
        Switch | SwitchOrInteger => text.to_lowercase(),
        Object | Texts | TextOrObject | Tools => text.clone(),
    };
    let parsed = serde_json::from_str(&json)
        .ok()
        .filter(|parsed: &Value| !parsed.is_string());
    parsed
        .and_then(|parsed| fitting(kind, parsed))
        .or_else(|| fitting(kind, value.clone()))
}

fn fitting(kind: Kind, value: Value) -> Option<Value> {
    let fits = match (kind, &value) {
        // A column with gaps holds its whole numbers as floats.
        (Integer | SwitchOrInteger, Value::Number(number)) if number.is_f64() => {
            return number
                .as_f64()
                .filter(|number| number.fract() == 0.0)
                .map(|number| (number as i64).into());
        }
        (Number | Integer | SwitchOrInteger, Value::Number(_))
        | (Switch | SwitchOrInteger, Value::Bool(_))
        | (Object | TextOrObject, Value::Object(_))
        | (Texts | TextOrObject, Value::String(_)) => true,
        (Texts, Value::Array(items)) => items.iter().all(Value::is_string),
        (Tools, Value::Array(tools)) => {
            !tools.is_empty() && tools.iter().all(|tool| tool["type"].is_string())
        }
        _ => false,
    };
    fits.then_some(value)
}
