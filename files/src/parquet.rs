//! Parquet, as the Hugging Face hub serves data sets. Its rows are read like JSON's, with one page
//! of each column in memory.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::record::{Field, Row};
use serde_json::Value;

use crate::column::Options;
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::source::ROW_LIMIT;
use crate::{images, json};

/// Values are decoded for this many rows at a time, and each may be a long prompt.
const BATCH_ROWS: usize = 16;

pub(crate) fn read(file: File, options: &Options, each: Sink) -> Result<Format, Fault> {
    // The crate panics on some damaged files, and on types that it doesn't know.
    catch_unwind(AssertUnwindSafe(|| read_rows(file, options, each)))
        .unwrap_or_else(|_| Err(damaged("its pages or types can't be decoded")))
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    Fault::whole(format!(
        "this Parquet file can't be read ({cause}); download it again, or save it as JSONL"
    ))
}

fn read_rows(file: File, options: &Options, each: Sink) -> Result<Format, Fault> {
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    let all = reader
        .get_row_iter(None)
        .map_err(damaged)?
        .with_batch_size(BATCH_ROWS);
    let mut rows = json::Rows::new(options);
    for (number, row) in (1u64..).zip(all) {
        let at_row = |cause: String| Fault::whole(format!("in row {number}, {cause}"));
        let row = row.map_err(damaged)?;
        // A column that is null in this row is still one of the file's.
        let fields = row
            .get_column_iter()
            .map(|(name, field)| (name.clone(), value(field)));
        let record = rows
            .record(Value::Object(fields.collect()))
            .map_err(at_row)?;
        if record.fields.len()
            + record
                .later_turns
                .iter()
                .map(|turn| turn.text.len())
                .sum::<usize>()
            > ROW_LIMIT
        {
            return Err(at_row("the text is over 16 MiB".into()));
        }
        each(record)?;
    }
    Ok(rows.format())
}

/// Every struct of a column has all the fields that any has, so those that are null weren't
/// written.
fn object(row: &Row) -> Value {
    let fields = row
        .get_column_iter()
        .map(|(name, field)| (name.clone(), value(field)));
    Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
}

fn value(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(value) => (*value).into(),
        Field::Str(text) => text.as_str().into(),
        // An image, or text from a writer that doesn't mark it.
        Field::Bytes(bytes) => match images::data_url(bytes.data()) {
            Some(url) => url.into(),
            None => bytes.as_utf8().map_or(Value::Null, Into::into),
        },
        Field::TimestampMillis(since_1970) | Field::TimestampMicros(since_1970) => {
            (*since_1970).into()
        }
        Field::Group(row) => object(row),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::MapInternal(map) => {
            let name = |key: &Field| {
                value(key)
                    .as_str()
                    .map_or_else(|| key.to_string(), Into::into)
            };
            Value::Object(
                map.entries()
                    .iter()
                    .map(|(key, field)| (name(key), value(field)))
                    .collect(),
            )
        }
        number_or_date => {
            let text = number_or_date.to_string();
            text.parse().map_or_else(|_| text.into(), Value::Number)
        }
    }
}
