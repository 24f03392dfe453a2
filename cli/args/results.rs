//! The flags of the commands that read results.

use crate::screen;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tokenswarm_common::gate::Rules;
use tokenswarm_common::slo::Slo;
use tokenswarm_report::Style;

use super::requests::Requests;
use super::traffic::Reading;
use super::values;

/// The formats that any run can be printed in.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Markdown,
    Csv,
    Json,
    Html,
}

impl Format {
    /// None for the formats that are for programs.
    pub(crate) fn style(self, details: bool) -> Option<Style> {
        match self {
            Self::Table => Some(Style::Table(screen::of_output(details))),
            Self::Markdown => Some(Style::Markdown),
            Self::Html => Some(Style::Html),
            Self::Csv | Self::Json => None,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum Export {
    #[default]
    Table,
    Markdown,
    Csv,
    Json,
    Html,
    /// The top of the page, as a picture to post
    Svg,
    /// As `vllm bench serve` saves it, a line for each cell
    Vllm,
    LlmInferenceBench,
    /// HdrHistogram's log
    Hlog,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Layout {
    #[default]
    Table,
    Markdown,
    Json,
    Html,
}

#[derive(Args)]
pub(crate) struct Printing {
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Layout,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print every section, not only the main ones
    #[arg(long)]
    details: bool,
}

impl Printing {
    /// None for JSON.
    pub(crate) fn style(&self) -> Option<Style> {
        match if self.json { Layout::Json } else { self.format } {
            Layout::Table => Some(Style::Table(screen::of_output(self.details))),
            Layout::Markdown => Some(Style::Markdown),
            Layout::Html => Some(Style::Html),
            Layout::Json => None,
        }
    }
}

#[derive(Args)]
pub(crate) struct Report {
    /// A result directory, its result.json, or the JSON of llm-inference-bench, vllm bench serve,
    /// GuideLLM or AIPerf
    pub(crate) result: PathBuf,
    /// Judge its cells by this SLO, in place of any that they ran with
    #[arg(long, value_parser = Slo::parse)]
    pub(crate) slo: Option<Slo>,
    /// Add or correct a fact in what is printed, such as gpu=H100. No file changes
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) meta: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Export,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub(crate) json: bool,
    /// Print every section, not only the main ones
    #[arg(long)]
    pub(crate) details: bool,
}

#[derive(Args)]
pub(crate) struct Compare {
    /// The result before the change, or a sweep's folder
    pub(crate) base: PathBuf,
    /// The result after it. Of several, each is held against the first
    pub(crate) new: Vec<PathBuf>,
    /// Exit with 4 unless each change is shown to be within these, such as
    /// 'throughput:-5%,ttft.p50:+10%', or on a missing cell; and with 3 on an untrusted one
    #[arg(long, value_name = "RULES", value_parser = Rules::parse)]
    pub(crate) fail_on: Option<Rules>,
    #[command(flatten)]
    pub(crate) printing: Printing,
}

#[derive(Args)]
pub(crate) struct History {
    /// Results, or folders of them
    #[arg(required = true, value_name = "DIR")]
    pub(crate) results: Vec<PathBuf>,
    /// Exit with 4 unless the newest run is shown to be within these of those before, such as
    /// 'throughput:-5%,tpot.p50:+10%'
    #[arg(long, value_name = "RULES", value_parser = Rules::parse)]
    pub(crate) fail_on: Option<Rules>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub(crate) json: bool,
    /// Give every reason of the gate's, not only the first
    #[arg(long)]
    pub(crate) details: bool,
}

#[derive(Args)]
pub(crate) struct Plan {
    /// Searches or runs at given rates, one for each set-up. For users, a search by concurrency or
    /// a matrix
    #[arg(required = true, value_name = "RESULT")]
    pub(crate) results: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) printing: Printing,
    /// 400/s, 50000tok/s, 2000users, 5000sessions, 900inputs/s, 500audio-s/s, rates of equal
    /// periods such as 10/s,50/s,20/s, or a trace's file
    #[arg(long, help_heading = "Demand")]
    pub(crate) demand: String,
    /// A trace's demand is counted in periods of this length [default: 5m, or a twelfth of a trace
    /// under an hour]
    #[arg(long, value_name = "TIME", value_parser = values::positive_time, help_heading = "Demand")]
    pub(crate) spell: Option<Duration>,
    /// With a warm matrix, each user's context
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens, help_heading = "Demand")]
    pub(crate) context: Option<u32>,
    /// And the tok/s that each is to get
    #[arg(long, value_name = "N", value_parser = values::positive::<100_000>, help_heading = "Demand")]
    pub(crate) user_speed: Option<f64>,
    /// The share of a replica's capacity to use [default: 70%, and all of it for a trace that is played]
    #[arg(long, value_name = "SHARE", value_parser = values::share, help_heading = "Demand")]
    pub(crate) utilization: Option<f64>,
    /// Replicas to add, for failures and upgrades
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Demand")]
    pub(crate) spare: u32,
    /// Still meet the demand with this many whole nodes lost
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Demand")]
    pub(crate) spare_nodes: u32,
    /// Judge the results' cells by this SLO, in place of any that they ran with
    #[arg(long, value_parser = Slo::parse, help_heading = "Demand")]
    pub(crate) slo: Option<Slo>,
    /// Where the measurements can't answer, rest on a prediction, at the safe end of its range
    #[arg(long, help_heading = "Demand")]
    pub(crate) predict: bool,
    #[command(flatten)]
    pub(crate) hardware: Hardware,
    #[command(flatten)]
    pub(crate) requests: Requests,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args)]
#[command(
    next_help_heading = "Hardware (one value for each result, or one for all that don't say)"
)]
pub(crate) struct Hardware {
    /// The replicas that were behind the measured URLs [default: the result's]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = values::count::<1_000_000>)]
    pub(crate) replicas: Vec<u32>,
    /// The GPUs of each [default: the result's]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = values::positive::<100_000>)]
    pub(crate) gpus_per_replica: Vec<f64>,
    /// The price of a GPU-hour
    #[arg(
        long,
        value_name = "PRICE",
        value_delimiter = ',',
        value_parser = values::positive::<1_000_000_000>
    )]
    pub(crate) gpu_price: Vec<f64>,
    /// A GPU's power [default: as measured]
    #[arg(long, value_name = "W", value_delimiter = ',', value_parser = values::positive::<100_000>)]
    pub(crate) gpu_watts: Vec<f64>,
    /// For all results alike
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = values::count::<1024>)]
    pub(crate) gpus_per_node: u32,
}
