//! Finds a table's header, and with it the separator.

use csv::ReaderBuilder;

use crate::column::{Columns, Options, REMEDY, Role};
use crate::fault::Fault;
use crate::name::plain;

/// A title may take this many lines above the header.
const MOST_TITLE_LINES: usize = 100;
const SEPARATORS: [u8; 4] = *b",;\t|";

pub(crate) struct Header {
    /// From 0.
    pub(super) line: usize,
    pub(super) separator: u8,
    pub(crate) columns: Columns,
}

pub(super) fn dialect(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    builder
}

/// None if the text is no table.
pub(crate) fn find_header(
    head: &str,
    extension: &str,
    options: &Options,
) -> Result<Option<Header>, Fault> {
    let must_be_a_table = matches!(extension, "csv" | "tsv") || !options.columns.is_empty();
    let lines: Vec<_> = head.lines().take(MOST_TITLE_LINES).collect();
    let mut first_with_columns = None;
    for (line, text) in lines.iter().enumerate() {
        for separator in SEPARATORS {
            let Some(columns) = columns(text, separator, options) else {
                continue;
            };
            // A line of prose may hold the word "text" between two commas, but not beside a length.
            let is_no_prose = must_be_a_table || columns.of(Role::OutputTokens).is_some();
            if is_no_prose && columns.make_requests() && columns.lacks(options).is_none() {
                return Ok(Some(Header {
                    line,
                    separator,
                    columns,
                }));
            }
            if columns.names.len() > 1 {
                first_with_columns.get_or_insert(line);
            }
        }
    }
    let likeliest = first_with_columns.or(lines.iter().position(|text| !text.trim().is_empty()));
    match likeliest {
        Some(line) if must_be_a_table => Err(Fault::at(
            line as u64 + 1,
            format!("no header was found in \"{:.200}\". {REMEDY}", lines[line]),
        )),
        _ => Ok(None),
    }
}

/// The first line that has this column.
pub(super) fn find_header_with(head: &str, column: &str) -> Option<Header> {
    let mut lines = head.lines().take(MOST_TITLE_LINES).enumerate();
    lines.find_map(|(line, text)| {
        SEPARATORS.into_iter().find_map(|separator| {
            let columns = columns(text, separator, &Options::default())?;
            columns.has(&plain(column)).then_some(Header {
                line,
                separator,
                columns,
            })
        })
    })
}

/// A line without any separator is a table of one column, with commas.
fn columns(line: &str, separator: u8, options: &Options) -> Option<Columns> {
    if separator != b',' && !line.as_bytes().contains(&separator) {
        return None;
    }
    let names = dialect(separator)
        .from_reader(line.as_bytes())
        .records()
        .next()?
        .ok()?;
    Some(Columns::among(&names, options))
}

impl Header {
    /// Whether a number could be read in two ways here. Those who write a decimal comma put semicolons
    /// between fields.
    pub(crate) fn is_ambiguous(&self, text: &str) -> bool {
        crate::number::is_ambiguous(text) && (text.contains(',') || self.separator == b';')
    }
}
