//! A report's lists of facts: the hardware, the engine, and how the run was made.

use std::fmt::Display;

use tokenswarm_common::api::Task;
use tokenswarm_common::result::{Phase, Run, Workload};
use tokenswarm_common::units::{counted, figure, grouped, percent};
use tokenswarm_stats::median;

use super::header::prompts;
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
const ENGINE: [(&str, &str); 7] = [
    ("parallelism", "Parallelism"),
    ("quantization", "Quantization"),
    ("kv_cache_type", "KV cache type"),
    ("backend", "Backend"),
    ("repository", "Repository"),
    ("build", "Build"),
    ("commit", "Commit"),
];

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let mut blocks = facts(run);
    blocks.extend(launch_command(run));
    blocks
}

pub(super) fn facts(run: &Run) -> Vec<Block> {
    let mut blocks = section("Hardware", [hardware(run)]);
    blocks.extend(section("Engine", [engine(run)]));
    blocks.extend(section("Run", [method(run)]));
    blocks
}

pub(super) fn launch_command(run: &Run) -> Vec<Block> {
    section(
        "Launch command",
        run.setup.launch_command.clone().map(Block::Code),
    )
}

/// The keys of `--meta` that have a place in a report.
pub fn meta_keys() -> impl Iterator<Item = &'static str> {
    HARDWARE
        .into_iter()
        .chain(ENGINE)
        .map(|(key, _)| key)
        .chain(["model", "revision"])
}

#[derive(Default)]
struct Facts(Vec<(String, String)>);

impl Facts {
    fn add(&mut self, label: &str, value: impl Display) {
        self.0.push((capital(label), value.to_string()));
    }

    fn add_known(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.add(label, value);
        }
    }
}

fn hardware(run: &Run) -> Block {
    let mut facts = Facts::default();
    for (key, label) in HARDWARE {
        facts.add_known(label, run.setup.meta.get(key));
    }
    if let Some(replicas) = run.setup.replicas {
        facts.add("Replicas", replicas);
    } else if run.target.replicas.len() > 1 {
        facts.add("Replicas", run.target.replicas.len());
    }
    facts.add_known("GPUs a replica", run.setup.gpus_per_replica);
    Block::Facts(facts.0)
}

fn engine(run: &Run) -> Block {
    let target = &run.target;
    let mut facts = Facts::default();
    facts.add("Engine", &target.engine);
    facts.add_known("Version", target.version.as_ref());
    for (key, label) in ENGINE {
        facts.add_known(label, run.setup.meta.get(key));
    }
    if let Some(tokens) = target.max_context_tokens {
        facts.add("Context limit", format!("{} tokens", grouped(tokens)));
    }
    if let Some(tokens) = target.kv_capacity_tokens {
        let source = target.kv_capacity_source.as_deref().unwrap_or("given");
        facts.add(
            "KV capacity",
            format!("{} tokens ({source})", grouped(tokens)),
        );
    }
    Block::Facts(facts.0)
}

fn method(run: &Run) -> Block {
    let workload = &run.workload;
    let mut facts = Facts::default();
    facts.add("Served model", &run.target.model);
    facts.add_known("Revision", run.setup.meta.get("revision"));
    facts.add("Benchmark tool", run.tool());
    facts.add_known("Started", run.started_at.as_ref());
    facts.add("Endpoint", &workload.endpoint);
    if workload.whole_replies && workload.task() != Task::Pool {
        facts.add("Replies", "Whole, and not streamed");
    }
    for (name, flag) in [
        ("Images a prompt", "images"),
        ("Image size", "image-size"),
        ("Images reused", "image-reuse"),
    ] {
        facts.add_known(
            name,
            workload
                .asked
                .get(flag)
                .map(|value| value.to_string().replace('"', "")),
        );
    }
    facts.add("Prompts", prompts(workload));
    facts.add_known(
        "Text",
        workload
            .asked
            .get("text")
            .and_then(|text| text.as_str())
            .map(|text| format!("Your own, of {text}")),
    );
    facts.add_known("Thinking", thinking(workload));
    facts.add_known(
        "Clients that hang up",
        workload
            .asked
            .get("abandon")
            .and_then(|share| share.as_f64())
            .map(percent),
    );
    facts.add_known("Decode test", decode_test(workload));
    if run.has_phase(Phase::Prefill) {
        facts.add("Prefill mode", "Cold, one request at a time");
    }
    if let Some(seconds) = workload.duration_s {
        let unless = if workload.arrival.is_some() {
            ", or as each cell gives"
        } else if workload.asked.contains_key("precision") {
            " at most"
        } else {
            ""
        };
        facts.add("Time per measurement", format!("{seconds} s{unless}"));
    }
    facts.add_known("Precision", precision(run));
    facts.add_known("Requests per measurement", workload.requests.map(grouped));
    if workload.is_matrix() || workload.asked.contains_key("max-tokens") {
        let unless = if workload.respect_eos {
            ", or until the model stops"
        } else {
            ""
        };
        facts.add(
            "Max output",
            format!("{} tokens{unless}", grouped(workload.max_tokens)),
        );
    }
    facts.add_known("Arrivals", workload.arrival.as_ref());
    facts.add_known("Most in flight", workload.asked.get("max-in-flight"));
    facts.add_known("Speed-up", workload.asked.get("speed"));
    facts.add_known("SLO", workload.slo.as_ref());
    facts.add("Sampling", sampling(workload));
    facts.add_known("Extra body", workload.extra_body.as_ref());
    if !run.agents.is_empty() {
        facts.add("Agents", run.agents.len());
    }
    for (key, value) in &run.setup.meta {
        if meta_keys().all(|placed| placed != key) {
            facts.add(key, value);
        }
    }
    Block::Facts(facts.0)
}

fn thinking(workload: &Workload) -> Option<String> {
    let state = capital(workload.asked.get("thinking")?.as_str()?);
    Some(match workload.thinking_switch.as_ref()? {
        switch if switch.as_object()?.is_empty() => format!("{state}, without a switch"),
        switch => format!("{state}, by {switch}"),
    })
}

fn precision(run: &Run) -> Option<String> {
    let share = percent(run.workload.asked.get("precision")?.as_f64()?);
    let corrected = run.cells.iter().filter(|cell| cell.adjusted.is_some());
    let windows = Vec::from_iter(corrected.filter_map(|cell| cell.measured_s));
    let Some(usual) = median(windows.iter().copied()) else {
        return Some(share);
    };
    Some(format!(
        "{share}. {} ended early, after {} s at the median. Their speeds and TPOTs are corrected for the \
         growth of contexts over the whole window",
        counted(windows.len() as u64, "cell"),
        figure(usual)
    ))
}

fn decode_test(workload: &Workload) -> Option<&'static str> {
    if !workload.is_matrix() {
        None
    } else if workload.requests.is_some() {
        Some("Fixed number of requests")
    } else if workload.duration_s.is_some() {
        Some("Fixed duration")
    } else {
        None
    }
}

fn sampling(workload: &Workload) -> String {
    if workload.sampling.is_empty() {
        return "the server's defaults".into();
    }
    let fields: Vec<_> = workload
        .sampling
        .iter()
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    fields.join(", ")
}
