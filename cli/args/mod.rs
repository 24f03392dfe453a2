//! The command line.

mod examples;
mod help;
mod inputs;
mod mistakes;
mod other_tools;
mod predict;
mod requests;
mod results;
mod run;
mod security;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod traffic;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
pub(crate) use mistakes::without_secrets;
pub(crate) use other_tools::with_our_flag;
pub(crate) use predict::Predict;
pub(crate) use requests::Requests;
pub(crate) use results::{Compare, Export, Format, History, Plan, Printing, Report};
pub(crate) use run::{Cache, Run, Server};
pub(crate) use security::Security;
pub(crate) use traffic::Reading;

/// A distributed load generator for LLM inference servers
#[derive(Parser)]
#[command(name = "tokenswarm", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The form of the log and of progress. RUST_LOG sets the log's level, and the OTEL_*
    /// variables turn on traces
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "text",
        env = "TOKENSWARM_LOG_FORMAT",
        value_name = "FORMAT",
        help_heading = "Monitoring"
    )]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a small matrix against the built-in simulator, in under a minute
    Demo(Demo),
    /// Measure the speed matrix: prefill by context, then decode by context and concurrency. Or
    /// given rates
    Run(Box<Run>),
    /// Find the highest rate, or concurrency, that meets an SLO
    Search(Box<Run>),
    /// Send a recorded trace, on its own clock
    Replay(Box<Replay>),
    /// Start a server with each combination of flags, measure it, and rank them
    Sweep(Box<Sweep>),
    /// Show what a trace or a data set holds
    Inspect(Inspect),
    /// Print a saved result
    Report(Report),
    /// Say what changed between two results, and whether that is more than noise
    Compare(Compare),
    /// Follow many runs over time: what changed with which run, and a gate on the newest
    History(History),
    /// Measure the few cells that predictions need, in about five minutes
    Profile(Box<Run>),
    /// Predict another load from measured cells, with a range
    Predict(Box<Predict>),
    /// Work out the replicas, GPUs, power and cost for a demand
    Plan(Box<Plan>),
    /// Turn the log of a run with --log-result back into its result directory
    Unpack(Unpack),
    /// Generate load for a coordinator. An agent dials out and listens on nothing
    Agent(Agent),
    /// Make a throwaway authority and certificate for one fleet
    Credentials(Credentials),
    /// Find how many streams this machine can measure faithfully, and what is in the way of more
    Selftest(Selftest),
    /// Serve a simulated vLLM, to learn and test on
    Sim(Box<Sim>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
}

#[derive(Args)]
pub(crate) struct Demo {
    /// Where the result goes [default: a new folder in the temporary directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) output: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Replay {
    /// Mooncake, Azure, BurstGPT, or any CSV or JSONL of times and lengths
    #[arg(value_name = "TRACE", required_unless_present_any = ["resume", "config"])]
    pub(crate) file: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
pub(crate) struct Sweep {
    /// The command that serves at --url, with {NAME} for each --vary. It runs without a shell
    #[arg(long, value_name = "COMMAND", help_heading = "Sweep")]
    pub(crate) launch: String,
    /// A name and the values to try for it; may be repeated
    #[arg(long, value_name = "NAME=A,B,C", help_heading = "Sweep")]
    pub(crate) vary: Vec<String>,
    /// The most starts of one set-up, to settle the order of the leaders [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100), help_heading = "Sweep")]
    pub(crate) starts: Option<u8>,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
pub(crate) struct Inspect {
    /// A trace, a data set, or a file or folder of agents' sessions
    pub(crate) file: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args)]
pub(crate) struct Unpack {
    /// The log, or - for standard input
    pub(crate) log: PathBuf,
    /// The directory to make
    #[arg(long, value_name = "DIR")]
    pub(crate) output: PathBuf,
}

#[derive(Args)]
pub(crate) struct Agent {
    /// The coordinator's --listen address
    #[arg(
        long,
        value_name = "HOST:PORT",
        value_parser = values::host_and_port,
        required_unless_present = "stdio"
    )]
    pub(crate) join: Option<String>,
    /// Speak to the coordinator on standard input and output, as --ssh does
    #[arg(long, conflicts_with_all = ["join", "stay"])]
    pub(crate) stdio: bool,
    /// Unique within the fleet [default: the host's name and the process id]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) name: Option<String>,
    /// Load this server, in place of the coordinator's --url
    #[arg(long)]
    pub(crate) url: Option<String>,
    /// This is a GPU host: read its GPUs with nvidia-smi
    #[arg(long)]
    pub(crate) nvidia_smi: bool,
    /// Wait for the next run when one ends
    #[arg(long)]
    pub(crate) stay: bool,
    /// How long to try to join, at first and after losing the coordinator
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::time)]
    pub(crate) join_wait: Duration,
    #[command(flatten)]
    pub(crate) security: Security,
    /// Speak only to URLs under this one; may be repeated
    #[arg(long, value_name = "URL", help_heading = "Security")]
    pub(crate) allow_target: Vec<String>,
    /// Hold the API key here, so that it never travels
    #[arg(
        long,
        value_name = "KEY",
        conflicts_with = "api_key_file",
        allow_hyphen_values = true,
        help_heading = "Security"
    )]
    pub(crate) api_key: Option<String>,
    /// A file with the API key. Without either, OPENAI_API_KEY serves if the coordinator sends no
    /// key
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub(crate) api_key_file: Option<PathBuf>,
    /// Carry at most this many streams
    #[arg(long, value_name = "N", value_parser = values::streams, help_heading = "Limits")]
    pub(crate) max_streams: Option<u32>,
    /// Run at most this many load threads [default: the CPU allowance]
    #[arg(long, value_name = "N", value_parser = values::count::<1024>, help_heading = "Limits")]
    pub(crate) max_threads: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Credentials {
    /// The folder to make. Copy it to the coordinator and to each agent
    pub(crate) dir: PathBuf,
    /// How long they are valid
    #[arg(long, default_value_t = 30, value_parser = values::count::<3650>)]
    pub(crate) days: u32,
}

#[derive(Args)]
pub(crate) struct Selftest {
    /// Each stream's tok/s
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = values::count::<200>)]
    pub(crate) user_speed: u32,
    /// Try no more streams than this
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = values::streams)]
    pub(crate) max_streams: u32,
}

#[derive(Args)]
pub(crate) struct Sim {
    /// Such as 127.0.0.1:8000. Port 0 takes a free one; the URL is printed
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    pub(crate) listen: SocketAddr,
    #[command(flatten)]
    pub(crate) settings: tokenswarm_sim::Settings,
}
