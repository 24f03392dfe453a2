//! The metrics that a run serves.

use std::collections::BTreeSet;

use tokenswarm_common::cause::Cause;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::tally::Series;
use tokenswarm_common::units::{self, seconds};

use super::page::Kind::{self, Counter, Gauge, Histogram};
use super::page::Page;
use super::totals::{AgentTotals, Totals};

/// A family with a sample for each agent.
struct ByAgent {
    name: &'static str,
    kind: Kind,
    help: &'static str,
    value: fn(&AgentTotals) -> Option<f64>,
}

const BY_AGENT: &[ByAgent] = &[
    ByAgent {
        name: "output_tokens_total",
        kind: Counter,
        help: "Tokens of streams that count their own, warm-ups included.",
        value: |agent| Some(agent.seconds.tokens as f64),
    },
    ByAgent {
        name: "uncounted_chunks_total",
        kind: Counter,
        help: "Chunks of streams that don't count their tokens.",
        value: |agent| Some(agent.seconds.uncounted_chunks as f64),
    },
    ByAgent {
        name: "agent_late_chunks_total",
        kind: Counter,
        help: "Chunks that shared a read because the agent was late.",
        value: |agent| Some(agent.late_chunks as f64),
    },
    ByAgent {
        name: "agent_lag_seconds",
        kind: Gauge,
        help: "The load threads' worst lag in the last measured second.",
        value: |agent| Some(agent.health.lag.as_ref()?.max as f64 / 1e6),
    },
    ByAgent {
        name: "agent_run_queue_seconds_total",
        kind: Counter,
        help: "Time that load threads waited for a core.",
        value: |agent| agent.health.run_queue_ns.map(seconds),
    },
    ByAgent {
        name: "agent_throttled_periods_total",
        kind: Counter,
        help: "Periods in which the agent's cgroup was throttled.",
        value: |agent| Some(agent.health.cgroup_throttled_periods? as f64),
    },
];

/// `present` names the agents that hold their lease.
pub(super) fn render(totals: &Totals, present: &[String]) -> String {
    let mut page = Page::default();
    add_cells(&mut page, totals);
    add_requests(&mut page, &totals.series);
    add_times(&mut page, &totals.series);
    add_agents(&mut page, totals, present);
    page.text
}

fn add_cells(page: &mut Page, totals: &Totals) {
    page.family("cells", Gauge, "The run's cells by status.");
    for (status, count) in &totals.cells {
        page.sample(&[("status", status.name())], *count as f64);
    }
    page.family("cell_info", Gauge, "The cell that is running.");
    if let Some(cell) = &totals.running {
        let context = cell.context_tokens.to_string();
        let streams = cell
            .concurrency
            .map(|streams| streams.to_string())
            .unwrap_or_default();
        let rate = cell.rate_per_s.map(units::rate).unwrap_or_default();
        page.sample(
            &[
                ("phase", cell.phase.name()),
                ("context_tokens", &context),
                ("concurrency", &streams),
                ("rate_per_s", &rate),
            ],
            1.0,
        );
    }
}

fn add_requests(page: &mut Page, series: &Series) {
    let counts = series.counts.unwrap_or_default();
    page.family(
        "requests_total",
        Counter,
        "Measured requests that have ended.",
    );
    page.sample(&[("outcome", "completed")], counts.completed as f64);
    page.sample(&[("outcome", "failed")], counts.failed as f64);
    page.sample(&[("outcome", "unfinished")], counts.unfinished as f64);
    page.family(
        "request_failures_total",
        Counter,
        "Measured requests that failed.",
    );
    for (code, failures) in &series.failures {
        if let Some(cause) = Cause::from_repr(*code) {
            page.sample(&[("cause", cause.name())], failures.count as f64);
        }
    }
}

fn add_times(page: &mut Page, series: &Series) {
    for spec in Figure::all().map(Figure::spec) {
        if let Some(metric) = spec.metric
            && let Some(help) = spec.live_help
        {
            page.family(&format!("{}_seconds", metric.name()), Histogram, help);
            page.histogram(
                &series
                    .histograms
                    .get(&metric.code())
                    .cloned()
                    .unwrap_or_default(),
            );
        }
    }
}

fn add_agents(page: &mut Page, totals: &Totals, present: &[String]) {
    page.family("agent_up", Gauge, "Whether the agent holds its lease.");
    let known: BTreeSet<_> = totals.agents.keys().chain(present).collect();
    for name in known {
        page.sample(&[("agent", name)], present.contains(name).into());
    }
    for family in BY_AGENT {
        page.family(family.name, family.kind, family.help);
        for (name, agent) in &totals.agents {
            // A lost agent's counters stand, but it has no present state.
            let is_shown = family.kind == Counter || present.contains(name);
            if is_shown && let Some(value) = (family.value)(agent) {
                page.sample(&[("agent", name)], value);
            }
        }
    }
}
