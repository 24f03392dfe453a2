//! MLPerf's agentic data sets. A row is a message, and each of a user or a tool is a request.

use serde::Deserialize;
use serde_json::Value;

use super::messages::{Messages, bytes};
use super::recorder::{Call, Recorder};
use super::rows::{File, Groups, Id, Number, Place, each_json_row};
use super::summary::Amounts;
use crate::record::guess_tokens;

/// For a last request whose reply wasn't recorded.
const USUAL_OUTPUT: u32 = 256;

#[derive(Deserialize)]
struct Written {
    conversation_id: Id,
    turn: Number,
    role: String,
    delay_seconds: Option<Number>,
    #[serde(default)]
    system: Value,
    #[serde(default)]
    tools: Value,
    #[serde(default)]
    content: Value,
    #[serde(default)]
    reasoning_content: Value,
    #[serde(default)]
    tool_calls: Value,
    #[serde(default)]
    tool_results: Value,
}

struct Message {
    turn: f64,
    is_request: bool,
    is_reply: bool,
    delay_s: f64,
    characters: usize,
    /// Of the tools' definitions.
    tool_characters: usize,
    /// The system prompt with the tools, and then the message.
    opening: Messages,
}

pub(super) fn read(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    let mut groups = Groups::new();
    each_json_row(files, |row: Written, place| {
        recorder.summary.add_entry();
        let tools = if row.tools.is_null() {
            String::new()
        } else {
            row.tools.to_string()
        };
        let message = Message {
            turn: row.turn.0,
            is_request: matches!(row.role.as_str(), "user" | "tool"),
            is_reply: row.role == "assistant",
            delay_s: row.delay_seconds.unwrap_or_default().0,
            characters: [
                &row.system,
                &row.content,
                &row.reasoning_content,
                &row.tool_calls,
                &row.tool_results,
            ]
            .into_iter()
            .map(bytes)
            .sum(),
            tool_characters: tools.chars().count(),
            opening: Messages::of(&[Value::Array(vec![tools.into(), row.system]), row.content]),
        };
        groups.add(Some(row.conversation_id), message, place)
    })?;

    recorder.summary.tokens_are_estimates = true;
    let mut amounts = Amounts::default();
    for mut messages in groups.sessions {
        messages.sort_by(|(a, _), (b, _)| a.turn.total_cmp(&b.turn));
        session(&messages, &mut amounts, recorder)?;
    }
    recorder.summary.characters = Some(amounts);
    Ok(())
}

fn session(
    messages: &[(Message, Place)],
    amounts: &mut Amounts,
    recorder: &mut Recorder,
) -> Result<(), String> {
    recorder.begin_session();
    let mut history = 0;
    let mut tools = 0;
    let mut previous = None;
    for (index, (message, place)) in messages.iter().enumerate() {
        history += message.characters;
        tools = tools.max(message.tool_characters);
        if !message.is_request {
            continue;
        }

        let reply = messages
            .get(index + 1)
            .filter(|(next, _)| next.is_reply)
            .map(|(reply, _)| reply.characters);
        let prompt_tokens = guess_tokens(history + tools);
        let mut call = Call {
            prompt_tokens,
            output_tokens: reply.map_or(USUAL_OUTPUT, guess_tokens),
            pause_s: message.delay_s,
            ..Call::default()
        };
        match previous {
            Some((step, characters)) => {
                call.waits_for.push(step);
                call.shared = recorder.keep(step, u32::MAX);
                amounts.reusable += characters as u64;
            }
            None if index == 0 => {
                call.shared =
                    recorder.share_blocks(message.opening.blocks(prompt_tokens), prompt_tokens)
            }
            None => {}
        }
        amounts.input += history as u64;
        amounts.output += reply.unwrap_or(0) as u64;
        previous = Some((
            recorder.add(call).map_err(|cause| place.fault(cause))?,
            history,
        ));
    }
    Ok(())
}
