//! What a case is run against: engines, and what stands before them.

use crate::habits::{Habits, normal};
use crate::service::{IMAGE_TOKENS, Service};
use clap::Parser;
use tokenswarm_common::check::CheckId;
use tokenswarm_sim::Routing;

#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) engine: Engine,
    pub(crate) replicas: usize,
    pub(crate) front: Front,
    pub(crate) metrics: Metrics,
    pub(crate) fault: Option<Fault>,
    pub(crate) service: Service,
    pub(crate) habits: Habits,
    /// What stands in place of a `Front::Balancer`.
    pub(crate) cluster: Option<Cluster>,
}

/// A router before the replicas, whose metrics are each read apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cluster {
    pub(crate) routing: Routing,
    /// Each reply names its worker.
    pub(crate) names_workers: bool,
    /// The first worker takes this many times as long.
    pub(crate) slowness: f64,
    /// This share of the requests goes to the first worker, whatever the routing.
    pub(crate) skew: f64,
    pub(crate) prefill_workers: usize,
    /// An autoscaler adds a worker or takes one away, at this second.
    pub(crate) scaling: Option<(u64, Scaling)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scaling {
    Up,
    Down,
}

impl Cluster {
    pub(crate) fn healthy(routing: Routing) -> Self {
        Self {
            routing,
            names_workers: true,
            slowness: 1.0,
            skew: 0.0,
            prefill_workers: 0,
            scaling: None,
        }
    }

    pub(crate) fn has_list(&self) -> bool {
        self.routing != Routing::Connection
    }
}

/// The simulator's flags of the same names.
#[derive(Clone, Debug)]
pub(crate) struct Engine {
    pub(crate) step_ms: f64,
    pub(crate) step_ms_per_stream: f64,
    pub(crate) steps: &'static str,
    pub(crate) step_ms_per_k: f64,
    pub(crate) prefill_ms_per_token: f64,
    pub(crate) prefill_ms_per_token_squared: f64,
    pub(crate) prefill_chunk: u32,
    pub(crate) latency_ms: f64,
    pub(crate) compile_ms: f64,
    pub(crate) step_noise: f64,
    pub(crate) max_context: u32,
    pub(crate) kv_capacity: u32,
    pub(crate) running_limit: u32,
    pub(crate) speculate: u32,
    pub(crate) draft_share: f64,
    pub(crate) acceptance: f64,
    pub(crate) stream_interval: u32,
    pub(crate) reasoning_tokens: u32,
    pub(crate) cache: Cache,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cache {
    Off,
    Blocks(u32),
    /// Whole blocks of [`HYBRID_BLOCK`] tokens, while the metrics say 16.
    Hybrid,
    /// Prefill and decode run apart, so the usage calls every prompt cached.
    Apart(u32),
}

const HYBRID_BLOCK: u32 = 2096;
const USUAL_BLOCK: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Front {
    /// Each replica has its own URL.
    Direct,
    /// Each replica has its own URL, and the usage comes only at a reply's end.
    Gateway,
    /// One URL. A text that it has seen goes to the same replica again, and others go round in
    /// turn.
    Balancer,
    /// One URL, with waits that vary, replies that can't be forced to their length, and chunks that
    /// are sent so many at a time after the first.
    Hosted { rhythm: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Metrics {
    Live,
    /// Brought up to date only every so many seconds.
    Late(u64),
    Absent,
}

/// The simulator's faults of the same names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Silent,
    ShortPrompts,
    ShortOutput,
    StaleCache,
    ForeignTraffic,
    Stall,
    Drift,
    Cut,
    Refuse,
    Quota,
    Hang,
    Buffer,
    ReplyCache,
}

impl Fault {
    pub(crate) const ALL: [Self; 13] = [
        Self::Silent,
        Self::ShortPrompts,
        Self::ShortOutput,
        Self::StaleCache,
        Self::ForeignTraffic,
        Self::Stall,
        Self::Drift,
        Self::Cut,
        Self::Refuse,
        Self::Quota,
        Self::Hang,
        Self::Buffer,
        Self::ReplyCache,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::ShortPrompts => "short-prompts",
            Self::ShortOutput => "short-output",
            Self::StaleCache => "stale-cache",
            Self::ForeignTraffic => "foreign-traffic",
            Self::Stall => "stall",
            Self::Drift => "drift",
            Self::Cut => "cut",
            Self::Refuse => "refuse",
            Self::Quota => "quota",
            Self::Hang => "hang",
            Self::Buffer => "buffer",
            Self::ReplyCache => "reply-cache",
        }
    }

    /// The checks that name it without making the cell untrusted.
    pub(crate) fn mild_checks(self) -> &'static [CheckId] {
        match self {
            Self::Refuse => &[CheckId::Queue, CheckId::Failures],
            Self::Quota => &[CheckId::Quota, CheckId::Failures],
            Self::Cut => &[CheckId::Failures],
            Self::Buffer => &[CheckId::Buffering],
            _ => &[],
        }
    }

    /// A server that sheds load really serves less, so its figures are right as they are.
    pub(crate) fn sheds_load(self) -> bool {
        matches!(self, Self::Refuse | Self::Quota)
    }
}

impl Cache {
    pub(crate) fn block_size(self) -> u32 {
        match self {
            Self::Off => USUAL_BLOCK,
            Self::Blocks(size) | Self::Apart(size) => size,
            Self::Hybrid => HYBRID_BLOCK,
        }
    }
}

impl Engine {
    /// About 20 ms a step and 15,000 tok/s of prefill.
    pub(crate) const USUAL: Self = Self {
        step_ms: 18.0,
        step_ms_per_stream: 0.1,
        steps: "plain",
        step_ms_per_k: 0.02,
        prefill_ms_per_token: 0.065,
        prefill_ms_per_token_squared: 0.0,
        prefill_chunk: 8192,
        latency_ms: 0.0,
        compile_ms: 0.0,
        step_noise: 0.02,
        max_context: 65_536,
        kv_capacity: 1_000_000,
        running_limit: 256,
        speculate: 1,
        draft_share: 1.0,
        acceptance: 1.0,
        stream_interval: 1,
        reasoning_tokens: 0,
        cache: Cache::Blocks(USUAL_BLOCK),
    };
}

impl Deployment {
    pub(crate) fn of(engine: Engine) -> Self {
        Self {
            engine,
            replicas: 1,
            front: Front::Direct,
            metrics: Metrics::Live,
            fault: None,
            service: Service::Chat,
            habits: Habits::default(),
            cluster: None,
        }
    }

    /// The one whose figures a user wants to know.
    pub(crate) fn healthy(&self) -> Self {
        let mut healthy = self.clone();
        healthy.fault = None;
        healthy.engine.compile_ms = 0.0;
        healthy
    }

    pub(crate) fn steady(&self) -> Self {
        Self {
            habits: Habits::default(),
            ..self.clone()
        }
    }

    pub(crate) fn started_again(&self) -> Self {
        self.slowed((self.habits.between_starts * normal()).exp())
    }

    /// With everything taking this many times as long.
    pub(crate) fn slowed(&self, factor: f64) -> Self {
        let mut slowed = self.clone();
        let engine = &mut slowed.engine;
        for time in [
            &mut engine.step_ms,
            &mut engine.step_ms_per_stream,
            &mut engine.step_ms_per_k,
            &mut engine.prefill_ms_per_token,
            &mut engine.prefill_ms_per_token_squared,
            &mut engine.latency_ms,
        ] {
            *time *= factor;
        }
        slowed
    }

    pub(crate) fn urls(&self) -> usize {
        match self.front {
            Front::Direct | Front::Gateway => self.replicas,
            Front::Balancer | Front::Hosted { .. } => 1,
        }
    }

    pub(crate) fn is_hosted(&self) -> bool {
        matches!(self.front, Front::Hosted { .. })
    }

    pub(crate) fn counts_at_end(&self) -> bool {
        self.front == Front::Gateway
            || self.is_hosted()
            || matches!(
                self.service,
                Service::Responses | Service::Messages | Service::Transcriptions
            )
    }

    pub(crate) fn forces_length(&self) -> bool {
        !self.is_hosted() && self.service != Service::Messages
    }

    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    /// Of `tokenswarm sim`, for one replica.
    pub(crate) fn flags(&self) -> Vec<String> {
        let engine = &self.engine;
        let numbers = [
            ("step-ms", engine.step_ms),
            ("step-ms-per-stream", engine.step_ms_per_stream),
            ("step-ms-per-k", engine.step_ms_per_k),
            ("prefill-ms-per-token", engine.prefill_ms_per_token),
            (
                "prefill-ms-per-token-squared",
                engine.prefill_ms_per_token_squared,
            ),
            ("prefill-chunk", engine.prefill_chunk.into()),
            ("latency-ms", engine.latency_ms),
            ("compile-ms", engine.compile_ms),
            ("step-noise", engine.step_noise),
            ("max-context", engine.max_context.into()),
            ("kv-capacity", engine.kv_capacity.into()),
            ("running-limit", engine.running_limit.into()),
            ("block-size", engine.cache.block_size().into()),
            ("speculate", engine.speculate.into()),
            ("draft-share", engine.draft_share),
            ("acceptance", engine.acceptance),
            ("stream-interval", engine.stream_interval.into()),
            ("reasoning-tokens", engine.reasoning_tokens.into()),
            ("image-tokens", IMAGE_TOKENS.into()),
        ];
        let mut flags: Vec<_> = numbers
            .iter()
            .map(|(name, value)| format!("--{name}={value}"))
            .collect();

        flags.push(format!("--steps={}", engine.steps));
        flags.extend(
            self.habits
                .scheduling
                .map(|policy| format!("--scheduling={policy}")),
        );
        if let Some(after_s) = self.habits.scales_after_s {
            flags.extend([
                format!("--scale-to={}", 2 * engine.running_limit),
                format!("--scale-after-s={after_s}"),
            ]);
        }

        let mut faults = Vec::from_iter(self.fault.map(Fault::name));
        match engine.cache {
            Cache::Off => faults.push("no-cache"),
            Cache::Hybrid => faults.push("stale-block-size"),
            Cache::Apart(_) => faults.push("all-cached"),
            Cache::Blocks(_) => {}
        }
        match self.metrics {
            Metrics::Live => {}
            Metrics::Late(seconds) => flags.push(format!("--metrics-every-ms={}", seconds * 1000)),
            Metrics::Absent => faults.push("hide-metrics"),
        }
        if self.counts_at_end() {
            faults.push("usage-at-end");
        }
        flags.extend(faults.iter().map(|fault| format!("--fault={fault}")));
        flags
    }

    /// It has the plain steps of the product's model, and each replica its own URL.
    pub(crate) fn is_described(&self) -> bool {
        self.engine.steps == "plain" && matches!(self.front, Front::Direct | Front::Gateway)
    }

    pub(crate) fn settings(&self) -> tokenswarm_sim::Settings {
        tokenswarm_sim::Settings::parse_from(["sim".into()].into_iter().chain(self.flags()))
    }
}
