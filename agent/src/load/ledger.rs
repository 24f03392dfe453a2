//! One thread's books. It is told what happened and when, in nanoseconds since the start, and reads no clock.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::least;
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Counts, Failure, Metric, Second, Series};

use crate::wire::reply::{Batch, Output};

/// Chunks closer than this left the server, or a proxy, together.
const BUNCHED_NS: u64 = 200_000;

/// One read of token-bearing chunks.
pub(super) struct Read {
    pub(super) batch: Batch,
    pub(super) at: u64,
    pub(super) is_counted: bool,
    pub(super) is_stamped: bool,
    /// How long the thread may have left its sockets unread.
    pub(super) lag: u64,
}

/// A request that has been sent.
#[derive(Default)]
pub(super) struct Flight {
    replica: u32,
    pub(super) sent: u64,
    /// The first and the last token's times.
    tokens: Option<(u64, u64)>,
    chunks: u64,
    first_was_late: bool,
    first_in_window: Option<u64>,
    units_after_first: u64,
}

impl Flight {
    pub(super) fn new(replica: u32, sent: u64) -> Self {
        Self { replica, sent, ..Self::default() }
    }

    pub(super) fn first_token(&self) -> Option<u64> {
        self.tokens.map(|(first, _)| first)
    }

    /// When the wait for the next token began.
    pub(super) fn waiting_since(&self) -> u64 {
        self.tokens.map_or(self.sent, |(_, last)| last)
    }
}

#[derive(Default)]
struct Book {
    series: Series,
    counts: Counts,
    times: BTreeMap<Metric, Times>,
    /// The whole attempt's tokens and chunks of streams that were counted only at their end.
    settled: (u64, u64),
}

impl Book {
    fn record(&mut self, metric: Metric, nanos: u64) {
        self.times.entry(metric).or_default().record(nanos);
    }

    fn second(&mut self, at: u64) -> &mut Second {
        self.series.seconds.entry((at / SECOND) as u32).or_default()
    }

    /// Adds to each second the part of the span that lies in it.
    fn spread(&mut self, mut span: Range<u64>, field: fn(&mut Second) -> &mut u64) {
        while !span.is_empty() {
            let end = span.end.min((span.start / SECOND + 1) * SECOND);
            *field(self.second(span.start)) += end - span.start;
            span.start = end;
        }
    }
}

pub(super) struct Ledger {
    /// Lies at the end of time until it is known.
    pub(super) window: Range<u64>,
    prompt_tokens: u64,
    tokens_per_chunk: f64,
    books: BTreeMap<u32, Book>,
    gaps: (u64, u64),
}

impl Ledger {
    pub(super) fn new(prompt_tokens: u32, tokens_per_chunk: f64) -> Self {
        let (window, books) = (u64::MAX..u64::MAX, BTreeMap::new());
        Self { window, prompt_tokens: prompt_tokens.into(), tokens_per_chunk, books, gaps: (0, 0) }
    }

    /// The mean time between chunks so far.
    pub(super) fn typical_gap(&self) -> Option<u64> {
        self.gaps.0.checked_div(self.gaps.1)
    }

    pub(super) fn connected(&mut self, replica: u32, took: u64) {
        self.books.entry(replica).or_default().record(Metric::Connect, took);
    }

    /// Counts something that happened between requests, if that was in the window.
    pub(super) fn count(&mut self, replica: u32, at: u64, add: impl FnOnce(&mut Counts)) {
        if self.window.contains(&at) {
            add(&mut self.books.entry(replica).or_default().counts);
        }
    }

    /// Books a read, and says whether it was late: its chunks had come apart in time, and share one stamp.
    pub(super) fn read(&mut self, flight: &mut Flight, read: &Read) -> bool {
        let Read { batch, at, .. } = *read;
        if at >= self.window.end {
            return false;
        }
        let before = flight.tokens.map(|(_, last)| last);
        let apart = before.map(|before| (at - before) / batch.chunks).or(self.typical_gap()).unwrap_or(10_000_000);
        let is_late = batch.chunks > 1 && read.lag >= ((batch.chunks - 1) * apart / 2).max(BUNCHED_NS);
        let stall = self.stall(flight, at);
        let book = self.books.entry(flight.replica).or_default();
        let second = book.second(at);
        *(if read.is_counted { &mut second.tokens } else { &mut second.uncounted_chunks }) += batch.units;
        book.spread(stall, |second| &mut second.stalled_ns);
        book.series.last_token_ns = book.series.last_token_ns.max(Some(at));
        match before {
            Some(before) => self.gaps = (self.gaps.0 + (at - before), self.gaps.1 + batch.chunks),
            None => flight.first_was_late = is_late,
        }
        flight.tokens = Some((flight.tokens.map_or(at, |(first, _)| first), at));
        flight.chunks += batch.chunks;
        if at < self.window.start {
            return false;
        }

        let gap = before.filter(|_| flight.first_in_window.is_some()).map(|before| at - before);
        gap.into_iter().chain((1..batch.chunks).map(|_| 0)).for_each(|gap| book.record(Metric::ChunkGap, gap));
        flight.units_after_first += batch.units - if gap.is_none() { batch.first_chunk_units } else { 0 };
        flight.first_in_window.get_or_insert(at);
        book.counts.chunks += batch.chunks;
        book.counts.unstamped_chunks += if read.is_stamped { 0 } else { batch.chunks };
        if is_late {
            book.counts.late_reads += 1;
            book.counts.late_chunks += batch.chunks;
        } else {
            book.counts.bunched_chunks += batch.chunks - 1 + u64::from(gap.is_some_and(|gap| gap < BUNCHED_NS));
        }
        is_late
    }

    /// The time since the last token, if it is over a second and over ten of the stream's usual gaps.
    fn stall(&self, flight: &Flight, now: u64) -> Range<u64> {
        let Some((first, last)) = flight.tokens.filter(|(_, last)| now > last + SECOND) else { return 0..0 };
        let usual = (last - first).checked_div(flight.chunks - 1).or(self.typical_gap()).unwrap_or(SECOND / 2);
        if now - last > usual * 10 { last..now } else { 0..0 }
    }

    /// Books a request's end. One without an outcome, or that ended after the window, is unfinished.
    pub(super) fn close(&mut self, flight: &Flight, output: &Output, at: u64) {
        let outcome = output.outcome.as_ref().filter(|_| at < self.window.end);
        let at = at.min(self.window.end);
        if flight.sent >= self.window.end {
            return;
        }
        let stall = self.stall(flight, at);
        let book = self.books.entry(flight.replica).or_default();
        let first_token = flight.first_token();
        book.spread(flight.sent..at, |second| &mut second.open_ns);
        book.spread(flight.sent..first_token.unwrap_or(at), |second| &mut second.waiting_ns);
        book.spread(stall.clone(), |second| &mut second.stalled_ns);
        book.series.first_send_ns = least(book.series.first_send_ns, Some(flight.sent));
        book.series.shortest_ttft_ns = least(book.series.shortest_ttft_ns, first_token.map(|at| at - flight.sent));

        let usage = output.usage;
        let settled = usage.output.filter(|_| matches!(outcome, Some(Ok(()))));
        let tokens_a_unit = match settled {
            _ if output.is_counted => 1.0,
            Some(tokens) => {
                book.counts.settled_tokens += tokens;
                book.counts.settled_chunks += output.units;
                book.settled = (book.settled.0 + tokens, book.settled.1 + output.units);
                tokens as f64 / output.units as f64
            }
            None if book.settled.1 > 0 => book.settled.0 as f64 / book.settled.1 as f64,
            None => self.tokens_per_chunk,
        };
        let tokens = |units: u64| (units as f64 * tokens_a_unit).round() as u64;
        match outcome {
            Some(Ok(())) => book.counts.all_completed_tokens += tokens(output.units),
            Some(Err(failure)) => {
                book.counts.all_failed += 1;
                book.series.last_failure = Some(failure.clone());
            }
            None => {}
        }
        if at < self.window.start {
            return;
        }

        book.counts.silent += u64::from(!stall.is_empty());
        match outcome {
            Some(Ok(())) => book.counts.completed += 1,
            Some(Err(failure)) => return fail(book, failure),
            None => book.counts.unfinished += 1,
        }
        let Some((first, last)) = flight.tokens else {
            book.counts.unanswered += 1;
            book.counts.unanswered_ns += at - flight.sent.max(self.window.start).min(at);
            return;
        };
        book.record(Metric::Ttft, first - flight.sent);
        if let Some(answer) = output.first_answer.filter(|answer| *answer <= at) {
            book.record(Metric::FirstAnswer, answer - flight.sent);
        }
        // Hosted APIs count reasoning that they never send, and it was made before the first chunk.
        let hidden = usage.reasoning.filter(|_| output.reasoning_units == 0 && !output.is_counted).unwrap_or(0);
        let shown_a_unit = (tokens_a_unit - hidden as f64 / output.units as f64).max(tokens_a_unit.min(1.0));
        if let Some(anchor) = flight.first_in_window.filter(|_| flight.units_after_first > 0) {
            book.record(
                Metric::Tpot,
                ((last - anchor) as f64 / (flight.units_after_first as f64 * shown_a_unit)) as u64,
            );
        }
        if outcome.is_some() {
            book.record(Metric::Latency, last - flight.sent);
        }
        let counts = &mut book.counts;
        let tally = |seen: &mut u64, sum: &mut u64, value: Option<u64>| {
            *seen += u64::from(value.is_some());
            *sum = sum.saturating_add(value.unwrap_or(0));
        };
        tally(&mut counts.prompts_counted, &mut counts.prompt_tokens, usage.prompt);
        tally(&mut counts.caches_counted, &mut counts.cached_tokens, usage.cached);
        tally(&mut counts.outputs_counted, &mut counts.counted_output_tokens, settled);
        let is_off = |count: u64| count.abs_diff(self.prompt_tokens) > (self.prompt_tokens / 100).max(4);
        counts.prompts_off += u64::from(usage.prompt.is_some_and(is_off));
        counts.request_tokens += tokens(output.units);
        let reasoning = usage.reasoning.unwrap_or(tokens(output.reasoning_units)).min(tokens(output.units));
        counts.reasoning_tokens += reasoning;
        // An empty pair of tags is how some templates say that thinking is off.
        counts.reasoned += u64::from(reasoning > 4);
        if !output.is_counted && settled.is_none() {
            counts.guessed_tokens += tokens(output.units);
            counts.guessed_bytes += output.text_bytes;
        }
        counts.looped += u64::from(output.has_looped());
        counts.speculated += u64::from(usage.drafted.is_some());
        counts.late_first_tokens += u64::from(flight.first_was_late);
    }

    /// Hands over all that was booked since the last call.
    pub(super) fn take(&mut self) -> BTreeMap<u32, Series> {
        let take = |(replica, book): (&u32, &mut Book)| {
            let histograms = book.times.iter_mut().filter_map(|(metric, times)| Some((*metric as i32, times.take()?)));
            let (histograms, counts) = (histograms.collect(), Some(std::mem::take(&mut book.counts)));
            (*replica, Series { counts, histograms, ..std::mem::take(&mut book.series) })
        };
        self.books.iter_mut().map(take).collect()
    }
}

fn fail(book: &mut Book, failure: &Failure) {
    book.counts.failed += 1;
    let failures = book.series.failures.entry(failure.cause).or_default();
    failures.count += 1;
    if failures.sample.is_empty() {
        failures.sample.clone_from(&failure.message);
    }
}
