//! Who waits for whom, where a recording has only its requests' times and marks no forks.

use super::recorder::{Call, Recorder};

/// A request's time on its session's clock, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: f64,
    pub(super) end: f64,
}

/// The latest request of a stream.
#[derive(Clone, Copy)]
struct Tail {
    step: u32,
    stream: u32,
    end: f64,
    is_joined: bool,
}

/// One session's streams. The first is the agent's own.
pub(super) struct Streams {
    tails: Vec<Tail>,
    /// For each step so far, its place among the tails. None for a step that isn't ours.
    places: Vec<Option<usize>>,
    /// A request may seem to begin this long before the one that it follows has ended.
    slack_s: f64,
    /// The request that the agent's latest followed. Those that run beside that one follow it too.
    fork: Option<Tail>,
    /// When the first request began.
    origin: Option<f64>,
}

impl Streams {
    pub(super) fn new(slack_s: f64) -> Self {
        Self {
            tails: Vec::new(),
            places: Vec::new(),
            slack_s,
            fork: None,
            origin: None,
        }
    }

    /// Gives a call its stream, its waits and its pause. It must be the next that is added, and the
    /// calls must come by their starts.
    ///
    /// It follows the request that its prompt grows from, or else the agent's latest. If that is
    /// still running, it begins a sub-agent. The agent also waits for the sub-agents that had ended
    /// by then. Returns the time from which its pause counts.
    pub(super) fn place(
        &mut self,
        call: &mut Call,
        span: Span,
        recorder: &Recorder,
        new_stream: u32,
    ) -> f64 {
        let step = recorder.next_step();
        let has_ended = |tail: &Tail| tail.end <= span.start + self.slack_s;
        let grown = recorder
            .grows_from(call.shared)
            .and_then(|step| *self.places.get(step as usize)?);
        let followed = grown
            .into_iter()
            .chain([0])
            .find(|place| self.tails.get(*place).is_some_and(has_ended));

        let mut awaited: Vec<usize> = followed.into_iter().collect();
        let ended = (0..self.tails.len()).filter(|place| has_ended(&self.tails[*place]));
        match followed {
            Some(0) if grown.is_none() || self.tails.iter().skip(1).all(has_ended) => {
                awaited.extend(ended.filter(|place| !self.tails[*place].is_joined))
            }
            _ => {}
        }
        let mut since = awaited
            .iter()
            .map(|place| self.tails[*place].end)
            .reduce(f64::max);
        call.waits_for = awaited
            .iter()
            .map(|place| self.tails[*place].step)
            .collect();
        if followed.is_none()
            && let Some(before) = self.fork
        {
            call.waits_for.push(before.step);
            since = Some(before.end);
        }
        if followed == Some(0) {
            self.fork = Some(self.tails[0]);
            for place in awaited {
                self.tails[place].is_joined = true;
            }
        }

        let place = followed.unwrap_or(self.tails.len());
        call.stream = match self.tails.get(place) {
            Some(tail) => tail.stream,
            None if place == 0 => 0,
            None => new_stream,
        };
        let tail = Tail {
            step,
            stream: call.stream,
            end: span.end,
            is_joined: false,
        };
        if place < self.tails.len() {
            self.tails[place] = tail;
        } else {
            self.tails.push(tail);
        }
        self.places.resize(step as usize, None);
        self.places.push(Some(place));

        let since = since.unwrap_or(*self.origin.get_or_insert(span.start));
        call.pause_s = (span.start - since).max(0.0);
        since
    }
}
