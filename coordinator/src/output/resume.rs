//! Decides whether an earlier run may go on, and what is left of it.

use tokenswarm_common::bounds::{MOST_INPUTS, MOST_STREAMS, MOST_TOKENS, RATES};
use tokenswarm_common::redact;
use tokenswarm_common::result::{Cell, Phase, Run, Setup, Status, Target, Workload};

use crate::error::Error;
use crate::target::is_other_capacity;

fn refuse(what: &str, was: &str, is: &str) -> Result<(), Error> {
    Err(Error::Input(format!(
        "can't resume: {what} was {was}, and is {is}. Figures from the two would not belong \
         together; start a new run."
    )))
}

/// Refuses flags that ask for another load than the earlier run's.
pub fn require_same_load(earlier: &Workload, now: &Workload) -> Result<(), Error> {
    for flag in earlier.asked.keys().chain(now.asked.keys()) {
        let was = earlier.asked.get(flag);
        let is = now.asked.get(flag);
        if was != is {
            let what = if flag == "file" {
                "the file".into()
            } else {
                format!("--{flag}")
            };
            let [was, is] =
                [was, is].map(|value| value.map_or("not given".into(), ToString::to_string));
            return refuse(&what, &was, &is);
        }
    }
    Ok(())
}

/// Refuses flags that describe another deployment than the earlier run's. Those left out stay as
/// they were.
pub fn require_same_setup(earlier: &Setup, now: &Setup) -> Result<(), Error> {
    let flags = |setup: &Setup| {
        [
            ("--replicas", setup.replicas.map(|count| count.to_string())),
            (
                "--gpus-per-replica",
                setup.gpus_per_replica.map(|count| count.to_string()),
            ),
            ("--launch-command", setup.launch_command.clone()),
        ]
    };
    // What comes from the saved settings has been redacted twice.
    let is_same = |was: Option<&String>, is: &String| {
        was.is_some_and(|was| was == is || redact::command(was) == *is)
    };
    for ((flag, was), (_, is)) in flags(earlier).into_iter().zip(flags(now)) {
        if let Some(is) = is
            && !is_same(was.as_ref(), &is)
        {
            return refuse(flag, was.as_deref().unwrap_or("not given"), &is);
        }
    }
    for (key, value) in &now.meta {
        if !is_same(earlier.meta.get(key), value) {
            tracing::warn!(
                "--meta {key} is left out: a resumed run keeps the header that it began with"
            );
        }
    }
    Ok(())
}

fn require_same_server(earlier: &Target, now: &Target, may_scale: bool) -> Result<(), Error> {
    let facts = |target: &Target| {
        let urls: Vec<_> = target
            .replicas
            .iter()
            .map(|replica| replica.url.as_str())
            .collect();
        [
            ("engine", Some(target.engine.clone())),
            ("version", target.version.clone()),
            ("model", Some(target.model.clone())),
            (
                "context limit",
                target.max_context_tokens.map(|limit| limit.to_string()),
            ),
            ("list of replicas", Some(urls.join(", "))),
        ]
    };
    for ((name, was), (_, is)) in facts(earlier).into_iter().zip(facts(now)) {
        if was != is {
            return refuse(
                &format!("the server's {name}"),
                was.as_deref().unwrap_or("unknown"),
                is.as_deref().unwrap_or("unknown"),
            );
        }
    }
    if let Some((was, is)) = earlier.workers.zip(now.workers)
        && was != is
    {
        return if may_scale {
            Ok(())
        } else {
            refuse("the deployment", &was.to_string(), &is.to_string())
        };
    }
    match (earlier.kv_capacity_tokens, now.kv_capacity_tokens) {
        (Some(was), Some(is)) if is_other_capacity(was, is) => refuse(
            "the server's KV capacity",
            &was.to_string(),
            &is.to_string(),
        ),
        _ => Ok(()),
    }
}

/// A stored plan passes the same checks as flags do.
fn require_sound_plan(earlier: &Run, fresh: &Run) -> Result<(), Error> {
    for (number, cell) in (1..).zip(&earlier.cells) {
        if let Some(flaw) = flaw(cell, fresh) {
            return Err(Error::Input(format!(
                "can't resume: cell {number} of the result has {flaw}. The file was edited \
                 or damaged; restore it, or start a new run."
            )));
        }
    }
    if earlier.cells.is_empty() {
        return Err(Error::Input(
            "can't resume: the result lists no cell. Start a new run.".into(),
        ));
    }
    Ok(())
}

fn flaw(cell: &Cell, fresh: &Run) -> Option<String> {
    let planned = &fresh.cells;
    let kind = |cell: &Cell| {
        (
            cell.phase,
            cell.staged,
            cell.workload.is_some(),
            cell.concurrency.is_some(),
        )
    };
    if planned.iter().all(|other| kind(other) != kind(cell)) {
        return Some("a kind of load that the settings don't ask for".into());
    }
    let is_rate_sound = match cell.phase {
        Phase::Rate => cell.rate_per_s.is_some_and(|rate| RATES.contains(&rate)),
        Phase::Replay => cell.rate_per_s.is_none_or(|rate| rate > 0.0),
        Phase::Prefill | Phase::Decode => cell.rate_per_s.is_none(),
    };
    if !is_rate_sound {
        return Some(format!(
            "a rate_per_s of {}",
            serde_json::json!(cell.rate_per_s)
        ));
    }
    let longest_planned = planned.iter().map(|cell| cell.context_tokens).max();
    let longest_prompt = fresh
        .target
        .max_context_tokens
        .map_or(MOST_TOKENS, |limit| limit.max(longest_planned.unwrap_or(0)));
    let counts = [
        ("concurrency", cell.streams(), 1..=MOST_STREAMS),
        ("context_tokens", cell.context_tokens, 1..=longest_prompt),
        ("max_tokens", cell.max_tokens, 1..=MOST_TOKENS),
        ("batch_size", cell.batch_size.unwrap_or(1), 1..=MOST_INPUTS),
        ("attempts", cell.attempts, 0..=u16::MAX.into()),
    ];
    // A skipped cell may be past any limit, and is never run.
    let is_skipped = matches!(cell.status, Status::OverCapacity | Status::OverContext);
    let (name, count, _) = counts
        .into_iter()
        .find(|(_, count, range)| !is_skipped && !range.contains(count))?;
    Some(format!("a {name} of {count}"))
}

/// The earlier run, with its failed and partial cells to be run again. `fresh` is the run that
/// would otherwise begin. If its workers `may_scale`, their number needn't be the same.
pub(super) fn resume(mut earlier: Run, fresh: &Run, may_scale: bool) -> Result<Run, Error> {
    require_same_load(&earlier.workload, &fresh.workload)?;
    let same_server = require_same_server(&earlier.target, &fresh.target, may_scale);
    // A dry run may have seen less of the server, as of one that hadn't loaded its model.
    if same_server.is_err() && earlier.has_measured_nothing() {
        return Ok(fresh.clone());
    }
    same_server?;
    require_sound_plan(&earlier, fresh)?;
    // A search has built on its failed probes already.
    if !earlier.is_search() {
        for cell in &mut earlier.cells {
            if cell.partial {
                earlier.partial_cells.push(cell.clone());
            }
            if cell.status == Status::Failed || cell.partial {
                plan_again(cell, &fresh.cells);
            }
        }
    }
    Ok(Run {
        complete: false,
        stopped: None,
        finished_at: None,
        ..earlier
    })
}

/// Its failure becomes one more void attempt.
fn plan_again(cell: &mut Cell, plan: &[Cell]) {
    let is_same = |planned: &&Cell| planned.as_planned() == cell.as_planned();
    let planned = plan
        .iter()
        .find(is_same)
        .cloned()
        .unwrap_or_else(|| cell.as_planned());
    let mut void_attempts = cell.void_attempts.clone();
    if cell.partial {
        void_attempts.push("it was stopped early, and its figures are kept apart".into());
    } else {
        void_attempts.extend(cell.faults().map(|check| check.detail.clone()));
    }
    *cell = Cell {
        attempts: cell.attempts,
        void_attempts,
        ..planned
    };
}
