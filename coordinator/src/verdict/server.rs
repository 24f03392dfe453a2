//! Does the server's own account agree with ours?

use tokenswarm_common::result::Cell;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::statistics::median;
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::{figure, grouped, percent, seconds};
use tokenswarm_proto::v1::{Reading, Second};

use super::{Fail, Finding, NotMeasured, Pass, share, without_metrics};
use crate::evidence::Evidence;

/// The share by which two counts of tokens may differ.
const TOLERANCE: f64 = 0.02;

/// Two Chinese characters with JSON's escapes take 12.
const MOST_BYTES_A_TOKEN: f64 = 14.0;
/// A verdict on gauges needs this many readings.
const READINGS: usize = 3;

fn held(reading: &Reading) -> Option<f64> {
    Some(reading.running? + reading.waiting.unwrap_or(0.0))
}

pub(super) fn concurrency(evidence: &Evidence) -> Finding {
    let open = seconds(evidence.in_window(&evidence.total).open_ns);
    let (active, asked) = (
        open / evidence.length_s(),
        f64::from(evidence.intent.streams),
    );
    let of = if evidence.intent.is_open {
        String::new()
    } else {
        format!(" of {asked}")
    };
    let mut found = format!("{}{of} requests were open on average", figure(active));
    // A cell of a number of requests ramps and drains. Time lost in the agents is theirs to answer for.
    let is_held = evidence.is_timed() && !evidence.intent.is_open && !evidence.intent.has_pauses;
    if is_held
        && (open + seconds(evidence.counts.turnaround_ns)) / evidence.length_s() < 0.95 * asked
    {
        return Fail(
            Suspect,
            format!(
                "only {found}. The rest were connecting, or pausing after a failure: raise --max-tokens, or mend the failures."
            ),
        );
    }
    // The server must hold at least the streams that were getting tokens on both sides of a reading.
    let decoding = |second: Second| seconds(second.open_ns.saturating_sub(second.waiting_ns));
    let pairs = evidence
        .readings_in_window()
        .into_iter()
        .filter_map(|(at, reading)| {
            Some((
                held(reading)?,
                decoding(evidence.second(*at as u32))
                    .min(decoding(evidence.second((*at as u32).saturating_sub(1)))),
            ))
        });
    let pairs: Vec<_> = pairs.collect();
    if let Some(theirs) =
        median(pairs.iter().map(|pair| pair.0)).filter(|_| pairs.len() >= READINGS)
    {
        found += &format!(", and the server held {theirs}");
        if pairs
            .iter()
            .filter(|(theirs, ours)| *theirs < 0.75 * ours - 0.75)
            .count()
            * 3
            > pairs.len() * 2
        {
            return Fail(
                Suspect,
                format!(
                    "{found}. Its metrics may cover only some of the workers: name them all with --metrics-url."
                ),
            );
        }
    }
    Pass(found)
}

pub(super) fn other_traffic(evidence: &Evidence) -> Finding {
    let ours = f64::from(evidence.intent.streams);
    // Our count is a mean over a second, and the server's is an instant's.
    let at_most = |at: u32| {
        let open = seconds(
            evidence
                .second(at)
                .open_ns
                .max(evidence.second(at.saturating_sub(1)).open_ns),
        );
        if evidence.intent.is_open {
            (open + 3.0 * open.sqrt() + 1.0).ceil()
        } else {
            ours
        }
    };
    let others: Vec<f64> = evidence
        .readings_in_window()
        .iter()
        .filter_map(|(at, reading)| Some((held(reading)? - at_most(*at as u32)).max(0.0)))
        .collect();
    let matters = |others: f64| others > TOLERANCE * ours;
    let busy = evidence.readings.busy_before;
    let remedy =
        "Stop other clients. If a gateway goes on generating after we hang up, raise --idle-wait";
    let crowded: Vec<f64> = others
        .iter()
        .copied()
        .filter(|others| matters(*others))
        .collect();
    if crowded.len() >= READINGS.max(others.len() / 4) {
        Fail(
            Suspect,
            format!(
                "the server held {} requests beyond our {ours}. {remedy}.",
                median(crowded).unwrap_or(0.0)
            ),
        )
    } else if matters(busy) && (others.len() < READINGS || !crowded.is_empty()) {
        Fail(
            Suspect,
            format!("the server still held {busy} other requests when the cell began. {remedy}."),
        )
    } else if evidence.readings.before.is_some() {
        Pass("the server held no requests but ours".into())
    } else {
        without_metrics(evidence)
    }
}

/// An estimate takes every replica's chunks to be of one size.
pub(super) fn unlike_chunks(evidence: &Evidence, cell: &Cell) -> Option<Finding> {
    let is_uncounted = |replica: &u32| {
        let mut series = evidence
            .measured
            .parts
            .iter()
            .filter_map(|part| part.series.get(replica));
        series.any(|series| evidence.in_window(series).uncounted_chunks > 0)
    };
    let sizes = (0..)
        .zip(&evidence.intent.chunk_sizes)
        .filter(|(replica, _)| is_uncounted(replica))
        .map(|(_, size)| *size);
    let (least, most) = sizes.clone().reduce(f64::min).zip(sizes.reduce(f64::max))?;
    (cell.output_tokens_estimated.is_some() && most > 1.25 * least).then(|| {
        let found =
            format!("tokens are estimated, and the replicas send from {} to {} a chunk", figure(least), figure(most));
        Fail(
            Suspect,
            format!("{found}. Measure them apart, or use --requests so that every reply ends with its count."),
        )
    })
}

/// Over the whole attempt, since no reading falls exactly on the window's edges.
pub(super) fn token_count(evidence: &Evidence) -> Finding {
    let bytes = share(
        evidence.counts.guessed_bytes,
        evidence.counts.guessed_tokens,
    );
    if bytes > MOST_BYTES_A_TOKEN {
        let found = format!(
            "the server gave no count, and our estimate makes a token {} bytes long, so it is too low",
            figure(bytes)
        );
        return Fail(
            Suspect,
            format!("{found}. Have the server or its gateway pass on usage, and let replies end."),
        );
    }

    let readings = &evidence.readings;
    let (Some(before), Some((delay, at_end)), Some(settled)) = (
        &readings.before,
        &readings.at_end,
        readings.rise(|reading| reading.output_tokens),
    ) else {
        return without_metrics(evidence);
    };
    if before.output_counted_at_end != at_end.output_counted_at_end {
        return NotMeasured("the server's counter of tokens first appeared during the cell".into());
    }
    let ours = evidence.tokens(&Second::total(evidence.total.seconds.values()));
    let at_once = at_end
        .output_tokens
        .zip(before.output_tokens)
        .map_or(settled, |(now, then)| now - then);
    // A server makes a few more tokens before it sees a stream cut, and some never count those of a cut stream.
    let cut = evidence.counts.all_cut + evidence.counts.all_failed;
    let a_stream = ours / seconds(Second::total(evidence.total.seconds.values()).open_ns).max(0.1);
    let most = ours * (1.0 + TOLERANCE) + cut as f64 * (2.0 + a_stream * (delay + 0.1));
    let firsts = if at_end.omits_first_tokens {
        cut + Second::total(evidence.total.seconds.values()).completed
    } else {
        0
    };
    let least = if at_end.output_counted_at_end {
        evidence.counts.all_completed_tokens as f64
    } else {
        ours
    };
    let found = |theirs: f64, ours: f64| {
        format!(
            "the server counted {} tokens, and we {}",
            grouped(theirs as u64),
            grouped(ours.round() as u64)
        )
    };
    if at_once > most {
        let remedy = "Streams went silent while it generated, or it has other clients: look at its tool and reasoning parsers, or try --endpoint completions";
        Fail(
            Suspect,
            format!(
                "{}: {} are missing. {remedy}.",
                found(at_once, ours),
                percent(1.0 - ours / at_once)
            ),
        )
    } else if settled + (firsts as f64) < least * (1.0 - TOLERANCE) - 1.0 {
        Fail(
            Suspect,
            format!(
                "{}. Its metrics may cover only some of the workers: name them all with --metrics-url.",
                found(settled, least)
            ),
        )
    } else if least == 0.0 {
        NotMeasured("the server counts tokens only when a request ends, and none did".into())
    } else if at_end.output_counted_at_end {
        Pass(format!("{} in completed requests", found(settled, least)))
    } else {
        Pass(found(at_once.max(settled.min(ours)), ours))
    }
}
