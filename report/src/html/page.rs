//! The order of a run's page: the headline and the verdicts, then the pictures, then the tables.

use crate::sessions;
use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::units::{self, counted, figure, grouped};

use super::{course, pictures};
use crate::document::{Block, MISSING, Tile, Visual, charts, millis, paragraph, section, table};
use crate::matrix::Place;
use crate::{header, load, matrix, measurements, notes, setup, timeline};

/// More would make the page slow to open.
const MOST_TIMELINES: usize = 100;

pub(crate) fn page(run: &Run) -> Vec<Block> {
    let measured = measurements::measured_cells(run);
    let mut blocks = header::top(run);
    blocks.push(Block::Visual(Visual::Tiles(tiles(run))));
    blocks.push(verdicts(run));
    blocks.extend(load::answer(run));
    // A search fails its heavier probes on purpose, so there the checks come later.
    if !run.is_search() {
        blocks.extend(notes::failed_checks(run));
    }
    if let Some(heat) = pictures::heat(run) {
        let legend = format!(
            "Total tok/s and median {}, by context and requests at once, with {}.",
            header::first_wait(run),
            header::prompts(&run.workload)
        );
        blocks.extend(section(
            "Sustained decode",
            [paragraph(legend), Block::Visual(Visual::Heat(heat))],
        ));
    }
    blocks.extend(measurements::work(run));
    blocks.extend(sessions::sections(run));
    blocks.extend(timeline::stages(run));
    blocks.extend(timeline::findings(run));
    let in_view: Vec<_> = timeline::cells_with_a_course(run).collect();
    for cell in &in_view {
        blocks.extend(section(
            format!("Over time: {}", cell.label()),
            [charts(course::charts(cell))],
        ));
    }
    blocks.extend(section("Speed", [charts(pictures::speeds(run))]));
    blocks.extend(section(
        "Load",
        [
            paragraph("A ring marks a cell that missed the SLO or can't be trusted."),
            charts(pictures::loads(run)),
        ],
    ));
    blocks.extend(load::sections(run));
    if run.is_search() {
        blocks.extend(notes::failed_checks(run));
    }
    blocks.extend(section(
        "Latency percentiles",
        [
            paragraph("A ring marks a percentile that so few samples can't carry."),
            charts(pictures::percentiles(&measured)),
        ],
    ));
    blocks.extend(section(
        "Prefill: private prompts, never cached",
        [matrix::prefill(run)],
    ));
    blocks.extend(notes::sections(run));
    blocks.extend(section(
        "Each cell, second by second",
        measured
            .into_iter()
            .filter(|cell| !in_view.contains(cell))
            .filter_map(|cell| folded_course(cell, cell.label()))
            .take(MOST_TIMELINES),
    ));
    blocks.extend(timeline::set_aside(run));
    blocks.extend(
        run.partial_cells
            .iter()
            .filter_map(|cell| {
                folded_course(cell, format!("{}, attempt {}", cell.label(), cell.attempts))
            })
            .take(MOST_TIMELINES),
    );
    blocks.extend(measurements::sections(run));
    blocks.extend(section("Agents", [agents(run)]));
    blocks.extend(setup::sections(run));
    blocks
}

fn folded_course(cell: &Cell, title: String) -> Option<Block> {
    let course = course::charts(cell);
    (!course.is_empty()).then(|| Block::Visual(Visual::Fold(title, vec![charts(course)])))
}

fn agents(run: &Run) -> Block {
    let rows = run.agents.iter().map(|agent| {
        vec![
            agent.name.clone(),
            agent.platform.clone(),
            grouped(agent.cores),
            grouped(agent.open_files),
            millis(agent.round_trip_ms),
        ]
    });
    table(
        &["Name", "Platform", "Cores", "Open files", "Round trip"],
        2,
        rows,
    )
}

/// Only trusted cells make a headline, and repeats by their mean. Of a search, only its answer
/// does.
fn tiles(run: &Run) -> Vec<Tile> {
    let mut places = BTreeMap::<_, Place>::new();
    for cell in &run.cells {
        if !run.is_search() || run.confirming_cell() == Some(cell) {
            places
                .entry(cell.label_without_repeat())
                .or_default()
                .repeats
                .push(cell);
        }
    }
    places.retain(|_, place| place.status().is_trusted());

    let best = |unit: &str, what: &str, value: fn(&Cell) -> Option<f64>| {
        let means = places
            .iter()
            .filter_map(|(label, place)| Some((label, place.mean(value)?)));
        let (label, best) = means.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        let caption = if run.is_search() {
            format!("{what} at that load")
        } else {
            format!("best {what} ({})", label.trim_start_matches("prefill "))
        };
        Some(Tile::new(
            format!("{}{}", places[label].estimate_mark(), figure(best)),
            unit,
            caption,
        ))
    };
    let tiles = [
        answer(run),
        best("inputs/s", "throughput", |cell| cell.inputs_per_s),
        best("input tok/s", "tokens", |cell| cell.input_tokens_per_s),
        best("audio s/s", "transcription", |cell| {
            cell.audio_seconds_per_s
        }),
        best("tok/s", "throughput", |cell| cell.output_tokens_per_s),
        best("tok/s", "speed a request", |cell| cell.request_tokens_per_s),
        best("tok/s", "prefill", |cell| cell.prompt_tokens_per_s),
        best("tokens/J", "efficiency", tokens_per_joule),
    ];
    tiles.into_iter().flatten().collect()
}

fn answer(run: &Run) -> Option<Tile> {
    let cell = run
        .confirming_cell()
        .filter(|cell| cell.status.is_trusted())?;
    let unit = load::unit(run, cell);
    let slo = run.workload.slo.as_deref().unwrap_or(MISSING);
    Some(Tile::new(
        units::rate(cell.load()),
        unit,
        format!("the most that meets {slo}"),
    ))
}

fn tokens_per_joule(cell: &Cell) -> Option<f64> {
    let gpu = cell.gpu.as_ref().filter(|gpu| !gpu.may_be_stale)?;
    Some(1.0 / gpu.joules_per_output_token?)
}

fn verdicts(run: &Run) -> Block {
    let count =
        |is_it: fn(&Cell) -> bool| run.cells.iter().filter(|cell| is_it(cell)).count() as u64;
    let ran = count(|cell| cell.status.has_run());
    let untrusted = count(|cell| cell.status.is_untrusted());
    let missed = if run.is_search() {
        0
    } else {
        count(|cell| cell.slo_met == Some(false))
    };

    let mut by_status = BTreeMap::<_, u64>::new();
    for cell in &run.cells {
        *by_status.entry(cell.status).or_default() += 1;
    }
    let each: Vec<_> = by_status
        .iter()
        .map(|(status, count)| format!("{count} {}", status.words()))
        .collect();
    let start = match (ran, untrusted) {
        (0, _) => "Nothing was measured".into(),
        (_, 0) => "Every cell that ran can be trusted".into(),
        _ => format!("{untrusted} of {} can't be trusted", counted(ran, "cell")),
    };
    let mut text = format!("{start}: {}.", each.join(", "));
    if missed > 0 {
        text += &format!(" The SLO was missed in {}.", counted(missed, "cell"));
    }
    Block::Visual(Visual::Banner {
        is_good: ran > 0 && untrusted + missed == 0,
        text,
    })
}
