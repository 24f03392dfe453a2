//! CSV and its kin: Azure's and BurstGPT's traces, any table of times and lengths, and prompts in a
//! column.

mod header;
mod rows;
mod sheet;
mod values;

use csv::ByteRecord;
pub(crate) use header::{Header, find_header};
use rows::Rows;
use serde_json::Value;
pub use sheet::read_sheet;
pub(crate) use sheet::{each_row, has_columns};
use values::Values;

use crate::column::{Options, Role};
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::lengths::Stated;
use crate::number;
use crate::record::Record;
use crate::row::Row;
use crate::source::{Source, utf8};

pub(crate) fn read(
    source: &Source,
    header: &Header,
    options: &Options,
    each: Sink,
) -> Result<Format, Fault> {
    let mut rows = Rows {
        source,
        header,
        format: Format::CsvTrace,
    };
    rows.format = format(&rows);
    let values = Values::new(&rows, options);
    rows.scan(|line, row| {
        each(record(&rows, &values, options, row).map_err(|cause| Fault::at(line, cause))?)?;
        Ok(std::ops::ControlFlow::Continue(()))
    })?;

    Ok(rows.format)
}

fn format(rows: &Rows) -> Format {
    let columns = &rows.header.columns;
    let has = |role| columns.of(role).is_some();
    // Beside times and output lengths, a "prompt" column that holds only numbers is a length too.
    let may_be_lengths = has(Role::Time) && has(Role::OutputTokens);
    let is_text = |value: &str| number::parse(value, false).is_none();
    if columns.has("messages") && !has(Role::InputTokens)
        || columns.has("conversations")
        || has(Role::Prompt) && (!may_be_lengths || rows.any(&[Role::Prompt], is_text))
    {
        Format::CsvPrompts
    } else if columns.has("contexttokens") {
        Format::Azure
    } else if columns.has("requesttokens") {
        Format::Burstgpt
    } else {
        Format::CsvTrace
    }
}

fn record(
    rows: &Rows,
    values: &Values,
    options: &Options,
    row: &ByteRecord,
) -> Result<Record, String> {
    let columns = &rows.header.columns;
    let width = columns
        .names
        .iter()
        .rposition(|name| !name.is_empty())
        .map_or(0, |last| last + 1);
    if row
        .iter()
        .skip(width)
        .any(|field| !field.trim_ascii().is_empty())
    {
        return Err(format!(
            "it has {} fields, and the header {width}; put text that holds the separator in quotes",
            row.len()
        ));
    }

    let has_prompts = rows.format == Format::CsvPrompts;
    let mut record = if has_prompts {
        real_prompt(rows, options, row)?
    } else {
        Record::default()
    };
    record.model = rows.field(row, Role::Model)?.unwrap_or_default().into();

    let count = |role| match (columns.of(role), rows.field(row, role)?) {
        // Beside a real prompt, a length may be left empty.
        (_, Some("")) if has_prompts => Ok(None),
        (Some(place), Some(text)) => values
            .count(text)
            .map(Some)
            .map_err(|cause| format!("{cause} (column {})", place + 1)),
        _ => Ok(None),
    };
    let is_prompt_a_length = !has_prompts && columns.of(Role::InputTokens).is_none();
    let input = if is_prompt_a_length {
        Role::Prompt
    } else {
        Role::InputTokens
    };
    let text_at = |place: usize| Some(utf8(row.get(place)?).ok()?.trim());
    let stated = Stated {
        input: count(input)?,
        output: count(Role::OutputTokens)?,
        model: columns.beside.model.and_then(text_at).unwrap_or_default(),
        count_at: &|place| values.count(text_at(place)?).ok(),
    };
    stated.apply(&mut record, columns, options)?;
    if let Some(ids) = rows.field(row, Role::Blocks)? {
        record.blocks = block_ids(ids)?;
    }
    if let Some(time) = rows.field(row, Role::Time)? {
        record.at_ns = Some(values.time(rows.field(row, Role::Date)?, time)?);
    }
    Ok(record)
}

fn real_prompt(rows: &Rows, options: &Options, row: &ByteRecord) -> Result<Record, String> {
    let columns = &rows.header.columns;
    let value = |place: usize| Ok(utf8(row.get(place).unwrap_or_default())?.trim().into());
    let values: Result<Vec<Value>, String> = (0..columns.names.len()).map(value).collect();
    let request = Row::new(values?, columns, options).request()?;
    Ok(request.map(|(_, record)| record).unwrap_or_default())
}

fn block_ids(text: &str) -> Result<Vec<u64>, String> {
    let ids = text
        .split(['[', ']', ',', ';', ' '])
        .filter(|id| !id.is_empty());
    ids.map(|id| {
        id.parse()
            .map_err(|_| format!("\"{id:.40}\" is not a block id"))
    })
    .collect()
}
