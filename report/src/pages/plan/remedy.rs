//! The run that would answer a question which a result can't.

use serde_json::Value;
use tokenswarm_common::api::Task;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::result::{Run, SHARED_PREFIX, UNIQUE_PREFIX};
use tokenswarm_decide::capacity::Demand;

/// For the command that is suggested to a run that had none.
const USUAL_SLO: &str = "ttft.p99<2s,tpot.p95<50ms";
const USUAL_WHOLE_SLO: &str = "latency.p99<2s";

pub(super) fn remedy(run: &Run, demand: &Demand) -> String {
    remedy_with(run, demand, &[])
}

/// `lengths` are flags that take the place of the run's own.
pub(super) fn remedy_with(
    run: &Run,
    demand: &Demand,
    lengths: &[(&'static str, String)],
) -> String {
    if run.has_tenants() {
        return "`tokenswarm search` would answer, with this run's --config and a --class".into();
    }
    let usual_slo = if run.workload.whole_replies {
        USUAL_WHOLE_SLO
    } else {
        USUAL_SLO
    };
    let slo = run.workload.slo.as_deref().unwrap_or(usual_slo);
    let flags = if demand.is_users() && !run.workload.sessions {
        " --concurrency 1"
    } else {
        ""
    };
    format!(
        "`tokenswarm search --url URL --slo '{slo}'{}{flags}` would answer",
        workload_flags(run, demand, lengths)
    )
}

/// The flags that make a search send this run's requests.
fn workload_flags(run: &Run, demand: &Demand, lengths: &[(&'static str, String)]) -> String {
    let workload = &run.workload;
    let asked = |flag| workload.asked.get(flag);
    let mut flags = Vec::new();
    match (
        workload.name.as_deref(),
        asked("workload").and_then(Value::as_str),
    ) {
        (Some("embeddings" | "rerank" | "images"), Some(_)) => {}
        (Some(file), None) if workload.sessions => flags.push(("sessions", file.to_owned())),
        (Some(file), None) if workload.task() == Task::Transcribe => {
            flags.push(("audio", file.to_owned()))
        }
        (Some(name), Some(_)) if Mix::parse(name).is_ok() => {
            flags.push(("workload", name.to_owned()))
        }
        (_, Some(mix)) => flags.push(("workload", mix.to_owned())),
        (Some(file), None) if asked("file").is_some() => flags.push(("dataset", file.to_owned())),
        _ => {}
    }
    // A search has one context.
    if let Some([context]) = asked("contexts")
        .and_then(Value::as_array)
        .map(Vec::as_slice)
    {
        flags.push((
            "contexts",
            context.as_str().map_or(context.to_string(), str::to_owned),
        ));
    } else if let Demand::Users {
        context: Some(context),
        ..
    } = demand
        && workload.is_matrix()
    {
        flags.push(("contexts", context.to_string()));
    }
    for flag in [
        "max-tokens",
        "max-think",
        "images",
        "image-size",
        "image-reuse",
    ] {
        flags.extend(asked(flag).map(|value| (flag, value.to_string().replace('"', ""))));
    }
    flags.extend(asked("batch-size").map(|sizes| ("batch-size", sizes[0].to_string())));
    if ![UNIQUE_PREFIX, SHARED_PREFIX, ""].contains(&workload.prefix.as_str()) {
        flags.push(("prefix", workload.prefix.clone()));
    }
    for (flag, usual) in [
        ("arrival", "poisson"),
        ("endpoint", "chat"),
        ("session-header", ""),
    ] {
        if let Some(value) = asked(flag)
            .and_then(Value::as_str)
            .filter(|value| *value != usual)
        {
            flags.push((flag, value.to_owned()));
        }
    }
    if let Some(body) = asked("extra-body") {
        flags.push(("extra-body", body.to_string()));
    }
    for (length, value) in lengths {
        flags.retain(|(flag, _)| ![*length, "dataset"].contains(flag));
        flags.push((length, value.clone()));
    }
    let mut words: String = flags
        .iter()
        .map(|(flag, value)| format!(" --{flag} {}", shlex::try_quote(value).unwrap_or_default()))
        .collect();
    if asked("no-stream").is_some() {
        words += " --no-stream";
    }
    if workload.respect_eos {
        words += " --respect-eos";
    }
    words
}
