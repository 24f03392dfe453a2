//! The chart on a real cluster, with the `kubectl` and `helm` on the PATH. It works in a namespace
//! of its own, and only in the context that it is given:
//!
//! `TOKENSWARM_TEST_CONTEXT=kind-kind TOKENSWARM_TEST_IMAGE=tokenswarm:0.2.0 cargo test --test e2e
//! real_cluster -- --ignored`

use std::process::Command;

use serde_json::json;

use crate::harness::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

struct Namespace {
    context: String,
    name: String,
}

impl Namespace {
    /// It enforces the restricted Pod Security level.
    fn new() -> Self {
        let context = std::env::var("TOKENSWARM_TEST_CONTEXT").expect("TOKENSWARM_TEST_CONTEXT");
        let namespace = Self {
            context,
            name: format!("tokenswarm-test-{:x}", fastrand::u32(..)),
        };
        namespace
            .kubectl(&format!("create namespace {}", namespace.name))
            .unwrap();
        namespace
            .kubectl(&format!(
                "label namespace {} pod-security.kubernetes.io/enforce=restricted",
                namespace.name
            ))
            .unwrap();
        namespace
    }

    fn kubectl(&self, words: &str) -> Result<String, String> {
        output(
            Command::new("kubectl")
                .args(["--context", &self.context, "-n", &self.name])
                .args(words.split(' ')),
        )
    }

    fn install(&self, values: serde_json::Value) {
        self.helm("install", values).unwrap();
    }

    fn helm(&self, verb: &str, values: serde_json::Value) -> Result<String, String> {
        let image = std::env::var("TOKENSWARM_TEST_IMAGE").expect("TOKENSWARM_TEST_IMAGE");
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let mut helm = Command::new("helm");
        helm.args([
            "--kube-context",
            &self.context,
            "-n",
            &self.name,
            verb,
            "bench",
            &format!("{DEPLOY}/helm"),
        ]);
        helm.args([
            "--set-string",
            &format!("image.repository={repository},image.tag={tag}"),
        ]);
        for (name, value) in values.as_object().unwrap() {
            helm.args(["--set-json", &format!("{name}={value}")]);
        }
        output(&mut helm)
    }

    fn log(&self) -> String {
        let pods = self
            .kubectl("get pods -l job-name=bench-coordinator --sort-by=.metadata.creationTimestamp -o name")
            .unwrap();
        pods.lines()
            .last()
            .and_then(|newest| self.kubectl(&format!("logs {newest}")).ok())
            .unwrap_or_default()
    }

    fn await_job(&self, job: &str, condition: &str) {
        let waited = self.kubectl(&format!(
            "wait --timeout=180s --for=condition={condition} job/bench-{job}"
        ));
        assert!(
            waited.is_ok(),
            "{waited:?}\n{:?}\n{}",
            self.kubectl("get pods"),
            self.log()
        );
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.kubectl(&format!("delete namespace {} --wait=false", self.name));
    }
}

fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

#[test]
#[ignore = "needs a cluster at TOKENSWARM_TEST_CONTEXT"]
fn a_deleted_agent_is_replaced_and_the_result_comes_out_of_the_log() {
    let namespace = Namespace::new();
    namespace
        .kubectl("create secret generic key --from-literal=api-key=CANARY-KEY")
        .unwrap();
    namespace.install(json!({
        "agents": {"count": 3, "resources": {"requests": {"cpu": "10m"}}},
        "apiKey": {"existingSecret": "key"},
        "networkPolicy": {"enabled": true},
        "sim": {"enabled": true, "args": ["--step-ms=100", "--step-ms-per-k=0", "--api-key=CANARY-KEY"]},
        "run": {"contexts": [512], "no-prefill": true, "concurrency": [6], "requests": 6, "max-tokens": 150, "repeat": 3},
    }));
    wait_for("the first cell", || {
        namespace.log().contains("[1/3]").then_some(())
    });
    std::thread::sleep(std::time::Duration::from_secs(3));
    namespace
        .kubectl("delete pod -l batch.kubernetes.io/job-completion-index=1")
        .unwrap();
    namespace.await_job("coordinator", "Complete");
    namespace.await_job("agent", "Complete");

    let log = namespace.log();
    let run = unpack(&log).exits(0);
    assert_eq!(column(run.cells(), "output_tokens"), [900; 3]);
    assert_eq!(column(run.cells(), "status"), ["valid"; 3]);
    assert!(
        column(run.cells(), "void_attempts")
            .iter()
            .any(|void| void.to_string().contains("bench-agent-1-")),
        "{log}"
    );
    assert_eq!(
        (
            rows(&run.result["agents"]).len(),
            rows(&run.cell()["agents"]).len()
        ),
        (4, 3),
        "{log}"
    );
    assert!(
        run.result["complete"] == true
            && log.contains("Sustained decode")
            && !(log + &run.everything()).contains("CANARY")
    );
}

#[test]
#[ignore = "needs a cluster at TOKENSWARM_TEST_CONTEXT"]
fn a_deployment_that_is_scaled_during_stages_shows_in_the_report() {
    let namespace = Namespace::new();
    namespace.install(json!({
            "agents": {"count": 1, "resources": {"requests": {"cpu": "10m"}}},
            "sim": {"enabled": true, "replicas": 2, "args": ["--step-ms=50"], "resources": {"requests": {"cpu": "10m"}}},
            "run": {
                "metrics-url": "bench-sim-pods:8000", "contexts": [256], "max-tokens": 40,
                "stages": "0s:8,90s:8", "connection-max-age": "2s",
            },
}));
    let scale = |count: u32| {
        let scaled = namespace.kubectl(&format!("scale deployment bench-sim --replicas={count}"));
        scaled.unwrap();
        namespace
            .kubectl("rollout status deployment bench-sim")
            .unwrap();
    };
    wait_for("the stages", || {
        namespace.log().contains("[1/1]").then_some(())
    });
    // A name's old addresses may be served for 30 s.
    for (wait_s, count) in [(5, 4), (40, 1)] {
        std::thread::sleep(std::time::Duration::from_secs(wait_s));
        scale(count);
    }
    // The streams that were cut make the cell suspect.
    namespace.await_job("agent", "Complete");
    let run = unpack(&namespace.log());
    let (cell, log) = (run.cell(), namespace.log());
    let changes = rows(&cell["cluster"]["changes"]);
    let counts = Vec::from_iter(
        changes
            .iter()
            .map(|change| number(&change["workers"]) as u32),
    );
    let named = |key: &str| {
        changes
            .iter()
            .map(|change| rows(&change[key]).len())
            .sum::<usize>()
    };
    assert_eq!((named("joined"), named("left")), (2, 3), "{log}");
    assert_eq!(
        (counts.iter().max(), counts.last()),
        (Some(&4), Some(&1)),
        "{log}"
    );
    assert_eq!(cell["measured_s"], 90.0);
    assert_eq!(
        sum(changes, "streams_cut"),
        number(&cell["requests"]["failed"]),
        "{log}"
    );
}

#[test]
#[ignore = "needs a cluster at TOKENSWARM_TEST_CONTEXT"]
fn a_bad_verdict_fails_the_job_and_is_not_run_again() {
    let namespace = Namespace::new();
    namespace.install(json!({
        "agents": {"count": 1, "resources": {"requests": {"cpu": "10m"}}},
        "sim": {"enabled": true, "args": ["--fault=short-prompts"]},
        "run": {"contexts": [512], "concurrency": [1], "requests": 1, "max-tokens": 20},
    }));
    namespace.await_job("coordinator", "Failed");
    namespace.await_job("agent", "Complete");
    let reason = namespace.kubectl(
        "get job bench-coordinator -o jsonpath={.status.failed},{.status.conditions[0].reason}",
    );
    assert_eq!(reason.unwrap(), "1,PodFailurePolicy");
    assert_eq!(unpack(&namespace.log()).cell()["status"], "suspect");
}

#[test]
#[ignore = "needs a cluster at TOKENSWARM_TEST_CONTEXT"]
fn the_manifest_is_the_charts_and_holds_no_key() {
    let path = format!("{DEPLOY}/kubernetes.yaml");
    let manifest = std::fs::read_to_string(&path).unwrap();
    assert_eq!(
        output(&mut Command::new(format!("{DEPLOY}/render-manifest"))).unwrap(),
        manifest
    );
    assert!(!manifest.contains("kind: Secret"));
    Namespace::new()
        .kubectl(&format!(
            "apply --dry-run=server --warnings-as-errors -f {path}"
        ))
        .unwrap();
}

#[test]
#[ignore = "needs a cluster at TOKENSWARM_TEST_CONTEXT"]
fn an_upgrade_runs_the_new_settings_and_keeps_the_earlier_result() {
    let namespace = Namespace::new();
    let values = |max_tokens: u32| {
        json!({
            "agents": {"count": 1, "resources": {"requests": {"cpu": "10m"}}},
            "sim": {"enabled": true, "args": ["--step-ms=50"]},
            "run": {"contexts": [512], "no-prefill": true, "concurrency": [1], "requests": 1, "max-tokens": max_tokens},
        })
    };
    namespace.install(values(150));
    let too_soon = namespace.helm("upgrade", values(30)).unwrap_err();
    assert!(too_soon.contains("still running"), "{too_soon}");
    let new_keys =
        namespace.kubectl(r#"patch secret bench-credentials -p {"data":{"ca.crt":"eA=="}}"#);
    assert!(new_keys.unwrap_err().contains("immutable"));
    namespace.await_job("coordinator", "Complete");

    namespace.helm("upgrade", values(30)).unwrap();
    namespace.await_job("coordinator-r2", "Complete");
    // The same values again start nothing.
    namespace.helm("upgrade", values(30)).unwrap();
    let jobs = namespace
        .kubectl("get jobs -l app.kubernetes.io/component=coordinator -o name")
        .unwrap();
    let tokens = |job: &str| {
        let log = namespace.kubectl(&format!("logs {job}")).unwrap();
        unpack(&log).exits(0).cell()["output_tokens"].clone()
    };
    assert_eq!(jobs.lines().map(tokens).collect::<Vec<_>>(), [150, 30]);
}
