//! The trial of `compare --fail-on throughput:-5%`.

use tokenswarm_common::api::Task;
use tokenswarm_common::gate::Rules;
use tokenswarm_common::result::Run;
use tokenswarm_decide::compare::{Finding, compare};
use tokenswarm_decide::verdict;

use crate::deployment::{Cache, Engine};
use crate::draw::{self, Case};
use crate::load::{self, Kind};
use crate::product::measure;
use crate::table::{Count, Table};

/// The slower server has this share of the throughput.
const REGRESSED: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Passes,
    Fails,
    /// It doesn't pass, and names no regression.
    Undecided,
}

pub(crate) struct Outcome {
    unchanged: Verdict,
    regressed: Verdict,
    pub(crate) remark: Option<String>,
}

/// None for a load whose throughput is set by its arrivals or its pauses, and not by the server.
pub(crate) fn run(seed: u64) -> Option<Outcome> {
    let Case {
        mut deployment,
        load,
    } = draw::case(seed);
    deployment.fault = None;
    // `compare` takes no cell that was stopped early.
    if load.stops_after.is_some() {
        return None;
    }
    // The trial sends no recordings, and a transcription's throughput is their seconds.
    if deployment.service.api().task() == Task::Transcribe {
        return None;
    }
    // A warm cell that gets no cache is rightly in doubt.
    if load.is_warm() && matches!(deployment.engine.cache, Cache::Off | Cache::Hybrid) {
        deployment.engine.cache = Engine::USUAL.cache;
    }
    match &load.kind {
        Kind::Prefill(_) | Kind::Matrix { .. } => {}
        Kind::Streams(mix, _) if load::mix(mix).is_agent_sessions() => return None,
        Kind::Streams(mix, _)
            if load::mix(mix)
                .classes
                .iter()
                .all(|class| class.think.is_none()) => {}
        _ => return None,
    }
    let base = measure(&deployment, &load).run;
    // The trial of cells counts those that can't be trusted.
    if !base.cells.iter().any(|cell| cell.status.is_trusted()) {
        return None;
    }
    let again = measure(&deployment, &load).run;
    let slower = measure(&deployment.slowed(1.0 / REGRESSED), &load).run;
    let unchanged = gate(&base, &again);
    let regressed = gate(&base, &slower);
    let cell = &base.cells[0];
    let remark = (unchanged != Verdict::Passes || regressed != Verdict::Fails).then(|| {
        let margin = cell
            .output_tokens_per_s
            .zip(cell.output_tokens_per_s_ci95)
            .map_or(0.0, |(value, range)| range.high / value - 1.0);
        format!(
            "{} of {}: {} for {:.0} s, ±{:.0}%: unchanged {unchanged:?}, regressed {regressed:?}",
            load.kind_name(),
            base.workload.endpoint,
            cell.label(),
            cell.measured_s.unwrap_or(0.0),
            100.0 * margin
        )
    });
    Some(Outcome {
        unchanged,
        regressed,
        remark,
    })
}

pub(crate) fn gate(base: &Run, new: &Run) -> Verdict {
    let rules = Rules::parse("throughput:-5%").expect("the rule is right");
    match compare(base, new, Some(&rules))
        .ok()
        .and_then(|comparison| comparison.gate)
    {
        Some(gate) if gate.verdict() == verdict::Verdict::Sound => Verdict::Passes,
        Some(gate)
            if gate
                .findings
                .iter()
                .any(|finding| matches!(finding, Finding::Regression(..))) =>
        {
            Verdict::Fails
        }
        _ => Verdict::Undecided,
    }
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} gates", outcomes.len()));
    let unchanged = Count::of(
        outcomes
            .iter()
            .map(|outcome| outcome.unchanged != Verdict::Passes),
    );
    table.share("unchanged pairs that don't pass", unchanged, 0.0..=2.0);
    let caught = Count::of(
        outcomes
            .iter()
            .map(|outcome| outcome.regressed == Verdict::Fails),
    );
    table.share("regressions of 15% that are caught", caught, 95.0..=100.0);
}
