//! CSV and its kin: Azure's and BurstGPT's traces, any table of times and lengths, and prompts in a
//! column.

mod header;
mod rows;
mod sheet;
mod values;

use csv::ByteRecord;
pub(crate) use header::{Header, find_header};
use rows::Rows;
use serde_json::Map;
pub use sheet::read_sheet;
use values::Values;

use crate::column::{Options, Role};
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::record::{Record, joined};
use crate::source::{Source, utf8};
use crate::{number, parameters};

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
    let names = &header.columns.names;
    let parameters: Vec<_> = names.iter().map(|name| parameters::name(name)).collect();
    rows.scan(|line, row| {
        each(record(&rows, &values, &parameters, row).map_err(|cause| Fault::at(line, cause))?)?;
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
    if has(Role::Prompt) && (!may_be_lengths || rows.any(&[Role::Prompt], is_text)) {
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
    parameters: &[Option<&str>],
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
        real_prompt(rows, parameters, row)?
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
    record.state_length(count(input)?)?;
    record.output_tokens = count(Role::OutputTokens)?;
    if let Some(ids) = rows.field(row, Role::Blocks)? {
        record.blocks = block_ids(ids)?;
    }
    if let Some(time) = rows.field(row, Role::Time)? {
        record.at_ns = Some(values.time(rows.field(row, Role::Date)?, time)?);
    }
    Ok(record)
}

/// With the request's other fields, in the columns' order.
fn real_prompt(
    rows: &Rows,
    parameters: &[Option<&str>],
    row: &ByteRecord,
) -> Result<Record, String> {
    let columns = &rows.header.columns;
    let part = |place: Option<usize>| place.and_then(|place| row.get(place)).map(utf8).transpose();
    let prompt = rows.field(row, Role::Prompt)?.unwrap_or_default();
    let mut fields = Map::new();
    for (place, parameter) in parameters.iter().enumerate() {
        if Some(place) == columns.of(Role::Prompt) {
            let text = joined(
                part(columns.context)?,
                prompt,
                part(columns.rest_of_prompt)?,
            );
            fields.insert("prompt".into(), text.into());
        } else if let Some(name) = parameter
            && let Some(text) = part(Some(place))?
            && let Some(value) = parameters::value(name, &text.trim().into())
        {
            fields.insert((*name).into(), value);
        }
    }
    Ok(Record::of_fields(fields))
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
