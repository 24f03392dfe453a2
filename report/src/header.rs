//! The top of a report: what was measured, on what, and how.

use std::collections::BTreeSet;

use tokenswarm_common::result::{Cell, Phase, Run, Workload};
use tokenswarm_common::units::{self, counted, grouped};

use crate::document::{Block, capital, section};

/// The keys of `--meta` that have a place, and their labels. Others go under Run.
const HARDWARE: [(&str, &str); 6] = [
    ("type", "Type"),
    ("gpu", "GPU"),
    ("vram", "VRAM"),
    ("cpu", "CPU"),
    ("ram", "RAM"),
    ("os", "OS"),
];
const ENGINE: [(&str, &str); 6] = [
    ("quantization", "Quantization"),
    ("kv_cache_type", "KV cache type"),
    ("backend", "Backend"),
    ("repository", "Repository"),
    ("build", "Build"),
    ("commit", "Commit"),
];

pub(crate) const SIMULATED: &str =
    "SIMULATED: these figures come from tokenswarm's simulator, not from a model on a GPU.";

pub(crate) fn top(run: &Run) -> Vec<Block> {
    let (target, meta) = (&run.target, &run.setup.meta);
    let model = meta.get("model").unwrap_or(&target.model);
    let engine = [
        Some(&target.engine),
        target.version.as_ref(),
        meta.get("quantization"),
    ]
    .into_iter()
    .flatten()
    .cloned();
    let mut blocks = vec![
        Block::Title(format!(
            "{}{}",
            title(run),
            if target.simulated { " (simulated)" } else { "" }
        )),
        Block::Paragraph(format!(
            "Model {model}{}",
            meta.get("gpu")
                .map(|gpu| format!(" on {gpu}"))
                .unwrap_or_default()
        )),
        Block::Paragraph(format!(
            "Served by {}",
            engine.collect::<Vec<_>>().join(" · ")
        )),
        Block::Paragraph(extent(run)),
    ];
    blocks.extend(target.simulated.then(|| Block::Paragraph(SIMULATED.into())));
    if !run.complete {
        blocks.push(Block::Paragraph(format!(
            "Incomplete: {}.",
            run.stopped
                .as_deref()
                .unwrap_or("the run is going on, or was killed")
                .trim_end_matches('.')
        )));
    }

    blocks
}

pub(crate) fn setup(run: &Run) -> Vec<Block> {
    let (target, meta, mut blocks) = (&run.target, &run.setup.meta, Vec::new());
    let listed = |keys: &'static [(&str, &str)]| {
        keys.iter()
            .map(|(key, label)| (*label, meta.get(*key).cloned()))
    };
    let replicas = run
        .setup
        .replicas
        .map(|count| count as usize)
        .or(Some(target.replicas.len()).filter(|count| *count > 1));
    let hardware = listed(&HARDWARE).chain([
        ("Replicas", replicas.map(|count| count.to_string())),
        (
            "GPUs a replica",
            run.setup.gpus_per_replica.map(|count| count.to_string()),
        ),
    ]);
    let capacity = target.kv_capacity_tokens.map(|tokens| {
        format!(
            "{} tokens ({})",
            grouped(tokens),
            target.kv_capacity_source.as_deref().unwrap_or("given")
        )
    });
    let engine = [
        ("Engine", Some(target.engine.clone())),
        ("Version", target.version.clone()),
    ]
    .into_iter()
    .chain(listed(&ENGINE))
    .chain([
        (
            "Context limit",
            target
                .max_context_tokens
                .map(|tokens| format!("{} tokens", grouped(tokens))),
        ),
        ("KV capacity", capacity),
    ]);
    blocks.extend(section("Hardware", [facts(hardware)]));
    blocks.extend(section("Engine", [facts(engine)]));
    blocks.extend(section("Run", [method(run)]));
    blocks.extend(section(
        "Launch command",
        run.setup.launch_command.clone().map(Block::Code),
    ));
    blocks
}

fn title(run: &Run) -> &'static str {
    match &run.workload.name {
        None => "Speed test matrix",
        Some(_) if run.is_search() => "Saturation search",
        Some(_) if run.cells.iter().any(|cell| cell.phase == Phase::Replay) => "Trace replay",
        Some(_) => "Load test",
    }
}

fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Block {
    Block::Facts(
        facts
            .into_iter()
            .filter_map(|(label, value)| Some((capital(label), value?)))
            .collect(),
    )
}

fn extent(run: &Run) -> String {
    if let Some((name, first)) = run.workload.name.as_ref().zip(run.cells.first()) {
        // The plan knows only the first turns, and the lengths that were asked for.
        let counted_best = run
            .cells
            .iter()
            .max_by_key(|cell| cell.requests.map(|requests| requests.completed));
        let lengths = match counted_best
            .and_then(|cell| cell.prompt_tokens_mean.zip(cell.output_tokens_mean))
        {
            Some((prompt, output)) => {
                format!(
                    "{} tokens in and {} out on average",
                    grouped(prompt.round() as u64),
                    grouped(output.round() as u64)
                )
            }
            None => format!(
                "planned to begin with {} tokens in and {} out",
                grouped(first.context_tokens),
                grouped(first.max_tokens)
            ),
        };
        let is_one = run.cells.iter().all(|cell| cell.workload == first.workload);
        return format!(
            "{} of {name}{}",
            counted(run.cells.len() as u64, "cell"),
            if is_one {
                format!(" · {lengths}")
            } else {
                String::new()
            }
        );
    }
    let values = |phase, value: fn(&Cell) -> u32| {
        run.cells
            .iter()
            .filter(|cell| cell.phase == phase)
            .map(value)
            .collect::<BTreeSet<_>>()
    };
    let span = |values: BTreeSet<u32>, noun, show: fn(u32) -> String| {
        let ends: BTreeSet<_> = values
            .first()
            .into_iter()
            .chain(values.last())
            .copied()
            .collect();
        format!(
            "{} ({})",
            counted(values.len() as u64, noun),
            ends.into_iter().map(show).collect::<Vec<_>>().join("–")
        )
    };
    let prefills: Vec<_> = values(Phase::Prefill, |cell| cell.context_tokens)
        .into_iter()
        .map(units::tokens)
        .collect();
    let prefills = if prefills.is_empty() {
        String::new()
    } else {
        format!(" · prefill at {}", prefills.join(", "))
    };
    let contexts = span(
        values(Phase::Decode, |cell| cell.context_tokens),
        "context",
        units::tokens,
    );
    format!(
        "{contexts} × {}{prefills}",
        span(
            values(Phase::Decode, Cell::streams),
            "concurrency level",
            grouped
        )
    )
}

/// Whether the streams' prompts were shared and cached.
pub(crate) fn prompts(workload: &Workload) -> String {
    let sharing = match workload.prefix.as_str() {
        "unique" if let Some(name) = &workload.name => return format!("the requests of {name}"),
        "unique" => "a private prompt for each stream".into(),
        "shared" => "one prompt shared by all streams".into(),
        length => format!("prompts that share their first {length}"),
    };
    format!(
        "{sharing}, {}",
        if workload.cache == "warm" {
            "cached (warm)"
        } else {
            "new for each request (cold)"
        }
    )
}

fn method(run: &Run) -> Block {
    let (workload, meta) = (&run.workload, &run.setup.meta);
    let sampling: Vec<_> = workload
        .sampling
        .iter()
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    let is_placed = |key: &str| {
        HARDWARE.iter().chain(&ENGINE).any(|placed| placed.0 == key)
            || matches!(key, "model" | "revision")
    };
    let known = [
        ("Served model", Some(run.target.model.clone())),
        ("Revision", meta.get("revision").cloned()),
        ("Benchmark tool", Some(run.tool())),
        ("Started", run.started_at.clone()),
        ("Endpoint", Some(workload.endpoint.clone())),
        ("Prompts", Some(prompts(workload))),
        (
            "Decode test",
            workload
                .requests
                .map(|_| "Fixed number of requests")
                .or(workload.duration_s.map(|_| "Fixed duration"))
                .filter(|_| workload.name.is_none())
                .map(Into::into),
        ),
        (
            "Prefill mode",
            run.cells
                .iter()
                .any(|cell| cell.phase == Phase::Prefill)
                .then(|| "Cold, one request at a time".into()),
        ),
        (
            "Time per measurement",
            workload.duration_s.map(|seconds| {
                format!(
                    "{seconds} s{}",
                    if workload.arrival.is_some() {
                        ", or as each cell gives"
                    } else {
                        ""
                    }
                )
            }),
        ),
        ("Requests per measurement", workload.requests.map(grouped)),
        (
            "Max output",
            Some(format!(
                "{} tokens{}",
                grouped(workload.max_tokens),
                if workload.respect_eos {
                    ", or until the model stops"
                } else {
                    ""
                }
            ))
            .filter(|_| workload.name.is_none() || workload.asked.contains_key("max-tokens")),
        ),
        ("Arrivals", workload.arrival.clone()),
        (
            "Most in flight",
            workload.asked.get("max-in-flight").map(ToString::to_string),
        ),
        (
            "Speed-up",
            workload.asked.get("speed").map(ToString::to_string),
        ),
        ("SLO", workload.slo.clone()),
        (
            "Sampling",
            Some(if sampling.is_empty() {
                "the server's defaults".into()
            } else {
                sampling.join(", ")
            }),
        ),
        (
            "Extra body",
            workload.extra_body.as_ref().map(ToString::to_string),
        ),
        (
            "Agents",
            Some(run.agents.len())
                .filter(|count| *count > 0)
                .map(|count| count.to_string()),
        ),
    ];
    facts(
        known.into_iter().chain(
            meta.iter()
                .filter(|(key, _)| !is_placed(key))
                .map(|(key, value)| (key.as_str(), Some(value.clone()))),
        ),
    )
}
