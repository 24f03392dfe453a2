//! Cells over time: their stages, a sketch of their course, and when they missed the SLO.

use crate::document::sparkline::Sparkline;
use std::time::Duration;

use tokenswarm_common::result::{Cell, Period, Phase, Run, StageFigures, Stretch};

use tokenswarm_common::units::{attained, figure, grouped, rate, rough_time};

use super::measurements::speed;
use crate::document::{
    Block, Column, Entry, median, number, paragraph, row, section, shown, status, table, table_of,
};

/// With its name, a sketch fits 80 columns.
const MOST_BARS: usize = 40;
/// A shorter cell at a steady load has no course worth the room in a terminal.
const SKETCHED_FROM_S: f64 = 120.0;
const MOST_SKETCHES: usize = 8;
/// Of one cell.
const MOST_STRETCHES: usize = 5;

pub(crate) type Value = fn(&Period) -> Option<f64>;

const SKETCHED: [(&str, Value); 9] = [
    ("offered requests/s", |period| period.offered_requests_per_s),
    ("output tok/s", |period| period.output_tokens_per_s),
    ("TTFT p50 ms", |period| period.ttft_ms.p50),
    ("TTFT p99 ms", |period| period.ttft_ms.p99),
    ("TPOT p50 ms", |period| period.tpot_ms.p50),
    ("latency p50 ms", |period| period.latency_ms.p50),
    ("failed/s", failures_per_s),
    ("waiting in the server", |period| period.waiting),
    ("KV use %", |period| Some(period.kv_usage? * 100.0)),
];

pub(crate) fn failures_per_s(period: &Period) -> Option<f64> {
    Some(period.failed as f64 / period.length_s)
}

fn time(seconds: f64) -> String {
    rough_time(Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).unwrap_or_default())
}

pub(crate) fn window_time(cell: &Cell) -> String {
    time(
        cell.measured_s
            .or(cell.timeline.last().map(Period::end_s))
            .unwrap_or(0.0),
    )
}

fn has_a_course(cell: &Cell) -> bool {
    let is_long = cell
        .timeline
        .last()
        .is_some_and(|last| last.end_s() >= SKETCHED_FROM_S);
    let missed_for_a_while = cell.slo_missed_in.iter().any(|stretch| stretch.recovered);
    cell.timeline.len() > 1
        && (cell.phase == Phase::Replay || is_long || cell.partial || missed_for_a_while)
}

/// A search has its answer instead.
pub(crate) fn cells_with_a_course(run: &Run) -> impl Iterator<Item = &Cell> {
    run.cells
        .iter()
        .filter(|cell| !run.is_search() && has_a_course(cell))
        .take(MOST_SKETCHES)
}

/// A brief table has the columns that fit side by side in a terminal.
pub(crate) fn stages(run: &Run, is_brief: bool) -> Vec<Block> {
    let columns: [Column<(&Cell, &StageFigures, &Period)>; _] = [
        ("Cell", run.cells.len() > 1, &|(cell, ..)| {
            cell.label().into()
        }),
        ("Stage", true, &|(_, stage, _)| describe(stage).into()),
        ("From", true, &|(.., period)| time(period.start_s).into()),
        ("Met SLO", true, &|(.., period)| {
            shown(period.slo_attainment, attained)
        }),
        ("Recovery", true, &|(cell, stage, _)| recovery(stage, cell)),
        ("Offered\nrequests/s", true, &|(.., period)| {
            number(period.offered_requests_per_s)
        }),
        ("Completed\nrequests/s", !is_brief, &|(.., period)| {
            number(period.requests_per_s)
        }),
        ("Total\ntok/s", true, &|(.., period)| {
            number(period.output_tokens_per_s)
        }),
        ("TTFT\np50 ms", true, &|(.., period)| {
            number(period.ttft_ms.p50)
        }),
        ("TTFT\np99 ms", !is_brief, &|(.., period)| {
            number(period.ttft_ms.p99)
        }),
        ("TPOT\np50 ms", !is_brief, &|(.., period)| {
            number(period.tpot_ms.p50)
        }),
        (
            "Latency\np50 ms",
            !is_brief || run.workload.whole_replies,
            &|(.., period)| number(period.latency_ms.p50),
        ),
        ("Failed", true, &|(.., period)| {
            grouped(period.failed).into()
        }),
    ];
    let all = run.cells.iter().flat_map(|cell| {
        cell.stages
            .iter()
            .map(move |stage| (cell, stage, &stage.period))
    });
    let rows = all.filter(|(.., period)| period.length_s > 0.0);
    let legend = "Times are those of the requests planned in each stage. Recovery is how long the SLO \
         was still missed after it.";
    section("Stages", [paragraph(legend), table_of(&columns, 2, rows)])
}

/// Of the stages after which the SLO was met again.
pub(crate) fn slowest_recovery(run: &Run) -> Option<String> {
    let stages = run.cells.iter().flat_map(|cell| &cell.stages);
    let recoveries = stages
        .filter_map(|stage| Some((stage, stage.recovery_s.filter(|seconds| *seconds > 0.0)?)));
    let (stage, seconds) = recoveries.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(format!(
        "After {}, it took {} to meet the SLO again.",
        describe(stage),
        time(seconds)
    ))
}

fn describe(stage: &StageFigures) -> String {
    let length = time(stage.period.length_s);
    if stage.from_rate_per_s == stage.to_rate_per_s {
        format!("{length} at {}/s", rate(stage.to_rate_per_s))
    } else {
        format!(
            "{length} from {} to {}/s",
            rate(stage.from_rate_per_s),
            rate(stage.to_rate_per_s)
        )
    }
}

fn recovery(stage: &StageFigures, cell: &Cell) -> Entry {
    let end_s = stage.period.end_s();
    match stage.recovery_s {
        Some(seconds) => time(seconds).into(),
        None if cell.slo_missed_in.iter().any(|stretch| {
            !stretch.recovered && (stretch.start_s..=stretch.end_s).contains(&end_s)
        }) =>
        {
            "not seen".into()
        }
        None => Entry::Missing,
    }
}

pub(crate) fn sketches(run: &Run) -> Vec<Block> {
    let mut blocks = Vec::new();
    for cell in cells_with_a_course(run) {
        let lines: Vec<_> = SKETCHED
            .iter()
            .filter_map(|(name, value)| sketch(name, *value, &cell.timeline))
            .collect();
        blocks.extend(section(
            format!("Over time: {}, for {}", cell.label(), window_time(cell)),
            [Block::Code(lines.join("\n"))],
        ));
    }
    blocks
}

/// None if it is never above 0.
fn sketch(name: &str, value: Value, timeline: &[Period]) -> Option<String> {
    let values: Vec<_> = timeline.iter().map(value).collect();
    let Sparkline { bars, highest } = Sparkline::of(&values, MOST_BARS)?;
    (highest > 0.0).then(|| format!("{bars} {name}, up to {}", figure(highest)))
}

pub(crate) fn findings(run: &Run) -> Vec<Block> {
    let mut sentences = Vec::new();
    for cell in run.cells.iter().filter(|_| !run.is_search()) {
        let mut stretches = cell.slo_missed_in.clone();
        stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.requests_missed));
        let others = stretches.split_off(stretches.len().min(MOST_STRETCHES));
        stretches.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        sentences.extend(
            stretches
                .iter()
                .map(|stretch| format!("[{}] {}", cell.label(), tell(stretch))),
        );
        if !others.is_empty() {
            sentences.push(format!(
                "[{}] result.json lists {} more, with fewer misses.",
                cell.label(),
                others.len()
            ));
        }
    }
    section("When the SLO was missed", [Block::List(sentences)])
}

fn tell(stretch: &Stretch) -> String {
    let all = stretch.requests_met.saturating_add(stretch.requests_missed);
    let ending = if stretch.recovered {
        ""
    } else {
        " It wasn't seen to hold again."
    };
    format!(
        "From {} to {}, {} of {} requests missed it.{ending}",
        time(stretch.start_s),
        time(stretch.end_s),
        grouped(stretch.requests_missed),
        grouped(all)
    )
}

pub(crate) fn set_aside(run: &Run) -> Vec<Block> {
    let head = [
        "Cell",
        "Status",
        "Attempt",
        "Ran for",
        "Total\ntok/s",
        "TTFT\np50",
        "TPOT\np50",
        "Failed",
    ];
    let row = |cell: &Cell| {
        row![
            cell.label(),
            status(cell.status),
            grouped(cell.attempts),
            window_time(cell),
            speed(cell),
            median(cell.users_ttft()),
            median(cell.tpot_ms.as_ref()),
            shown(cell.requests, |requests| grouped(requests.failed)),
        ]
    };
    let legend = "These cells were begun again, so no other table has these figures.";
    section(
        "Attempts that were stopped early",
        [
            paragraph(legend),
            table(&head, 2, run.partial_cells.iter().map(row)),
        ],
    )
}
