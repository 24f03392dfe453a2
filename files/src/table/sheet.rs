//! A table of named figures, such as measurements from elsewhere or the rounds of sessions.

use std::ops::ControlFlow;
use std::path::Path;

use tokenswarm_common::sheet::{Field, Row};

use super::header::{Header, find_header_with};
use super::rows::Rows;
use crate::fault::Fault;
use crate::format::Format;
use crate::name::plain;
use crate::number;
use crate::source::Source;

const MOST_ROWS: usize = 1000;
const MOST_BYTES: usize = 1 << 20;

/// The header is the first line that has the first of these columns of numbers. Only they tell the
/// decimal mark. An error names the file, the line and the cause.
pub fn read_sheet(path: &Path, columns: &[&str]) -> Result<Vec<Row>, String> {
    read(&Source::File(path), columns).map_err(|fault| fault.in_file(path))
}

pub(crate) fn has_columns(head: &str, columns: &[&str]) -> bool {
    find_header_with(head, columns[0])
        .is_some_and(|header| columns.iter().all(|name| header.columns.has(&plain(name))))
}

/// Hands over each row's line, the header and its texts. The header is the first line
/// that has this column.
pub(crate) fn each_row(
    source: &Source,
    column: &str,
    mut each: impl FnMut(u64, &Header, Vec<String>) -> Result<(), Fault>,
) -> Result<Header, Fault> {
    let header = find_header_with(&source.head()?, column)
        .ok_or_else(|| Fault::whole(format!("it has no column {column}")))?;
    let rows = Rows {
        source,
        header: &header,
        format: Format::CsvTrace,
    };
    rows.scan(|line, row| {
        let text = |field| String::from_utf8_lossy(field).trim().to_owned();
        each(line, &header, row.iter().map(text).collect())?;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(header)
}

fn read(source: &Source, columns: &[&str]) -> Result<Vec<Row>, Fault> {
    let mut lines = Vec::new();
    let mut bytes = 0;
    let header = each_row(source, columns[0], |line, _, texts| {
        bytes += texts.iter().map(|text| text.len() + 1).sum::<usize>();
        if lines.len() == MOST_ROWS || bytes > MOST_BYTES {
            return Err(Fault::whole("it has over 1,000 rows or 1 MiB"));
        }
        lines.push((line, texts));
        Ok(())
    })?;

    let numbers = lines
        .iter()
        .flat_map(|(_, texts)| header.columns.names.iter().zip(texts))
        .filter_map(|(name, text)| {
            columns
                .iter()
                .any(|column| plain(column) == *name)
                .then_some(text)
        })
        .filter(|text| number::parse(text, false).is_some());
    let usual = (header.separator == b',').then_some(false);
    let decimal_comma = numbers
        .filter_map(|text| number::shows_decimal_comma(text))
        .chain(usual)
        .next();
    let field = |(name, text): (&String, String)| {
        let is_clear = decimal_comma.is_some() || !header.is_ambiguous(&text);
        let number = number::parse(&text, decimal_comma.unwrap_or(false)).filter(|_| is_clear);
        Field {
            column: name.clone(),
            text,
            number,
        }
    };
    let row = |(line, texts)| Row {
        line,
        fields: header.columns.names.iter().zip(texts).map(field).collect(),
    };
    Ok(lines.into_iter().map(row).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(text: &str) -> Vec<(u64, [Option<f64>; 2])> {
        let rows = read(
            &Source::Bytes("", text.as_bytes()),
            &["input_tokens", "tpot_ms"],
        )
        .ok()
        .unwrap();
        let of_row = |row: &Row| ["input_tokens", "tpot_ms"].map(|name| row.field(name)?.number);
        rows.iter().map(|row| (row.line, of_row(row))).collect()
    }

    #[test]
    fn a_sheet_reads_alike_as_spreadsheets_save_it() {
        let head = "Input tokens;TPOT ms";
        for (text, line) in [
            (format!("Our H100\n\n{head}\n1.024;12,5\nTotal;12,5\n"), 4),
            (format!("sep=;\n{head}\n1,024;12.5\n"), 3),
            (format!("{head}\n1 024;12,50\n"), 2),
        ] {
            assert_eq!(figures(&text), [(line, [Some(1024.0), Some(12.5)])]);
        }
        assert_eq!(
            figures("gpus,input_tokens,tpot_ms\n\"0,1\",100,7.226"),
            [(2, [Some(100.0), Some(7.226)])]
        );
        assert_eq!(
            figures(&format!("{head}\n1,024;12")),
            [(2, [None, Some(12.0)])]
        );
    }
}
