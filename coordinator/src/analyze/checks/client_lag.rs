//! Did the agents keep up? If not, the figures may be theirs.
//!
//! The kernel's stamps hide a delay until it is as long as a gap between chunks. Only a longer one
//! moves a figure.

use tokenswarm_common::histogram::{Statistics, Times, statistics};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::Status::ClientLimited;
use tokenswarm_common::tally::{Counts, Health, Merge, Series};
use tokenswarm_common::units::{counted, figure, percent, seconds};

use super::case::Finding::{Fail, Pass, Unclear};
use super::case::{Case, Finding, Touches};
use crate::analyze::evidence::share;
use crate::execute::Part;

/// A late send lengthens what is counted from the planned time, and bunches the arrivals. At each
/// percentile it may be as late as the longer of a time and a part of the median TTFT.
const MAX_P90_SEND_LAG: Allowance = Allowance {
    ms: 20.0,
    ttft_parts: 10.0,
};
const MAX_P99_SEND_LAG: Allowance = Allowance {
    ms: 250.0,
    ttft_parts: 2.0,
};
/// With fewer, the p90 is one or two sends.
const MIN_SENDS: u64 = 20;

/// A spell is a few milliseconds in which a thread read late. Fewer than this are spikes.
const MIN_LATE_SPELLS: u64 = 5;
/// More late reads than this reach the p99 of the gaps.
const MAX_LATE_READS_SHARE: f64 = 0.01;
/// Fewer already move it where the gaps have a steep tail. A handful are the host's hiccups.
const MAX_LATE_SHARE_FOR_GAPS: f64 = 0.002;
const MIN_LATE_CHUNKS_FOR_GAPS: u64 = 500;
/// Even one spike is too much if it holds this share of the chunks, and no fewer than so many.
const MAX_LATE_CHUNKS_SHARE: f64 = 0.2;
const MIN_LATE_CHUNKS: u64 = 10;

/// More late first tokens than this reach the p90 of the TTFT. They must also be several, and on
/// more than one occasion.
const MAX_LATE_FIRST_TOKENS_SHARE: f64 = 0.1;
const MIN_LATE_FIRST_TOKENS: u64 = 3;
const MIN_FIRST_TOKEN_SPELLS: u64 = 2;

/// The p90 of the threads' lag needs this many samples.
const MIN_LAG_SAMPLES: u64 = 50;
/// With more chunks than this unstamped, the threads' lag goes straight into the times, and has
/// this allowance.
const MAX_UNSTAMPED_SHARE: f64 = 0.1;
const MAX_UNSTAMPED_LAG: Allowance = Allowance {
    ms: 2.0,
    ttft_parts: 20.0,
};

/// Time between a reply's end and the next request is load that the server never saw. A total under
/// this time is a few hiccups.
const MAX_IDLE_SHARE: f64 = 0.05;
const MIN_IDLE_S: f64 = 0.1;

/// The share of the time that threads may wait for a core, or of periods in which their cgroup is
/// throttled.
const MAX_STARVED_SHARE: f64 = 0.5;
/// From this share on, those two are named as a likely cause.
const NOTABLE_STARVED_SHARE: f64 = 0.1;
/// A share of fewer periods than this would be mostly chance.
const MIN_CGROUP_PERIODS: u64 = 10;

/// Requests that end before an agent hears of the window are missing from its times. This may last
/// for one in so many parts of the window.
const LATE_WINDOW_PARTS: f64 = 10.0;

/// The longer of a time and one in so many parts of the median TTFT.
struct Allowance {
    ms: f64,
    ttft_parts: f64,
}

impl Allowance {
    fn for_ttft(&self, ttft_ms: f64) -> f64 {
        (ttft_ms / self.ttft_parts).max(self.ms)
    }
}

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let mut behind = evidence
        .measured
        .parts
        .iter()
        .filter_map(|part| AgentView::of(case, part).complaint());
    let Some(first) = behind.next() else {
        let late = share(evidence.counts.late_chunks, evidence.counts.chunks);
        if late > MAX_LATE_SHARE_FOR_GAPS && evidence.counts.late_chunks >= MIN_LATE_CHUNKS_FOR_GAPS
        {
            return Unclear(
                Touches::Gaps,
                format!(
                    "{} of chunks were read late, which shows in the longest gaps. Give the \
                     agents more cores.",
                    percent(late)
                ),
            );
        }
        return Pass(format!("{} of chunks were read late", percent(late)));
    };
    let others = match behind.count() {
        0 => String::new(),
        count => format!(", and {} fell behind too", counted(count as u64, "other")),
    };
    Fail(
        ClientLimited,
        format!("{first}{others}. Give it more cores, or add an agent."),
    )
}

/// One agent's part of the case.
struct AgentView<'a> {
    case: &'a Case<'a>,
    name: &'a str,
    health: &'a Health,
    series: Series,
    counts: Counts,
    /// How late its load threads woke.
    lags: Option<Statistics>,
}

impl<'a> AgentView<'a> {
    fn of(case: &'a Case, part: &'a Part) -> Self {
        let series = Series::total(part.series.values());
        Self {
            case,
            name: &part.name,
            health: &part.health,
            counts: series.counts.unwrap_or_default(),
            series,
            lags: part
                .health
                .lag
                .as_ref()
                .and_then(|lags| Times::from(lags).statistics()),
        }
    }

    /// Its first symptom, if it has any.
    fn complaint(&self) -> Option<String> {
        let symptoms = [
            Self::sent_late,
            Self::read_chunks_late,
            Self::read_first_tokens_late,
            Self::lagged_past_a_gap,
            Self::lagged_without_stamps,
            Self::left_streams_idle,
            Self::was_starved,
            Self::heard_of_the_window_late,
        ];
        let symptom = symptoms.iter().find_map(|symptom| symptom(self))?;
        let mut complaint = format!("agent {} {symptom}", self.name);
        let details = self.details();
        if !details.is_empty() {
            complaint += &format!(" ({})", details.join(", "));
        }
        Some(complaint)
    }

    fn sent_late(&self) -> Option<String> {
        let sends = statistics(&self.series, Metric::SendLag)?;
        let ttft_ms = self.ttft_ms().unwrap_or(0.0);
        let many_were_late =
            sends.count >= MIN_SENDS && sends.p90 > MAX_P90_SEND_LAG.for_ttft(ttft_ms);
        let some_were_very_late = sends.p99 > MAX_P99_SEND_LAG.for_ttft(ttft_ms);
        (many_were_late || some_were_very_late).then(|| {
            format!(
                "sent its requests {} ms late at p90, and {} ms at p99",
                figure(sends.p90),
                figure(sends.p99)
            )
        })
    }

    fn read_chunks_late(&self) -> Option<String> {
        let counts = &self.counts;
        let late = share(counts.late_chunks, counts.chunks);
        let was_often_late = self.health.late_spells >= MIN_LATE_SPELLS
            && share(counts.late_reads, counts.chunks) > MAX_LATE_READS_SHARE;
        let was_long_late = late > MAX_LATE_CHUNKS_SHARE && counts.late_chunks >= MIN_LATE_CHUNKS;
        (was_often_late || was_long_late).then(|| format!("read {} of chunks late", percent(late)))
    }

    fn read_first_tokens_late(&self) -> Option<String> {
        let counts = &self.counts;
        let late = share(
            counts.late_first_tokens,
            counts.completed + counts.unfinished,
        );
        let is_no_spike = counts.late_first_tokens >= MIN_LATE_FIRST_TOKENS
            && self.health.late_spells >= MIN_FIRST_TOKEN_SPELLS;
        (is_no_spike && late > MAX_LATE_FIRST_TOKENS_SHARE)
            .then(|| format!("read {} of first tokens late", percent(late)))
    }

    fn lagged_past_a_gap(&self) -> Option<String> {
        (self.p90_lag_ms()? > self.gap_ms()?)
            .then(|| "was often later than a gap between chunks".into())
    }

    fn lagged_without_stamps(&self) -> Option<String> {
        let lacks_stamps =
            share(self.counts.unstamped_chunks, self.counts.chunks) > MAX_UNSTAMPED_SHARE;
        let ran_late = self.p90_lag_ms()? > MAX_UNSTAMPED_LAG.for_ttft(self.ttft_ms()?);
        (lacks_stamps && ran_late)
            .then(|| "ran late, with no kernel stamps to make up for it".into())
    }

    fn left_streams_idle(&self) -> Option<String> {
        let idle_ns = self.counts.turnaround_ns;
        let idle = share(
            idle_ns,
            idle_ns + self.case.evidence.window_of(&self.series).open_ns,
        );
        (idle > MAX_IDLE_SHARE && seconds(idle_ns) > MIN_IDLE_S).then(|| {
            format!(
                "left its streams idle between requests for {} of the time",
                percent(idle)
            )
        })
    }

    fn was_starved(&self) -> Option<String> {
        let was_late = self.counts.late_reads > 0 && self.health.late_spells >= MIN_LATE_SPELLS;
        let starved = self.queued_share().max(self.throttled_share());
        (was_late && starved > MAX_STARVED_SHARE).then(|| "was starved of CPU".into())
    }

    fn heard_of_the_window_late(&self) -> Option<String> {
        let late_s = seconds(self.health.window_late_ns);
        (late_s > self.case.evidence.length_s() / LATE_WINDOW_PARTS)
            .then(|| format!("heard of the window {} s after it began", figure(late_s)))
    }

    fn details(&self) -> Vec<String> {
        let mut details = Vec::new();
        if let Some(lags) = &self.lags {
            details.push(format!("p99 lag {} ms", figure(lags.p99)));
        }
        if let Some(gap_ms) = self.gap_ms() {
            details.push(format!("chunk gap {} ms", figure(gap_ms)));
        }
        if self.queued_share() > NOTABLE_STARVED_SHARE {
            details.push(format!(
                "waiting for a core {} of the time",
                percent(self.queued_share())
            ));
        }
        if self.throttled_share() > NOTABLE_STARVED_SHARE {
            details.push(format!(
                "throttled in {} of its cgroup's periods",
                percent(self.throttled_share())
            ));
        }
        details
    }

    fn ttft_ms(&self) -> Option<f64> {
        let cell = self.case.cell;
        cell.ttft_ms.as_ref().or(cell.latency_ms.as_ref())?.p50
    }

    fn gap_ms(&self) -> Option<f64> {
        self.case.cell.chunk_gap_ms.as_ref()?.mean
    }

    fn p90_lag_ms(&self) -> Option<f64> {
        let lags = self.lags.as_ref()?;
        (lags.count >= MIN_LAG_SAMPLES).then_some(lags.p90)
    }

    fn queued_share(&self) -> f64 {
        share(
            self.health.run_queue_ns.unwrap_or(0),
            self.health.watched_ns,
        )
    }

    fn throttled_share(&self) -> f64 {
        let periods = self
            .health
            .cgroup_periods
            .unwrap_or(0)
            .max(MIN_CGROUP_PERIODS);
        share(self.health.cgroup_throttled_periods.unwrap_or(0), periods)
    }
}
