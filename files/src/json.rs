//! JSON lines and JSON arrays: Mooncake's traces, ShareGPT, OpenAI's batches, and plain prompts.

use std::io::BufRead;

use serde_json::{Map, Value, json};

use crate::clock::Clock;
use crate::column::{Columns, Options, REMEDY, Role};
use crate::record::{Record, TimeUnit, guess_tokens};
use crate::source::{Text, utf8};
use crate::{Fault, Sink, date, number};

const MOST_DEPTH: u32 = 64;
/// Fields of a batch's request that the run decides.
const OURS: [&str; 6] = [
    "model",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
];

/// A line of plain text may begin with a bracket too, as in "[INST]".
pub(crate) fn is_json(head: &str, extension: &str) -> bool {
    let mut marks = head.chars().filter(|c| !c.is_whitespace());
    matches!(extension, "json" | "jsonl" | "ndjson")
        || matches!(
            (marks.next(), marks.next()),
            (Some('{'), Some('"')) | (Some('['), Some('{' | '"' | ']'))
        )
}

/// Cuts the text into its rows, so that only one is in memory and each has its line.
struct Rows<'a> {
    text: Text<'a>,
    line: u64,
    /// Within the outermost brackets.
    is_in_list: bool,
}

impl Rows<'_> {
    /// The line on which the next row begins, with its bytes in `row`.
    fn next(&mut self, row: &mut Vec<u8>) -> Result<Option<u64>, Fault> {
        let mut depth = 0;
        let mut is_in_text = false;
        let mut is_escaped = false;
        let mut began = self.line;
        row.clear();
        self.text.get_ref().begin_row();
        loop {
            let bytes = self
                .text
                .fill_buf()
                .map_err(|error| Fault(Some(began), error.to_string()))?;
            if bytes.is_empty() {
                return if row.is_empty() && !self.is_in_list {
                    Ok(None)
                } else {
                    Err(Fault(Some(began), "the JSON is cut off".into()))
                };
            }
            for (index, &byte) in bytes.iter().enumerate() {
                self.line += u64::from(byte == b'\n');
                match byte {
                    b'\n' if is_in_text => {
                        return Err(Fault(
                            Some(self.line - 1),
                            "the line ends inside a JSON string".into(),
                        ));
                    }
                    _ if is_escaped => is_escaped = false,
                    b'\\' if is_in_text => is_escaped = true,
                    b'"' => is_in_text = !is_in_text,
                    _ if is_in_text => {}
                    b'{' | b'[' if depth == MOST_DEPTH => {
                        return Err(Fault(
                            Some(self.line),
                            format!("the JSON is nested over {MOST_DEPTH} deep"),
                        ));
                    }
                    b'[' | b']' if depth == 0 && self.is_in_list == (byte == b']') => {
                        self.is_in_list = !self.is_in_list
                    }
                    b'{' => depth += 1,
                    b'[' if depth > 0 => depth += 1,
                    b'}' | b']' if depth > 0 => depth -= 1,
                    // Files that were joined have a byte-order mark between them.
                    b' ' | b'\t' | b'\n' | b',' | 0xef | 0xbb | 0xbf => {}
                    _ if depth == 0 => {
                        return Err(Fault(
                            Some(self.line),
                            "each row must be a JSON object or string".into(),
                        ));
                    }
                    _ => {}
                }
                let is_inside = depth > 0 || is_in_text;
                if row.is_empty() {
                    began = self.line;
                }
                if is_inside || !row.is_empty() {
                    row.push(byte);
                }
                if !is_inside && !row.is_empty() {
                    self.text.consume(index + 1);
                    return Ok(Some(began));
                }
            }
            let count = bytes.len();
            self.text.consume(count);
        }
    }
}

pub(crate) fn read(text: Text, options: &Options, each: Sink) -> Result<&'static str, Fault> {
    let mut rows = Rows {
        text,
        line: 1,
        is_in_list: false,
    };
    let mut row = Vec::new();
    let mut format = None;
    let mut known = (Vec::new(), Columns::default());
    let clock = Clock::default();
    while let Some(line) = rows.next(&mut row)? {
        let fault = |cause: String| Fault(Some(line), cause);
        let value = serde_json::from_str(utf8(&row).map_err(fault)?).map_err(|error| {
            let cause = error.to_string();
            Fault(
                Some(line + error.line() as u64 - 1),
                format!(
                    "the row that begins on line {line} isn't JSON: {}",
                    cause.split(" at line").next().unwrap_or_default()
                ),
            )
        })?;
        let (kind, record) = match value {
            Value::Object(fields) => {
                if !fields.keys().eq(&known.0) {
                    known = (
                        fields.keys().cloned().collect(),
                        Columns::among(fields.keys().map(String::as_str), options),
                    );
                }
                record(
                    &fields.into_values().collect::<Vec<_>>(),
                    &known.1,
                    options,
                    &clock,
                )
                .map_err(fault)?
            }
            other => (
                "json_prompts",
                Record::of_prompt(other.as_str().unwrap_or_default()),
            ),
        };
        format.get_or_insert(kind);
        each(record)?;
    }
    Ok(format.unwrap_or_default())
}

fn record(
    values: &[Value],
    columns: &Columns,
    options: &Options,
    clock: &Clock,
) -> Result<(&'static str, Record), String> {
    let named = |name: &str| {
        columns
            .names
            .iter()
            .position(|other| other == name)
            .map(|place| &values[place])
            .filter(|value| !value.is_null() && !options.leaves_out(Role::Prompt))
    };
    let of = |role| {
        columns
            .of(role)
            .map(|place| &values[place])
            .filter(|value| !value.is_null())
    };
    if let Some(name) = columns.lacks(options) {
        return Err(format!("the row has no \"{name}\", which --column names"));
    }
    let (format, mut record) = if let Some(Value::Object(body)) = named("body") {
        (
            "openai_batch",
            of_body(body, named("url").and_then(Value::as_str))?,
        )
    } else if let Some(turns) = named("conversations")
        .or(named("conversation"))
        .or(named("messages").filter(|turns| turns[0].get("from").is_some()))
    {
        (
            "sharegpt",
            of_dialogue(turns.as_array().ok_or("the conversation must be a list")?),
        )
    } else if let Some(messages) =
        named("messages").or(of(Role::Prompt).filter(|prompt| prompt[0].is_object()))
    {
        let messages = (
            "messages".into(),
            messages
                .as_array()
                .ok_or("the messages must be a list")?
                .clone()
                .into(),
        );
        (
            "json_prompts",
            Record::of_fields(
                named("tools")
                    .map(|tools| ("tools".into(), tools.clone()))
                    .into_iter()
                    .chain([messages])
                    .collect(),
            ),
        )
    } else if let Some(prompt) = of(Role::Prompt) {
        let rest = columns
            .rest_of_prompt
            .and_then(|place| values[place].as_str());
        (
            "json_prompts",
            Record::of_parts(prompt.as_str().ok_or("the prompt must be a string")?, rest),
        )
    } else if of(Role::InputTokens).and(of(Role::OutputTokens)).is_some() {
        (
            if columns.has("inputlength") {
                "mooncake"
            } else {
                "json_trace"
            },
            Record::default(),
        )
    } else if columns.of(Role::Prompt).is_some() {
        ("json_prompts", Record::default())
    } else {
        return Err(format!("the row is no request. {REMEDY}"));
    };
    record.state_length(of(Role::InputTokens).map(count).transpose()?)?;
    record.output_tokens = of(Role::OutputTokens)
        .map(count)
        .transpose()?
        .or(record.output_tokens);
    let id = |id: &Value| {
        id.as_u64()
            .or(id.as_f64().and_then(number::whole).map(Into::into))
            .or_else(|| id.as_str()?.parse().ok())
    };
    let blocks = of(Role::Blocks).map(|ids| {
        ids.as_array()
            .and_then(|ids| ids.iter().map(id).collect())
            .ok_or("hash_ids must be a list of whole numbers")
    });
    record.blocks = blocks.transpose()?.unwrap_or_default();

    let day = of(Role::Date).map(spelt);
    record.at_ns = of(Role::Time)
        .map(|at| time(day.as_deref(), &spelt(at), columns, options, clock))
        .transpose()?;
    Ok((format, record))
}

fn spelt(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().into())
}

fn time(
    day: Option<&str>,
    text: &str,
    columns: &Columns,
    options: &Options,
    clock: &Clock,
) -> Result<i64, String> {
    let Some(value) = text
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && !date::is_compact(text))
    else {
        let unknown = "the day or the month may come first; pass --date-order dmy or mdy";
        return clock.of_text(day, text, |_| options.day_first.ok_or(unknown.into()));
    };
    let is_mooncake = columns.has("inputlength") || columns.has("outputlength");
    let usual = || {
        if is_mooncake {
            clock.mooncake_unit(value)
        } else {
            TimeUnit::SECOND
        }
    };
    let at = columns
        .unit
        .or(TimeUnit::of_epoch(value))
        .unwrap_or_else(usual)
        .nanos(value)?;
    if day.is_some() {
        clock.within_a_day(at, text)
    } else {
        Ok(at)
    }
}

fn count(value: &Value) -> Result<u32, String> {
    match value {
        Value::String(text) => number::count(text.trim(), || Ok(false)),
        other => other
            .as_f64()
            .and_then(number::whole)
            .ok_or_else(|| format!("{:.40} is no count of tokens", other.to_string())),
    }
}

fn of_body(body: &Map<String, Value>, url: Option<&str>) -> Result<Record, String> {
    let cap = ["max_completion_tokens", "max_tokens"]
        .into_iter()
        .find_map(|name| body.get(name).filter(|cap| !cap.is_null()));
    let passed = body
        .iter()
        .filter(|(name, _)| !OURS.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()));
    let is_no_completion =
        url.is_some_and(|url| !url.trim_end_matches('/').ends_with("completions"));
    Ok(Record {
        output_tokens: cap.map(count).transpose()?,
        is_no_completion,
        ..Record::of_fields(passed.collect())
    })
}

/// The user's first message, after any system prompt. The reply to it gives the length of the
/// output.
fn of_dialogue(turns: &[Value]) -> Record {
    let said = |turn: &Value| {
        let field = |names: [&str; 2]| {
            turn.as_object()?
                .iter()
                .find(|(key, _)| names.iter().any(|name| key.eq_ignore_ascii_case(name)))?
                .1
                .as_str()
        };
        (
            field(["from", "role"]).unwrap_or_default().to_lowercase(),
            field(["value", "content"]).unwrap_or_default().to_owned(),
        )
    };
    let turns: Vec<_> = turns.iter().map(said).collect();
    let is_user = |(role, _): &(String, String)| matches!(role.as_str(), "human" | "user");
    let Some(first) = turns.iter().position(is_user) else {
        return Record::default();
    };
    let system = turns[..first]
        .iter()
        .filter(|turn| turn.0 == "system")
        .map(|turn| json!({"role": "system", "content": turn.1}));
    let messages = system
        .chain([json!({"role": "user", "content": turns[first].1})])
        .collect();
    let reply = turns.get(first + 1).filter(|turn| !is_user(turn));
    Record {
        output_tokens: reply.map(|reply| guess_tokens(reply.1.len())),
        ..Record::of_fields(Map::from_iter([("messages".into(), messages)]))
    }
}
