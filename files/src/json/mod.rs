//! JSON lines and JSON arrays: Mooncake's traces, ShareGPT, OpenAI's batches, and plain prompts.

mod dialogue;
mod row;
mod splitter;

use row::Row;
use serde_json::{Map, Value};
pub(crate) use splitter::Splitter;

use crate::clock::Clock;
use crate::column::{Columns, Options};
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::parameters;
use crate::record::Record;
use crate::source::{Text, utf8};

const NESTED: [(&str, &str); 5] = [
    ("usage", "prompt_tokens"),
    ("usage", "completion_tokens"),
    ("usage", "input_tokens"),
    ("usage", "output_tokens"),
    ("body", "model"),
];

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
    let mut rows = Rows::new(options);
    while let Some(line) = splitter.next(&mut bytes)? {
        each(
            rows.record(parse(&bytes, line)?)
                .map_err(|cause| Fault::at(line, cause))?,
        )?;
    }
    Ok(rows.format())
}

/// Makes requests of one file's rows.
pub(crate) struct Rows<'a> {
    options: &'a Options,
    first_format: Option<Format>,
    /// Most rows have the keys of the row before, so the keys' roles are kept.
    keys: Vec<String>,
    columns: Columns,
    parameters: Vec<Option<&'static str>>,
    clock: Clock,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self {
            options,
            first_format: None,
            keys: Vec::new(),
            columns: Columns::default(),
            parameters: Vec::new(),
            clock: Clock::default(),
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.first_format.unwrap_or_default()
    }

    pub(crate) fn record(&mut self, row: Value) -> Result<Record, String> {
        let (format, record) = match row {
            Value::Object(fields) => self.of_object(fields)?,
            prompt => (
                Format::JsonPrompts,
                Record::of_prompt(prompt.as_str().unwrap_or_default()),
            ),
        };
        self.first_format.get_or_insert(format);
        Ok(record)
    }

    fn of_object(&mut self, mut fields: Map<String, Value>) -> Result<(Format, Record), String> {
        // A log has its lengths under `usage`, and a batch its model under `body`.
        for (outer, inner) in NESTED {
            if let Some(value) = fields
                .get(outer)
                .and_then(|nested| nested.get(inner))
                .cloned()
            {
                fields.entry(inner).or_insert(value);
            }
        }
        if !fields.keys().eq(&self.keys) {
            self.keys = fields.keys().cloned().collect();
            self.columns = Columns::among(fields.keys().map(String::as_str), self.options);
            self.parameters = self
                .columns
                .names
                .iter()
                .map(|name| parameters::name(name))
                .collect();
        }
        let row = Row {
            values: fields.into_values().collect(),
            columns: &self.columns,
            parameters: &self.parameters,
            options: self.options,
            clock: &self.clock,
        };
        row.record()
    }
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
