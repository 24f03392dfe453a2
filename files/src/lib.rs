//! Reads traces and data sets, as people really save them, in bounded memory.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's needs.

mod clock;
mod column;
mod date;
mod json;
mod number;
mod record;
mod source;
mod spool;
mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::io::BufRead;
use std::path::Path;

pub use column::{Options, Role};
pub use record::{Record, TimeUnit};
use source::Source;
pub use spool::Spool;
pub use summary::Summary;
use tokenswarm_common::text::one_line;

/// What is wrong, and on which line if any.
struct Fault(Option<u64>, String);

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self(None, error.to_string())
    }
}

type Sink<'a> = &'a mut dyn FnMut(Record) -> Result<(), Fault>;

/// Hands over each row in the file's order. An error names the file, the line and the cause.
pub fn read(
    path: &Path,
    options: &Options,
    mut each: impl FnMut(Record) -> std::io::Result<()>,
) -> Result<Summary, String> {
    read_source(&Source::File(path), options, &mut |record| {
        Ok(each(record)?)
    })
    .map_err(|Fault(line, cause)| {
        let line = line
            .map(|line| format!(", line {line}"))
            .unwrap_or_default();
        one_line(&format!("{}{line}: {cause}.", path.display()), 1000)
    })
}

/// Reads any bytes as a file. Whatever they are, it must not panic.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) -> bool {
    read_source(&Source::Bytes("", data), &Options::default(), &mut |_| {
        Ok(())
    })
    .is_ok()
}

fn read_source(source: &Source, options: &Options, each: Sink) -> Result<Summary, Fault> {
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
        return Err(Fault(None, "it holds no request".into()));
    }
    summary.finish(format).map_err(|cause| Fault(None, cause))
}

/// A prompt on each line.
fn read_lines(mut text: source::Text, each: Sink) -> Result<&'static str, Fault> {
    let mut line = Vec::new();
    for number in 1.. {
        let fault = |cause: String| Fault(Some(number), cause);
        line.clear();
        text.get_ref().begin_row();
        if text
            .read_until(b'\n', &mut line)
            .map_err(|error| fault(error.to_string()))?
            == 0
        {
            break;
        }
        let prompt = source::utf8(&line).map_err(fault)?.trim();
        if !prompt.is_empty() {
            each(Record::of_prompt(prompt))?;
        }
    }
    Ok("text")
}
