//! Finds a file's format, and reads it as that.

use std::io::{self, BufRead};
use std::path::Path;

use tokenswarm_common::text::one_line;

use crate::column::Options;
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::record::Record;
use crate::source::{Source, Text, utf8};
use crate::summary::Summary;
use crate::{json, table};

const LONGEST_ERROR: usize = 1000;

/// Hands over each row in the file's order. An error names the file, the line and the cause.
pub fn read(
    path: &Path,
    options: &Options,
    mut each: impl FnMut(Record) -> io::Result<()>,
) -> Result<Summary, String> {
    let mut sink = |record| Ok(each(record)?);
    read_source(&Source::File(path), options, &mut sink).map_err(|fault| {
        let line = fault
            .line
            .map_or(String::new(), |line| format!(", line {line}"));
        one_line(
            &format!("{}{line}: {}.", path.display(), fault.cause),
            LONGEST_ERROR,
        )
    })
}

/// Reads any bytes as a file. Whatever they are, it must not panic.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) -> bool {
    let source = Source::Bytes("", data);
    read_source(&source, &Options::default(), &mut |_| Ok(())).is_ok()
}

pub(crate) fn read_source(
    source: &Source,
    options: &Options,
    each: Sink,
) -> Result<Summary, Fault> {
    let mut summary = Summary::default();
    let mut sink = |record: Record| {
        summary.add(&record);
        each(record)
    };
    let head = source.head()?;
    let format = if json::is_json(&head, &source.extension()) {
        json::read(source.open()?, options, &mut sink)?
    } else if let Some(header) = table::find_header(&head, &source.extension(), options)? {
        table::read(source, &header, options, &mut sink)?
    } else {
        read_lines(source.open()?, &mut sink)?
    };
    if summary.requests == 0 {
        return Err(Fault::whole("it holds no request"));
    }
    summary.finish(format).map_err(Fault::whole)
}

/// A prompt on each line.
fn read_lines(mut text: Text, each: Sink) -> Result<Format, Fault> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        text.get_ref().begin_row();
        text.read_until(b'\n', &mut line)
            .map_err(|error| Fault::at(number, error))?;
        if line.is_empty() {
            break;
        }
        let prompt = utf8(&line)
            .map_err(|cause| Fault::at(number, cause))?
            .trim();
        if !prompt.is_empty() {
            each(Record::of_prompt(prompt))?;
        }
    }
    Ok(Format::Text)
}
