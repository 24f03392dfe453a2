//! The lists of workers that routers keep: `/workers` of SGLang's and vLLM's, and Dynamo's `/health`.

use serde_json::Value;
use tokenswarm_common::address::worker_name;
use tokenswarm_common::tally::{MOST_WORKERS, Role};

use crate::client::Probe;
use crate::engine;
use crate::target;

/// Dynamo's components with these in their names take a request on its way, and decode nothing.
const PASSING_COMPONENTS: [&str; 3] = ["encode", "router", "processor"];

/// A worker that is fit to serve our model.
#[derive(Debug, PartialEq)]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) role: Role,
    /// Of its metrics.
    pub(super) page: Option<String>,
    pub(super) context_tokens: Option<u32>,
    pub(super) is_simulated: bool,
}

/// None unless a list came.
pub(super) async fn list(probe: &Probe, path: &str) -> Option<Vec<Listed>> {
    let answer = probe.page(path).await.ok()?;
    let mut listed = read(&serde_json::from_slice(&answer.body).ok()?, probe.model())?;
    for worker in &mut listed {
        worker.name = target::quote(&probe.target, &worker.name);
    }
    Some(listed)
}

fn read(json: &Value, model: &str) -> Option<Vec<Listed>> {
    let mut listed: Vec<_> = match (json["workers"].as_array(), json["instances"].as_array()) {
        (Some(workers), _) => workers
            .iter()
            .filter_map(|worker| of_router(worker, model))
            .collect(),
        (_, Some(instances)) => instances.iter().filter_map(of_dynamo).collect(),
        _ => return None,
    };
    listed.sort_by(|a, b| a.name.cmp(&b.name));
    listed.dedup_by(|a, b| a.name == b.name);
    listed.truncate(MOST_WORKERS);
    Some(listed)
}

fn role(kind: &str) -> Role {
    let kind = kind.to_lowercase();
    if kind.contains("prefill") {
        Role::Prefill
    } else if kind.contains("decode") {
        Role::Decode
    } else {
        Role::Unspecified
    }
}

fn of_router(worker: &Value, model: &str) -> Option<Listed> {
    let url = worker["url"].as_str()?;
    let mut models = worker["models"].as_array().into_iter().flatten();
    let ours = models.find(|entry| entry["id"] == model);
    let is_of_another = worker["model_id"]
        .as_str()
        .is_some_and(|id| id != model && id != "unknown");
    if worker["is_healthy"] == false || is_of_another && ours.is_none() {
        return None;
    }
    Some(Listed {
        name: worker_name(url),
        role: role(&worker["worker_type"].to_string()),
        page: url
            .starts_with("http")
            .then(|| format!("{}/metrics", url.trim_end_matches('/')))
            .filter(|page| !page.contains('@')),
        context_tokens: ours.and_then(|entry| engine::count(&entry["context_length"])),
        is_simulated: worker["labels"]["version"]
            .as_str()
            .is_some_and(|version| version.starts_with("sim-")),
    })
}

fn of_dynamo(instance: &Value) -> Option<Listed> {
    let component = instance["component"].as_str()?.to_lowercase();
    if instance["endpoint"] != "generate"
        || PASSING_COMPONENTS
            .iter()
            .any(|word| component.contains(word))
    {
        return None;
    }
    Some(Listed {
        name: format!("{:x}", instance["instance_id"].as_u64()?),
        role: role(&component),
        page: None,
        context_tokens: None,
        is_simulated: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(recording: &str, model: &str) -> Vec<(String, Role)> {
        let listed = read(&serde_json::from_str(recording).unwrap(), model).unwrap();
        listed
            .into_iter()
            .map(|worker| (worker.name, worker.role))
            .collect()
    }

    #[test]
    fn dynamo_lists_each_worker_once_by_the_id_in_its_metrics() {
        assert_eq!(
            of(
                include_str!("../../recordings/routers/dynamo_health.json"),
                "smol"
            ),
            [
                ("4ccbd517ee5f81e4".into(), Role::Prefill),
                ("7d0ada254dfe4b56".into(), Role::Unspecified),
                ("962da7c1cc863c2".into(), Role::Unspecified)
            ]
        );
    }

    #[test]
    fn a_router_lists_the_workers_of_our_model() {
        let smg = include_str!("../../recordings/routers/smg_workers.json");
        let vllm = include_str!("../../recordings/routers/vllm_router_workers.json");
        let four =
            Vec::from_iter((1..=4).map(|n| (format!("127.0.0.1:810{n}"), Role::Unspecified)));
        assert_eq!(
            [of(smg, "smol"), of(vllm, "smol"), of(smg, "other")],
            [four.clone(), four, vec![]]
        );
    }
}
