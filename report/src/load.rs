//! Load beyond the speed matrix: rates, mixes, replays and searches, and how cells stand against the SLO.

use tokenswarm_common::result::{Cell, Run, Summary};
use tokenswarm_common::units::{attained, grouped, percent};

use crate::document::{Block, capital, millis, number, section, shown, table, tail};
use crate::measurements::speed;

/// The cells that have a mix or a file. A search's are put in order of their load, which makes them its curve.
pub(crate) fn curve(run: &Run) -> Vec<&Cell> {
    let mut cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.workload.is_some())
        .collect();
    if run.is_search() {
        cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
    }
    cells
}

pub(crate) fn answer(run: &Run) -> Vec<Block> {
    let so_far = || {
        let loads = |is_met| {
            run.cells
                .iter()
                .filter(move |cell| cell.slo_met == Some(is_met))
                .map(Cell::load)
        };
        let [passed, missed] = [loads(true).reduce(f64::max), loads(false).reduce(f64::min)]
            .map(|load| load.map_or("none".into(), tokenswarm_common::units::rate));
        vec![format!(
            "It is unfinished, and nothing is confirmed. The highest load that met the SLO is {passed}, and the lowest that missed it {missed}."
        )]
    };
    section(
        "Search",
        run.search
            .as_ref()
            .map(|search| search.summary.clone())
            .or(run.is_search().then(so_far))
            .map(Block::List),
    )
}

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let legend = if run.cells.iter().any(|cell| cell.phase.is_open()) {
        "TTFT and latency count from the planned send. "
    } else {
        ""
    };
    let legend = format!("{legend}A * marks a percentile that so few samples can't carry.");
    let simulated = if run.target.simulated {
        " (simulated)"
    } else {
        ""
    };
    [
        section(
            format!("Latency against throughput{simulated}"),
            [Block::Paragraph(legend), latencies(run)],
        ),
        section(
            "SLO",
            [
                Block::Paragraph(
                    "The share of requests that met each limit. Goodput is of those that met all."
                        .into(),
                ),
                objectives(run),
            ],
        ),
        section("Classes", [classes(run)]),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn latencies(run: &Run) -> Block {
    let head = [
        "Cell",
        "Status",
        "Offered\nrequests/s",
        "Completed\nrequests/s",
        "Total\ntok/s",
        "TTFT\np50 ms",
        "TTFT\np99 ms",
        "Between tokens\np50 ms",
        "Between tokens\np99 ms",
        "Latency\np50 ms",
        "Latency\np99 ms",
        "Prompt\ntokens",
        "Cached",
        "Failed",
        "Held\nback",
    ];
    let row = |cell: &Cell| {
        let times = [
            cell.users_ttft(),
            cell.tpot_ms.as_ref(),
            cell.users_latency(),
        ]
        .into_iter()
        .flat_map(|times| [tail(times, "p50"), tail(times, "p99")]);
        let counts = [
            shown(cell.requests, |requests| grouped(requests.failed)),
            shown(cell.requests, |requests| grouped(requests.held_back)),
        ];
        let start = [
            cell.label(),
            capital(cell.status.words()),
            number(cell.offered_requests_per_s.or(cell.rate_per_s)),
            number(cell.requests_per_s),
            speed(cell),
        ];
        start
            .into_iter()
            .chain(times)
            .chain([
                number(cell.prompt_tokens_mean),
                shown(cell.cached_share, percent),
            ])
            .chain(counts)
            .collect()
    };
    table(&head, 2, curve(run).into_iter().map(row))
}

fn objectives(run: &Run) -> Block {
    let cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.workload.is_none())
        .chain(curve(run))
        .filter(|cell| !cell.slo.is_empty())
        .collect();
    let clauses = cells
        .first()
        .into_iter()
        .flat_map(|cell| &cell.slo)
        .map(|objective| objective.clause.as_str());
    let head: Vec<_> = ["Cell", "SLO"]
        .into_iter()
        .chain(clauses)
        .chain(["All", "Requests", "Goodput\nrequests/s", "Goodput\ntok/s"])
        .collect();
    let row = |cell: &&Cell| {
        let clauses = cell.slo.iter().map(|objective| {
            let share = |holds| {
                attained(
                    objective.requests_met as f64
                        / (objective.requests_met + objective.requests_missed) as f64,
                ) + if holds { "" } else { " MISSED" }
            };
            shown(objective.holds, share)
        });
        let rest = [
            shown(cell.slo_attainment, attained),
            shown(cell.requests, |requests| {
                grouped(requests.started + requests.held_back)
            }),
            number(cell.goodput_requests_per_s),
            number(cell.goodput_tokens_per_s),
        ];
        [
            cell.label(),
            if cell.slo_met == Some(true) {
                "Met"
            } else {
                "Missed"
            }
            .into(),
        ]
        .into_iter()
        .chain(clauses)
        .chain(rest)
        .collect()
    };
    table(&head, 2, cells.iter().map(row))
}

fn classes(run: &Run) -> Block {
    let head = [
        "Cell",
        "Class",
        "Requests",
        "Prompt\ntokens",
        "Total\ntok/s",
        "TTFT\np50 ms",
        "TTFT\np99 ms",
        "Between tokens\np50 ms",
        "Between tokens\np99 ms",
        "Longest\ngap",
        "Met SLO",
    ];
    let rows = curve(run).into_iter().flat_map(|cell| {
        cell.classes.iter().map(|class| {
            let start = [
                cell.label(),
                class.name.clone(),
                grouped(class.requests.started),
                number(class.prompt_tokens_mean),
                number(Some(class.output_tokens_per_s)),
            ];
            let times = [
                class
                    .ttft_from_schedule_ms
                    .as_ref()
                    .or(class.ttft_ms.as_ref()),
                class.tpot_ms.as_ref(),
            ]
            .into_iter()
            .flat_map(|times| [tail(times, "p50"), tail(times, "p99")]);
            start
                .into_iter()
                .chain(times)
                .chain([
                    millis(class.chunk_gap_ms.as_ref().map(|gaps: &Summary| gaps.max)),
                    shown(class.slo_attainment, attained),
                ])
                .collect()
        })
    });
    table(&head, 2, rows)
}
