//! JSON lines and JSON arrays: Mooncake's traces, ShareGPT, OpenAI's batches, and plain prompts.

mod dialogue;
mod row;
mod splitter;

use row::Row;
use serde_json::Value;
use splitter::Splitter;

use crate::clock::Clock;
use crate::column::{Columns, Options};
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::record::Record;
use crate::source::{Text, utf8};

/// A line of plain text may begin with a bracket too, as in "[INST]".
pub(crate) fn is_json(head: &str, extension: &str) -> bool {
    let mut marks = head.chars().filter(|c| !c.is_whitespace());
    let begins_like_json = matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"')) | (Some('['), Some('{' | '"' | ']'))
    );
    begins_like_json || matches!(extension, "json" | "jsonl" | "ndjson")
}

pub(crate) fn read(text: Text, options: &Options, each: Sink) -> Result<Format, Fault> {
    let mut splitter = Splitter::new(text);
    let mut bytes = Vec::new();
    let mut first_format = None;
    // Most rows have the keys of the row before, so the keys' roles are kept.
    let mut keys = Vec::new();
    let mut columns = Columns::default();
    let clock = Clock::default();
    while let Some(line) = splitter.next(&mut bytes)? {
        let (format, record) = match parse(&bytes, line)? {
            Value::Object(fields) => {
                if !fields.keys().eq(&keys) {
                    keys = fields.keys().cloned().collect();
                    columns = Columns::among(fields.keys().map(String::as_str), options);
                }
                let row = Row {
                    values: fields.into_values().collect(),
                    columns: &columns,
                    options,
                    clock: &clock,
                };
                row.record().map_err(|cause| Fault::at(line, cause))?
            }
            prompt => (
                Format::JsonPrompts,
                Record::of_prompt(prompt.as_str().unwrap_or_default()),
            ),
        };
        first_format.get_or_insert(format);
        each(record)?;
    }
    Ok(first_format.unwrap_or_default())
}

fn parse(row: &[u8], line: u64) -> Result<Value, Fault> {
    let text = utf8(row).map_err(|cause| Fault::at(line, cause))?;
    serde_json::from_str(text).map_err(|error| {
        // The parser counts lines from the row's beginning.
        let message = error.to_string();
        let cause = message.split(" at line").next().unwrap_or_default();
        Fault::at(
            line + error.line() as u64 - 1,
            format!("the row that begins on line {line} isn't JSON: {cause}"),
        )
    })
}
