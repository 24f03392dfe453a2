//! A cell's histograms and ledgers, as an HdrHistogram log with a tag for each.

use std::time::Duration;

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, Tag,
};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};
use tokenswarm_common::histogram::{Times, from_hdr};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::tally::Series;

/// A ledger's tags are its metric's with these endings.
const REACHED: &str = "slo_reached";
const PENDING: &str = "slo_pending";
/// As so many zeros.
const LOST: &str = "slo_lost";

pub(super) fn write(
    series: &Series,
    length: Duration,
) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut text = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are microseconds.")
        .begin_log_with(&mut text, &mut serializer)?;
    let mut add = |code: i32, ending: Option<&str>, histogram: &Histogram<u64>| {
        let name = Metric::from_code(code).map(Metric::name);
        let tag = Vec::from_iter(name.into_iter().chain(ending)).join(".");
        log.write_histogram(histogram, Duration::ZERO, length, Tag::new(&tag))
    };
    for (code, histogram) in &series.histograms {
        add(*code, None, Times::from(histogram).hdr())?;
    }
    for (code, ledger) in &series.ledgers {
        for (ending, part) in [(REACHED, &ledger.reached), (PENDING, &ledger.pending)] {
            if let Some(part) = part {
                add(*code, Some(ending), Times::from(part).hdr())?;
            }
        }
        let mut lost = Histogram::new(0)?;
        lost.record_n(0, ledger.lost)?;
        add(*code, Some(LOST), &lost)?;
    }
    Ok(text)
}

/// None if any of it is damaged, since a part of a ledger would count wrongly.
pub(super) fn read(log: &str) -> Option<Series> {
    let mut series = Series::default();
    let mut whole = Vec::new();
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        let LogEntry::Interval(interval) = entry.ok()? else {
            continue;
        };
        let bytes = base64::engine::general_purpose::STANDARD
            .decode(interval.encoded_histogram())
            .ok()?;
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).ok()?;
        let tag = interval.tag()?.as_str();
        let (name, ending) = tag.split_once('.').unwrap_or((tag, ""));
        let code = name.parse::<Metric>().ok()?.code();
        match ending {
            REACHED => series.ledgers.entry(code).or_default().reached = Some(from_hdr(&histogram)),
            PENDING => series.ledgers.entry(code).or_default().pending = Some(from_hdr(&histogram)),
            LOST => {
                series.ledgers.entry(code).or_default().lost = histogram.len();
                whole.push(code);
            }
            _ => drop(series.histograms.insert(code, from_hdr(&histogram))),
        }
    }
    // The lost come last, so a ledger without them was cut off.
    series.ledgers.retain(|code, _| whole.contains(code));
    Some(series)
}
