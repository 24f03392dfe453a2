//! The order of the help: examples, the flags that most people need, and then the rest.

use clap::CommandFactory;

use super::traffic::NOT_FOR_PROFILE;
use super::{Cli, examples};
use crate::screen;

const WIDEST: usize = 110;
const TEMPLATE: &str = "{about}{after-help}\n\n{usage-heading} {usage}\n\n{all-args}";
const EXIT_CODES: &str = "

Exit codes:
  0  done
  1  could not run
  2  wrong usage or input
  3  a cell is client-limited, suspect or failed
  4  an SLO or a --fail-on rule was missed, or is undecided
  129, 130, 143  interrupted";

/// Of the commands that send load, by task. `-h` shows only these.
const MAIN_FLAGS: [(&str, &[&str]); 4] = [
    ("Start the servers", &["launch", "vary"]),
    ("Name the server", &["url", "model", "api_key"]),
    (
        "Choose the load",
        &[
            "contexts",
            "concurrency",
            "rate",
            "workload",
            "max_tokens",
            "duration",
            "slo",
        ],
    ),
    (
        "Keep the result",
        &["output", "resume", "dry_run", "details"],
    ),
];

impl Cli {
    /// The commands that send load have one set of flags, and each shows those that are of use to
    /// it.
    pub(crate) fn with_fitting_help() -> clap::Command {
        Self::command()
            .term_width(screen::of_output(false).width.min(WIDEST))
            .help_template(format!("{TEMPLATE}{EXIT_CODES}"))
            .after_help(examples::FIRST_STEPS)
            .mut_subcommands(|command| {
                let examples = examples::of(command.get_name());
                let command = match command.get_name() {
                    "run" => main_flags_first(hide(hide(command, &REPLAY_ONLY), &["class"])),
                    "search" => main_flags_first(search_help(command)),
                    "sweep" => main_flags_first(sweep_help(command)),
                    "replay" => main_flags_first(hide(command, &NOT_FOR_REPLAY)),
                    "profile" => main_flags_first(profile_help(command)),
                    _ => command,
                };
                let is_inspect = command.get_name() == "inspect";
                hide(command, if is_inspect { &[] } else { &FOR_ODD_FILES })
                    .help_template(TEMPLATE)
                    .after_help(examples)
            })
    }
}

/// A file that needs one is refused with its name, and `inspect --help` explains them.
const FOR_ODD_FILES: [&str; 4] = ["time-unit", "date-order", "decimal", "session-prompts"];
const REPLAY_ONLY: [&str; 4] = ["speed", "from", "to", "spread"];
const NOT_FOR_SEARCH: [&str; 9] = [
    "precision",
    "stages",
    "prefill-contexts",
    "no-prefill",
    "requests",
    "repeat",
    "cache",
    "kv-capacity",
    "salt",
];
const NOT_FOR_REPLAY: [&str; 16] = [
    "class",
    "precision",
    "stages",
    "prefill-contexts",
    "no-prefill",
    "contexts",
    "concurrency",
    "prefix",
    "cache",
    "warmup",
    "kv-capacity",
    "salt",
    "rate",
    "arrival",
    "workload",
    "dataset",
];

/// Groups are listed in the order of their first flags, and a flag that is changed goes last.
fn main_flags_first(mut command: clap::Command) -> clap::Command {
    let mut others: Vec<_> = command
        .get_arguments()
        .filter(|flag| !flag.is_positional())
        .map(|flag| flag.get_id().clone())
        .collect();
    for (task, ids) in MAIN_FLAGS {
        for (order, id) in ids.iter().enumerate() {
            if others.iter().any(|other| other == id) {
                command = command.mut_arg(id, |flag| flag.help_heading(task).display_order(order));
                others.retain(|other| other != id);
            }
        }
    }
    for id in others {
        command = command.mut_arg(id, |flag| flag.hide_short_help(true));
    }
    command
}

fn profile_help(command: clap::Command) -> clap::Command {
    hide(command, &REPLAY_ONLY)
        .mut_args(|flag| {
            if NOT_FOR_PROFILE.contains(&flag.get_id().as_str()) {
                flag.hide(true)
            } else {
                flag
            }
        })
        .mut_arg("contexts", |flag| {
            flag.help("The longest prompt that you will ask about")
        })
        .mut_arg("concurrency", |flag| flag.help("The most streams to try"))
        .mut_arg("duration", |flag| {
            flag.help("About how long each cell is measured")
        })
}

fn hide(command: clap::Command, names: &[&str]) -> clap::Command {
    command.mut_args(|flag| {
        if flag.get_long().is_some_and(|name| names.contains(&name)) {
            flag.hide(true)
        } else {
            flag
        }
    })
}

fn sweep_help(command: clap::Command) -> clap::Command {
    hide(
        hide(command, &REPLAY_ONLY),
        &["launch-command", "log-result"],
    )
    .mut_arg("search", |flag| {
        flag.hide(false)
            .help("Rank by the highest load that meets the --slo")
            .help_heading("Sweep")
    })
}

fn search_help(command: clap::Command) -> clap::Command {
    let help = |text: &'static str| move |flag: clap::Arg| flag.help(text);
    let bounds =
        |text: &'static str| move |flag: clap::Arg| flag.help(text).value_name("FIRST[,MOST]");
    hide(hide(command, &REPLAY_ONLY), &NOT_FOR_SEARCH)
        .mut_arg(
            "rate",
            bounds("The rate to begin at. With two, the search stays between them [default: 1]"),
        )
        .mut_arg(
            "concurrency",
            bounds(
                "Search for a number of streams in place of a rate: the first, and perhaps the \
                 most",
            ),
        )
        .mut_arg(
            "contexts",
            help("One length for every prompt [default: the workload's lengths]"),
        )
        .mut_arg(
            "max_tokens",
            help("One length for every reply [default: the workload's lengths]"),
        )
        .mut_arg(
            "warmup",
            help("`auto` waits a bounded time for a steady state"),
        )
}
