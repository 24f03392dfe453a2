//! The flags of `run`, which are also the keys of its config file.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, ValueEnum};
use tokenswarm_common::api::Api;
use tokenswarm_coordinator::{Context, KvCapacity, Prefix};

use super::inputs::Inputs;
use super::results::Format;
use super::security::Security;
use super::traffic::{Reading, Traffic};
use super::values::{self, Warmup};

#[derive(Parser)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) server: Server,
    #[command(flatten)]
    pub(crate) cells: Cells,
    #[command(flatten)]
    pub(crate) traffic: Traffic,
    #[command(flatten)]
    pub(crate) text: super::text::Text,
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    #[command(flatten)]
    pub(crate) reading: Reading,
    #[command(flatten)]
    pub(crate) fleet: Fleet,
    #[command(flatten)]
    pub(crate) security: Security,
    #[command(flatten)]
    pub(crate) results: Results,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Cache {
    Warm,
    Cold,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct Server {
    /// The server, with or without scheme and /v1, or its whole route; repeat it for several
    /// replicas
    #[arg(long)]
    pub(crate) url: Vec<String>,
    /// The model to ask for [default: the served one]
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// The API key [default: OPENAI_API_KEY]
    #[arg(
        long,
        value_name = "KEY",
        conflicts_with = "api_key_file",
        allow_hyphen_values = true
    )]
    pub(crate) api_key: Option<String>,
    /// A file that holds the API key
    #[arg(long, value_name = "FILE")]
    pub(crate) api_key_file: Option<PathBuf>,
    /// A header for every request; may be repeated. Its value is treated as a secret
    #[arg(long, value_name = "NAME: VALUE")]
    pub(crate) header: Vec<String>,
    /// Certificates to trust beside the system's
    #[arg(long, value_name = "PEM")]
    pub(crate) ca_cert: Option<PathBuf>,
    /// A certificate to show to a server that asks for one
    #[arg(long, value_name = "FILE")]
    pub(crate) client_cert: Option<PathBuf>,
    /// Its private key [default: in the same file]
    #[arg(long, value_name = "FILE")]
    pub(crate) client_key: Option<PathBuf>,
    /// An HTTP proxy for all requests, as http://HOST:PORT or http://NAME:PASSWORD@HOST:PORT. Proxy
    /// variables are ignored
    #[arg(long, value_name = "URL")]
    pub(crate) proxy: Option<String>,
    /// The API to measure
    #[arg(long, default_value = "chat", value_parser = values::api())]
    pub(crate) endpoint: Api,
    /// Ask for whole replies. There is then no TTFT and no TPOT
    #[arg(long)]
    pub(crate) no_stream: bool,
    /// The kind of server [default: found out]
    #[arg(long, value_parser = PossibleValuesParser::new(tokenswarm_agent::engine_names()))]
    pub(crate) engine: Option<String>,
    /// Its version, for the report [default: found out]
    #[arg(long, value_name = "VERSION")]
    pub(crate) engine_version: Option<String>,
    /// The model's limit on prompt and output together [default: found out]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub(crate) max_context: Option<u32>,
    /// The KV cache behind each URL; `none` skips no cell [default: found out]
    #[arg(long, value_name = "TOKENS", value_parser = values::capacity)]
    pub(crate) kv_capacity: Option<KvCapacity>,
    /// Metrics of the workers behind a gateway; may be repeated, and every address of a name is
    /// read. `none` reads none
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub(crate) metrics_url: Vec<String>,
    /// Like --metrics-url, for workers that only prefill
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub(crate) prefill_metrics_url: Vec<String>,
    /// Also read the metrics at the addresses that the router lists. They get no key
    #[arg(long)]
    pub(crate) discover_workers: bool,
    /// The reply's header that names its worker [default: those of known routers]
    #[arg(long, value_name = "NAME", value_parser = values::header_name)]
    pub(crate) worker_header: Option<String>,
    /// How long to wait for a server that is loading [default: not at all; 2m for one that is lost
    /// during the run]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub(crate) wait_ready: Option<Duration>,
    /// How long to wait between cells for the server to be idle
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::time)]
    pub(crate) idle_wait: Duration,
    /// Replace a connection of this age between requests, so that a balancer can move it
    #[arg(long, value_name = "TIME", value_parser = values::positive_time)]
    pub(crate) connection_max_age: Option<Duration>,
    /// Send a stable id for each stream in this header
    #[arg(long, value_name = "NAME", value_parser = values::header_name)]
    pub(crate) session_header: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Cells")]
pub(crate) struct Cells {
    /// Prompt tokens as the server counts them: 512,8k,max [default: doubling from 8k to max; less
    /// for a small model]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = values::context)]
    pub(crate) contexts: Vec<Context>,
    /// Contexts of the prefill rows [default: the contexts; with the default ones, also the
    /// model's limit]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = values::context)]
    pub(crate) prefill_contexts: Vec<Context>,
    /// Leave out the prefill rows
    #[arg(long, conflicts_with = "prefill_contexts")]
    pub(crate) no_prefill: bool,
    /// Streams in all, over all agents [default: 1,2,4,8,16,32,64,128, up to the server's limit]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = values::streams)]
    pub(crate) concurrency: Vec<u32>,
    /// Output tokens a request [default: 4096, or less for a small model; with a workload or a
    /// file, their own]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub(crate) max_tokens: Option<u32>,
    /// Let the model stop before --max-tokens
    #[arg(long)]
    pub(crate) respect_eos: bool,
    /// A cell's measured time: 30s, 2m, or bare seconds [default: 30s; for new requests, as much
    /// longer as a steady figure needs]
    #[arg(long, value_name = "TIME", value_parser = values::positive_time)]
    pub(crate) duration: Option<Duration>,
    /// End each cell once its throughput is known this well, such as 1%. --duration is then the
    /// longest
    #[arg(
        long,
        value_name = "SHARE",
        value_parser = values::precision,
        conflicts_with_all = ["requests", "stages", "search", "trace"]
    )]
    pub(crate) precision: Option<f64>,
    /// Send this many requests in each cell, and follow them to their end
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "duration",
        value_parser = values::count::<1_000_000_000>
    )]
    pub(crate) requests: Option<u32>,
    /// `auto` waits a bounded time for a steady state; a time is rounded up to whole seconds. Not
    /// with --requests
    #[arg(long, value_name = "TIME", default_value = "auto", value_parser = values::warmup)]
    pub(crate) warmup: Warmup,
    /// unique: each stream has its own prompt. shared: all have the same. 2k or 50%: a common
    /// beginning
    #[arg(long, default_value = "unique", value_parser = values::prefix)]
    pub(crate) prefix: Prefix,
    /// warm: a stream repeats its prompt, already cached. cold: every request is new [default:
    /// warm in the matrix]
    #[arg(long, value_enum, hide_possible_values = true)]
    pub(crate) cache: Option<Cache>,
    /// Run every cell this many times, with fresh prompts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count::<100>)]
    pub(crate) repeat: u32,
    /// The longest wait for a request's next token, the first included [default: allows for a long
    /// prefill]
    #[arg(long, value_name = "TIME", value_parser = values::positive_time)]
    pub(crate) timeout: Option<Duration>,
    /// Pin the sampling temperature [default: the server's]
    #[arg(long, value_name = "T", value_parser = values::temperature)]
    pub(crate) temperature: Option<f64>,
    /// Pin nucleus sampling [default: the server's]
    #[arg(long, value_name = "P", value_parser = values::positive::<1>)]
    pub(crate) top_p: Option<f64>,
    /// Fields to merge into every request; null takes one of ours out
    #[arg(long, value_name = "JSON")]
    pub(crate) extra_body: Option<String>,
    /// The seed of the prompts, their lengths and their times
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,
    /// With the seed, repeats another run's warm prompts [default: random, so no run finds
    /// another's in the cache]
    #[arg(long, value_name = "N")]
    pub(crate) salt: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub(crate) struct Fleet {
    /// Agents inside this process [default: 1, or 0 with remote ones]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=256))]
    pub(crate) local_agents: Option<u32>,
    /// Start an agent on each of these hosts, through your own ssh
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = values::ssh_host)]
    pub(crate) ssh: Vec<String>,
    /// Let agents join at this address
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    pub(crate) listen: Option<SocketAddr>,
    /// How many must join there before the run begins [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count::<10_000>)]
    pub(crate) expect_agents: Option<u32>,
    /// How long to wait for agents, at first and when too few are left
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::positive_time)]
    pub(crate) agent_wait: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Results")]
pub(crate) struct Results {
    /// Where the result goes [default: a new dated folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) output: Option<PathBuf>,
    /// Finish the run in this folder; start it if there is none, and print it if it is done
    #[arg(long, value_name = "DIR", conflicts_with_all = ["output", "dry_run"])]
    pub(crate) resume: Option<PathBuf>,
    /// Keep a record of each request, with the server's id for it
    #[arg(long)]
    pub(crate) save_requests: bool,
    /// Plan the cells and send no load
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Stop after this time, with a result that can be resumed
    #[arg(long, value_name = "TIME", value_parser = values::positive_time)]
    pub(crate) max_time: Option<Duration>,
    /// TOML with these flags' names as keys; flags win
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
    /// Print every section, not only the main ones
    #[arg(long)]
    pub(crate) details: bool,
    /// For the report's header, such as gpu=H100; may be repeated. Known keys: model, revision,
    /// type, gpu, vram, cpu, ram, os, quantization, kv_cache_type, backend, repository, build,
    /// commit
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) meta: Vec<String>,
    /// How the server was started, for the report. Secrets in it are redacted
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub(crate) launch_command: Option<String>,
    /// The replicas behind the URLs, in all
    #[arg(long, value_name = "N", value_parser = values::count::<1_000_000>)]
    pub(crate) replicas: Option<u32>,
    /// The GPUs of each
    #[arg(long, value_name = "N", value_parser = values::positive::<100_000>)]
    pub(crate) gpus_per_replica: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub(crate) struct Monitoring {
    /// A DCGM exporter, for the GPUs' names, utilization and power; may be repeated, and every
    /// address of a name is read
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub(crate) gpu_metrics_url: Vec<String>,
    /// The local agents and those of --ssh are on the GPU hosts: read the GPUs with nvidia-smi
    #[arg(long, conflicts_with = "gpu_metrics_url")]
    pub(crate) nvidia_smi: bool,
    /// The indexes or UUIDs of the GPUs that serve the model [default: all that are found]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub(crate) gpu_ids: Vec<String>,
    /// Serve the live figures and the agents' health for Prometheus, at /metrics
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// With traces on, some requests of this many streams get a span and send traceparent
    #[arg(
        long,
        value_name = "N",
        default_value_t = 4,
        value_parser = clap::value_parser!(u32).range(0..=256)
    )]
    pub(crate) otel_streams: u32,
    /// After the report, print the whole result directory as text, for `tokenswarm unpack`
    #[arg(long)]
    pub(crate) log_result: bool,
}
