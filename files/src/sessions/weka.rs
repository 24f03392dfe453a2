//! Weka's traces, in kv-cache-tester's dialect and in SemiAnalysis's. A row is a session.

use serde::Deserialize;

use super::overlap::{Span, Streams};
use super::recorder::{Call, Recorder};
use super::rows::{BlockId, File, Number, Tokens, each_json_row};

const USUAL_BLOCK_TOKENS: u32 = 64;
/// Times may be rounded to the second.
const SLACK_S: f64 = 1.0;

const KV_CACHE_TESTER: &str = "kv-cache-tester's dialect: a sub-agent's times count from its own start, and its \
     marker is at its end";
const SEMIANALYSIS: &str =
    "SemiAnalysis's dialect: all times are the session's, and a sub-agent's marker is at its start";

#[derive(Deserialize)]
struct Trace {
    block_size: Option<Tokens>,
    hash_id_scope: Option<String>,
    requests: Vec<Entry>,
}

/// A request, or a sub-agent's marker.
#[derive(Deserialize)]
struct Entry {
    t: Number,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(rename = "in")]
    input: Option<Tokens>,
    out: Option<Tokens>,
    hash_ids: Option<Vec<BlockId>>,
    api_time: Option<Number>,
    think_time: Option<Number>,
    status: Option<String>,
    duration_ms: Option<Number>,
    requests: Option<Vec<Entry>>,
}

impl Entry {
    fn is_marker(&self) -> bool {
        self.kind.as_deref() == Some("subagent")
    }

    fn inner(&self) -> &[Self] {
        self.requests.as_deref().unwrap_or_default()
    }

    fn span(&self, origin: f64) -> Span {
        let start = origin + self.t.0;
        Span {
            start,
            end: start + self.api_time.map_or(0.0, |time| time.0),
        }
    }
}

pub(super) fn read(files: &[File], recorder: &mut Recorder) -> Result<(), String> {
    each_json_row(files, |trace: Trace, _| {
        recorder.begin_session();
        if trace.hash_id_scope.as_deref() != Some("global") {
            recorder.forget_ids();
        }
        let block_tokens = trace
            .block_size
            .map_or(USUAL_BLOCK_TOKENS, |tokens| tokens.0);
        if block_tokens == 0 {
            return Err("its block_size is 0".into());
        }

        let has_one_clock = has_one_clock(&trace.requests, block_tokens);
        if has_one_clock || trace.requests.iter().any(Entry::is_marker) {
            recorder.summary.readings.insert(if has_one_clock {
                SEMIANALYSIS
            } else {
                KV_CACHE_TESTER
            });
        }
        let mut session = Session {
            recorder,
            block_tokens,
            has_one_clock,
            parallel: Streams::new(SLACK_S),
            streams: 0,
        };
        session.stream(trace.requests, Stream::default()).map(drop)
    })
}

/// Whether it is in SemiAnalysis's dialect.
fn has_one_clock(entries: &[Entry], block_tokens: u32) -> bool {
    let markers = || {
        entries
            .iter()
            .filter(|entry| entry.is_marker())
            .filter_map(|marker| Some((marker.t.0, marker.inner().first()?.t.0)))
    };
    if markers().next().is_some() {
        return markers().all(|(marker, first)| first >= marker - SLACK_S);
    }

    let overlaps = entries
        .windows(2)
        .any(|pair| pair[1].t.0 + SLACK_S < pair[0].span(0.0).end);
    let names_every_block = |entry: &Entry| {
        entry.hash_ids.as_ref().map_or(0, Vec::len) as u32
            >= entry
                .input
                .map_or(0, |tokens| tokens.0.div_ceil(block_tokens))
    };
    overlaps && entries.iter().all(names_every_block)
}

/// A request that has been added, and when it ended on the session's clock.
#[derive(Clone, Copy)]
struct Ended {
    step: u32,
    span: Span,
}

/// The agent, or a sub-agent.
#[derive(Default)]
struct Stream {
    number: u32,
    /// Its times count from here.
    origin: f64,
    /// The request that began it.
    fork: Option<Ended>,
    requests: Vec<Ended>,
    /// The last request of each sub-agent that it has yet to wait for, with that sub-agent's end.
    unjoined: Vec<Ended>,
}

struct Session<'a> {
    recorder: &'a mut Recorder,
    block_tokens: u32,
    has_one_clock: bool,
    parallel: Streams,
    streams: u32,
}

impl Session<'_> {
    /// Gives its last request.
    fn stream(&mut self, entries: Vec<Entry>, mut stream: Stream) -> Result<Option<Ended>, String> {
        for (number, entry) in (1..).zip(entries) {
            if entry.is_marker() {
                self.sub_agent(entry, &mut stream)
                    .map_err(|cause| format!("entry {number}, a sub-agent: {cause}"))?;
            } else {
                self.request(entry, &mut stream)
                    .map_err(|cause| format!("entry {number}: {cause}"))?;
            }
        }
        Ok(stream.requests.last().copied())
    }

    fn sub_agent(&mut self, marker: Entry, parent: &mut Stream) -> Result<(), String> {
        let duration_s = marker.duration_ms.map(|millis| millis.0 / 1000.0);
        if duration_s.is_some_and(|seconds| seconds < 0.0) {
            return Err("its duration is negative".into());
        }
        let is_background = marker.status.as_deref() == Some("async_launched");
        let marks_its_end = !self.has_one_clock && !is_background;
        let start =
            parent.origin + marker.t.0 - duration_s.filter(|_| marks_its_end).unwrap_or(0.0);

        self.streams += 1;
        let before = parent
            .requests
            .iter()
            .rfind(|request| request.span.start <= start + SLACK_S);
        let stream = Stream {
            number: self.streams,
            origin: if self.has_one_clock { 0.0 } else { start },
            fork: before.or(parent.requests.first()).copied().or(parent.fork),
            ..Stream::default()
        };
        let last = self.stream(marker.requests.unwrap_or_default(), stream)?;
        if let Some(mut last) = last
            && !is_background
        {
            if let Some(duration_s) = duration_s {
                last.span.end = start + duration_s;
            }
            parent.unjoined.push(last);
        }
        Ok(())
    }

    fn request(&mut self, entry: Entry, stream: &mut Stream) -> Result<(), String> {
        let span = entry.span(stream.origin);
        let prompt_tokens = entry.input.ok_or("it has no \"in\"")?.0;
        let think_s = entry.think_time.map(|time| time.0);
        let shared = self.recorder.share_ids(
            stream.number,
            BlockId::all(entry.hash_ids),
            self.block_tokens,
            prompt_tokens,
        );
        let mut call = Call {
            prompt_tokens,
            output_tokens: entry.out.unwrap_or_default().0,
            shared,
            stream: stream.number,
            ..Call::default()
        };

        let previous = stream.requests.last().copied();
        let mut since = span.start;
        if self.has_one_clock && stream.number == 0 {
            since = self
                .parallel
                .place(&mut call, span, self.recorder, self.streams + 1);
            self.streams = self.streams.max(call.stream);
        } else if let Some(before) = previous.or(stream.fork) {
            call.waits_for.push(before.step);
            since = before.span.end;
        } else if stream.number > 0 {
            since = 0.0;
        }

        let is_joined = |last: &mut Ended| {
            call.stream == stream.number
                && (!self.has_one_clock || last.span.end <= span.start + SLACK_S)
        };
        let joined: Vec<_> = stream.unjoined.extract_if(.., is_joined).collect();
        for last in &joined {
            call.waits_for.push(last.step);
            since = since.max(last.span.end);
        }

        // A recorded pause holds the run of any sub-agents, or counts from another stream's
        // request.
        let is_own_pause =
            previous.is_some() && joined.is_empty() && (!self.has_one_clock || self.streams == 0);
        call.pause_s = match think_s {
            Some(think_s) if is_own_pause || think_s < 0.0 && !self.has_one_clock => think_s,
            _ => (span.start - since).max(0.0),
        };

        let is_own = call.stream == stream.number;
        let step = self.recorder.add(call)?;
        if is_own {
            stream.requests.push(Ended { step, span });
        }
        Ok(())
    }
}
