//! Ten soaks that are stopped at random moments, against the server's record of each.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Run, Sim, number, rows, sum};
use crate::targets::against;

const SOAK: &str = r#"--workload {"prompt":"64..256","output":"10..40"} --rate 20 --warmup 0 --duration 1h --save-requests --local-agents 2"#;
/// The record's clock and ours meet at the first request, which may have come this late.
const SKEW_S: f64 = 0.05;

pub(crate) fn run() -> bool {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut strays = 0;
    let mut longest_loss_s: f64 = 0.0;
    for signal in [
        Signal::SIGKILL,
        Signal::SIGKILL,
        Signal::SIGINT,
        Signal::SIGKILL,
        Signal::SIGTERM,
    ]
    .repeat(2)
    {
        let sim = Sim::start("");
        let run = Run::start(&format!("--url {} {SOAK}", sim.url));
        run.process.await_line("[1/1]");
        let began = Instant::now();
        std::thread::sleep(Duration::from_millis(rng.u64(6000..45_000)));
        run.process.signal(signal);
        let ran_s = began.elapsed().as_secs_f64();
        let run = run.finish();
        sim.await_load(0);

        let cell = run.cell();
        let kept_s = number(&cell["measured_s"]);
        let [least, most] =
            [kept_s - SKEW_S, kept_s + SKEW_S].map(|until_s| Recorded::of(&sim, until_s));
        let timeline_tokens = sum(rows(&cell["timeline"]), "output_tokens_per_s");
        let is_right = cell["partial"] == true
            && (least.sent..=most.sent).contains(&number(&cell["requests"]["started"]))
            && (least.completed..=most.completed).contains(&number(&cell["requests"]["completed"]))
            && (least.tokens..=most.tokens).contains(&number(&cell["output_tokens"]))
            && timeline_tokens == number(&cell["output_tokens"])
            && run.records().len() as f64 >= least.completed;
        println!(
            "{signal} after {ran_s:.1} s: {kept_s} s kept, {}, with {} tokens (the record: \
                 {:.0} to {:.0}) and {} completed ({} to {})",
            cell["status"],
            cell["output_tokens"],
            least.tokens,
            most.tokens,
            cell["requests"]["completed"],
            least.completed,
            most.completed
        );
        strays += u32::from(!is_right);
        longest_loss_s = longest_loss_s.max(ran_s - kept_s);
    }
    against(
        "soaks that differ from the record",
        strays.into(),
        0.0,
        "soaks",
    ) & against("the longest time lost", longest_loss_s, 60.0, "s")
}

/// By the server, up to some time after the first request.
#[derive(Default)]
struct Recorded {
    sent: f64,
    completed: f64,
    tokens: f64,
}

impl Recorded {
    fn of(sim: &Sim, until_s: f64) -> Self {
        let is_load = |request: &&Value| {
            number(&request["prompt_tokens"]) >= 60.0 && request["fields"]["max_tokens"] != 1
        };
        let record = sim.record();
        let load: Vec<_> = rows(&record["requests"]).iter().filter(is_load).collect();
        let start_s = load
            .iter()
            .map(|request| number(&request["received_s"]))
            .fold(f64::MAX, f64::min);
        let mut recorded = Self::default();
        for request in load {
            let left_ms = (start_s + until_s - number(&request["received_s"])) * 1000.0;
            recorded.sent += f64::from(left_ms > 0.0);
            if let (Some(first_ms), Some(last_ms)) = (
                request["first_token_ms"].as_f64(),
                request["last_token_ms"].as_f64(),
            ) && left_ms >= first_ms
            {
                recorded.completed += f64::from(request["completed"] == true && left_ms >= last_ms);
                let part = ((left_ms - first_ms) / (last_ms - first_ms)).min(1.0);
                recorded.tokens += 1.0 + (part * (number(&request["sent_tokens"]) - 1.0)).floor();
            }
        }
        recorded
    }
}
