//! The tables with a row for each cell.

use tokenswarm_common::api::Task;
use tokenswarm_common::figure::{Figure, Table, Unit, Value};
use tokenswarm_common::result::Statistic::{self, Max, P50, P90, P99};
use tokenswarm_common::result::{Cell, Phase, Run, Share};
use tokenswarm_common::units::{self, figure, grouped, percent};

use crate::document::{
    Block, Entry, WITHHELD_LEGEND, capital, median, millis, number, paragraph, row, section, shown,
    simulated_mark, status, table, tail,
};

/// A mean of so many tokens or more has no decimal.
const WHOLE_TOKENS: f64 = 20.0;

/// Beyond this many, a cell's agents are shown by their range.
const MOST_SHARES: usize = 8;

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let cells = measured_cells(run);
    let mut blocks = section(
        "All measurements",
        [
            paragraph(
                "Latencies are medians. Total tok/s is all streams' output, ± its 95% interval.",
            ),
            all(run),
        ],
    );
    blocks.extend(section(
        "Tail latencies",
        [
            paragraph(format!(
                "In milliseconds from the send. {}",
                WITHHELD_LEGEND
            )),
            tails(&cells),
        ],
    ));
    blocks.extend(brief_sections(run));
    blocks.extend(section(
        "What the server was doing",
        [
            paragraph("From its own metrics. result.json has each second."),
            server(&cells),
        ],
    ));
    blocks.extend(section("GPUs", [gpus(&cells)]));
    blocks.extend(section("Replicas", [replicas(&cells)]));
    blocks.extend(section("Agents' shares", [agents(&cells)]));
    blocks
}

/// What changes the meaning of the main figures.
pub(crate) fn brief_sections(run: &Run) -> Vec<Block> {
    let mut blocks = section("Reasoning", [reasoning(&measured_cells(run))]);
    blocks.extend(section("Failed requests", [failures(run)]));
    blocks
}

/// For the runs whose work isn't only text.
pub(crate) fn work(run: &Run) -> Vec<Block> {
    let has_work = |cell: &&Cell| {
        Figure::columns(Table::Work).any(|(figure, _)| figure.spec().read(cell).is_some())
    };
    let title = match run.workload.task() {
        Task::Generate => "Images",
        Task::Pool => "Inputs",
        Task::Transcribe => "Audio",
    };
    let rows = measured_cells(run)
        .into_iter()
        .filter(has_work)
        .map(|cell| {
            let mut entries = row(row![cell.label(), status(cell.status)], Table::Work, cell);
            entries.extend([P50, P99].map(|statistic| tail(cell.users_latency(), statistic)));
            entries
        });
    let mut head = head(&["Cell", "Status"], Table::Work);
    head.extend(["Latency\np50 ms", "Latency\np99 ms"]);
    section(
        format!("{title}{}", simulated_mark(run)),
        [table(&head, 2, rows).without_empty_columns()],
    )
}

/// The cells with figures, except prefill rows.
pub(crate) fn measured_cells(run: &Run) -> Vec<&Cell> {
    run.cells
        .iter()
        .filter(|cell| cell.phase != Phase::Prefill && cell.measured_s.is_some())
        .collect()
}

/// A cell's speed, with its interval.
pub(crate) fn speed(cell: &Cell) -> Entry {
    match cell.output_tokens_per_s.zip(cell.output_tokens_per_s_ci95) {
        Some((speed, range)) => {
            format!("{} ±{}", bare_speed(cell), figure(range.high - speed)).into()
        }
        None => bare_speed(cell),
    }
}

/// Marked if its tokens were estimated.
pub(crate) fn bare_speed(cell: &Cell) -> Entry {
    let Some(speed) = cell.output_tokens_per_s.or(cell.prompt_tokens_per_s) else {
        let is_withheld = [Figure::Throughput, Figure::PrefillSpeed]
            .iter()
            .any(|speed| cell.why_withheld(speed.spec().path).is_some());
        return if is_withheld {
            Entry::Withheld
        } else {
            Entry::Missing
        };
    };
    let about = if cell.output_tokens_estimated.is_some() {
        "~"
    } else {
        ""
    };
    format!("{about}{}", figure(speed)).into()
}

/// Of a distribution of times, its median.
pub(crate) fn show(cell: &Cell, what: Figure) -> Entry {
    if what == Figure::Throughput {
        return speed(cell);
    }
    let spec = what.spec();
    if cell.why_withheld(spec.path).is_some() {
        return Entry::Withheld;
    }
    shown(spec.read(cell), |value| match value {
        Value::Times(times) => median(Some(times)),
        Value::Count(count) => grouped(count).into(),
        Value::Number(number) => match spec.unit {
            Unit::Share => percent(number),
            Unit::Seconds => format!("{} s", figure(number)),
            Unit::Milliseconds => format!("{} ms", figure(number)),
            Unit::Events => number.to_string(),
            // The heading names these.
            Unit::Tokens if number >= WHOLE_TOKENS => grouped(number.round() as u64),
            Unit::Tokens
            | Unit::TokensPerSecond
            | Unit::Requests
            | Unit::RequestsPerSecond
            | Unit::InputsPerSecond
            | Unit::Ratio
            | Unit::Gibibytes
            | Unit::Watts
            | Unit::JoulesPerToken => figure(number),
        }
        .into(),
    })
}

/// These headings, and then those of the table's figures.
fn head<'a>(first: &[&'a str], table: Table) -> Vec<&'a str> {
    let mut head = first.to_vec();
    for (_, heading) in Figure::columns(table) {
        head.push(heading);
    }
    head
}

/// These entries, and then the cell's figures.
fn row(mut first: Vec<Entry>, table: Table, cell: &Cell) -> Vec<Entry> {
    first.extend(Figure::columns(table).map(|(figure, _)| show(cell, figure)));
    first
}

fn all(run: &Run) -> Block {
    let mut rows = Vec::new();
    if run.cells.iter().any(|cell| cell.status.has_run()) {
        for cell in &run.cells {
            let name = if cell.workload.is_some() {
                cell.label()
            } else {
                units::tokens(cell.context_tokens)
            };
            let first = row![
                capital(cell.phase.name()),
                name,
                status(cell.status),
                shown(cell.concurrency, grouped),
            ];
            rows.push(row(first, Table::Measurements, cell));
        }
    }
    let name = if run.workload.is_matrix() {
        "Context"
    } else {
        "Cell"
    };
    table(
        &head(
            &["Phase", name, "Status", "Requests\nat once"],
            Table::Measurements,
        ),
        3,
        rows,
    )
}

fn tails(cells: &[&Cell]) -> Block {
    const COLUMNS: [(&str, Figure, Statistic); 9] = [
        ("TTFT\np90", Figure::Ttft, P90),
        ("TTFT\np99", Figure::Ttft, P99),
        ("TPOT\np90", Figure::Tpot, P90),
        ("TPOT\np99", Figure::Tpot, P99),
        ("Chunk gap\np90", Figure::ChunkGap, P90),
        ("Chunk gap\np99", Figure::ChunkGap, P99),
        ("Chunk gap\nmax", Figure::ChunkGap, Max),
        ("Latency\np50", Figure::Latency, P50),
        ("Latency\np99", Figure::Latency, P99),
    ];
    let mut head = vec!["Cell"];
    head.extend(COLUMNS.map(|(heading, ..)| heading));
    let row = |cell: &&Cell| {
        let mut row = row![cell.label()];
        row.extend(COLUMNS.map(|(_, figure, statistic)| tail(figure.times(cell), statistic)));
        row
    };
    table(&head, 1, cells.iter().map(row))
}

fn reasoning(cells: &[&Cell]) -> Block {
    let reasoned = cells.iter().filter(|cell| cell.reasoning_share > Some(0.0));
    let rows = reasoned.map(|cell| {
        row![
            cell.label(),
            show(cell, Figure::Ttft),
            show(cell, Figure::FirstAnswer),
            show(cell, Figure::ReasoningShare),
        ]
    });
    table(
        &["Cell", "TTFT", "First answer", "Output spent thinking"],
        1,
        rows,
    )
}

fn failures(run: &Run) -> Block {
    let mut rows = Vec::new();
    for cell in &run.cells {
        for failure in &cell.failures {
            rows.push(row![
                cell.label(),
                failure.cause.clone(),
                failure.sample.clone(),
                grouped(failure.count),
            ]);
        }
    }
    table(&["Cell", "Cause", "Sample", "Requests"], 3, rows)
}

fn server(cells: &[&Cell]) -> Block {
    let with_metrics = cells.iter().filter(|cell| cell.server.is_some());
    let rows = with_metrics.map(|cell| row(row![cell.label()], Table::Server, cell));
    table(&head(&["Cell"], Table::Server), 1, rows)
}

fn gpus(cells: &[&Cell]) -> Block {
    let mut rows = Vec::new();
    for cell in cells {
        let Some(gpu) = &cell.gpu else { continue };
        let doubt = if gpu.may_be_stale { " (stale?)" } else { "" };
        rows.push(row(
            row![cell.label() + doubt, gpu.gpus.to_string()],
            Table::Gpus,
            cell,
        ));
    }
    table(&head(&["Cell", "GPUs"], Table::Gpus), 1, rows)
}

fn replicas(cells: &[&Cell]) -> Block {
    let mut rows = Vec::new();
    for cell in cells.iter().filter(|cell| cell.replicas.len() > 1) {
        for share in &cell.replicas {
            let speed = cell
                .measured_s
                .map(|seconds| share.output_tokens as f64 / seconds);
            rows.push(row![
                cell.label(),
                share.name.clone(),
                share.streams.to_string(),
                number(speed),
                millis(share.ttft_p50_ms),
                millis(share.tpot_p50_ms),
                grouped(share.failed_requests),
            ]);
        }
    }
    table(
        &[
            "Cell",
            "Replica",
            "Streams",
            "Total tok/s",
            "TTFT",
            "Time between\ntokens",
            "Failed",
        ],
        2,
        rows,
    )
}

fn agents(cells: &[&Cell]) -> Block {
    let with_agents = cells.iter().filter(|cell| !cell.agents.is_empty());
    let rows = with_agents.map(|cell| {
        row![
            cell.label(),
            shares(&cell.agents),
            show(cell, Figure::Alignment),
        ]
    });
    table(
        &["Cell", "Streams and output tokens", "Aligned within"],
        2,
        rows,
    )
}

fn shares(agents: &[Share]) -> String {
    if agents.len() <= MOST_SHARES {
        let each: Vec<_> = agents
            .iter()
            .map(|share| {
                format!(
                    "{}: {} / {}",
                    share.name,
                    share.streams,
                    grouped(share.output_tokens)
                )
            })
            .collect();
        return each.join(", ");
    }
    let range = |value: fn(&Share) -> u64| {
        let least = shown(agents.iter().map(value).min(), grouped);
        let most = shown(agents.iter().map(value).max(), grouped);
        format!("{least} to {most}")
    };
    format!(
        "{} agents, each: {} / {}",
        agents.len(),
        range(|share| share.streams.into()),
        range(|share| share.output_tokens)
    )
}
