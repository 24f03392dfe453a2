//! A file's rows, fitted to the server.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::traffic::Session;
use tokenswarm_common::units::{counted, figure, grouped, nanos, seconds};
use tokenswarm_files::Spool;

use super::means::Means;
use super::row_classes::Classes;
use super::trace::ReplayClock;
use crate::error::Error;
use crate::experiment::{File, Replay};
use crate::settings::Settings;
use crate::target::Limits;

/// For a row that gives no length of output.
const USUAL_OUTPUT: u32 = 256;
/// What the chat template may add to a prompt.
const TEMPLATE_TOKENS: u64 = 16;

/// The rows that can be sent, at the times when they will be.
#[derive(Debug)]
pub(crate) struct Rows {
    pub(crate) name: String,
    pub(crate) spool: Spool,
    /// The prompts are the user's own text, whose size isn't ours to set.
    pub(crate) is_real_text: bool,
    /// They hold images or recordings, which a server may cache.
    pub(crate) has_media: bool,
    /// Each has its own number of texts to embed or to rank.
    pub(crate) are_batches: bool,
    pub(crate) means: Means,
    /// From the first row of a replay to its last.
    pub(super) span: Duration,
    /// On what is left out.
    pub(super) notes: Vec<String>,
    /// The names of the rows' classes, which are their models. Empty unless they name any.
    pub(crate) classes: Vec<String>,
}

impl Rows {
    /// A data set's rows have no times. A replay has only the slice that was asked for.
    pub(super) fn select(
        file: &File,
        replay: Option<Replay>,
        settings: &Settings,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let mut left_out = file.summary.unsendable.clone();
        let mut wanted = replay
            .and(settings.cells.length.requests())
            .unwrap_or(u64::MAX);
        let slice = replay.map_or(0..u64::MAX, |replay| nanos(replay.from)..nanos(replay.to));
        let mut clock = replay.map(ReplayClock::new);
        let mut means = Means::default();
        let mut span_ns = 0;
        let classes = Classes::of(&file.summary);
        let mut shortened = 0;
        let mut audio_ms = 0;

        let spool = file.rows.rewrite(|row, kept| {
            if let Some(mut row) = row {
                row.at_ns = Spool::time(&row, &file.summary);
                if wanted == 0 || !slice.contains(&row.at_ns) {
                    return;
                }
                let turns = row.turns.len();
                if let Err(flaw) = fit(&mut row, settings, limits) {
                    *left_out.entry(flaw).or_default() += 1;
                    return;
                }
                wanted -= 1;
                shortened += u64::from(row.turns.len() < turns);
                row.class = classes.number_of(&row.model);
                if !row.blocks.is_empty() {
                    row.block_tokens = file.summary.block_tokens.unwrap_or(0);
                }
                match &mut clock {
                    Some(clock) => clock.push(row, kept),
                    None => kept.push(Session { at_ns: 0, ..row }),
                }
            } else if let Some(clock) = &mut clock {
                clock.flush(kept);
            }
            for row in kept {
                means.add(row);
                span_ns = row.at_ns;
                audio_ms += row.audio_ms;
            }
        });
        let spool = spool.map_err(|error| {
            Error::Failed(format!("can't keep the rows of {}: {error}.", file.name))
        })?;

        let causes = describe(&left_out);
        if spool.count == 0 {
            let why = causes
                .as_deref()
                .unwrap_or("none lies between --from and --to");
            return Err(Error::Input(format!(
                "no row of {} can be sent ({why}).",
                file.name
            )));
        }
        let mut notes = Vec::new();
        if let Some(causes) = causes {
            let lost = grouped(left_out.values().sum::<u64>());
            let all = counted(file.summary.requests, "row");
            notes.push(format!(
                "{lost} of the file's {all} can't be sent, and are left out ({causes})."
            ));
        }
        if audio_ms > 0 {
            notes.push(format!(
                "It has {}, of {} s on average.",
                counted(spool.count, "recording"),
                figure(audio_ms as f64 / 1000.0 / spool.count as f64)
            ));
        }
        if shortened > 0 {
            notes.push(format!(
                "Turns that would outgrow the model are left out of {}.",
                counted(shortened, "conversation")
            ));
        }
        if !file.summary.unused_columns.is_empty() {
            notes.push(format!(
                "These columns of the file aren't sent: {}.",
                file.summary.unused_columns.join(", ")
            ));
        }
        if file.summary.times_seem_seconds {
            notes.push(
                "The file's times are taken for seconds. If they aren't, pass --time-unit.".into(),
            );
        }
        if file.summary.text_is_left_out {
            notes.push(
                "The file's prompts are missing or far shorter than it says, so made-up text of \
                 its lengths is sent."
                    .into(),
            );
        }
        Ok(Self {
            name: file.name.clone(),
            spool,
            is_real_text: file.summary.tokens_are_estimates,
            has_media: file.summary.has_media() || limits.api.task() == Task::Transcribe,
            are_batches: file.summary.inputs > 0,
            means,
            span: Duration::from_nanos(span_ns),
            notes,
            classes: classes.names(),
        })
    }

    /// None if they span no time.
    pub(super) fn mean_rate(&self) -> Option<f64> {
        let gaps = self.spool.count - 1;
        (!self.span.is_zero()).then(|| gaps as f64 / seconds(nanos(self.span)))
    }

    /// A note on the rows that are shorter than any prompt can be made.
    pub(super) fn too_short_note(&self, least_tokens: u32) -> Option<String> {
        if self.is_real_text {
            return None;
        }
        let rows = self.spool.sessions(|_| true).flatten();
        let count = rows
            .filter(|row| row.turns[0].prompt_tokens < least_tokens)
            .count() as u64;
        (count > 0).then(|| {
            format!(
                "The shortest prompt that can be made has {least_tokens} tokens, so {} will be \
                 longer than in the file.",
                counted(count, "request")
            )
        })
    }
}

/// Gives each turn its length of output and drops those that the model can't hold, or says why the
/// row can't be sent.
fn fit(row: &mut Session, settings: &Settings, limits: &Limits) -> Result<(), &'static str> {
    let is_real_text = !row.fields.is_empty();
    match limits.api.task() {
        Task::Transcribe => return Ok(()),
        Task::Pool => row.turns.truncate(1),
        Task::Generate => {}
    }
    let mut length = 0;
    let mut fitting = 0;
    for turn in &mut row.turns {
        let own_output = if turn.max_tokens > 0 {
            turn.max_tokens
        } else {
            USUAL_OUTPUT
        };
        turn.max_tokens = settings
            .cells
            .max_tokens
            .unwrap_or(own_output)
            .max(limits.least_output);
        // A made-up prompt can be half a percent over. Real text may have three bytes a token,
        // where its length was guessed at four.
        let prompt = u64::from(match row.inputs {
            0 => turn.prompt_tokens,
            _ => row.longest_input_tokens,
        });
        let excess = if is_real_text {
            prompt / 3
        } else {
            prompt / 200
        };
        length += prompt + excess;
        if limits.api.task() == Task::Generate {
            length += TEMPLATE_TOKENS + u64::from(turn.max_tokens);
        }
        if limits
            .longest_input()
            .or(limits.context)
            .is_some_and(|limit| length > limit.into())
        {
            break;
        }
        fitting += 1;
        // A reply that is sent back may take a tenth more tokens than it was made of.
        length += u64::from(turn.max_tokens / 10);
    }
    if fitting == 0 {
        return Err("too long for the model");
    }
    row.turns.truncate(fitting);
    if needs_another_api(row, settings.target.api) {
        return Err("messages, which need --endpoint chat");
    }
    Ok(())
}

fn needs_another_api(row: &Session, api: Api) -> bool {
    !api.takes_messages()
        && serde_json::from_str(&row.fields)
            .is_ok_and(|fields: serde_json::Value| fields.get("prompt").is_none())
}

/// None if no row is left out.
fn describe(left_out: &BTreeMap<&str, u64>) -> Option<String> {
    let causes: Vec<_> = left_out
        .iter()
        .map(|(cause, count)| format!("{}: {cause}", grouped(*count)))
        .collect();
    (!causes.is_empty()).then(|| causes.join("; "))
}
