//! The tables with a row for each cell.

use tokenswarm_common::result::{Cell, Phase, Run, Share, Summary};
use tokenswarm_common::units::{self, figure, grouped, percent};

use crate::document::{Block, capital, millis, number, section, shown, table, tail};

/// Beyond this many, a cell's agents are told by their range.
const MOST_SHARES: usize = 8;

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let decoded = || {
        run.cells
            .iter()
            .filter(|cell| cell.phase != Phase::Prefill && cell.measured_s.is_some())
    };
    let paragraph = |text: &str| Block::Paragraph(text.into());
    let reasoned = decoded()
        .filter(|cell| cell.reasoning_share > Some(0.0))
        .map(|cell| {
            vec![
                cell.label(),
                median(&cell.ttft_ms),
                median(&cell.first_answer_ms),
                shown(cell.reasoning_share, percent),
            ]
        });
    let failures = run.cells.iter().flat_map(|cell| {
        cell.failures.iter().map(|failure| {
            vec![
                cell.label(),
                failure.cause.clone(),
                failure.sample.clone(),
                grouped(failure.count),
            ]
        })
    });
    let replicas = decoded()
        .filter(|cell| cell.replicas.len() > 1)
        .flat_map(|cell| cell.replicas.iter().map(move |share| replica(cell, share)));
    [
        section(
            "All measurements",
            [paragraph("Latencies are medians. Total tok/s is all streams' output, ± its 95% interval."), all(run)],
        ),
        section(
            "Tail latencies",
            [
                paragraph("In milliseconds from the send. A * marks a percentile that so few samples can't carry."),
                tails(decoded()),
            ],
        ),
        section("Reasoning", [table(&["Cell", "TTFT", "First answer", "Output spent thinking"], 1, reasoned)]),
        section("Failed requests", [table(&["Cell", "Cause", "Sample", "Requests"], 3, failures)]),
        section(
            "What the server was doing",
            [paragraph("From its own metrics. result.json has each second."), server(decoded())],
        ),
        section(
            "GPUs",
            [table(
                &["Cell", "GPUs", "Utilization", "Memory used\nGiB", "Watts", "Joules an\noutput token"],
                1,
                decoded().filter_map(gpus),
            )],
        ),
        section(
            "Replicas",
            [table(
                &["Cell", "Replica", "Streams", "Total tok/s", "TTFT", "Time between\ntokens", "Failed"],
                2,
                replicas,
            )],
        ),
        section(
            "Agents' shares",
            [table(
                &["Cell", "Streams and output tokens", "Aligned within"],
                2,
                decoded().filter(|cell| !cell.agents.is_empty()).map(agents),
            )],
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn median(times: &Option<Summary>) -> String {
    millis(times.as_ref().map(|times| times.p50))
}

/// A cell's speed, marked if its tokens were estimated, with its interval.
pub(crate) fn speed(cell: &Cell) -> String {
    shown(
        cell.output_tokens_per_s.or(cell.prompt_tokens_per_s),
        |speed| {
            let spread = cell
                .output_tokens_per_s_ci95
                .map(|range| format!(" ±{}", figure(range.high - speed)));
            format!(
                "{}{}{}",
                if cell.output_tokens_estimated.is_some() {
                    "~"
                } else {
                    ""
                },
                figure(speed),
                spread.unwrap_or_default()
            )
        },
    )
}

fn all(run: &Run) -> Block {
    let head = [
        "Phase",
        if run.workload.name.is_some() {
            "Cell"
        } else {
            "Context"
        },
        "Status",
        "Requests\nat once",
        "Total\ntok/s",
        "Per request\ntok/s",
        "TTFT",
        "Time between\ntokens",
        "Average active\nrequests",
        "Completed\nrequests",
        "Output\ntokens",
        "Measured\nfor",
    ];
    let row = |cell: &Cell| {
        vec![
            capital(cell.phase.name()),
            if cell.workload.is_some() {
                cell.label()
            } else {
                units::tokens(cell.context_tokens)
            },
            capital(cell.status.words()),
            shown(cell.concurrency, grouped),
            speed(cell),
            number(cell.request_tokens_per_s),
            median(&cell.ttft_ms),
            median(&cell.tpot_ms),
            number(cell.active_requests_mean),
            shown(cell.requests, |requests| grouped(requests.completed)),
            shown(cell.output_tokens, grouped),
            shown(cell.measured_s, |seconds| format!("{} s", figure(seconds))),
        ]
    };
    let has_run = run.cells.iter().any(|cell| cell.status.has_run());
    table(&head, 3, run.cells.iter().filter(|_| has_run).map(row))
}

fn tails<'a>(cells: impl Iterator<Item = &'a Cell>) -> Block {
    let head = [
        "Cell",
        "TTFT\np90",
        "TTFT\np99",
        "Between tokens\np90",
        "Between tokens\np99",
        "Chunk gap\np90",
        "Chunk gap\np99",
        "Chunk gap\nmax",
        "Latency\np50",
        "Latency\np99",
    ];
    let at = |times: &Option<Summary>, name| tail(times.as_ref(), name);
    let row = |cell: &Cell| {
        let tails = [&cell.ttft_ms, &cell.tpot_ms, &cell.chunk_gap_ms]
            .into_iter()
            .flat_map(|times| [at(times, "p90"), at(times, "p99")]);
        let rest = [
            at(&cell.chunk_gap_ms, "max"),
            at(&cell.latency_ms, "p50"),
            at(&cell.latency_ms, "p99"),
        ];
        [cell.label()]
            .into_iter()
            .chain(tails)
            .chain(rest)
            .collect()
    };
    table(&head, 1, cells.map(row))
}

fn server<'a>(cells: impl Iterator<Item = &'a Cell>) -> Block {
    let head = [
        "Cell",
        "Prompt\ntok/s",
        "Generation\ntok/s",
        "Running",
        "Waiting",
        "KV use",
        "Prefix\nhits",
        "Preemptions",
        "Drafts\naccepted",
        "Tokens\na step",
    ];
    let row = |cell: &Cell| {
        let server = cell.server.as_ref()?;
        let figures = [
            server.prompt_tokens_per_s,
            server.output_tokens_per_s,
            server.running,
            server.waiting,
        ]
        .map(number);
        let shares = [server.kv_usage, server.prefix_hit_rate].map(|share| shown(share, percent));
        let rest = [
            shown(server.preemptions, |count| count.to_string()),
            shown(server.acceptance_rate, percent),
            number(server.tokens_per_step),
        ];
        Some(
            [cell.label()]
                .into_iter()
                .chain(figures)
                .chain(shares)
                .chain(rest)
                .collect(),
        )
    };
    table(&head, 1, cells.filter_map(row))
}

fn gpus(cell: &Cell) -> Option<Vec<String>> {
    let gpu = cell.gpu.as_ref()?;
    let figures = [gpu.memory_used_gib, gpu.watts, gpu.joules_per_output_token].map(number);
    Some(
        [
            cell.label() + if gpu.may_be_stale { " (stale?)" } else { "" },
            gpu.gpus.to_string(),
            shown(gpu.utilization, percent),
        ]
        .into_iter()
        .chain(figures)
        .collect(),
    )
}

fn replica(cell: &Cell, share: &Share) -> Vec<String> {
    let speed = number(
        cell.measured_s
            .map(|seconds| share.output_tokens as f64 / seconds),
    );
    vec![
        cell.label(),
        share.name.clone(),
        share.streams.to_string(),
        speed,
        millis(share.ttft_p50_ms),
        millis(share.tpot_p50_ms),
        grouped(share.failed_requests),
    ]
}

fn agents(cell: &Cell) -> Vec<String> {
    let range = |value: fn(&Share) -> u64| {
        [
            cell.agents.iter().map(value).min(),
            cell.agents.iter().map(value).max(),
        ]
        .map(|end| shown(end, grouped))
        .join(" to ")
    };
    let shares = match cell.agents.len() {
        ..=MOST_SHARES => cell
            .agents
            .iter()
            .map(|share| {
                format!(
                    "{}: {} / {}",
                    share.name,
                    share.streams,
                    grouped(share.output_tokens)
                )
            })
            .collect::<Vec<_>>()
            .join(", "),
        count => format!(
            "{count} agents, each: {} / {}",
            range(|share| share.streams.into()),
            range(|share| share.output_tokens)
        ),
    };
    vec![cell.label(), shares, millis(cell.alignment_ms)]
}
