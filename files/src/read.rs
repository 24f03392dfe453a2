//! Finds a file's format, and reads it as that.

use std::io::{self, BufRead};
use std::path::Path;

use crate::column::{Options, Role};
use crate::fault::{Fault, Sink};
use crate::format::Format;
use crate::progress::Progress;
use crate::record::Record;
use crate::source::{Source, Text, utf8};
use crate::summary::Summary;
use crate::{json, parquet, table};

/// Takes a file's rows. They may be read a second time, in another way.
pub trait Keeper {
    fn keep(&mut self, record: Record) -> io::Result<()>;
    fn forget_all(&mut self) -> io::Result<()>;
}

struct Discard;

impl Keeper for Discard {
    fn keep(&mut self, _: Record) -> io::Result<()> {
        Ok(())
    }

    fn forget_all(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a file holds. An error names the file, the line and the cause.
pub fn read(path: &Path, options: &Options) -> Result<Summary, String> {
    read_into(path, options, &mut Discard)
}

/// Also hands over each row, in the file's order.
pub fn read_into(
    path: &Path,
    options: &Options,
    keeper: &mut dyn Keeper,
) -> Result<Summary, String> {
    read_source(&Source::File(path), options, keeper).map_err(|fault| {
        let fault = match crate::session_format(path) {
            Some(format) if !format.may_be_a_trace() => Fault::whole(
                "it holds recorded sessions. Play them with `tokenswarm run --sessions`",
            ),
            _ => fault,
        };
        fault.in_file(path)
    })
}

/// Reads any bytes as a file. Whatever they are, it must not panic.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) -> bool {
    let source = Source::Bytes("", data);
    crate::sessions::fuzz(&source);
    read_source(&source, &Options::default(), &mut Discard).is_ok()
}

/// Reads it again where the whole of it shows that the first way was wrong.
pub(crate) fn read_source(
    source: &Source,
    options: &Options,
    keeper: &mut dyn Keeper,
) -> Result<Summary, Fault> {
    let mut options = options.clone();
    let mut read = read_once(source, &options, keeper);

    // A gateway's log may have its prompts redacted, cut short or missing.
    let is_users_choice =
        options.name_of(Role::Prompt).is_some() || options.leaves_out(Role::InputTokens);
    if !is_users_choice && read.as_ref().ok().is_none_or(Summary::lacks_text) {
        let mut lengths_only = options.clone();
        lengths_only.leave_out(Role::Prompt);
        if read_once(source, &lengths_only, &mut Discard).is_ok_and(|trace| trace.span_s.is_some())
        {
            options = lengths_only;
            read = read_once(source, &options, keeper).map(Summary::without_its_text);
        }
    }

    if let Ok(first) = &read
        && first.cached_apart != options.cached_apart
    {
        options.cached_apart = first.cached_apart.clone();
        let text_is_left_out = first.text_is_left_out;
        read = read_once(source, &options, keeper);
        if text_is_left_out {
            read = read.map(Summary::without_its_text);
        }
    }

    if options.time_unit.is_none() && read.as_ref().is_ok_and(Summary::seems_to_count_seconds) {
        options.mooncake_counts_seconds = true;
        let first = read?;
        let mut again = read_once(source, &options, keeper)?;
        again.text_is_left_out = first.text_is_left_out;
        again.times_seem_seconds = again.span_s != first.span_s;
        return Ok(again);
    }
    read
}

fn read_once(
    source: &Source,
    options: &Options,
    keeper: &mut dyn Keeper,
) -> Result<Summary, Fault> {
    keeper.forget_all()?;
    let mut summary = Summary::default();

    let mut progress = Progress::new("reading the file");
    let mut sink = |record: Record| {
        progress.add_row();
        summary.add(&record).map_err(Fault::whole)?;
        Ok(keeper.keep(record)?)
    };
    let format = match source.parquet()? {
        Some(file) => parquet::read(file, options, &mut sink)?,
        None => read_text(source, options, &mut sink)?,
    };
    if summary.requests == 0 {
        return Err(Fault::whole("it holds no request"));
    }
    if let Some(name) = options.name_of(Role::Model)
        && !options.leaves_out(Role::Model)
        && summary.models.is_empty()
    {
        return Err(Fault::whole(format!(
            "no row has a \"{name}\", which --column names"
        )));
    }

    summary.finish(format).map_err(Fault::whole)
}

fn read_text(source: &Source, options: &Options, each: Sink) -> Result<Format, Fault> {
    let head = source.head()?;
    if json::is_json(&head, &source.extension()) {
        json::read(source.open()?, options, each)
    } else if let Some(header) = table::find_header(&head, &source.extension(), options)? {
        table::read(source, &header, options, each)
    } else {
        read_lines(source.open()?, each)
    }
}

/// A prompt on each line.
fn read_lines(mut text: Text, each: Sink) -> Result<Format, Fault> {
    let mut line = Vec::new();
    // It is a prompt only if another follows.
    let mut total = None;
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
        if prompt.is_empty() {
            continue;
        }
        if let Some(record) = total.take() {
            each(record)?;
        }
        if prompt.eq_ignore_ascii_case("total") {
            total = Some(Record::of_prompt(prompt));
        } else {
            each(Record::of_prompt(prompt))?;
        }
    }
    Ok(Format::Text)
}
