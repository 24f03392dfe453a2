//! The rows below a header. They can be gone through any number of times.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use csv::ByteRecord;

use super::header::{Header, dialect};
use crate::column::Role;
use crate::fault::Fault;
use crate::format::Format;
use crate::name::plain;
use crate::source::{MOST_VALUES_A_ROW, Source, utf8};

/// A row put after the last. The CSV reader takes an open quote for a field that runs to the end,
/// and then this is missed.
const END: &[u8] = b"\n\0\n";

/// What a spreadsheet's last rows are called, in plain letters.
const TOTALS: [&str; 10] = [
    "total",
    "totals",
    "grandtotal",
    "sum",
    "summe",
    "gesamt",
    "totaal",
    "average",
    "mean",
    "count",
];
const LONGEST_TOTAL: usize = 40;

pub(super) struct Rows<'a> {
    pub(super) source: &'a Source<'a>,
    pub(super) header: &'a Header,
    pub(super) format: Format,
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
        // Rows that look like totals are requests if any other follows them.
        let mut totals: Vec<(u64, ByteRecord)> = Vec::new();
        let mut sums = Sums::default();
        loop {
            row_bytes.set(0);
            let began = above + 1 + reader.position().line();
            reader
                .read_byte_record(&mut row)
                .map_err(|error| Fault::at(began, error))?;
            if row.len() > MOST_VALUES_A_ROW {
                return Err(Fault::at(
                    began,
                    "a row has over 500,000 values; look for a missing line end",
                ));
            }
            if row.as_slice() == b"\0" {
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
            let is_the_sum = sums.is_next(self.lengths(&row));
            if totals.len() < TOTALS.len() && (is_the_sum || is_total(&row)) {
                totals.push((line, row.clone()));
                continue;
            }
            for (line, row) in totals.drain(..) {
                if each(line, &row)?.is_break() {
                    return Ok(());
                }
            }
            if each(line, &row)?.is_break() {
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

    fn lengths(&self, row: &ByteRecord) -> Option<[u64; 2]> {
        let length = |role| self.field(row, role).ok()??.parse().ok();
        Some([length(Role::InputTokens)?, length(Role::OutputTokens)?])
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

/// Of the rows' two lengths so far, to know a row of totals that has no label.
#[derive(Default)]
struct Sums {
    rows: u64,
    lengths: [u64; 2],
}

impl Sums {
    /// Adds a row, and tells whether it had the sums of those above it.
    fn is_next(&mut self, lengths: Option<[u64; 2]>) -> bool {
        const LEAST_ROWS: u64 = 3;
        let is_the_sum = self.rows >= LEAST_ROWS && lengths == Some(self.lengths);
        self.rows += 1;
        for (sum, length) in self.lengths.iter_mut().zip(lengths.unwrap_or_default()) {
            *sum = sum.saturating_add(length);
        }
        is_the_sum
    }
}

/// Such a word, perhaps with a remark in brackets, and then only figures.
fn is_total(row: &ByteRecord) -> bool {
    let mut filled = row
        .iter()
        .map(<[u8]>::trim_ascii)
        .filter(|field| !field.is_empty());
    let is_word = |field: &[u8]| {
        let label = field.split(|byte| *byte == b'(').next().unwrap_or_default();
        field[0].is_ascii_alphabetic()
            && field.len() <= LONGEST_TOTAL
            && TOTALS.contains(&plain(&String::from_utf8_lossy(label)).as_str())
    };
    filled.next().is_some_and(is_word)
        && filled.all(|field| !field.iter().any(u8::is_ascii_alphabetic))
}
