//! What differs between two runs, besides their figures.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tokenswarm_common::result::Run;
use tokenswarm_common::units::grouped;

#[derive(Debug, Serialize)]
pub(super) struct Difference {
    pub(super) what: String,
    pub(super) base: Option<String>,
    pub(super) new: Option<String>,
}

fn differing(base: BTreeMap<String, String>, new: BTreeMap<String, String>) -> Vec<Difference> {
    let names: BTreeSet<_> = base
        .keys()
        .chain(new.keys())
        .filter(|name| base.get(*name) != new.get(*name))
        .collect();
    names
        .into_iter()
        .map(|name| Difference {
            what: name.clone(),
            base: base.get(name).cloned(),
            new: new.get(name).cloned(),
        })
        .collect()
}

pub(super) fn require_alike(base: &Run, new: &Run) -> Result<(), String> {
    let load = |run: &Run| {
        let workload = &run.workload;
        let of_mix = ["max-tokens", "contexts"]
            .into_iter()
            .filter(|_| workload.name.is_some());
        let flags = [
            "workload",
            "file",
            "arrival",
            "speed",
            "from",
            "to",
            "spread",
            "max-in-flight",
            "search",
        ]
        .into_iter()
        .chain(of_mix);
        let flags =
            flags.filter_map(|flag| Some((flag.to_owned(), workload.asked.get(flag)?.to_string())));
        let of_search = run.is_search().then(|| {
            [
                ("slo", workload.slo.clone().unwrap_or_default()),
                (
                    "kind of load",
                    run.cells
                        .first()
                        .map_or("", |cell| cell.phase.name())
                        .into(),
                ),
            ]
        });
        let own = [
            ("endpoint", workload.endpoint.clone()),
            ("prefix", workload.prefix.clone()),
            ("cache", workload.cache.clone()),
            ("respect-eos", workload.respect_eos.to_string()),
        ];
        own.into_iter()
            .chain(of_search.into_iter().flatten())
            .map(|(name, value)| (name.to_owned(), value))
            .chain(flags)
            .collect()
    };
    let said = |value: Option<String>| value.unwrap_or("none".into());
    let unlike: Vec<_> = differing(load(base), load(new))
        .into_iter()
        .map(|Difference { what, base, new }| {
            format!("{what} was {}, and is {}", said(base), said(new))
        })
        .collect();
    if unlike.is_empty() {
        Ok(())
    } else {
        Err(format!(
            "their workloads are unlike: {}. Run the same settings on both",
            unlike.join("; ")
        ))
    }
}

pub(super) fn differences(base: &Run, new: &Run) -> Vec<Difference> {
    let has_both = base.setup.launch_command.is_some() && new.setup.launch_command.is_some();
    let facts = |run: &Run| {
        let (target, setup, workload) = (&run.target, &run.setup, &run.workload);
        let own = [
            ("served model", Some(target.model.clone())),
            ("engine", Some(target.engine.clone())),
            ("engine version", target.version.clone()),
            ("context limit", target.max_context_tokens.map(grouped)),
            ("KV capacity", target.kv_capacity_tokens.map(grouped)),
            ("simulated", target.simulated.then(|| "yes".into())),
            (
                "URLs",
                Some(target.replicas.len().to_string()).filter(|_| !target.replicas.is_empty()),
            ),
            ("replicas", setup.replicas.map(grouped)),
            (
                "GPUs a replica",
                setup.gpus_per_replica.map(|gpus| gpus.to_string()),
            ),
            ("tool", Some(run.tool())),
            (
                "launch command",
                (!has_both).then(|| {
                    setup
                        .launch_command
                        .clone()
                        .unwrap_or("not recorded".into())
                }),
            ),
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
        let sampling = workload
            .sampling
            .iter()
            .map(|(name, value)| (name.clone(), value.to_string()));
        let own = own
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        setup
            .meta
            .clone()
            .into_iter()
            .chain(own)
            .chain(sampling)
            .chain(
                setup
                    .launch_command
                    .iter()
                    .filter(|_| has_both)
                    .flat_map(|command| flags(command)),
            )
            .collect()
    };
    differing(facts(base), facts(new))
}

/// A launch command by its flags, so that their order doesn't count.
fn flags(command: &str) -> BTreeMap<String, String> {
    let (mut flags, mut name) = (
        BTreeMap::<String, Vec<&str>>::new(),
        "launch command".to_owned(),
    );
    for word in command.split_whitespace().filter(|word| *word != "\\") {
        let mut value = Some(word);
        if word.starts_with('-') && word.parse::<f64>().is_err() {
            let (flag, rest) = word
                .split_once('=')
                .map_or((word, None), |(flag, rest)| (flag, Some(rest)));
            (name, value) = (format!("launch {}", flag.replace('_', "-")), rest);
        }
        flags.entry(name.clone()).or_default().extend(value);
    }
    flags
        .into_iter()
        .map(|(name, words)| {
            (
                name,
                if words.is_empty() {
                    "given".into()
                } else {
                    words.join(" ")
                },
            )
        })
        .collect()
}
