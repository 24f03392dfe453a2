//! The figures of work that isn't generated text: inputs and audio.
//!
//! The analysis counts a reply without tokens as one token, so that its windows, checks and
//! intervals hold for every API. This comes last, and takes those counts out again.

use tokenswarm_common::api::Task;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::Cell;

use crate::analyze::evidence::Evidence;

pub(in crate::analyze) fn finish(cell: &mut Cell, evidence: &Evidence) {
    match evidence.plan.rules.task {
        Task::Generate => {}
        Task::Pool => add_inputs(cell, evidence),
        Task::Transcribe => add_audio(cell, evidence),
    }
    let are_counted = evidence.in_attempt().tokens > 0 && evidence.plan.rules.task != Task::Pool;
    if evidence.has_whole_replies() && !are_counted || evidence.has_uncounted_transcripts() {
        remove_tokens(cell);
    }
}

fn add_inputs(cell: &mut Cell, evidence: &Evidence) {
    cell.inputs_per_s = cell.requests_per_s.map(|rate| rate * evidence.inputs());
    cell.input_tokens_per_s = cell
        .requests_per_s
        .zip(cell.prompt_tokens_mean)
        .map(|(rate, tokens)| rate * tokens);
    withhold_with_the_rate(cell, &[Figure::InputRate, Figure::InputTokenRate]);
}

fn add_audio(cell: &mut Cell, evidence: &Evidence) {
    if let Some(latency) = &cell.latency_ms
        && evidence.counts.audio_ms > 0
    {
        let recording_ms = evidence.counts.audio_ms as f64 / latency.count as f64;
        cell.real_time_factor = latency.mean.map(|mean| mean / recording_ms);
    }
    let recordings = cell.latency_ms.as_ref().map(|latency| latency.count as f64);
    cell.audio_seconds_per_s = cell
        .requests_per_s
        .zip(recordings)
        .map(|(rate, recordings)| rate * evidence.counts.audio_ms as f64 / 1000.0 / recordings);
    withhold_with_the_rate(cell, &[Figure::AudioRate]);
}

fn withhold_with_the_rate(cell: &mut Cell, figures: &[Figure]) {
    if let Some(rate) = cell.withheld_at(Figure::RequestRate.spec().path).cloned() {
        cell.withheld.extend(
            figures
                .iter()
                .map(|figure| rate.of(figure.spec().path, None)),
        );
    }
}

fn remove_tokens(cell: &mut Cell) {
    cell.output_tokens = None;
    cell.tpot_ms = None;
    cell.request_tokens_per_s = None;
    cell.output_tokens_estimated = None;
    cell.output_tokens_per_s = None;
    cell.output_tokens_per_s_ci95 = None;
    cell.output_tokens_mean = None;
    cell.goodput_tokens_per_s = None;
    cell.output_tokens_by_second.clear();
    for period in cell
        .timeline
        .iter_mut()
        .chain(cell.stages.iter_mut().map(|stage| &mut stage.period))
    {
        period.output_tokens_per_s = None;
        period.tpot_ms = Default::default();
    }
    // These numbers can't be null.
    for share in cell.agents.iter_mut().chain(&mut cell.replicas) {
        share.output_tokens = 0;
        share.tpot_p50_ms = None;
    }
    for class in &mut cell.classes {
        class.output_tokens_per_s = None;
    }
    if let Some(gpu) = &mut cell.gpu {
        gpu.joules_per_output_token = None;
    }
}
