//! TraceLab's rounds, as they were recorded, and the CSV that it replays.

use serde::Deserialize;

use super::recorder::{Call, Recorder};
use super::rows::{File, Groups, Id, Number, Tokens, each_json_row};
use crate::fault::Fault;
use crate::name::plain;
use crate::{date, number, table};

/// These come before a request. All other events are its reply's.
const INPUT_EVENTS: [&str; 2] = ["user_message", "tool_result"];
const CSV_COLUMNS: [&str; 4] = ["round_idx", "prefix_len", "input_len", "output_len"];
const CSV_PAUSE: &str = "tool_wait_after_ms";

pub(super) const GROWTH: &str = "a prompt that is no shorter than the last holds all of it, even where the recorded cache \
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
    table::has_columns(head, &CSV_COLUMNS)
}

pub(super) fn read_csv(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut groups = Groups::new();
    for file in files {
        table::each_row(&file.source, CSV_COLUMNS[0], |line, header, texts| {
let names = &header.columns.names;
            let field =
                |name: &str| texts.get(names.iter().position(|other| *other == plain(name))?);
            let id = field("session_id").or(field("id"));
            let id = id.ok_or_else(|| Fault::whole("it has no column session_id"))?;
if let Some(pause) = field(CSV_PAUSE).filter(|pause| header.is_ambiguous(pause)) {
return Err(Fault::at(line, format!("its {CSV_PAUSE}, {pause}, may have a decimal mark or one between thousands. Write it without the latter, or with other than three decimals")));
}
            csv_round(|name| field(name).map_or("", String::as_str))
                .and_then(|round| groups.add(Some(Id(id.clone())), round, &file.at(line)))
                .map_err(|cause| Fault::at(line, cause))
        })
        .map_err(|fault| match fault.line {
            Some(line) => file.at(line).fault(fault.cause),
            None => file.fault(fault.cause),
        })?;
    }
    let amounts = recorder.summary.new_input.insert(Default::default());
    for (round, _) in groups.sessions.iter().flatten() {
        amounts.input += u64::from(round.input - round.prefix);
        amounts.output += u64::from(round.output);
    }
    add_sessions(groups, recorder, |round, _| round.prefix)
}

fn csv_round<'a>(field: impl Fn(&str) -> &'a str) -> Result<Round, String> {
    let count = |name: &str| {
        let unclear = || {
            Err(format!(
                "\"{:.40}\" may have a decimal mark or one between thousands",
                field(name)
            ))
        };
        let count = number::count(field(name), unclear)
            .map_err(|cause| format!("in its {name}, {cause}"))?;
        Ok::<_, String>(Tokens::try_from(Number(count.into()))?.0)
    };
    let tools_ms = match field(CSV_PAUSE) {
        "" => 0.0,
        text => number::parse(text, false).ok_or(format!("its {CSV_PAUSE} is not a number"))?,
    };
    if tools_ms < 0.0 {
        return Err("its pause is negative".into());
    }

    let [index, prefix, new, output] = CSV_COLUMNS;
    Ok(Round {
        index: count(index)?.into(),
        prefix: count(prefix)?,
        input: count(prefix)? + count(new)?,
        output: count(output)?,
        tools_ms,
        ..Round::default()
    })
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
            let mut call = Call {
                prompt_tokens: round.input,
                output_tokens: round.output,
                recorded_hits: Some(round.prefix),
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
