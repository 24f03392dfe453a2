//! CSV and its kin: Azure's and BurstGPT's traces, any table of times and lengths, and prompts in a
//! column.

use std::cell::OnceCell;
use std::io::{BufRead, Read};

use csv::{ByteRecord, ReaderBuilder};

use crate::clock::Clock;
use crate::column::{Columns, Options, REMEDY, Role, plain};
use crate::record::{Record, TimeUnit};
use crate::source::{Source, utf8};
use crate::{Fault, Sink, date, number};

/// A title may take this many lines above the header.
const MOST_TITLE_LINES: usize = 100;
/// A row put after the last. The CSV reader takes an open quote for a field that runs to the end,
/// and then this is missed.
const END: &[u8] = b"\n\0\n";

pub(crate) struct Header {
    /// From 0.
    line: usize,
    separator: u8,
    columns: Columns,
}

fn dialect(separator: u8) -> ReaderBuilder {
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
    let is_table = matches!(extension, "csv" | "tsv") || !options.columns.is_empty();
    let lines = || head.lines().take(MOST_TITLE_LINES).enumerate();
    let headers = lines().flat_map(|(line, text)| {
        b",;\t|"
            .iter()
            .filter(move |separator| **separator == b',' || text.as_bytes().contains(separator))
            .filter_map(move |&separator| {
                let names = dialect(separator)
                    .from_reader(text.as_bytes())
                    .records()
                    .next()?
                    .ok()?;
                Some(Header {
                    line,
                    separator,
                    columns: Columns::among(&names, options),
                })
            })
    });
    let mut first_wide = None;
    for header in headers {
        let columns = &header.columns;
        // A line of prose may hold the word "text" between two commas, but not beside a length.
        if columns.make_requests()
            && columns.lacks(options).is_none()
            && (is_table || columns.of(Role::OutputTokens).is_some())
        {
            return Ok(Some(header));
        }
        first_wide = first_wide.or((columns.names.len() > 1).then_some(header.line));
    }
    let Some((line, text)) = lines().find(|(line, text)| {
        is_table && first_wide.map_or(!text.trim().is_empty(), |wide| wide == *line)
    }) else {
        return Ok(None);
    };
    Err(Fault(
        Some(line as u64 + 1),
        format!("no header was found in \"{text:.200}\". {REMEDY}"),
    ))
}

/// Hands over the rows below the header, with their lines, until `each` answers false.
fn scan(
    source: &Source,
    header: &Header,
    mut each: impl FnMut(u64, &ByteRecord) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let mut text = source.open()?;
    (0..=header.line).try_for_each(|_| text.skip_until(b'\n').map(drop))?;
    let in_row = text.get_ref().in_row.clone();
    let mut reader = dialect(header.separator).from_reader(text.chain(END));
    let mut row = ByteRecord::new();
    loop {
        in_row.set(0);
        let above = header.line as u64;
        let began = above + 1 + reader.position().line();
        reader
            .read_byte_record(&mut row)
            .map_err(|error| Fault(Some(began), error.to_string()))?;
        // The position before a row doesn't count the empty lines above it.
        let line = above + reader.position().line()
            - memchr::memchr_iter(b'\n', row.as_slice()).count() as u64;
        if row.as_slice() == b"\0" {
            return Ok(());
        }
        if row.is_empty() || row.as_slice().ends_with(END) {
            return Err(Fault(
                Some(began),
                "a quote is opened and never closed".into(),
            ));
        }
        if !row.as_slice().trim_ascii().is_empty() && !each(line, &row)? {
            return Ok(());
        }
    }
}

pub(crate) fn read(
    source: &Source,
    header: &Header,
    options: &Options,
    each: Sink,
) -> Result<&'static str, Fault> {
    let columns = &header.columns;
    let mut table = Table {
        source,
        header,
        options,
        format: "",
        decimal_comma: OnceCell::new(),
        day_first: OnceCell::new(),
        groups_counts: OnceCell::new(),
        may_be_days: OnceCell::new(),
        clock: Clock::default(),
    };
    // Beside times and output lengths, a "prompt" column that holds only numbers is a length too.
    let is_text = || {
        columns
            .of(Role::Time)
            .and(columns.of(Role::OutputTokens))
            .is_none()
            || table
                .survey(&[Role::Prompt], |text| {
                    number::parse(text, false).is_none().then_some(true)
                })
                .is_some()
    };
    table.format = match columns.of(Role::Prompt).filter(|_| is_text()) {
        Some(_) => "csv_prompts",
        None if columns.has("contexttokens") => "azure",
        None if columns.has("requesttokens") => "burstgpt",
        None => "csv_trace",
    };
    scan(source, header, |line, row| {
        if !table.is_remark(row) {
            each(
                table
                    .record(row)
                    .map_err(|cause| Fault(Some(line), cause))?,
            )?;
        }
        Ok(true)
    })?;
    Ok(table.format)
}

struct Table<'a> {
    source: &'a Source<'a>,
    header: &'a Header,
    options: &'a Options,
    format: &'static str,
    /// What the rest of the file shows, once a value has needed it.
    decimal_comma: OnceCell<Option<bool>>,
    day_first: OnceCell<Option<bool>>,
    groups_counts: OnceCell<bool>,
    may_be_days: OnceCell<bool>,
    clock: Clock,
}

impl Table<'_> {
    /// A comment in a trace, or the header again where files were joined.
    fn is_remark(&self, row: &ByteRecord) -> bool {
        let names = &self.header.columns.names;
        // A spreadsheet's errors begin with # too.
        let is_comment = row[0].starts_with(b"# ") || row.len() == 1 && row[0].starts_with(b"#");
        let is_name = |(field, name): (&[u8], &String)| {
            !field.first().is_some_and(u8::is_ascii_digit)
                && plain(&String::from_utf8_lossy(field)) == *name
        };
        self.format != "csv_prompts" && is_comment
            || row.len() == 1 && row.as_slice() == b"```"
            || names.len() > 1 && row.len() == names.len() && row.iter().zip(names).all(is_name)
    }

    fn field<'r>(&self, row: &'r ByteRecord, role: Role) -> Result<Option<&'r str>, String> {
        self.header
            .columns
            .of(role)
            .map(|place| utf8(row.get(place).unwrap_or_default()).map(str::trim))
            .transpose()
    }

    fn record(&self, row: &ByteRecord) -> Result<Record, String> {
        let names = &self.header.columns.names;
        let width = names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        if row
            .iter()
            .skip(width)
            .any(|field| !field.trim_ascii().is_empty())
        {
            return Err(format!(
                "it has {} fields, and the header {width}; put text that holds the separator in \
                 quotes",
                row.len()
            ));
        }
        let prompt = self
            .field(row, Role::Prompt)?
            .filter(|_| self.format == "csv_prompts");
        let input = if prompt.is_none() && self.header.columns.of(Role::InputTokens).is_none() {
            Role::Prompt
        } else {
            Role::InputTokens
        };
        let count = |role| {
            let text = self
                .field(row, role)?
                .filter(|text| prompt.is_none() || !text.is_empty());
            let column = |cause| {
                format!(
                    "{cause} (column {})",
                    self.header.columns.of(role).map_or(0, |place| place + 1)
                )
            };
            text.map(|text| {
                number::count(text, || self.count_has_decimal_comma(text)).map_err(column)
            })
            .transpose()
        };
        let rest = self
            .header
            .columns
            .rest_of_prompt
            .and_then(|place| row.get(place))
            .map(utf8)
            .transpose()?;
        let mut record =
            prompt.map_or_else(Record::default, |prompt| Record::of_parts(prompt, rest));
        record.state_length(count(input)?)?;
        record.output_tokens = count(Role::OutputTokens)?;
        let ids = self
            .field(row, Role::Blocks)?
            .unwrap_or_default()
            .split(['[', ']', ',', ';', ' '])
            .filter(|id| !id.is_empty());
        record.blocks = ids
            .map(|id| {
                id.parse()
                    .map_err(|_| format!("\"{id:.40}\" is no block's id"))
            })
            .collect::<Result<_, _>>()?;
        record.at_ns = self
            .field(row, Role::Time)?
            .map(|time| self.time(self.field(row, Role::Date)?, time))
            .transpose()?;
        Ok(record)
    }

    fn time(&self, day: Option<&str>, text: &str) -> Result<i64, String> {
        let value = if text.contains([':', '/']) || date::is_compact(text) {
            None
        } else {
            number::parse(text, false)
        };
        match value {
            Some(value) if day.is_some() => self
                .clock
                .within_a_day(self.number_as_time(text, value)?, text),
            Some(value) => self.number_as_time(text, value),
            None => self
                .clock
                .of_text(day, text, |whole| self.has_day_first(whole)),
        }
    }

    fn number_as_time(&self, text: &str, mut value: f64) -> Result<i64, String> {
        if number::is_ambiguous(text) {
            value = number::parse(text, self.has_decimal_comma(text)?).unwrap_or(value);
        }
        // A spreadsheet counts days, and those of this century are in this range.
        let is_near = |text: &str| {
            number::parse(text, false).is_none_or(|other| (other - value).abs() < 40.0)
        };
        let may_be_days = || {
            (36_000.0..60_000.0).contains(&value)
                && (self.format == "azure"
                    || value.fract() != 0.0
                        && self
                            .survey(&[Role::Time], |other| (!is_near(other)).then_some(true))
                            .is_none())
        };
        match self.header.columns.unit.or(TimeUnit::of_epoch(value)) {
            Some(unit) => unit.nanos(value),
            None if self.header.columns.of(Role::Blocks).is_some() => {
                self.clock.mooncake_unit(value).nanos(value)
            }
            None if *self.may_be_days.get_or_init(may_be_days) => Err(format!(
                "the time {text} may be a spreadsheet's date or seconds; pass --time-unit days, \
                 or s"
            )),
            None => TimeUnit::SECOND.nanos(value),
        }
    }

    /// 12,000 is twelve only where every count has three decimals.
    fn count_has_decimal_comma(&self, text: &str) -> Result<bool, String> {
        let lacks_them = |other: &str| {
            (number::parse(other, false).is_some()
                && !other.ends_with(".000")
                && !other.ends_with(",000"))
            .then_some(true)
        };
        let is_grouped = *self.groups_counts.get_or_init(|| {
            self.survey(&[Role::InputTokens, Role::OutputTokens], lacks_them)
                .is_some()
        });
        if is_grouped {
            Ok(text.contains('.'))
        } else {
            self.has_decimal_comma(text)
        }
    }

    /// The first answer that any of these columns' values gives.
    fn survey(&self, roles: &[Role], mut shows: impl FnMut(&str) -> Option<bool>) -> Option<bool> {
        let mut found = None;
        let _ = scan(self.source, self.header, |_, row| {
            found = roles
                .iter()
                .filter(|_| !self.is_remark(row))
                .find_map(|role| shows(self.field(row, *role).ok()??));
            Ok(found.is_none())
        });
        found
    }

    fn has_decimal_comma(&self, text: &str) -> Result<bool, String> {
        let shows = |text: &str| {
            number::shows_decimal_comma(text).filter(|_| number::parse(text, false).is_some())
        };
        let shown = || {
            *self.decimal_comma.get_or_init(|| {
                self.survey(&[Role::Time, Role::InputTokens, Role::OutputTokens], shows)
            })
        };
        // Those who write a decimal comma don't put commas between fields, and semicolons are their
        // habit.
        let usual = match (self.header.separator, text.contains(',')) {
            (b',', _) | (b'\t' | b'|', false) => Some(false),
            (b';', true) => Some(true),
            _ => None,
        };
        self.options
            .decimal_comma
            .or_else(shown)
            .or(usual)
            .ok_or_else(|| {
                format!(
                    "\"{text}\" may have a decimal mark or one between thousands; pass --decimal \
                     point or comma"
                )
            })
    }

    fn has_day_first(&self, text: &str) -> Result<bool, String> {
        let shown = || {
            let ours = date::split(text).0;
            let mut is_one_day = true;
            let shown = self.survey(&[Role::Date, Role::Time], |other| {
                let other = date::split(other).0;
                is_one_day &= other.is_empty() || other == ours;
                date::shows_day_first(other)
            });
            // Only the time between rows matters, so within one day either order will do.
            shown.or(is_one_day.then_some(true))
        };
        self.options
            .day_first
            .or_else(|| *self.day_first.get_or_init(shown))
            .ok_or_else(|| {
                format!(
                    "in \"{text:.60}\" the day or the month may come first; pass --date-order dmy \
                     or mdy"
                )
            })
    }
}
