//! Mooncake's rows with a `session_id`, as AIPerf has them.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use tokenswarm_common::traffic::BLOCK_TOKENS;

use super::messages::Messages;
use super::recorder::{Call, Recorder, Shared};
use super::rows::{BlockId, File, Groups, Id, Number, Place, Tokens, each_json_row};
use crate::blocks::BlockSizes;
use crate::record::guess_tokens;

const USUAL_OUTPUT: u32 = 256;
/// So many later rows that each could hold all before them are no chance.
const LEAST_GROWING_ROWS: usize = 3;

const NEW: &str = "each row is only the new input, after its session's earlier turns and replies; \
     --session-prompts whole overrides that";
const WHOLE: &str = "each row is a whole prompt; --session-prompts new overrides that";
const GAPS: &str = "rows without a delay pause for the gap between their timestamps, which includes the \
     recorded server's time";

/// What a session's later rows hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowPrompts {
    New,
    Whole,
}

#[derive(Deserialize)]
struct Written {
    session_id: Option<Id>,
    timestamp: Option<Number>,
    delay: Option<Number>,
    input_length: Option<Tokens>,
    output_length: Option<Tokens>,
    hash_ids: Option<Vec<BlockId>>,
    text_input: Option<String>,
    messages: Option<Vec<Value>>,
}

struct Row {
    at_ms: Option<f64>,
    delay_ms: Option<f64>,
    input: u32,
    output: u32,
    ids: Vec<u64>,
    messages: Option<Messages>,
}

pub(super) fn read(
    files: &[File],
    prompts: Option<RowPrompts>,
    recorder: &mut Recorder,
) -> Result<(), String> {
    let mut groups = Groups::new();
    let mut sizes = BlockSizes::default();
    each_json_row(files, |row: Written, place| {
        let messages = row.messages.as_ref().map(Messages::of);
        let guessed = messages.as_ref().and_then(Messages::guessed_tokens).or(row
            .text_input
            .map(|text| guess_tokens(text.chars().count())));
        recorder.summary.tokens_are_estimates |= row.input_length.is_none();
        let input = row
            .input_length
            .map(|tokens| tokens.0)
            .or(guessed)
            .ok_or("it has no input_length, text_input or messages")?;
        let ids = BlockId::all(row.hash_ids);
        if !ids.is_empty() {
            sizes.add(input, ids.len() as u32);
        }
        let read = Row {
            at_ms: row.timestamp.map(|at| at.0),
            delay_ms: row.delay.map(|delay| delay.0),
            input,
            output: row.output_length.map_or(USUAL_OUTPUT, |tokens| tokens.0),
            ids,
            messages,
        };
        groups.add(row.session_id, read, place)
    })?;

    let prompts = prompts.map_or_else(|| shown_by(&groups.sessions), Ok)?;
    let block_tokens = sizes.size().unwrap_or(BLOCK_TOKENS);
    recorder
        .summary
        .readings
        .insert(if prompts == RowPrompts::New {
            NEW
        } else {
            WHOLE
        });
    if prompts == RowPrompts::New {
        count_new_input(&groups.sessions, block_tokens, recorder);
    }

    for rows in groups.sessions {
        recorder.begin_session();
        let mut previous: Option<(u32, Row)> = None;
        for (mut row, place) in rows {
            let mut call = Call {
                prompt_tokens: row.input,
                output_tokens: row.output,
                ..Call::default()
            };
            if let Some((step, before)) = &previous {
                call.waits_for.push(*step);
                call.pause_s = pause_ms(before, &row, recorder) / 1000.0;
            }
            call.shared = match &previous {
                Some((step, before)) if prompts == RowPrompts::New && row.messages.is_none() => {
                    call.prompt_tokens += recorder.prompt_tokens(*step) + before.output;
                    recorder.keep(*step, u32::MAX)
                }
                _ => of_whole_prompt(
                    &mut row,
                    previous.as_ref().map(|(step, _)| *step),
                    block_tokens,
                    recorder,
                ),
            };
            previous = Some((recorder.add(call).map_err(|cause| place.fault(cause))?, row));
        }
    }
    Ok(())
}

fn of_whole_prompt(
    row: &mut Row,
    previous: Option<u32>,
    block_tokens: u32,
    recorder: &mut Recorder,
) -> Option<Shared> {
    if let Some(messages) = &row.messages {
        return recorder.share_blocks(messages.blocks(row.input), row.input);
    }
    if !row.ids.is_empty() {
        return recorder.share_ids(0, std::mem::take(&mut row.ids), block_tokens, row.input);
    }
    // One that is shorter than the last has been compacted.
    recorder.keep(
        previous.filter(|step| recorder.prompt_tokens(*step) <= row.input)?,
        u32::MAX,
    )
}

fn pause_ms(before: &Row, row: &Row, recorder: &mut Recorder) -> f64 {
    match (row.delay_ms, before.at_ms.zip(row.at_ms)) {
        (Some(delay_ms), _) => delay_ms,
        (None, Some((earlier, later))) => {
            recorder.summary.readings.insert(GAPS);
            later - earlier
        }
        (None, None) => 0.0,
    }
}

/// A whole prompt begins with the same block as the one before it.
fn shown_by(sessions: &[Vec<(Row, Place)>]) -> Result<RowPrompts, String> {
    let pairs = || {
        sessions
            .iter()
            .flat_map(|rows| rows.windows(2))
            .map(|pair| (&pair[0].0, &pair[1].0, &pair[1].1))
    };
    let begin_alike: Vec<bool> = pairs()
        .filter_map(|(before, row, _)| Some(before.ids.first()? == row.ids.first()?))
        .collect();
    let are_alike =
        2 * begin_alike.iter().filter(|is_alike| **is_alike).count() > begin_alike.len();
    if are_alike || pairs().all(|(_, row, _)| row.messages.is_some()) {
        return Ok(RowPrompts::Whole);
    }

    let could_be_whole = pairs()
        .filter(|(before, row, _)| row.input >= before.input + before.output)
        .count();
    match pairs().next() {
        Some((.., place))
            if begin_alike.is_empty()
                && could_be_whole >= LEAST_GROWING_ROWS
                && 5 * could_be_whole >= 4 * pairs().count() =>
        {
            Err(place.fault(
                "input_length may be the whole prompt or only its new part. Say which, with \
     --session-prompts whole or --session-prompts new",
            ))
        }
        _ => Ok(RowPrompts::New),
    }
}

fn count_new_input(sessions: &[Vec<(Row, Place)>], block_tokens: u32, recorder: &mut Recorder) {
    let amounts = recorder.summary.new_input.insert(Default::default());
    let mut seen = HashSet::new();
    for (row, _) in sessions.iter().flatten() {
        let known = row.ids.iter().take_while(|id| seen.contains(*id)).count() as u64;
        seen.extend(row.ids.iter().copied());
        amounts.input += u64::from(row.input);
        amounts.output += u64::from(row.output);
        amounts.reusable += (known * u64::from(block_tokens)).min(row.input.into());
    }
}
