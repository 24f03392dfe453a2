//! Cuts JSON into its rows, so that only one is in memory and each has its line.

use std::io::BufRead;

use crate::fault::Fault;
use crate::source::{MOST_VALUES_A_ROW, Text};

const MOST_DEPTH: u32 = 64;
/// Each takes some hundreds of bytes in memory.
const MOST_BRACKETS_A_ROW: usize = 50_000;

pub(crate) struct Splitter<'a> {
    text: Text<'a>,
    line: u64,
    nesting: Nesting,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(text: Text<'a>) -> Self {
        Self {
            text,
            line: 1,
            nesting: Nesting::default(),
        }
    }

    /// For rows that are read into types, and so may have any number of values within `bytes`.
    pub(crate) fn of_large_rows(mut text: Text<'a>, bytes: usize) -> Self {
        text.get_mut().row_limit = bytes;
        Self {
            nesting: Nesting {
                takes_any_count: true,
                ..Nesting::default()
            },
            ..Self::new(text)
        }
    }

    /// The line on which the next row begins, with its bytes in `row`.
    pub(crate) fn next(&mut self, row: &mut Vec<u8>) -> Result<Option<u64>, Fault> {
        let mut began = self.line;
        row.clear();
        self.text.get_ref().begin_row();
        loop {
            let bytes = self
                .text
                .fill_buf()
                .map_err(|error| Fault::at(began, error))?;
            if bytes.is_empty() && row.is_empty() && !self.nesting.is_in_list {
                return Ok(None);
            }
            if bytes.is_empty() {
                return Err(Fault::at(began, "the JSON is cut off"));
            }
            let mut index = 0;
            while index < bytes.len() {
                if self.nesting.takes_any_count
                    && self.nesting.depth > 0
                    && !self.nesting.is_in_string
                {
                    // Most of such a row is lists of numbers.
                    let numbers = bytes[index..]
                        .iter()
                        .position(|byte| !matches!(byte, b'0'..=b'9' | b',' | b' '))
                        .unwrap_or(bytes.len() - index - 1);
                    row.extend_from_slice(&bytes[index..index + numbers]);
                    index += numbers;
                }
                let byte = bytes[index];
                index += 1;
                self.nesting
                    .take(byte)
                    .map_err(|cause| Fault::at(self.line, cause))?;
                self.line += u64::from(byte == b'\n');
                if row.is_empty() {
                    began = self.line;
                }
                if self.nesting.is_in_row() {
                    row.push(byte);
                } else if !row.is_empty() {
                    row.push(byte);
                    self.text.consume(index);
                    return Ok(Some(began));
                }
            }
            let count = bytes.len();
            self.text.consume(count);
        }
    }
}

/// Where in the JSON a byte stands.
#[derive(Default)]
struct Nesting {
    /// Within the outermost brackets.
    is_in_list: bool,
    /// Of brackets within a row.
    depth: u32,
    is_in_string: bool,
    is_escaped: bool,
    /// In the current row.
    brackets: usize,
    /// In the current row.
    commas: usize,
    takes_any_count: bool,
}

impl Nesting {
    fn is_in_row(&self) -> bool {
        self.depth > 0 || self.is_in_string
    }

    fn take(&mut self, byte: u8) -> Result<(), String> {
        if self.is_in_string {
            match byte {
                b'\n' => return Err("the line ends inside a JSON string".into()),
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = false,
                _ => {}
            }
        } else if self.depth > 0 {
            match byte {
                b'"' => self.is_in_string = true,
                b'{' | b'[' if self.depth == MOST_DEPTH => {
                    return Err(format!("the JSON is nested over {MOST_DEPTH} deep"));
                }
                b'{' | b'[' if self.brackets == MOST_BRACKETS_A_ROW && !self.takes_any_count => return Err(
                    "a row has over 50,000 objects and lists; give each request a row of its own"
                        .into(),
                ),
                b'{' | b'[' => {
                    self.depth += 1;
                    self.brackets += 1;
                }
                b',' if self.commas == MOST_VALUES_A_ROW && !self.takes_any_count => {
                    return Err(
                        "a row has over 500,000 values; give each request a row of its own".into(),
                    );
                }
                b',' => self.commas += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        } else {
            match byte {
                b'"' => self.is_in_string = true,
                b'{' => {
                    self.depth = 1;
                    self.brackets = 0;
                    self.commas = 0;
                }
                b'[' if !self.is_in_list => self.is_in_list = true,
                b']' if self.is_in_list => self.is_in_list = false,
                // Files that were joined have a byte-order mark between them.
                b' ' | b'\t' | b'\n' | b',' | 0xef | 0xbb | 0xbf => {}
                _ => return Err("each row must be a JSON object or string".into()),
            }
        }
        Ok(())
    }
}
