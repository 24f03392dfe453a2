//! Decides whether an earlier run may go on, and what is left of it.

use tokenswarm_common::redact;
use tokenswarm_common::result::{Cell, Run, Setup, Status, Workload};

use crate::error::Error;

fn differs<T>(what: String) -> Result<T, Error> {
    Err(Error::Input(format!(
        "can't resume: {what}. Figures from the two would not belong together; start a new run."
    )))
}

/// Refuses flags that ask for another load than the earlier run's.
pub fn require_same_load(earlier: &Workload, now: &Workload) -> Result<(), Error> {
    let (was, is) = (&earlier.asked, &now.asked);
    let Some(flag) = was
        .keys()
        .chain(is.keys())
        .find(|flag| was.get(*flag) != is.get(*flag))
    else {
        return Ok(());
    };
    let [was, is] = [was, is].map(|asked| {
        asked
            .get(flag)
            .map_or("not given".into(), ToString::to_string)
    });
    differs(format!(
        "{}{flag} was {was}, and is {is}",
        if flag == "file" { "the " } else { "--" }
    ))
}

/// Refuses flags that describe another deployment than the earlier run's. Those left out stay as they were.
pub fn require_same_setup(earlier: &Setup, now: &Setup) -> Result<(), Error> {
    let flags = |setup: &Setup| {
        [
            ("replicas", setup.replicas.map(|count| count.to_string())),
            (
                "gpus-per-replica",
                setup.gpus_per_replica.map(|count| count.to_string()),
            ),
            ("launch-command", setup.launch_command.clone()),
        ]
    };
    // What comes from the saved settings has been redacted twice.
    let is_same = |was: Option<&String>, is: &String| {
        was.is_some_and(|was| was == is || redact::command(was) == *is)
    };
    for ((flag, was), (_, is)) in flags(earlier).into_iter().zip(flags(now)) {
        if let Some(is) = is.filter(|is| !is_same(was.as_ref(), is)) {
            return differs(format!(
                "--{flag} was {}, and is {is}",
                was.as_deref().unwrap_or("not given")
            ));
        }
    }
    for (key, _) in now
        .meta
        .iter()
        .filter(|(key, value)| !is_same(earlier.meta.get(*key), value))
    {
        tracing::warn!(
            "--meta {key} is left out: a resumed run keeps the header that it began with"
        );
    }
    Ok(())
}

/// An engine's measure of free memory differs a little from start to start.
pub(crate) fn is_other_capacity((was, is): &(u64, u64)) -> bool {
    was.abs_diff(*is) > was / 50
}

/// The earlier run, with its failed cells to be run again. `now` is the run that would otherwise begin.
pub(crate) fn resume(mut earlier: Run, now: &Run) -> Result<Run, Error> {
    require_same_load(&earlier.workload, &now.workload)?;
    let facts = |run: &Run| {
        let urls: Vec<_> = run
            .target
            .replicas
            .iter()
            .map(|replica| replica.url.as_str())
            .collect();
        [
            ("engine", Some(run.target.engine.clone())),
            ("version", run.target.version.clone()),
            ("model", Some(run.target.model.clone())),
            (
                "context limit",
                run.target.max_context_tokens.map(|limit| limit.to_string()),
            ),
            ("list of replicas", Some(urls.join(", "))),
        ]
    };
    if let Some(((name, was), (_, is))) = facts(&earlier)
        .into_iter()
        .zip(facts(now))
        .find(|(was, is)| was != is)
    {
        return differs(format!(
            "the server's {name} was {}, and is {}",
            was.as_deref().unwrap_or("unknown"),
            is.as_deref().unwrap_or("unknown")
        ));
    }
    if let Some((was, is)) = earlier
        .target
        .kv_capacity_tokens
        .zip(now.target.kv_capacity_tokens)
        .filter(is_other_capacity)
    {
        return differs(format!("the server's KV capacity was {was}, and is {is}"));
    }
    // A search has built on its failed probes already.
    let is_search = earlier.is_search();
    for cell in earlier
        .cells
        .iter_mut()
        .filter(|cell| cell.status == Status::Failed && !is_search)
    {
        let Some(planned) = now.cells.iter().find(|planned| {
            (planned.label(), planned.max_tokens) == (cell.label(), cell.max_tokens)
        }) else {
            continue;
        };
        let void_attempts = cell
            .void_attempts
            .iter()
            .chain(cell.faults().map(|check| &check.detail))
            .cloned()
            .collect();
        *cell = Cell {
            attempts: cell.attempts,
            void_attempts,
            ..planned.clone()
        };
    }
    Ok(Run {
        complete: false,
        stopped: None,
        finished_at: None,
        ..earlier
    })
}
