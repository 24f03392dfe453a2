//! What differs between two runs, besides their figures.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tokenswarm_common::result::Run;
use tokenswarm_common::units::grouped;

/// Two runs with other values for these sent other requests.
const LOAD_FLAGS: [&str; 14] = [
    "no-stream",
    "images",
    "image-size",
    "image-reuse",
    "stages",
    "workload",
    "file",
    "arrival",
    "speed",
    "from",
    "to",
    "spread",
    "max-in-flight",
    "search",
];
/// In the speed matrix these only choose the cells, which are paired one by one.
const LENGTH_FLAGS: [&str; 2] = ["max-tokens", "contexts"];

type Facts = BTreeMap<String, String>;

#[derive(Debug, Serialize)]
pub(super) struct Difference {
    pub(super) what: String,
    pub(super) base: Option<String>,
    pub(super) new: Option<String>,
}

fn differing(base: &Facts, new: &Facts) -> Vec<Difference> {
    let names: BTreeSet<_> = base.keys().chain(new.keys()).collect();
    let both = names.into_iter().map(|name| Difference {
        what: name.clone(),
        base: base.get(name).cloned(),
        new: new.get(name).cloned(),
    });
    both.filter(|both| both.base != both.new).collect()
}

pub(super) fn require_alike(base: &Run, new: &Run) -> Result<(), String> {
    let mut differences = differing(&load_facts(base), &load_facts(new));
    // Another tool's file tells little else of its requests.
    if base.is_unchecked() || new.is_unchecked() {
        differences.retain(|difference| matches!(difference.what.as_str(), "cache" | "search"));
    }
    let mut unlike = Vec::new();
    for Difference { what, base, new } in differences {
        let [was, is] = [base, new].map(|value| value.unwrap_or("none".into()));
        unlike.push(format!("{what} was {was}, and is {is}"));
    }
    if unlike.is_empty() {
        return Ok(());
    }
    Err(format!(
        "their workloads are unlike: {}. Run the same settings on both",
        unlike.join("; ")
    ))
}

fn load_facts(run: &Run) -> Facts {
    let workload = &run.workload;
    let mut facts = Facts::new();
    let mut add = |name: &str, value: String| facts.insert(name.into(), value);
    add("endpoint", workload.endpoint.clone());
    add("prefix", workload.prefix.clone());
    add("cache", workload.cache.clone());
    add("respect-eos", workload.respect_eos.to_string());
    if run.is_search() {
        add("slo", workload.slo.clone().unwrap_or_default());
        add(
            "kind of load",
            run.cells
                .first()
                .map_or("", |cell| cell.phase.name())
                .into(),
        );
    }
    for (flag, value) in &workload.asked {
        let sets_lengths = !workload.is_matrix() && LENGTH_FLAGS.contains(&flag.as_str());
        if sets_lengths || LOAD_FLAGS.contains(&flag.as_str()) {
            add(flag, value.to_string());
        }
    }
    facts
}

pub(super) fn differences(base: &Run, new: &Run) -> Vec<Difference> {
    let mut before = setup_facts(base);
    let mut after = setup_facts(new);
    // Not every result has them, which is no difference.
    if !base.setup.server_flags.is_empty() && !new.setup.server_flags.is_empty() {
        for (facts, run) in [(&mut before, base), (&mut after, new)] {
            facts.extend(
                run.setup
                    .server_flags
                    .iter()
                    .map(|(name, value)| (format!("server {name}"), value.clone())),
            );
        }
    }
    match (&base.setup.launch_command, &new.setup.launch_command) {
        (Some(was), Some(is)) => {
            before.extend(launch_flags(was));
            after.extend(launch_flags(is));
        }
        (was, is) => {
            before.insert(
                "launch command".into(),
                was.clone().unwrap_or("not recorded".into()),
            );
            after.insert(
                "launch command".into(),
                is.clone().unwrap_or("not recorded".into()),
            );
        }
    }
    differing(&before, &after)
}

fn setup_facts(run: &Run) -> Facts {
    let Run {
        target,
        setup,
        workload,
        ..
    } = run;
    let urls = target.replicas.len();
    let known = [
        ("served model", Some(target.model.clone())),
        ("engine", Some(target.engine.clone())),
        ("engine version", target.version.clone()),
        ("context limit", target.max_context_tokens.map(grouped)),
        ("KV capacity", target.kv_capacity_tokens.map(grouped)),
        ("simulated", target.simulated.then(|| "yes".into())),
        ("URLs", (urls > 0).then(|| urls.to_string())),
        ("replicas", setup.replicas.map(grouped)),
        (
            "GPUs a replica",
            setup.gpus_per_replica.map(|gpus| gpus.to_string()),
        ),
        ("tool", Some(run.tool())),
        (
            "duration",
            workload.duration_s.map(|seconds| format!("{seconds} s")),
        ),
        ("requests", workload.requests.map(grouped)),
        ("SLO", workload.slo.clone()),
        (
            "extra body",
            workload.extra_body.as_ref().map(ToString::to_string),
        ),
    ];
    let mut facts = setup.meta.clone();
    for (name, value) in known {
        if let Some(value) = value {
            facts.insert(name.into(), value);
        }
    }
    for (name, value) in &workload.sampling {
        facts.insert(name.clone(), value.to_string());
    }
    facts
}

/// A launch command by its flags, so that their order doesn't count.
fn launch_flags(command: &str) -> Facts {
    let mut values = BTreeMap::<String, Vec<&str>>::new();
    let mut name = "launch command".to_owned();
    for word in command.split_whitespace().filter(|word| *word != "\\") {
        let is_flag = word.starts_with('-') && word.parse::<f64>().is_err();
        let mut value = Some(word);
        if is_flag {
            let mut parts = word.splitn(2, '=');
            name = format!(
                "launch {}",
                parts.next().unwrap_or_default().replace('_', "-")
            );
            value = parts.next();
        }
        values.entry(name.clone()).or_default().extend(value);
    }
    let text = |words: Vec<&str>| {
        if words.is_empty() {
            "given".into()
        } else {
            words.join(" ")
        }
    };
    values
        .into_iter()
        .map(|(name, words)| (name, text(words)))
        .collect()
}
