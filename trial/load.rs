//! What a case asks for: as flags of the binary, and as what the binary makes of them.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use tokenswarm_common::images::ImageFlags;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::result::{CacheMode, Setup, Workload};
use tokenswarm_common::sessions::PRESET;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::{
    Axis, CellSettings, Context, Experiment, File, KvCapacity, Length, Loads, Matrix, PrefillRows,
    Replay, Search, SearchRange, Sessions, Settings, Source,
};
use tokenswarm_files::{Options, Spool};

use crate::service::Service;

/// As the binary's defaults.
const IDLE_WAIT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SEARCHED_RATES: (f64, f64) = (0.001, 1e6);

#[derive(Clone, Debug)]
pub(crate) struct TrialLoad {
    pub(crate) kind: Kind,
    pub(crate) length: Length,
    pub(crate) slo: Option<String>,
    pub(crate) seed: u64,
    pub(crate) precision: Option<f64>,
    /// It is stopped early, once it has had this much of its window.
    pub(crate) stops_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// Rows at these contexts.
    Prefill(Vec<u32>),
    /// A default matrix, of these contexts and streams.
    Grid(Vec<u32>, Vec<u32>),
    /// One decode cell.
    Matrix {
        context: u32,
        max_tokens: u32,
        streams: u32,
        cache: CacheMode,
    },
    /// With a preset's name, or a mix as JSON.
    Streams(String, u32),
    Rate(String, f64, Gaps),
    /// With Poisson arrivals.
    Stages(String, Stages),
    Replay(Vec<Row>),
    Search(String, Axis),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Row {
    /// Its first tokens are those of this group's other rows. Only a plan's trace has any.
    pub(crate) group: u64,
    pub(crate) shared_tokens: u32,
    pub(crate) at_s: f64,
    pub(crate) prompt_tokens: u32,
    pub(crate) max_tokens: u32,
}

pub(crate) const DEFAULT_LENGTH: Length = Length::Timed {
    duration: None,
    warmup: None,
};

pub(crate) fn mix(text: &str) -> Mix {
    Mix::parse(text).expect("the trial's own mixes are right")
}

impl TrialLoad {
    pub(crate) fn of(kind: Kind) -> Self {
        Self {
            kind,
            length: DEFAULT_LENGTH,
            slo: None,
            seed: 0,
            precision: None,
            stops_after: None,
        }
    }

    pub(crate) fn slo(&self) -> Option<Slo> {
        self.slo
            .as_ref()
            .map(|text| Slo::parse(text).expect("the trial's own SLOs are right"))
    }

    /// How many agents' sessions it has at once, if it has those.
    pub(crate) fn sessions(&self) -> Option<u32> {
        match &self.kind {
            Kind::Streams(mix, count) if mix == PRESET => Some(*count),
            _ => None,
        }
    }

    pub(crate) fn is_warm(&self) -> bool {
        matches!(
            self.kind,
            Kind::Matrix {
                cache: CacheMode::Warm,
                ..
            }
        )
    }

    /// Its figures stand for the same load going on for hours.
    pub(crate) fn is_steady_state(&self) -> bool {
        let is_timed = matches!(self.length, Length::Timed { .. });
        is_timed
            && !self.is_warm()
            && !matches!(
                self.kind,
                Kind::Prefill(_) | Kind::Replay(_) | Kind::Stages(..)
            )
    }

    pub(crate) fn kind_name(&self) -> &'static str {
        match (&self.kind, self.length) {
            _ if self.stops_after.is_some() => "stopped early",
            _ if self.sessions().is_some() => "sessions",
            (Kind::Stages(..), _) => "stages",
            (Kind::Prefill(_), _) => "prefill rows",
            (Kind::Grid(..), _) => "matrix",
            (Kind::Replay(_), _) => "replay",
            (Kind::Search(..), _) => "search",
            (_, Length::Requests(_)) => "--requests",
            (Kind::Matrix { .. }, _) if self.is_warm() => "warm matrix",
            (Kind::Matrix { .. }, _) => "cold matrix",
            (Kind::Streams(..), _) => "mix",
            (Kind::Rate(..), _) => "rate",
        }
    }

    /// With the subcommand. A trace is written to `folder`.
    pub(crate) fn flags(&self, folder: &Path) -> Vec<String> {
        let list = |numbers: &[u32]| Vec::from_iter(numbers.iter().map(u32::to_string)).join(",");
        let mut flags: Vec<String> = match &self.kind {
            Kind::Prefill(contexts) => vec![
                "run".into(),
                format!("--prefill-contexts={}", list(contexts)),
            ],
            Kind::Grid(contexts, streams) => vec![
                "run".into(),
                format!("--contexts={}", list(contexts)),
                format!("--concurrency={}", list(streams)),
            ],
            Kind::Matrix {
                context,
                max_tokens,
                streams,
                cache,
            } => vec![
                "run".into(),
                "--no-prefill".into(),
                format!("--contexts={context}"),
                format!("--max-tokens={max_tokens}"),
                format!("--concurrency={streams}"),
                format!("--cache={}", cache.name()),
            ],
            Kind::Streams(mix, streams) => vec![
                "run".into(),
                format!("--workload={mix}"),
                format!("--concurrency={streams}"),
            ],
            Kind::Rate(mix, rate, gaps) => {
                vec![
                    "run".into(),
                    format!("--workload={mix}"),
                    format!("--rate={rate}"),
                    format!("--arrival={gaps}"),
                ]
            }
            Kind::Stages(mix, stages) => vec![
                "run".into(),
                format!("--workload={mix}"),
                format!("--stages={stages}"),
            ],
            Kind::Replay(rows) => vec![
                "replay".into(),
                write_trace(rows, folder).display().to_string(),
            ],
            Kind::Search(mix, Axis::Rate) => vec!["search".into(), format!("--workload={mix}")],
            Kind::Search(mix, Axis::Streams) => vec![
                "search".into(),
                format!("--workload={mix}"),
                "--concurrency=1".into(),
            ],
        };
        match self.length {
            Length::Requests(count) => flags.push(format!("--requests={count}")),
            Length::Timed { duration, warmup } => {
                flags.extend(duration.map(|time| format!("--duration={}s", time.as_secs())));
                flags.extend(warmup.map(|time| format!("--warmup={}s", time.as_secs())));
            }
        }
        flags.extend(self.slo.iter().map(|slo| format!("--slo={slo}")));
        flags.extend(
            self.precision
                .map(|share| format!("--precision={}%", 100.0 * share)),
        );
        flags.push(format!("--seed={}", self.seed));
        flags
    }

    pub(crate) fn experiment(&self, folder: &Path) -> Experiment {
        let source = |text: &String| match text.as_str() {
            PRESET => Source::Sessions(Sessions {
                name: PRESET.into(),
                recording: None,
                longest_pause: LONGEST_PAUSE,
            }),
            _ => Source::Mix(mix(text)),
        };
        match &self.kind {
            Kind::Prefill(contexts) => Experiment::Matrix(Matrix {
                prefill: PrefillRows::At(contexts.iter().copied().map(Context::Tokens).collect()),
                concurrency: vec![1],
            }),
            Kind::Grid(_, streams) => Experiment::Matrix(Matrix {
                prefill: PrefillRows::Usual,
                concurrency: streams.clone(),
            }),
            Kind::Matrix { streams, .. } => Experiment::Matrix(Matrix {
                prefill: PrefillRows::None,
                concurrency: vec![*streams],
            }),
            Kind::Streams(mix, streams) => Experiment::Cells {
                source: source(mix),
                loads: Loads::Streams(vec![*streams]),
            },
            Kind::Rate(mix, rate, _) => Experiment::Cells {
                source: source(mix),
                loads: Loads::Rates(vec![*rate]),
            },
            Kind::Stages(mix, stages) => Experiment::Cells {
                source: source(mix),
                loads: Loads::Stages(stages.clone()),
            },
            Kind::Replay(rows) => {
                let (rows, summary) =
                    Spool::load(&write_trace(rows, folder), &Options::default(), folder)
                        .expect("the trial's own traces are right");
                Experiment::Replay {
                    file: File {
                        name: "trace.csv".into(),
                        rows,
                        summary: summary.into(),
                    },
                    replay: Replay {
                        speed: 1.0,
                        from: Duration::ZERO,
                        to: Duration::MAX,
                        spreads: false,
                    },
                }
            }
            Kind::Search(mix, axis) => Experiment::Search(Search {
                source: source(mix),
                range: SearchRange {
                    axis: *axis,
                    first: 1.0,
                    least: if *axis == Axis::Rate {
                        SEARCHED_RATES.0
                    } else {
                        1.0
                    },
                    most: SEARCHED_RATES.1,
                },
                slo: self.slo().expect("a search has an SLO"),
                class: None,
            }),
        }
    }

    pub(crate) fn settings(&self, service: Service) -> Settings {
        let mut cells = CellSettings {
            length: self.length,
            slo: self.slo(),
            precision: self.precision,
            cache: CacheMode::Cold,
            batch_sizes: Vec::from_iter(service.batch_size()),
            images: ImageFlags {
                count: (service == Service::Images).then_some(1),
                ..ImageFlags::default()
            },
            ..CellSettings::default()
        };
        match self.kind {
            Kind::Matrix {
                context,
                max_tokens,
                cache,
                ..
            } => {
                cells.contexts = vec![Context::Tokens(context)];
                cells.max_tokens = Some(max_tokens);
                cells.cache = cache;
            }
            Kind::Grid(ref contexts, _) => {
                cells.contexts = contexts.iter().copied().map(Context::Tokens).collect();
                cells.cache = CacheMode::Warm;
            }
            // Its one decode cell is too long to be run.
            Kind::Prefill(_) => cells.contexts = vec![Context::Tokens(1 << 24)],
            Kind::Rate(_, _, gaps) => cells.gaps = gaps,
            Kind::Streams(..) | Kind::Stages(..) | Kind::Replay(_) | Kind::Search(..) => {}
        }
        let mut workload = Workload {
            seed: self.seed,
            salt: fastrand::u32(..),
            ..Workload::default()
        };
        if matches!(self.kind, Kind::Search(..)) {
            workload.asked.insert("search".into(), true.into());
        }
        Settings {
            urls: Vec::new(),
            target: service.target(),
            key_file: None,
            cells,
            text: None,
            version: None,
            max_context: None,
            kv_capacity: KvCapacity::AskServer,
            reads_metrics: true,
            gpu_urls: Vec::new(),
            gpu_ids: Vec::new(),
            workload,
            setup: Setup::default(),
            agents: 1,
            agent_wait: Duration::ZERO,
            wait_ready: None,
            idle_wait: IDLE_WAIT,
            traced_streams: 0,
            saves_requests: false,
            dry_run: false,
        }
    }
}

fn write_trace(rows: &[Row], folder: &Path) -> std::path::PathBuf {
    let mut text = String::from("timestamp,input_tokens,output_tokens\n");
    for row in rows {
        let _ = writeln!(
            text,
            "{:.6},{},{}",
            row.at_s, row.prompt_tokens, row.max_tokens
        );
    }
    let path = folder.join("trace.csv");
    std::fs::write(&path, text).expect("a temporary folder can be written to");
    path
}
