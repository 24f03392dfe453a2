//! Measurements from elsewhere, as a CSV with a row for each.

use tokenswarm_common::text::one_line;
use tokenswarm_common::traffic::Gaps;

use crate::evidence::{Evidence, Observation};
use crate::outcome::{Extent, Figures};
use crate::traffic::{Intensity, Workload};

const MOST_ROWS: usize = 1000;
const MOST_LINES_ABOVE: usize = 100;
const THOUSANDS_DIGITS: usize = 3;
const MOST_STREAMS: f64 = 100_000.0;
/// No length, rate or time is larger.
const LARGEST: f64 = 1e8;
/// Most benchmarks send so many requests from each stream.
const ROUNDS: usize = 10;
/// Enough for a mean and a median.
const RATE_SESSIONS: usize = 600;
const LIFETIMES: f64 = 10.0;
const MOST_SESSIONS: usize = 5000;
const COLUMNS: &str = "It needs input_tokens, output_tokens, concurrency or \
 rate_per_s, and some of output_tokens_per_s, ttft_ms_mean, \
 ttft_ms_p50, tpot_ms_mean and tpot_ms_p50";

/// A closed loop, as most benchmarks run it.
pub(crate) fn rounds_of(streams: u32) -> Extent {
    Extent::Whole(
        (ROUNDS * streams as usize)
            .min(MOST_SESSIONS)
            .max(2 * streams as usize),
    )
}

/// An open loop with so many requests decoding, for long enough to fit it.
pub(crate) fn steady_state_with(decoding: f64) -> Extent {
    Extent::SteadyState(((LIFETIMES * decoding) as usize).clamp(RATE_SESSIONS, MOST_SESSIONS))
}

impl Evidence {
    /// Of one deployment. An error names the line and the cause.
    pub fn of_table(text: &str) -> Result<Self, String> {
        let lines_above = text
            .lines()
            .take(MOST_LINES_ABOVE)
            .position(|line| column_name(line).contains("input_tokens"))
            .unwrap_or(0);
        let text: String = text.split_inclusive('\n').skip(lines_above).collect();
        let head = text.lines().next().unwrap_or_default();
        let delimiter = b";\t,"
            .iter()
            .copied()
            .max_by_key(|mark| head.bytes().filter(|byte| byte == mark).count())
            .unwrap_or(b',');
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let names: Vec<_> = reader
            .headers()
            .map_err(|error| error.to_string())?
            .iter()
            .map(column_name)
            .collect();
        let mut evidence = Self {
            replicas: 1,
            is_table: true,
            ..Self::default()
        };
        let mut deployment = None;
        let records: Vec<_> = reader
            .records()
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string())?;
        let decimal_mark = records.iter().flatten().find_map(decimal_mark_of);
        for record in &records {
            let first = record.iter().find(|field| !field.is_empty());
            if first.is_none_or(|field| field.eq_ignore_ascii_case("total")) {
                continue;
            }
            let row = Row {
                names: &names,
                record,
                decimal_mark,
            };
            let at_line = |cause: String| {
                format!(
                    "line {}: {cause}",
                    lines_above as u64 + record.position().map_or(0, csv::Position::line)
                )
            };
            if *deployment.get_or_insert(row.text("deployment").to_owned())
                != row.text("deployment")
            {
                return Err(at_line(
                    "it is of another deployment than the rows above. Keep the rows of one".into(),
                ));
            }
            if evidence.cells() == MOST_ROWS {
                return Err(format!("it has over {MOST_ROWS} rows"));
            }
            evidence
                .observations
                .push(row.observation().map_err(at_line)?);
        }
        Ok(evidence)
    }
}

fn column_name(text: &str) -> String {
    text.to_lowercase().replace([' ', '-'], "_")
}

/// None for a word, and for a number like 1,250, whose mark may be between thousands.
fn decimal_mark_of(field: &str) -> Option<char> {
    let is_a_number = field
        .chars()
        .all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,".contains(c));
    let place = field.rfind(['.', ','])?;
    let mark = field[place..].chars().next()?;
    let has_both_marks = field.contains('.') && field.contains(',');
    (is_a_number && (has_both_marks || field[place + 1..].len() != THOUSANDS_DIGITS))
        .then_some(mark)
}

struct Row<'a> {
    names: &'a [String],
    record: &'a csv::StringRecord,
    /// None if no number in the file shows it.
    decimal_mark: Option<char>,
}

impl Row<'_> {
    fn text(&self, name: &str) -> &str {
        self.names
            .iter()
            .position(|known| known == name)
            .and_then(|place| self.record.get(place))
            .unwrap_or_default()
    }

    fn number(&self, name: &str) -> Result<Option<f64>, String> {
        let text = self.text(name);
        if text.is_empty() {
            return Ok(None);
        }
        let digits = text.replace(char::is_whitespace, "");
        let number = match self.decimal_mark {
            Some(',') => digits.replace('.', "").replace(',', "."),
            Some(_) => digits.replace(',', ""),
            None => digits,
        }
        .parse::<f64>();
        number
            .ok()
            .filter(|number| *number > 0.0 && *number < LARGEST)
            .map(Some)
            .ok_or_else(|| {
                format!(
                    "{name} is \"{}\", and must be a plain number above 0",
                    one_line(text, 40)
                )
            })
    }

    fn observation(&self) -> Result<Observation, String> {
        let needed = |name| {
            self.number(name)?
                .filter(|tokens| *tokens >= 1.0)
                .ok_or(format!("it has no {name}. {COLUMNS}"))
        };
        let workload = Workload::one_size(needed("input_tokens")?, needed("output_tokens")?);
        let mut seen = Figures {
            throughput: self.number("output_tokens_per_s")?,
            ttft_mean: self.number("ttft_ms_mean")?,
            ttft_p50: self.number("ttft_ms_p50")?,
            ttft_p99: self.number("ttft_ms_p99")?,
            tpot_mean: self.number("tpot_ms_mean")?,
            tpot_p50: self.number("tpot_ms_p50")?,
        };
        let tpot_ms = seen
            .tpot_mean
            .or(seen.tpot_p50)
            .ok_or(format!("it has no TPOT. {COLUMNS}"))?;
        let (load, extent) = match (self.number("concurrency")?, self.number("rate_per_s")?) {
            (Some(streams), None) if (1.0..=MOST_STREAMS).contains(&streams) => (
                Intensity::Streams(streams as u32),
                rounds_of(streams as u32),
            ),
            (None, Some(rate)) => {
                // It follows the rate, and so tells nothing.
                seen.throughput = None;
                (
                    Intensity::Rate(rate, Gaps::Constant),
                    steady_state_with(rate * tpot_ms * workload.output_tokens() / 1000.0),
                )
            }
            _ => {
                return Err(format!(
                    "give it either a concurrency, up to {MOST_STREAMS}, or a rate_per_s"
                ));
            }
        };
        Ok(Observation {
            workload,
            load,
            extent,
            seen,
        })
    }
}
