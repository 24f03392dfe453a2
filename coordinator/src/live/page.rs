//! Prometheus's text format. Histograms arrive here already filled, which client libraries can't take.

use serde_json::json;
use tokenswarm_common::histogram::Times;
use tokenswarm_common::units::seconds;
use tokenswarm_proto::v1::{Cause, Health, Metric, Second};

use super::Totals;

/// The buckets' upper bounds in milliseconds: 1, 2, 5, 10 and so on to 500 s.
fn bounds() -> impl Iterator<Item = u64> {
    (0..6).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)))
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// Each sample is what follows the name, and a value.
    fn family(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, f64)>,
    ) {
        self.0 += &format!("# HELP tokenswarm_{name} {help}\n# TYPE tokenswarm_{name} {kind}\n");
        samples
            .into_iter()
            .for_each(|(rest, value)| self.0 += &format!("tokenswarm_{name}{rest} {value}\n"));
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        format!(
            "{name}=\"{}\"",
            value
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    format!(
        "{{{}}}",
        pairs.iter().map(pair).collect::<Vec<_>>().join(",")
    )
}

pub(super) fn render(totals: &Totals, present: &[String]) -> String {
    let mut page = Page::default();
    let name_of = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let cells = totals.cells.iter().map(|(status, count)| {
        (
            labels(&[("status", &name_of(json!(status)))]),
            *count as f64,
        )
    });
    page.family("cells", "gauge", "The run's cells by status.", cells);
    let cell = totals.cell.iter().map(|cell| {
        let [context, streams, rate] = [
            Some(cell.context_tokens.to_string()),
            cell.concurrency.map(|streams| streams.to_string()),
            cell.rate_per_s.map(tokenswarm_common::units::rate),
        ]
        .map(Option::unwrap_or_default);
        (
            labels(&[
                ("phase", cell.phase.name()),
                ("context_tokens", &context),
                ("concurrency", &streams),
                ("rate_per_s", &rate),
            ]),
            1.0,
        )
    });
    page.family("cell_info", "gauge", "The cell that is running.", cell);

    let counts = totals.series.counts.unwrap_or_default();
    let ended = [
        ("completed", counts.completed),
        ("failed", counts.failed),
        ("unfinished", counts.unfinished),
    ];
    page.family(
        "requests_total",
        "counter",
        "Measured requests that have ended.",
        ended.map(|(outcome, count)| (labels(&[("outcome", outcome)]), count as f64)),
    );
    let failures = totals
        .series
        .failures
        .iter()
        .filter_map(|(cause, failures)| {
            Some((
                labels(&[("cause", &Cause::try_from(*cause).ok()?.name())]),
                failures.count as f64,
            ))
        });
    page.family(
        "request_failures_total",
        "counter",
        "Measured requests that failed.",
        failures,
    );
    for (metric, help) in [
        (
            Metric::Ttft,
            "Time to the first token, observed when the request ends.",
        ),
        (
            Metric::Tpot,
            "A request's mean time between tokens, observed when it ends.",
        ),
        (Metric::ChunkGap, "Gaps between chunks that bear tokens."),
        (
            Metric::Latency,
            "Time to the last token of completed requests.",
        ),
    ] {
        let sparse = totals
            .series
            .histograms
            .get(&metric.into())
            .cloned()
            .unwrap_or_default();
        let times = Times::from(&sparse);
        let bucket = |bound: &str, count: u64| {
            (format!("_bucket{}", labels(&[("le", bound)])), count as f64)
        };
        let buckets = bounds().map(|millis| {
            bucket(
                &(millis as f64 / 1000.0).to_string(),
                times.hdr().count_between(0, millis * 1000),
            )
        });
        let whole = [
            bucket("+Inf", times.hdr().len()),
            ("_sum".into(), sparse.sum as f64 / 1e6),
            ("_count".into(), times.hdr().len() as f64),
        ];
        page.family(
            &format!("{}_seconds", metric.name()),
            "histogram",
            help,
            buckets.chain(whole),
        );
    }

    let known: std::collections::BTreeSet<_> = totals.agents.keys().chain(present).collect();
    let up = known.into_iter().map(|name| {
        (
            labels(&[("agent", name)]),
            f64::from(u8::from(present.contains(name))),
        )
    });
    page.family(
        "agent_up",
        "gauge",
        "Whether the agent holds its lease.",
        up,
    );
    let mut by_agent = |name, kind, help, value: fn(&Second, &Health, u64) -> Option<f64>| {
        let samples = totals
            .agents
            .iter()
            // A lost agent's counters stand, but it has no present state.
            .filter(|(agent, _)| kind == "counter" || present.contains(agent))
            .filter_map(|(agent, (sum, health, late))| {
                Some((labels(&[("agent", agent)]), value(sum, health, *late)?))
            });
        page.family(name, kind, help, samples);
    };
    by_agent(
        "output_tokens_total",
        "counter",
        "Tokens of streams that count their own, warm-ups included.",
        |sum, _, _| Some(sum.tokens as f64),
    );
    by_agent(
        "uncounted_chunks_total",
        "counter",
        "Chunks of streams that don't count their tokens.",
        |sum, _, _| Some(sum.uncounted_chunks as f64),
    );
    by_agent(
        "agent_late_chunks_total",
        "counter",
        "Chunks that shared a read because the agent was late.",
        |_, _, late| Some(late as f64),
    );
    by_agent(
        "agent_lag_seconds",
        "gauge",
        "The load threads' worst lag in the last measured second.",
        |_, health, _| Some(health.lag.as_ref()?.max as f64 / 1e6),
    );
    by_agent(
        "agent_run_queue_seconds_total",
        "counter",
        "Time that load threads waited for a core.",
        |_, health, _| health.run_queue_ns.map(seconds),
    );
    by_agent(
        "agent_throttled_periods_total",
        "counter",
        "Periods in which the agent's cgroup was throttled.",
        |_, health, _| Some(health.cgroup_throttled_periods? as f64),
    );
    page.0
}
