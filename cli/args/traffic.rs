//! The flags for load beyond the speed matrix, and for reading users' files.

use std::path::PathBuf;
use std::time::Duration;
use tokenswarm_common::text::shell_word;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokenswarm_common::mix::Mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_files::{Options, Role, RowPrompts, TimeUnit, Turns};

use super::values;

const TIME_UNITS: [&str; 6] = ["ns", "us", "ms", "s", "min", "days"];
const ROLES: [(&str, Role); 5] = [
    ("time", Role::Time),
    ("input", Role::InputTokens),
    ("output", Role::OutputTokens),
    ("prompt", Role::Prompt),
    ("model", Role::Model),
];

/// The flags for what a profile chooses itself.
pub(super) const NOT_FOR_PROFILE: [&str; 17] = [
    "search",
    "class",
    "trace",
    "rate",
    "stages",
    "workload",
    "dataset",
    "sessions",
    "audio",
    "images",
    "max_tokens",
    "requests",
    "repeat",
    "prefix",
    "precision",
    "warmup",
    "slo",
];

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub(crate) struct Traffic {
    /// What the requests must meet, such as 'ttft.p99<2s,tpot.p95<50ms,error_rate<1%'. Also
    /// first_answer, chunk_gap, latency
    #[arg(long, value_parser = Slo::parse)]
    pub(crate) slo: Option<Slo>,
    /// Requests a second in all, sent on time whatever the server does: 5,10,20
    #[arg(long, value_delimiter = ',', conflicts_with = "concurrency", value_parser = values::rate)]
    pub(crate) rate: Vec<f64>,
    /// One cell whose rate moves in a straight line to each target, from 0:
    /// 1m:10,5m:50,0s:200,30s:200. 0s is a step
    #[arg(
        long,
        value_parser = Stages::parse,
        conflicts_with_all = ["rate", "concurrency", "duration", "requests", "search", "trace"]
    )]
    pub(crate) stages: Option<Stages>,
    /// The gaps between them: poisson, constant, or gamma:SHAPE, which is burstier below 1
    /// [default: poisson]
    #[arg(long, value_parser = values::arrival)]
    pub(crate) arrival: Option<Gaps>,
    /// chat, conversation, rag, coding-agent, long-prompt, agent-sessions, or a mix as JSON.
    /// --contexts and
    /// --max-tokens override its lengths [default: chat, at a rate or in a search]
    #[arg(long, value_parser = Mix::parse)]
    pub(crate) workload: Option<Mix>,
    /// Real prompts: ShareGPT, an OpenAI batch, JSONL, Parquet, CSV or text
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workload", "contexts", "prefix"])]
    pub(crate) dataset: Option<PathBuf>,
    /// Recorded sessions of agents, in a file or a folder: Weka, OpenTelemetry, Mooncake, MLPerf,
    /// TraceLab or Bailian. --concurrency is then sessions at once
    #[arg(long, value_name = "PATH", conflicts_with_all = ["workload", "dataset", "trace", "audio"])]
    pub(crate) sessions: Option<PathBuf>,
    /// A cap on each pause in a session, or none [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::longest_pause)]
    pub(crate) max_think: Option<Duration>,
    /// In an open loop, the most requests in flight in the whole fleet [default: what the agents
    /// can carry]
    #[arg(long, value_name = "N", value_parser = values::streams)]
    pub(crate) max_in_flight: Option<u32>,
    /// Makes the run a search. It is how a config file or a saved run says so
    #[arg(long, hide = true, conflicts_with_all = ["requests", "repeat", "trace"])]
    pub(crate) search: bool,
    /// Search for the highest rate of this class of the mix, while the others keep their own
    #[arg(long, value_name = "NAME", conflicts_with = "concurrency")]
    pub(crate) class: Option<String>,
    /// Makes it a profile, likewise
    #[arg(long, hide = true, conflicts_with_all = NOT_FOR_PROFILE)]
    pub(crate) profile: bool,
    /// Makes it a replay, likewise
    #[arg(
        long,
        hide = true,
        conflicts_with_all = ["rate", "arrival", "workload", "dataset", "concurrency", "contexts", "prefix"]
    )]
    pub(crate) trace: Option<PathBuf>,
    /// Play the trace this many times as fast [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = values::rate)]
    pub(crate) speed: Option<f64>,
    /// Begin this long after the trace's first row, on its own clock
    #[arg(long, value_name = "TIME", value_parser = values::trace_time)]
    pub(crate) from: Option<Duration>,
    /// End there
    #[arg(long, value_name = "TIME", value_parser = values::trace_time)]
    pub(crate) to: Option<Duration>,
    /// Spread the rows that share a time evenly up to the next, for a trace whose clock is coarse
    #[arg(long)]
    pub(crate) spread: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Reading a file")]
pub(crate) struct Reading {
    /// The column or key for time, input, output, prompt or model, if its name is unusual; none
    /// leaves the role out. May be repeated. `tokenswarm inspect --help` has more for odd files
    #[arg(long, value_name = "ROLE=NAME", value_parser = column)]
    column: Vec<(Role, String)>,
    /// Of times that are bare numbers: ns, us, ms, s, min or days [default: s; ms in Mooncake's
    /// format, unless since 1970]
    #[arg(
        long,
        value_name = "UNIT",
        value_parser = |name: &str| TimeUnit::parse(name).ok_or("write ns, us, ms, s, min or days")
    )]
    time_unit: Option<TimeUnit>,
    /// For dates like 01/02/2024, if the file doesn't show it
    #[arg(
        long,
        value_name = "ORDER",
        value_parser = PossibleValuesParser::new(["dmy", "mdy"]).map(|order| order == "dmy")
    )]
    date_order: Option<bool>,
    /// For numbers like 1,250, if the file doesn't show it
    #[arg(
        long,
        value_name = "MARK",
        value_parser = PossibleValuesParser::new(["point", "comma"]).map(|mark| mark == "comma")
    )]
    decimal: Option<bool>,
    /// How much of each row's dialogue to send: its first request, or all its turns as a
    /// conversation [default: all of a list of the user's turns, the first of ShareGPT's, and
    /// `messages` as one request]
    #[arg(
        long,
        value_name = "WHICH",
        value_parser = PossibleValuesParser::new(["first", "all"]).map(|which| if which == "all" { Turns::All } else { Turns::First })
    )]
    turns: Option<Turns>,
    /// What a session's later rows hold in Mooncake's format, if the file doesn't show it: only the
    /// new input, or the whole prompt
    #[arg(
        long,
        value_name = "WHICH",
        value_parser = PossibleValuesParser::new(["new", "whole"]).map(|which| if which == "new" { RowPrompts::New } else { RowPrompts::Whole })
    )]
    pub(crate) session_prompts: Option<RowPrompts>,
}

impl Traffic {
    /// Of agents, recorded or drawn.
    pub(crate) fn has_sessions(&self) -> bool {
        self.sessions.is_some() || self.workload.as_ref().is_some_and(Mix::is_agent_sessions)
    }
}

impl Reading {
    /// The complaint, for when there is no file.
    pub(crate) const NEEDS_A_FILE: &str =
        "--column, --time-unit, --date-order, --decimal and --turns are for a trace or a data set.";

    pub(crate) fn is_given(&self) -> bool {
        !self.column.is_empty()
            || self.time_unit.is_some()
            || self.turns.is_some()
            || self.date_order.or(self.decimal).is_some()
    }

    /// As they would be typed, each after a blank.
    pub(crate) fn words(&self) -> String {
        let role = |role: &Role| {
            ROLES
                .iter()
                .find(|(_, known)| known == role)
                .map_or("", |(name, _)| name)
        };
        let mut flags: Vec<_> = self
            .column
            .iter()
            .map(|(which, name)| ("column", format!("{}={name}", role(which))))
            .collect();
        let unit = TIME_UNITS
            .into_iter()
            .find(|name| self.time_unit.is_some() && TimeUnit::parse(name) == self.time_unit);
        let order = self
            .date_order
            .map(|day_first| if day_first { "dmy" } else { "mdy" });
        let mark = self
            .decimal
            .map(|is_comma| if is_comma { "comma" } else { "point" });
        let turns = self
            .turns
            .map(|turns| if turns == Turns::All { "all" } else { "first" });
        for (flag, value) in [
            ("time-unit", unit),
            ("date-order", order),
            ("decimal", mark),
            ("turns", turns),
        ] {
            flags.extend(value.map(|value| (flag, value.into())));
        }
        flags
            .iter()
            .map(|(flag, value)| format!(" --{flag} {}", shell_word(value)))
            .collect()
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            columns: self.column.clone(),
            time_unit: self.time_unit,
            day_first: self.date_order,
            decimal_comma: self.decimal,
            turns: self.turns,
            ..Options::default()
        }
    }
}

fn column(text: &str) -> Result<(Role, String), &'static str> {
    let parsed = text.split_once('=').and_then(|(role, name)| {
        Some((
            ROLES.iter().find(|(known, _)| *known == role)?.1,
            name.into(),
        ))
    });
    parsed.ok_or("write time=NAME, input=NAME, output=NAME, prompt=NAME or model=NAME")
}
