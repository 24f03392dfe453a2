//! Did the agents keep up? If not, the figures may be theirs.

use tokenswarm_common::histogram::Times;
use tokenswarm_common::result::Status::ClientLimited;
use tokenswarm_common::result::{Cell, Summary};
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::{counted, figure, percent, seconds};
use tokenswarm_proto::v1::{Cause, Metric, Series};

use super::{Fail, Finding, Pass, share};
use crate::attempt::Part;
use crate::evidence::{Evidence, times};

/// Late reads on fewer occasions than this are spikes.
const SPELLS: u64 = 5;

pub(super) fn resources(evidence: &Evidence) -> Finding {
    let starved = evidence.measured.parts.iter().find_map(|part| {
        let series = Series::total(part.series.values());
        let in_window = series
            .failures
            .get(&Cause::ClientResources.into())
            .map(|failures| failures.sample.clone());
        let before = series.last_failure.filter(|failure| {
            evidence.measured.gave_up && failure.cause() == Cause::ClientResources
        });
        Some((
            &part.name,
            in_window.or(before.map(|failure| failure.message))?,
        ))
    });
    match starved {
        Some((name, sample)) => Fail(
            ClientLimited,
            format!(
                "agent {name} ran out of files, ports or memory ({sample}). Raise its hard limit on open files or its range of ports, or add an agent."
            ),
        ),
        None => Pass("no agent ran out of files or ports".into()),
    }
}

pub(super) fn lag(evidence: &Evidence, cell: &Cell) -> Finding {
    let behind: Vec<_> = evidence
        .measured
        .parts
        .iter()
        .filter_map(|part| Some((&part.name, symptom(evidence, cell, part)?)))
        .collect();
    match &behind[..] {
        [] => Pass(format!(
            "{} of chunks were read late",
            percent(share(evidence.counts.late_chunks, evidence.counts.chunks))
        )),
        [(name, symptom), more @ ..] => {
            let more = if more.is_empty() {
                String::new()
            } else {
                format!(
                    ", and {} fell behind too",
                    counted(more.len() as u64, "other")
                )
            };
            Fail(
                ClientLimited,
                format!("agent {name} {symptom}{more}. Give it more cores, or add an agent."),
            )
        }
    }
}

/// The kernel's stamps hide a delay until it is as long as a gap between chunks. Only a longer one moves a figure.
fn symptom(evidence: &Evidence, cell: &Cell, part: &Part) -> Option<String> {
    let (series, health) = (Series::total(part.series.values()), &part.health);
    let counts = series.counts.unwrap_or_default();
    let lags = health
        .lag
        .as_ref()
        .map(Times::from)
        .and_then(|lags| lags.summary());
    let gap_ms = cell.chunk_gap_ms.as_ref().map(|gaps| gaps.mean);
    let lag_ms = lags
        .as_ref()
        .filter(|lags| lags.count >= 50)
        .map_or(0.0, |lags| lags.p90);
    let late = share(counts.late_chunks, counts.chunks);
    let started = counts.completed + counts.unfinished;
    let idle = share(
        counts.turnaround_ns,
        counts.turnaround_ns + evidence.in_window(&series).open_ns,
    );
    let queued = share(health.run_queue_ns.unwrap_or(0), health.watched_ns);
    let throttled = share(
        health.cgroup_throttled_periods.unwrap_or(0),
        health.cgroup_periods.unwrap_or(0).max(10),
    );
    let is_often_late =
        health.late_spells >= SPELLS && share(counts.late_reads, counts.chunks) > 0.01;

    // A late send lengthens what is counted from the planned time, and bunches the arrivals.
    let ttft_ms = cell.ttft_ms.as_ref().map_or(0.0, |ttft| ttft.p50);
    let is_late = |sends: &Summary| {
        sends.count >= 20 && sends.p90 > (ttft_ms / 10.0).max(20.0)
            || sends.p99 > (ttft_ms / 2.0).max(250.0)
    };
    let what = if let Some(sends) = times(&series, Metric::SendLag).summary().filter(is_late) {
        format!(
            "sent its requests {} ms late at p90, and {} ms at p99",
            figure(sends.p90),
            figure(sends.p99)
        )
    } else if is_often_late || late > 0.2 && counts.late_chunks >= 10 {
        format!("read {} of chunks late", percent(late))
    } else if counts.late_first_tokens >= 3
        && health.late_spells >= 2
        && share(counts.late_first_tokens, started) > 0.1
    {
        format!(
            "read {} of first tokens late",
            percent(share(counts.late_first_tokens, started))
        )
    } else if gap_ms.is_some_and(|gap| lag_ms > gap) {
        "was often later than a gap between chunks".into()
    } else if share(counts.unstamped_chunks, counts.chunks) > 0.1
        && cell
            .ttft_ms
            .as_ref()
            .is_some_and(|ttft| lag_ms > (ttft.p50 / 20.0).max(2.0))
    {
        "ran late, with no kernel stamps to make up for it".into()
    } else if idle > 0.05 && seconds(counts.turnaround_ns) > 0.1 {
        format!(
            "left its streams idle between requests for {} of the time",
            percent(idle)
        )
    } else if counts.late_reads > 0 && health.late_spells >= SPELLS && queued.max(throttled) > 0.5 {
        "was starved of CPU".into()
    } else if seconds(health.window_late_ns) > evidence.length_s() / 10.0 {
        format!(
            "heard of the window {} s after it began",
            figure(seconds(health.window_late_ns))
        )
    } else {
        return None;
    };
    let details = [
        lags.map(|lags| format!("p99 lag {} ms", figure(lags.p99))),
        gap_ms.map(|gap| format!("chunk gap {} ms", figure(gap))),
        (queued > 0.1).then(|| format!("waiting for a core {} of the time", percent(queued))),
        (throttled > 0.1).then(|| {
            format!(
                "throttled in {} of its cgroup's periods",
                percent(throttled)
            )
        }),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    Some(if details.is_empty() {
        what
    } else {
        format!("{what} ({details})")
    })
}
