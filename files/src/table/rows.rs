//! The rows below a header. They can be gone through any number of times.

use std::cell::Cell;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use csv::ByteRecord;

use super::header::{Header, dialect};
use crate::column::{Role, plain};
use crate::fault::Fault;
use crate::format::Format;
use crate::number;
use crate::source::{Source, utf8};

/// A row put after the last. The CSV reader takes an open quote for a field that runs to the end,
/// and then this is missed.
const END: &[u8] = b"\n\0\n";

/// What a spreadsheet's last row is called, in plain letters.
const TOTALS: [&str; 7] = [
    "total",
    "totals",
    "grandtotal",
    "sum",
    "summe",
    "gesamt",
    "totaal",
];
const LONGEST_TOTAL: usize = "Grand total :".len();

pub(super) struct Rows<'a> {
    pub(super) source: &'a Source<'a>,
    pub(super) header: &'a Header,
    pub(super) format: Format,
    /// A scan has left out the last row, as the table's total.
    pub(super) has_total: Cell<bool>,
}

impl Rows<'_> {
    /// Hands over each row that holds a request, with its line.
    pub(super) fn scan(
        &self,
        mut each: impl FnMut(u64, &ByteRecord) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let mut text = self.source.open()?;
        for _ in 0..=self.header.line {
            text.skip_until(b'\n')?;
        }
        let above = self.header.line as u64;
        let row_bytes = text.get_ref().in_row.clone();
        let mut reader = dialect(self.header.separator).from_reader(text.chain(END));
        let mut row = ByteRecord::new();
        // A row that looks like a total is one only if it is the last.
        let mut total: Option<(u64, ByteRecord)> = None;
        loop {
            row_bytes.set(0);
            let began = above + 1 + reader.position().line();
            reader
                .read_byte_record(&mut row)
                .map_err(|error| Fault::at(began, error))?;
            if row.as_slice() == b"\0" {
                self.has_total.set(total.is_some());
                return Ok(());
            }
            if row.is_empty() || row.as_slice().ends_with(END) {
                return Err(Fault::at(began, "a quote is opened and never closed"));
            }
            if row.as_slice().trim_ascii().is_empty() || self.is_remark(&row) {
                continue;
            }
            // The position before a row doesn't count the empty lines above it.
            let line_ends = memchr::memchr_iter(b'\n', row.as_slice()).count() as u64;
            let line = above + reader.position().line() - line_ends;
            if let Some((line, row)) = total.take()
                && each(line, &row)?.is_break()
            {
                return Ok(());
            }
            if is_total(&row) {
                total = Some((line, row.clone()));
            } else if each(line, &row)?.is_break() {
                return Ok(());
            }
        }
    }

    /// The first answer that any of these columns' values gives. A fault in the file is left for
    /// the reading itself to name.
    pub(super) fn find<T>(
        &self,
        roles: &[Role],
        mut shows: impl FnMut(&str) -> Option<T>,
    ) -> Option<T> {
        let mut found = None;
        let _ = self.scan(|_, row| {
            let mut values = roles.iter().filter_map(|role| self.field(row, *role).ok()?);
            found = values.find_map(&mut shows);
            Ok(match found {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            })
        });
        found
    }

    pub(super) fn any(&self, roles: &[Role], is_it: impl Fn(&str) -> bool) -> bool {
        self.find(roles, |value| is_it(value).then_some(()))
            .is_some()
    }

    /// None if no column has the role.
    pub(super) fn field<'r>(
        &self,
        row: &'r ByteRecord,
        role: Role,
    ) -> Result<Option<&'r str>, String> {
        let Some(place) = self.header.columns.of(role) else {
            return Ok(None);
        };
        Ok(Some(utf8(row.get(place).unwrap_or_default())?.trim()))
    }

    fn is_remark(&self, row: &ByteRecord) -> bool {
        // A spreadsheet's errors begin with # too, and so may a prompt.
        let looks_like_a_comment =
            row[0].starts_with(b"# ") || row.len() == 1 && row[0].starts_with(b"#");
        let is_comment = looks_like_a_comment && self.format != Format::CsvPrompts;
        let is_code_fence = row.len() == 1 && row.as_slice() == b"```";
        is_comment || is_code_fence || self.is_the_header_again(row)
    }

    /// As where files were joined.
    fn is_the_header_again(&self, row: &ByteRecord) -> bool {
        let names = &self.header.columns.names;
        let is_name = |(field, name): (&[u8], &String)| {
            !field.first().is_some_and(u8::is_ascii_digit)
                && plain(&String::from_utf8_lossy(field)) == *name
        };
        names.len() > 1 && row.len() == names.len() && row.iter().zip(names).all(is_name)
    }
}

/// Such a word, and then only numbers.
fn is_total(row: &ByteRecord) -> bool {
    let mut filled = row
        .iter()
        .map(<[u8]>::trim_ascii)
        .filter(|field| !field.is_empty());
    let is_word = |field: &[u8]| {
        field[0].is_ascii_alphabetic()
            && field.len() <= LONGEST_TOTAL
            && TOTALS.contains(&plain(&String::from_utf8_lossy(field)).as_str())
    };
    filled.next().is_some_and(is_word)
        && filled.all(|field| number::parse(&String::from_utf8_lossy(field), false).is_some())
}
