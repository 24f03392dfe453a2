//! Load travels as a recipe, from which every agent makes the same requests.

use std::collections::BTreeMap;
use std::time::Duration;

use super::server::{Calibration, Density};
use crate::mix::Class;
use crate::slo::{Limit, Slo};
use crate::stages::Stages;
use crate::traffic::{Arrival, Arrivals, PromptRange, arrivals};

/// The load of one attempt at a cell. It is the same for every agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub requests: Requests,
    pub prompts: Prompts,
    /// Keep the model from stopping before `max_tokens`, where the server allows.
    pub force_length: bool,
    /// How many sessions the whole fleet sends. Outside a conversation, a session is one request.
    pub sessions: Option<u64>,
    /// No stream begins another request after this time.
    pub last_send: Option<Duration>,
    /// The load stops at this time even if no window has come.
    pub deadline: Option<Duration>,
    /// The longest wait for a request's next token.
    pub timeout: Duration,
    /// For streams that carry no counts, until one of them has ended with its usage.
    pub density: Density,
    /// The SLO's limits on each request.
    pub limits: Vec<Limit>,
    /// Some requests of the slots numbered below this get a span.
    pub traced_slots: u32,
    /// Send a record of each measured request.
    pub keep_records: bool,
    /// Cut each stream's first reply, so that a closed loop's streams end apart.
    pub staggers: bool,
    /// A smaller cap on a request's output is raised to this.
    pub least_output: u32,
    /// Every few seconds, tell what the open requests would add if the attempt stopped.
    pub checkpoints: bool,
    /// Inputs in each request for embeddings, or documents to rerank. Otherwise 1.
    pub batch_size: u32,
    /// This share of the requests hang up in the middle of their reply.
    pub abandon_share: f64,
}

/// What the requests are.
#[derive(Clone, Debug, PartialEq)]
pub enum Requests {
    /// All of one size, in a closed loop.
    Fixed(Lengths),
    Varied(Traffic),
}

/// In tokens, as the server counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lengths {
    pub prompt: u32,
    /// The beginning that all prompts have in common.
    pub shared: u32,
    pub output: u32,
}

/// Requests that differ from each other.
#[derive(Clone, Debug, PartialEq)]
pub struct Traffic {
    pub source: Source,
    /// None in a closed loop.
    pub arrivals: Option<Arrivals>,
    /// Decides the lengths and the times, but not the text.
    pub seed: u64,
    pub range: PromptRange,
    /// In sessions a second. If there are any, the arrivals' rate is only their peak.
    pub stages: Stages,
}

impl Traffic {
    /// None in a closed loop, and where each row has its own time.
    pub fn schedule(&self) -> Option<Box<dyn Iterator<Item = Arrival> + Send>> {
        match self.arrivals? {
            Arrivals::Rate {
                sessions_per_s,
                gaps,
            } if self.stages.is_empty() => {
                Some(arrivals(self.classes(), sessions_per_s, gaps, self.seed))
            }
            Arrivals::Rate { gaps, .. } => {
                Some(Arrival::in_turn(self.stages.schedule(gaps, self.seed)))
            }
            Arrivals::Recorded => None,
        }
    }

    /// Empty unless the requests come from a mix.
    pub fn classes(&self) -> &[Class] {
        match &self.source {
            Source::Mix(classes) => classes,
            Source::Rows { .. } => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Mix(Vec<Class>),
    /// A file's, which each agent fetches from the coordinator.
    Rows {
        classes: u32,
    },
}

/// What the prompts' text is made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompts {
    pub calibration: Calibration,
    /// For the models that count the text otherwise than the target's.
    pub model_calibrations: BTreeMap<String, Calibration>,
    /// Decides the common beginning and, with the slot, the rest.
    pub seed: u64,
    /// If present, the rest also depends on this and on the request's number, so that no request
    /// is sent twice.
    pub cold_salt: Option<u64>,
    /// From this lap on, each pass through a file is marked, so that no cache knows its rows.
    pub first_marked_lap: Option<u32>,
    /// Each prompt's own part begins with a code, and its end asks for that.
    pub has_codes: bool,
}

impl Prompts {
    /// For a session's model, which is empty if it is the target's.
    pub fn calibration_of(&self, model: &str) -> &Calibration {
        self.model_calibrations
            .get(model)
            .unwrap_or(&self.calibration)
    }
}

impl Recipe {
    /// These requests without end, with no SLO, traces or records.
    pub fn new(requests: Requests, prompts: Prompts, timeout: Duration) -> Self {
        Self {
            requests,
            prompts,
            force_length: true,
            sessions: None,
            last_send: None,
            deadline: None,
            timeout,
            density: Density::ONE,
            limits: Vec::new(),
            traced_slots: 0,
            keep_records: false,
            staggers: false,
            least_output: 1,
            checkpoints: false,
            batch_size: 1,
            abandon_share: 0.0,
        }
    }

    pub fn traffic(&self) -> Option<&Traffic> {
        match &self.requests {
            Requests::Fixed(_) => None,
            Requests::Varied(traffic) => Some(traffic),
        }
    }

    /// None in a closed loop.
    pub fn arrivals(&self) -> Option<Arrivals> {
        self.traffic()?.arrivals
    }

    /// Empty unless the requests come from a mix.
    pub fn classes(&self) -> &[Class] {
        self.traffic().map_or(&[], Traffic::classes)
    }

    /// By class, what its requests are held against: None for one without an SLO. Unless a class has its own,
    /// there is one entry for all.
    pub fn limits_by_class(&self) -> Vec<Option<Vec<Limit>>> {
        let own = Vec::from_iter(
            self.classes()
                .iter()
                .map(|class| class.slo.as_ref().map(Slo::limits)),
        );
        if own.iter().any(Option::is_some) {
            own
        } else {
            vec![Some(self.limits.clone())]
        }
    }

    /// Whether the requests fall in several classes, which each get their own figures.
    pub fn has_classes(&self) -> bool {
        match self.traffic().map(|traffic| &traffic.source) {
            Some(Source::Mix(classes)) => {
                classes.len() > 1 || classes.iter().any(|class| class.slo.is_some())
            }
            Some(Source::Rows { classes }) => *classes > 1,
            None => false,
        }
    }
}
