//! One thread's books. It is told what happened and when, in nanoseconds since the start, and reads no clock.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Counts, Interval, Limit, Metric, Recipe, Record};

use super::book::Book;
use super::flight::Flight;
use crate::wire::density::Density;
use crate::wire::reply::{Batch, Output};

/// Chunks closer than this left the server, or a proxy, together.
const BUNCHED_NS: u64 = 200_000;
/// After an open loop's window, a first token is awaited for the window's length again, and at least this long.
const LEAST_DRAIN_NS: u64 = 10 * SECOND;

/// One read of token-bearing chunks.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub(super) batch: Batch,
    pub(super) at: u64,
    pub(super) is_counted: bool,
    pub(super) is_stamped: bool,
    /// How long the thread may have left its sockets unread.
    pub(super) lag: u64,
}

pub(super) struct Ledger {
    /// Lies at the end of time until it is known.
    pub(super) window: Range<u64>,
    /// Until a reply has ended with its usage.
    trial: Density,
    limits: Vec<Limit>,
    has_classes: bool,
    /// By replica and class.
    books: BTreeMap<(u32, u32), Book>,
    records: Option<Vec<Record>>,
    gaps: (u64, u64),
}

impl Ledger {
    pub(super) fn new(recipe: &Recipe) -> Self {
        Self {
            window: u64::MAX..u64::MAX,
            trial: match recipe.tokens_per_chunk {
                tokens if tokens > 0.0 => Density {
                    tokens,
                    hidden: recipe.hidden_tokens_per_chunk,
                },
                _ => Density::ONE,
            },
            limits: recipe.limits.clone(),
            has_classes: recipe
                .traffic
                .as_ref()
                .is_some_and(|traffic| traffic.classes.len() > 1),
            books: BTreeMap::new(),
            records: recipe.keep_records.then(Vec::new),
            gaps: (0, 0),
        }
    }

    pub(super) fn keeps_records(&self) -> bool {
        self.records.is_some()
    }

    /// The mean time between chunks so far.
    pub(super) fn typical_gap(&self) -> Option<u64> {
        self.gaps.0.checked_div(self.gaps.1)
    }

    /// An open loop measures the requests that were planned in the window, and a closed one what happens in it.
    pub(super) fn measures(&self, flight: &Flight, at: u64) -> bool {
        self.window.contains(&flight.planned.unwrap_or(at))
    }

    fn book(&mut self, flight: &Flight) -> &mut Book {
        self.books
            .entry((flight.replica, flight.asked.class))
            .or_default()
    }

    pub(super) fn connected(&mut self, replica: u32, took: u64) {
        self.books
            .entry((replica, 0))
            .or_default()
            .record(Metric::Connect, took);
    }

    /// Counts something that happened before a request went out.
    pub(super) fn count(&mut self, flight: &Flight, at: u64, add: impl FnOnce(&mut Counts)) {
        if self.measures(flight, at) {
            add(&mut self.book(flight).counts);
        }
    }

    /// The agent has got round to a planned request.
    pub(super) fn take_up(&mut self, flight: &Flight, at: u64) {
        if self.measures(flight, at) {
            self.book(flight)
                .record(Metric::SendLag, at.saturating_sub(flight.origin()));
        }
    }

    /// When to stop waiting for the first token of an open loop's request. It has missed every limit by then. One that
    /// has a token is followed to its end, or the slowest would be missing from the latencies.
    pub(super) fn give_up_at(&self, flight: &Flight) -> u64 {
        let Some(planned) = flight
            .planned
            .filter(|_| flight.tokens.is_none() && self.measures(flight, 0))
        else {
            return u64::MAX;
        };
        let patience = (self.window.end - self.window.start).max(LEAST_DRAIN_NS);
        self.limits
            .iter()
            .map(|limit| planned.saturating_add(limit.ns))
            .fold(self.window.end.saturating_add(patience), u64::max)
    }

    /// Books a read, and says whether it was late: its chunks had come apart in time, and share one stamp.
    pub(super) fn read(&mut self, flight: &mut Flight, read: &Read) -> bool {
        let (Read { batch, at, .. }, end) = (*read, self.window.end);
        if at >= end && flight.planned.is_none() {
            return false;
        }
        let before = flight.tokens.map(|(_, last)| last);
        let is_late = batch.chunks > 1 && {
            let apart = before
                .map(|before| (at - before) / batch.chunks)
                .or(self.typical_gap())
                .unwrap_or(10_000_000);
            read.lag >= ((batch.chunks - 1) * apart / 2).max(BUNCHED_NS)
        };
        match before {
            Some(before) => self.gaps = (self.gaps.0 + (at - before), self.gaps.1 + batch.chunks),
            None => flight.first_was_late = is_late,
        }
        let (stall, is_measured) = (self.stall(flight, at), self.measures(flight, at));
        let book = self.book(flight);
        let second = book.second(at, end);
        *(if read.is_counted {
            &mut second.tokens
        } else {
            &mut second.uncounted_chunks
        }) += batch.units;
        book.spread(stall, end, |second| &mut second.stalled_ns);
        book.series.last_token_ns = book.series.last_token_ns.max(Some(at));
        flight.tokens = Some((flight.tokens.map_or(at, |(first, _)| first), at));
        flight.chunks += batch.chunks;
        if !is_measured {
            return false;
        }

        let gap = before
            .filter(|_| flight.first_measured.is_some())
            .map(|before| at - before);
        gap.into_iter()
            .chain((1..batch.chunks).map(|_| 0))
            .for_each(|gap| book.record(Metric::ChunkGap, gap));
        flight.units_after_first += batch.units
            - if gap.is_none() {
                batch.first_chunk_units
            } else {
                0
            };
        flight.first_measured.get_or_insert(at);
        flight.longest_gap = flight.longest_gap.max(gap);
        book.counts.chunks += batch.chunks;
        book.counts.unstamped_chunks += if read.is_stamped { 0 } else { batch.chunks };
        if is_late {
            book.counts.late_reads += 1;
            book.counts.late_chunks += batch.chunks;
        } else {
            book.counts.bunched_chunks +=
                batch.chunks - 1 + u64::from(gap.is_some_and(|gap| gap < BUNCHED_NS));
        }
        is_late
    }

    /// The time since the last token, if it is over a second and over ten of the stream's usual gaps.
    fn stall(&self, flight: &Flight, now: u64) -> Range<u64> {
        let Some((first, last)) = flight.tokens.filter(|(_, last)| now > last + SECOND) else {
            return 0..0;
        };
        let usual = (last - first)
            .checked_div(flight.chunks - 1)
            .or(self.typical_gap())
            .unwrap_or(SECOND / 2);
        if now - last > usual * 10 {
            last..now
        } else {
            0..0
        }
    }

    /// Books a planned request that was never sent.
    pub(super) fn hold_back(&mut self, flight: &Flight, at: u64) {
        if self.measures(flight, at) {
            self.book(flight).counts.held_back += 1;
            self.conclude(flight, &Output::default(), at, true, Record::default());
        }
    }

    /// Books a request's end. One without an outcome, or that outlasted a closed loop's window, is unfinished.
    pub(super) fn close(&mut self, flight: &Flight, output: &Output, at: u64) {
        let Range { start, end } = self.window;
        let cut = if flight.planned.is_some() {
            u64::MAX
        } else {
            end
        };
        let (outcome, at) = (output.outcome.as_ref().filter(|_| at < cut), at.min(cut));
        if flight.sent >= cut {
            return;
        }
        let (stall, is_measured, usual) = (
            self.stall(flight, at),
            self.measures(flight, at.min(end - 1)),
            self.trial,
        );
        let (is_complete, failure) = (
            matches!(outcome, Some(Ok(()))),
            outcome.and_then(|outcome| outcome.as_ref().err()),
        );
        let book = self.book(flight);
        book.open_time(flight, at, stall.clone(), end);
        let settled = output.usage.output.filter(|_| is_complete);
        let density = book.density(output, settled).unwrap_or(usual);
        let tokens = |units: u64| (units as f64 * density.tokens).round() as u64;
        if is_complete {
            book.counts.all_completed_tokens += tokens(output.units);
            book.second(at, end).completed += 1;
        } else if let Some(failure) = failure {
            book.counts.all_failed += 1;
            book.series.last_failure = Some(failure.clone());
        } else {
            book.counts.all_cut += 1;
        }
        if !is_measured {
            return;
        }

        let times = match (failure, flight.tokens) {
            (Some(failure), _) => {
                book.fail(failure);
                Record::default()
            }
            (None, None) => {
                book.counts.unanswered += 1;
                book.counts.unanswered_ns += at - flight.sent.max(start).min(at);
                Record::default()
            }
            (None, Some(_)) => {
                let times = flight.times(output, density, is_complete, at);
                book.record_times(flight, &times);
                book.size(flight, output, settled, tokens);
                times
            }
        };
        book.counts.silent += u64::from(!stall.is_empty());
        book.counts.completed += u64::from(is_complete);
        book.counts.unfinished += u64::from(outcome.is_none());
        let record = Record {
            sent_ns: Some(flight.sent),
            prompt_tokens: output.usage.prompt,
            cached_tokens: output.usage.cached,
            output_tokens: tokens(output.units),
            failure: failure.cloned(),
            ..times
        };
        self.conclude(flight, output, at, failure.is_some(), record);
    }

    /// Holds a measured request against the SLO, and keeps its record.
    fn conclude(
        &mut self,
        flight: &Flight,
        output: &Output,
        at: u64,
        has_failed: bool,
        record: Record,
    ) {
        let meets = |limit| {
            flight.meets(
                limit,
                output,
                record.latency_ns.is_some(),
                at,
                record.tpot_ns,
            )
        };
        let is_lost = has_failed || at >= self.give_up_at(flight);
        let book = self
            .books
            .entry((flight.replica, flight.asked.class))
            .or_default();
        let met_slo = book.judge(
            self.limits
                .iter()
                .map(|limit| if is_lost { Some(false) } else { meets(limit) }),
            is_lost,
            record.output_tokens,
        );
        if let Some(planned) = flight.planned.filter(|_| record.failure.is_none()) {
            let second = book.second(planned, self.window.end);
            second.planned += 1;
            second.planned_wait_ns += flight.first_token().unwrap_or(at).saturating_sub(planned);
        }
        if let Some(records) = &mut self.records {
            let (
                Flight {
                    replica,
                    planned,
                    longest_gap,
                    asked,
                    ..
                },
                id,
            ) = (*flight, output.id.clone().unwrap_or_default());
            records.push(Record {
                planned_ns: planned,
                longest_gap_ns: longest_gap,
                session: asked.session,
                turn: asked.turn,
                class: asked.class,
                replica,
                met_slo,
                id,
                ..record
            });
        }
    }

    /// Hands over all that was booked since the last call.
    pub(super) fn take(&mut self) -> Interval {
        let mut interval = Interval {
            records: self
                .records
                .as_mut()
                .map(std::mem::take)
                .unwrap_or_default(),
            ..Interval::default()
        };
        for ((replica, class), book) in &mut self.books {
            let series = book.take();
            Merge::merge(interval.series.entry(*replica).or_default(), &series);
            if self.has_classes {
                Merge::merge(interval.classes.entry(*class).or_default(), &series);
            }
        }
        interval
    }
}
