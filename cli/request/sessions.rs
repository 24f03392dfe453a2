//! The flags for agents' sessions.

use std::time::Duration;

use anyhow::Result;
use tokenswarm_common::api::Task;
use tokenswarm_common::sessions::PRESET;
use tokenswarm_coordinator::{Prefix, Sessions};

use crate::args::Run;
use crate::exit::wrong;

pub(crate) const USUAL_LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// None unless the run has sessions.
pub(super) fn longest_pause(run: &Run) -> Option<Duration> {
    run.traffic
        .has_sessions()
        .then_some(run.traffic.max_think.unwrap_or(USUAL_LONGEST_PAUSE))
}

/// None unless the run has any. `name` is their file's.
pub(super) fn read(run: &Run, name: Option<String>) -> Result<Option<Sessions>> {
    let Some(longest_pause) = longest_pause(run) else {
        return Ok(None);
    };
    let recording = run
        .traffic
        .sessions
        .as_ref()
        .map(|path| tokenswarm_files::read_sessions(path, run.reading.session_prompts))
        .transpose()
        .map_err(wrong)?;
    Ok(Some(Sessions {
        name: name.unwrap_or(PRESET.into()),
        recording: recording.map(Into::into),
        longest_pause,
    }))
}

/// Refuses the flags that sessions would ignore, and those that are only for them.
pub(super) fn check(run: &Run) -> Result<()> {
    let Run { cells, traffic, .. } = run;
    if run.reading.session_prompts.is_some() && traffic.sessions.is_none() {
        return Err(wrong("--session-prompts needs --sessions."));
    }
    if !traffic.has_sessions() {
        return match traffic.max_think {
            Some(_) => Err(wrong(
                "--max-think needs --sessions, or --workload agent-sessions.",
            )),
            None => Ok(()),
        };
    }

    let unfit = [
        (
            !traffic.rate.is_empty() || traffic.stages.is_some(),
            "--rate or --stages",
            "a session begins when another ends. Give --concurrency",
        ),
        (
            !cells.contexts.is_empty(),
            "--contexts",
            "they have their own lengths",
        ),
        (
            cells.prefix != Prefix::Unique,
            "--prefix",
            "they share what was recorded",
        ),
        (run.inputs.adds_images(), "--images", "they are text"),
        (
            run.server.endpoint.task() != Task::Generate,
            "this --endpoint",
            "they need one that generates text",
        ),
    ];
    match unfit.into_iter().find(|(is_given, ..)| *is_given) {
        Some((_, what, reason)) => Err(wrong(format!(
            "agents' sessions can't take {what}: {reason}."
        ))),
        None => Ok(()),
    }
}
