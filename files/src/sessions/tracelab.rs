//! TraceLab's rounds, as they were recorded, and the CSV that it replays.

use std::io::BufRead;

use serde::Deserialize;

use super::recorder::{Call, Recorder};
use super::rows::{File, Groups, Id, Number, Tokens, each_json_row};
use crate::date;

/// These come before a request. All other events are its reply's.
const INPUT_EVENTS: [&str; 2] = ["user_message", "tool_result"];
const CSV_COLUMNS: [&str; 4] = ["round_idx", "prefix_len", "input_len", "output_len"];
const CSV_PAUSE: &str = "tool_wait_after_ms";

const GROWTH: &str = "a prompt that is no shorter than the last holds all of it, even where the recorded cache \
     missed";

#[derive(Deserialize)]
struct Written {
    session_id: Id,
    round_index: Number,
    input_tokens_total: Tokens,
    prefix_tokens: Option<Tokens>,
    output_tokens: Option<Tokens>,
    timing_events: Option<Vec<Event>>,
    tools: Option<Vec<Tool>>,
}

#[derive(Deserialize)]
struct Event {
    event_type: String,
    timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    tool_wall_latency_ms: Option<Number>,
}

#[derive(Default)]
struct Round {
    index: f64,
    input: u32,
    prefix: u32,
    output: u32,
    /// When its input was complete, and when its reply was.
    sent_ns: Option<i64>,
    ended_ns: Option<i64>,
    /// The pause after it, where the times don't tell.
    tools_ms: f64,
}

pub(super) fn read_rounds(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut groups = Groups::new();
    each_json_row(files, |row: Written, place| {
        let latencies = row
            .tools
            .iter()
            .flatten()
            .filter_map(|tool| tool.tool_wall_latency_ms);
        let mut round = Round {
            index: row.round_index.0,
            input: row.input_tokens_total.0,
            prefix: row.prefix_tokens.unwrap_or_default().0,
            output: row.output_tokens.unwrap_or_default().0,
            // Tools run side by side.
            tools_ms: latencies.map(|millis| millis.0).fold(0.0, f64::max),
            ..Round::default()
        };
        for event in row.timing_events.iter().flatten() {
            let at = event
                .timestamp
                .as_ref()
                .map(|text| date::parse(text, || Ok(false)))
                .transpose()?;
            if INPUT_EVENTS.contains(&event.event_type.as_str()) {
                round.sent_ns = round.sent_ns.max(at);
            } else {
                round.ended_ns = round.ended_ns.max(at);
            }
        }
        groups.add(Some(row.session_id), round, place)
    })?;

    recorder.summary.readings.insert(GROWTH);
    add_sessions(groups, recorder, |round, last_input| {
        if round.input >= last_input {
            last_input
        } else {
            round.prefix
        }
    })
}

pub(super) fn is_csv(head: &str) -> bool {
    let header = head
        .trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .to_lowercase();
    CSV_COLUMNS.iter().all(|name| header.contains(name))
}

pub(super) fn read_csv(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut groups = Groups::new();
    for file in files {
        csv_rounds(file, &mut groups)?;
    }
    let amounts = recorder.summary.new_input.insert(Default::default());
    for (round, _) in groups.sessions.iter().flatten() {
        amounts.input += u64::from(round.input - round.prefix);
        amounts.output += u64::from(round.output);
    }
    add_sessions(groups, recorder, |round, _| round.prefix)
}

fn csv_rounds(file: &File, groups: &mut Groups<Round>) -> Result<(), String> {
    let mut text = file.source.open().map_err(|error| file.fault(error))?;
    let start = text.fill_buf().map_err(|error| file.fault(error))?;
    let delimiter = start
        .iter()
        .copied()
        .find(|byte| b",;\t|".contains(byte))
        .unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .flexible(true)
        .from_reader(text);
    let header = reader.headers().map_err(|error| file.fault(error))?.clone();
    let column = |name: &str| {
        header
            .iter()
            .position(|heading| heading.eq_ignore_ascii_case(name))
    };
    let id_column = column("session_id")
        .or(column("id"))
        .ok_or_else(|| file.fault("it has no column session_id"))?;

    let mut record = csv::StringRecord::new();
    while reader
        .read_record(&mut record)
        .map_err(|error| file.fault(error))?
    {
        reader.get_ref().get_ref().begin_row();
        if record.iter().all(str::is_empty) {
            continue;
        }
        let place = file.at(record.position().map_or(0, csv::Position::line));
        let field = |name: &str| {
            column(name)
                .and_then(|column| record.get(column))
                .unwrap_or_default()
        };
        let number = |name: &str| {
            field(name)
                .replace(',', ".")
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())
                .ok_or_else(|| place.fault(format!("its {name} is not a number")))
        };
        let tokens = |name: &str| {
            // A spreadsheet may part the thousands, which must not pass for a fraction.
            let count = field(name)
                .trim_end_matches(".0")
                .parse::<u32>()
                .map_err(|_| {
                    place.fault(format!(
                        "its {name} is not a whole number without separators"
                    ))
                })?;
            Tokens::try_from(Number(count.into()))
                .map(|tokens| tokens.0)
                .map_err(|cause| place.fault(cause))
        };

        let [index, prefix, new, output] = CSV_COLUMNS;
        let round = Round {
            index: number(index)?,
            prefix: tokens(prefix)?,
            input: tokens(prefix)? + tokens(new)?,
            output: tokens(output)?,
            tools_ms: if field(CSV_PAUSE).is_empty() {
                0.0
            } else {
                number(CSV_PAUSE)?
            },
            ..Round::default()
        };
        if round.tools_ms < 0.0 {
            return Err(place.fault("its pause is negative"));
        }
        groups
            .add(record.get(id_column).map(|id| Id(id.into())), round, &place)
            .map_err(|cause| place.fault(cause))?;
    }
    Ok(())
}

/// `kept` tells how much of the last round's input a round has.
fn add_sessions(
    groups: Groups<Round>,
    recorder: &mut Recorder,
    kept: fn(&Round, u32) -> u32,
) -> Result<(), String> {
    for mut rounds in groups.sessions {
        recorder.begin_session();
        rounds.sort_by(|(a, _), (b, _)| a.index.total_cmp(&b.index));
        let mut previous: Option<(u32, &Round)> = None;
        for (round, place) in &rounds {
            recorder.summary.add_recorded_hits(round.prefix);
            let mut call = Call {
                prompt_tokens: round.input,
                output_tokens: round.output,
                ..Call::default()
            };
            if let Some((step, before)) = previous {
                call.waits_for.push(step);
                call.shared = recorder.keep(step, kept(round, before.input));
                call.pause_s = match round.sent_ns.zip(before.ended_ns) {
                    // A user may write while the reply still comes.
                    Some((sent, ended)) => sent.saturating_sub(ended).max(0) as f64 / 1e9,
                    None => before.tools_ms / 1000.0,
                };
            }
            previous = Some((
                recorder.add(call).map_err(|cause| place.fault(cause))?,
                round,
            ));
        }
    }
    Ok(())
}
