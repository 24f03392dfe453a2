//! Real Dynamo and the routers of SGLang and vLLM, started by `tests/stack`. Dynamo listens on every
//! address, so these need a network namespace of their own:
//!
//! `tests/stack install && unshare -n sh -c 'ip link set lo up && cargo test --test e2e real_stacks -- --ignored'`

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::*;

const STREAMS: &str = "--no-prefill --cache cold --contexts 256 --max-tokens 40";

struct Stack {
    process: Process,
    port: u16,
    folder: TempDir,
}

impl Stack {
    /// `settings` are the script's variables.
    fn start(port: u16, words: &str, settings: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stack"));
        script
            .args(words.split(' '))
            .envs(settings.iter().copied())
            .env("PORT", port.to_string())
            .env("RUN", folder.path())
            .env("TOKENSWARM", BINARY);
        let process = Process::start(script);
        wait_for("the stack", || {
            process.stdout().contains("ready").then_some(())
        });
        Self {
            process,
            port,
            folder,
        }
    }

    fn run(&self, flags: &str) -> Run {
        Run::start(&format!("--url 127.0.0.1:{} {flags}", self.port))
    }

    fn worker(&self, number: u16) -> String {
        format!("127.0.0.1:{}", self.port + 100 + number)
    }

    fn kill_worker(&self, number: u16) {
        let file = self.folder.path().join(format!("worker-{number}.pid"));
        let id = std::fs::read_to_string(file)
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        kill(Pid::from_raw(id), Signal::SIGKILL).unwrap();
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.process.signal(Signal::SIGTERM);
        self.process.wait();
    }
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn dynamo_tells_its_capacity_and_a_lost_worker_is_no_lost_server() {
    let stack = Stack::start(8000, "dynamo", &[]);
    let run = stack.run(&format!(
        "{STREAMS} --concurrency 8 --duration 20s --metrics-url {},{}",
        stack.worker(1),
        stack.worker(2)
    ));
    run.await_checkpoint(3.0);
    stack.kill_worker(2);
    let run = run.finish().exits(3);
    assert_eq!(run.result["target"]["kv_capacity_tokens"], 2 * 131_072);
    assert!(check(run.cell(), "workers").contains("was lost at"));
    let left = column(rows(&run.cell()["cluster"]["workers"]), "left_s");
    assert_eq!(left.iter().filter(|at_s| at_s.is_null()).count(), 1);
    assert_eq!(run.cell()["measured_s"], 20.0);
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn dynamos_prefill_pool_binds_under_long_prompts() {
    let stack = Stack::start(9000, "dynamo-disagg", &[]);
    let run = stack
        .run("--no-prefill --cache cold --contexts 4k --max-tokens 16 --concurrency 12 --duration 15s")
        .finish()
        .exits(0);
    assert_eq!(run.cell()["status"], "saturated");
    assert_eq!(run.cell()["cluster"]["bottleneck"], "prefill");
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn sglangs_gateway_has_a_slow_worker() {
    let settings = [("WORKERS", "4"), ("SLOW", "3"), ("POLICY", "round_robin")];
    let stack = Stack::start(10_000, "router", &settings);
    let run = stack
        .run(&format!("{STREAMS} --concurrency 12 --duration 10s"))
        .finish();
    assert_eq!(rows(&run.cell()["cluster"]["slow"]), [stack.worker(1)]);
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn sglangs_gateway_sends_a_shared_prefix_to_one_worker() {
    // It spills to the other workers only past that many requests.
    let stack = Stack::start(
        11_000,
        "router --balance-abs-threshold 64",
        &[("WORKERS", "4")],
    );
    let run = stack
        .run("--contexts 2k --prefix 1800 --max-tokens 40 --rate 4 --arrival constant --duration 10s")
        .finish();
    assert_near(&run.cell()["cluster"]["effective_workers"], 1.0, 0.2);
    assert!(run.prints("The 4 workers do the work of 1"));
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn sglangs_gateways_full_queue_is_overload_and_no_quota() {
    let flags = "router --max-concurrent-requests 2 --queue-size 1";
    let stack = Stack::start(12_000, flags, &[]);
    let run = stack
        .run(&format!("{STREAMS} --concurrency 8 --duration 5s"))
        .finish();
    assert!(check(run.cell(), "queue").starts_with("fail"));
    assert!(!check(run.cell(), "quota").starts_with("fail"));
}

#[test]
#[ignore = "needs tests/stack, in a network namespace"]
fn vllms_router_has_the_capacity_of_all_its_workers() {
    let stack = Stack::start(13_000, "vllm-router", &[("WORKERS", "4")]);
    let run = stack
        .run(&format!("{STREAMS} --concurrency 4 --requests 8"))
        .finish()
        .exits(0);
    assert_eq!(run.result["target"]["kv_capacity_tokens"], 4 * 131_072);
}
