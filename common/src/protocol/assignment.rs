//! One agent's share of an attempt, and its way to and from the protocol's `Recipe`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokenswarm_proto::v1::{self, Slot, TextOffer};

use super::problem::Problem;
use super::recipe::{Lengths, Prompts, Recipe, Requests, Source, Traffic};
use super::server::Density;
use super::target::Target;
use super::zero::{nanos_or_zero, time_unless_zero, unless_zero};
use crate::distribution::Distribution;
use crate::metric::{LimitedTime, Metric};
use crate::mix::Class;
use crate::slo::{Limit, Slo};
use crate::stages::{Stage, Stages};
use crate::traffic::{Arrivals, Gaps, PromptRange};
use crate::units::nanos;

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// Never used twice by one coordinator.
    pub attempt: u64,
    pub recipe: Recipe,
    pub slots: Vec<Slot>,
    /// The number of slots in the whole fleet, at least 1. Session n belongs to slot n mod this.
    pub fleet_slots: u32,
    /// By replica number. There is one for each replica that a slot names.
    pub targets: BTreeMap<u32, Target>,
    /// What the agent shows to get its rows, if the requests are a file's.
    pub rows_ticket: Option<u64>,
    /// None if the prompts' text is made up.
    pub text: Option<TextOffer>,
}

impl From<Assignment> for v1::Recipe {
    fn from(assignment: Assignment) -> Self {
        let recipe = assignment.recipe;
        let (lengths, traffic) = match recipe.requests {
            Requests::Fixed(lengths) => (lengths, None),
            Requests::Varied(traffic) => (
                Lengths::default(),
                Some(encode_traffic(traffic, assignment.rows_ticket)),
            ),
        };
        let limit = |limit: Limit| v1::Limit {
            metric: limit.time.metric().code(),
            ns: limit.ns,
        };
        Self {
            attempt: assignment.attempt,
            slots: assignment.slots,
            fleet_slots: assignment.fleet_slots,
            targets: assignment
                .targets
                .into_iter()
                .map(|(replica, target)| (replica, target.into()))
                .collect(),
            prompts: Some(v1::Prompts {
                calibration: Some(recipe.prompts.calibration.into()),
                model_calibrations: recipe
                    .prompts
                    .model_calibrations
                    .into_iter()
                    .map(|(model, calibration)| (model, calibration.into()))
                    .collect(),
                tokens: lengths.prompt,
                shared_tokens: lengths.shared,
                seed: recipe.prompts.seed,
                cold_salt: recipe.prompts.cold_salt,
                first_marked_lap: recipe.prompts.first_marked_lap,
                has_codes: recipe.prompts.has_codes,
            }),
            max_tokens: lengths.output,
            traffic,
            force_length: recipe.force_length,
            sessions: recipe.sessions.unwrap_or(0),
            last_send_ns: recipe.last_send.map(nanos),
            deadline_ns: nanos_or_zero(recipe.deadline),
            timeout_ns: nanos(recipe.timeout),
            tokens_per_chunk: recipe.density.tokens,
            hidden_tokens_per_chunk: recipe.density.hidden,
            limits: recipe.limits.into_iter().map(limit).collect(),
            traced_slots: recipe.traced_slots,
            keep_records: recipe.keep_records,
            stagger: recipe.staggers,
            least_output: recipe.least_output,
            checkpoints: recipe.checkpoints,
            batch_size: recipe.batch_size,
            abandon_share: recipe.abandon_share,
            text: assignment.text,
        }
    }
}

impl TryFrom<v1::Recipe> for Assignment {
    type Error = Problem;

    fn try_from(message: v1::Recipe) -> Result<Self, Problem> {
        if message
            .slots
            .iter()
            .any(|slot| !message.targets.contains_key(&slot.replica))
        {
            return Err(Problem::agent("the recipe is not whole"));
        }
        let mut targets = BTreeMap::new();
        for (replica, target) in message.targets {
            targets.insert(replica, target.try_into()?);
        }

        let prompts = message.prompts.unwrap_or_default();
        let rows_ticket = message
            .traffic
            .as_ref()
            .and_then(|traffic| unless_zero(traffic.rows_ticket));
        let requests = match message.traffic {
            Some(traffic) => Requests::Varied(decode_traffic(traffic)),
            None => Requests::Fixed(Lengths {
                prompt: prompts.tokens,
                shared: prompts.shared_tokens,
                output: message.max_tokens,
            }),
        };
        let density = Density {
            tokens: message.tokens_per_chunk,
            hidden: message.hidden_tokens_per_chunk,
        };
        let recipe = Recipe {
            requests,
            prompts: Prompts {
                calibration: prompts.calibration.unwrap_or_default().into(),
                model_calibrations: prompts
                    .model_calibrations
                    .into_iter()
                    .map(|(model, calibration)| (model, calibration.into()))
                    .collect(),
                seed: prompts.seed,
                cold_salt: prompts.cold_salt,
                first_marked_lap: prompts.first_marked_lap,
                has_codes: prompts.has_codes,
            },
            force_length: message.force_length,
            sessions: unless_zero(message.sessions),
            last_send: message.last_send_ns.map(Duration::from_nanos),
            deadline: time_unless_zero(message.deadline_ns),
            timeout: Duration::from_nanos(message.timeout_ns),
            density,
            limits: message
                .limits
                .iter()
                .map(decode_limit)
                .collect::<Result<_, _>>()?,
            traced_slots: message.traced_slots,
            keep_records: message.keep_records,
            staggers: message.stagger,
            least_output: message.least_output,
            checkpoints: message.checkpoints,
            batch_size: message.batch_size,
            abandon_share: message.abandon_share,
        };

        Ok(Self {
            attempt: message.attempt,
            recipe,
            slots: message.slots,
            fleet_slots: message.fleet_slots,
            targets,
            rows_ticket,
            text: message.text,
        })
    }
}

fn decode_limit(limit: &v1::Limit) -> Result<Limit, Problem> {
    let time = Metric::from_code(limit.metric).and_then(LimitedTime::of);
    Ok(Limit {
        time: time.ok_or_else(|| Problem::unreadable("a limit of the SLO"))?,
        ns: limit.ns,
    })
}

fn encode_traffic(traffic: Traffic, rows_ticket: Option<u64>) -> v1::Traffic {
    let (classes, row_classes) = match traffic.source {
        Source::Mix(classes) => (classes.into_iter().map(encode_class).collect(), 0),
        Source::Rows { classes } => (Vec::new(), classes),
    };
    let arrivals = traffic.arrivals.map(|arrivals| match arrivals {
        Arrivals::Rate {
            sessions_per_s,
            gaps,
        } => v1::Arrivals {
            sessions_per_s,
            gamma_shape: gaps.shape().unwrap_or(0.0),
        },
        Arrivals::Recorded => v1::Arrivals::default(),
    });
    let stage = |stage: Stage| v1::Stage {
        length_s: stage.length_s,
        sessions_per_s: stage.rate,
    };
    v1::Traffic {
        classes,
        row_classes,
        stages: traffic.stages.0.into_iter().map(stage).collect(),
        rows_ticket: rows_ticket.unwrap_or(0),
        arrivals,
        seed: traffic.seed,
        least_tokens: traffic.range.least,
        most_tokens: traffic.range.most.unwrap_or(0),
    }
}

fn decode_traffic(traffic: v1::Traffic) -> Traffic {
    let source = if traffic.rows_ticket == 0 {
        Source::Mix(traffic.classes.into_iter().map(decode_class).collect())
    } else {
        Source::Rows {
            classes: traffic.row_classes,
        }
    };
    let arrivals = traffic
        .arrivals
        .map(|arrivals| match unless_zero(arrivals.sessions_per_s) {
            Some(sessions_per_s) => Arrivals::Rate {
                sessions_per_s,
                gaps: unless_zero(arrivals.gamma_shape).map_or(Gaps::Constant, Gaps::Gamma),
            },
            None => Arrivals::Recorded,
        });
    let stage = |stage: v1::Stage| Stage {
        length_s: stage.length_s,
        rate: stage.sessions_per_s,
    };
    Traffic {
        source,
        arrivals,
        stages: Stages(traffic.stages.into_iter().map(stage).collect()),
        seed: traffic.seed,
        range: PromptRange {
            least: traffic.least_tokens,
            most: unless_zero(traffic.most_tokens),
        },
    }
}

fn encode_class(class: Class) -> v1::Class {
    v1::Class {
        name: class.name,
        weight: class.weight,
        prompt: Some(encode_distribution(class.prompt)),
        output: Some(encode_distribution(class.output)),
        follow_up: Some(encode_distribution(class.follow_up)),
        turns: Some(encode_distribution(class.turns)),
        think: class.think.map(encode_distribution),
        prefix_tokens: class.prefix_tokens,
        prefix_share: class.prefix_share,
        images: Some(class.images.into()),
        groups: class.groups,
        models: class.models,
        rate: class.rate,
        slo: class.slo.map(|slo| slo.to_string()).unwrap_or_default(),
    }
}

fn decode_class(class: v1::Class) -> Class {
    let required = |distribution: Option<_>| decode_distribution(distribution.unwrap_or_default());
    Class {
        name: class.name,
        weight: class.weight,
        prompt: required(class.prompt),
        output: required(class.output),
        follow_up: required(class.follow_up),
        turns: required(class.turns),
        think: class.think.map(decode_distribution),
        prefix_tokens: class.prefix_tokens,
        prefix_share: class.prefix_share,
        groups: class.groups,
        images: class.images.map(Into::into).unwrap_or_default(),
        models: class.models,
        rate: class.rate,
        slo: Slo::parse(&class.slo).ok(),
    }
}

fn encode_distribution(distribution: Distribution) -> v1::Distribution {
    let (shape, mean, spread) = match distribution {
        Distribution::Fixed(value) => (v1::Shape::Unspecified, value, 0.0),
        Distribution::Uniform { mean, half_width } => (v1::Shape::Uniform, mean, half_width),
        Distribution::Normal { mean, deviation } => (v1::Shape::Normal, mean, deviation),
        Distribution::Lognormal { mean, deviation } => (v1::Shape::Lognormal, mean, deviation),
        Distribution::Exponential { mean } => (v1::Shape::Exponential, mean, mean),
    };
    v1::Distribution {
        shape: shape.into(),
        mean,
        spread,
    }
}

fn decode_distribution(distribution: v1::Distribution) -> Distribution {
    let v1::Distribution { mean, spread, .. } = distribution;
    match distribution.shape() {
        v1::Shape::Unspecified => Distribution::Fixed(mean),
        v1::Shape::Uniform => Distribution::Uniform {
            mean,
            half_width: spread,
        },
        v1::Shape::Normal => Distribution::Normal {
            mean,
            deviation: spread,
        },
        v1::Shape::Lognormal => Distribution::Lognormal {
            mean,
            deviation: spread,
        },
        v1::Shape::Exponential => Distribution::Exponential { mean },
    }
}
