//! Parquet, as the Hugging Face hub serves data sets. Its rows are read like JSON's, with one page
//! of each column in memory.

mod limits;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ::parquet::basic::ConvertedType;
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::record::{Field, Row};
use ::parquet::schema::types::Type;
use serde_json::Value;

use crate::column::Options;
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::json;
use crate::row::media;
use crate::source::ROW_LIMIT;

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
    for group in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group).map_err(damaged)?;
        if let Some((limit, column)) = limits::exceeded(&*group).map_err(damaged)? {
            return Err(Fault::whole(format!(
                "a row has over {limit}, mostly in its {column}; save the file without that column"
            )));
        }
    }
    let schema = reader.metadata().file_metadata().schema();
    let all = reader
        .get_row_iter(None)
        .map_err(damaged)?
        .with_batch_size(BATCH_ROWS);
    let mut rows = json::Rows::new(options);
    for (number, row) in (1u64..).zip(all) {
        let at_row = |cause: String| Fault::whole(format!("in row {number}, {cause}"));
        let row = row.map_err(damaged)?;
        // A column that is null in this row is still one of the file's.
        let record = rows
            .record(fields(&row, schema).collect())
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

fn fields<'a>(row: &'a Row, group: &'a Type) -> impl Iterator<Item = (String, Value)> + 'a {
    let named = |(name, field): (&String, _)| {
        let kind = children(group).iter().find(|child| child.name() == name);
        (name.clone(), value(field, kind.map_or(group, |kind| kind)))
    };
    row.get_column_iter().map(named)
}

fn children(kind: &Type) -> &[std::sync::Arc<Type>] {
    if kind.is_group() {
        kind.get_fields()
    } else {
        &[]
    }
}

/// The type of a list's items, or of a map's values. It is two levels down.
fn item_of(list: &Type) -> &Type {
    let item = children(list)
        .first()
        .and_then(|repeated| children(repeated).last());
    item.map_or(list, |item| item)
}

fn value(field: &Field, kind: &Type) -> Value {
    match field {
        Field::Str(text) if kind.get_basic_info().converted_type() == ConvertedType::JSON => {
            serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())
        }
        Field::Null => Value::Null,
        Field::Bool(value) => (*value).into(),
        Field::Str(text) => text.as_str().into(),
        // Text from a writer that doesn't mark it, or media.
        Field::Bytes(bytes) => match bytes.as_utf8() {
            Ok(text) if !text.contains('\0') => text.into(),
            _ => media::data_url(bytes.data()).into(),
        },
        Field::TimestampMillis(since_1970) | Field::TimestampMicros(since_1970) => {
            (*since_1970).into()
        }
        // Every struct of a column has all the fields that any has, so those that are null weren't
        // written.
        Field::Group(row) => fields(row, kind)
            .filter(|(_, value)| !value.is_null())
            .collect(),
        Field::ListInternal(list) => {
            let items = list.elements().iter();
            items.map(|item| value(item, item_of(kind))).collect()
        }
        Field::MapInternal(map) => {
            let name = |key: &Field| {
                value(key, kind)
                    .as_str()
                    .map_or_else(|| key.to_string(), Into::into)
            };
            Value::Object(
                map.entries()
                    .iter()
                    .map(|(key, field)| (name(key), value(field, item_of(kind))))
                    .collect(),
            )
        }
        number_or_date => {
            let text = number_or_date.to_string();
            text.parse().map_or_else(|_| text.into(), Value::Number)
        }
    }
}
