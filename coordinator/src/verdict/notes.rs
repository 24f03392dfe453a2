//! What is worth knowing of a cell, and no reason for distrust.

use tokenswarm_common::result::{Cell, ClassFigures};
use tokenswarm_common::units::{counted, figure, percent};

use super::{share, streams};
use crate::evidence::Evidence;

const BEGAN_EARLY: &str = "The window began before the first request had ended, so it holds the load's build-up and \
                           understates it. Give it a longer --warmup.";

pub(super) fn notes(evidence: &Evidence, cell: &Cell) -> Vec<String> {
    let counts = &evidence.counts;
    let unanswered = counts.unanswered;
    let stalls = streams::Stalls::of(evidence);
    let chunks_a_stream = share(counts.chunks, evidence.intent.streams.into());
    let first_end_s = cell
        .latency_ms
        .as_ref()
        .filter(|_| evidence.intent.is_open)
        .map(|latency| latency.min / 1000.0);
    let began_early = evidence.is_timed()
        && first_end_s > Some(evidence.window.start + evidence.length_s() / 20.0);
    let swing = cell
        .output_tokens_per_s_ci95
        .as_ref()
        .zip(cell.output_tokens_per_s)
        .map(|(range, speed)| range.high / speed - 1.0);
    let notes = [
        evidence.measured.was_cut_short.then(|| "The window was cut short, because the SLO could no longer be met.".into()),
        interference(cell),
        cell.scant_cached_share().filter(|_| evidence.intent.is_warm && !cell.has_fault("cache")).map(|cached| {
            format!("Only {} of the prompt was cached, so this cell includes prefill. Engines cache whole blocks.", percent(cached))
        }),
        swing.filter(|swing| *swing > 0.25 && !evidence.intent.is_open).map(|swing| {
            format!("The speed swung, so the total is known only to ±{}. Raise --duration.", percent(swing))
        }),
        began_early.then(|| BEGAN_EARLY.into()),
        (evidence.is_timed() && !evidence.intent.is_varied && chunks_a_stream < 20.0).then(|| {
            let (chunks, edge) = (figure(chunks_a_stream), percent(1.0 / chunks_a_stream));
            format!("The window held only {chunks} chunks a stream, so one more or less moves the total by {edge}. Raise --duration.")
        }),
        (counts.looped > 0 && !evidence.may_speculate()).then(|| {
            format!(
                "The output looped in {}. Without speculation that doesn't change the speed.",
                counted(counts.looped, "request")
            )
        }),
        (stalls.explained > 0.01).then(|| {
            format!(
                "Streams stood still for {} of their time while others' prompts were prefilled.",
                percent(stalls.explained)
            )
        }),
        (share(unanswered, evidence.started()) > if evidence.intent.is_open { 0.0 } else { 0.1 }).then(|| {
            format!(
                "{} had no token by the end, so the TTFT leaves out the longest waits.",
                counted(unanswered, "request")
            )
        }),
        (counts.reopened > 0).then(|| {
            format!("{} went out again because an idle connection had died.", counted(counts.reopened, "request"))
        }),
        (share(counts.unstamped_chunks, counts.chunks) > 0.01).then(|| {
            format!(
                "{} of chunks were timed when read, for want of a kernel stamp.",
                percent(share(counts.unstamped_chunks, counts.chunks))
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// What a class of much longer prompts does to the streams of the shortest.
fn interference(cell: &Cell) -> Option<String> {
    let by_prompt = |a: &&ClassFigures, b: &&ClassFigures| {
        a.prompt_tokens_mean
            .partial_cmp(&b.prompt_tokens_mean)
            .unwrap_or(std::cmp::Ordering::Equal)
    };
    let (short, long) = (
        cell.classes.iter().min_by(by_prompt)?,
        cell.classes.iter().max_by(by_prompt)?,
    );
    let (gaps, tokens) = (short.chunk_gap_ms.as_ref()?, long.prompt_tokens_mean?);
    (tokens >= 8.0 * short.prompt_tokens_mean?).then(|| format!(
        "Beside prompts of {} tokens ({}), the streams of {} stood still for up to {} ms; their usual gap is {} ms.",
        figure(tokens), long.name, short.name, figure(gaps.max), figure(gaps.p50)
    ))
}
