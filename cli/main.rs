//! The `tokenswarm` binary: flags, config, progress and exit codes.

mod args;
mod commands;
mod config;
mod console;
mod exit;
mod footer;
mod logging;
mod progress;
mod request;
mod results;
mod screen;
mod signals;
mod sweep;
mod what_if;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::FromArgMatches;
use config::Flags;
use console::Console;

fn main() -> ExitCode {
    if let Some(code) = sweep::keeper::run_if_asked() {
        return code;
    }

    let matches = Cli::with_fitting_help()
        .try_get_matches()
        .unwrap_or_else(|error| {
            let words: Vec<_> = std::env::args_os()
                .map(|word| word.to_string_lossy().into_owned())
                .collect();
            args::with_our_flag(args::without_secrets(error, &words), &words).exit()
        });
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let console = Console::start(cli.log_format == args::LogFormat::Json);
    // Agents inside a coordinator, or at the end of its ssh, have nothing to tell but their
    // troubles.
    let is_lone_agent = matches!(&cli.command, Command::Agent(agent) if !agent.stdio);
    let filter = if is_lone_agent {
        "info"
    } else {
        "info,tokenswarm_agent=warn"
    };
    let exporter = logging::start(&console, filter);
    let flags = || Flags::given(matches.subcommand().map_or(&matches, |(_, flags)| flags));
    let result = match cli.command {
        Command::Demo(demo) => commands::demo(&demo, &console),
        Command::Run(_) => commands::run(flags(), &console),
        Command::Search(_) => commands::run(flags().with("search", None), &console),
        Command::Replay(replay) => match replay.file {
            Some(file) => commands::run(flags().with("trace", Some(file.into())), &console),
            None => commands::run(flags(), &console),
        },
        Command::Profile(_) => commands::run(flags().with("profile", None), &console),
        Command::Predict(predict) => commands::predict(&predict),
        Command::Sweep(sweep) => commands::sweep(&sweep, flags(), &console),
        Command::Inspect(inspect) => commands::inspect(&inspect),
        Command::Report(report) => commands::report(&report),
        Command::Compare(compare) => commands::compare(&compare),
        Command::History(history) => commands::history(&history),
        Command::Plan(plan) => commands::plan(&plan, &console),
        Command::Unpack(unpack) => commands::unpack(&unpack, &console),
        Command::Agent(agent) => commands::agent(agent),
        Command::Credentials(credentials) => commands::credentials(&credentials, &console),
        Command::Sim(sim) => commands::sim(*sim),
        Command::Selftest(selftest) => commands::selftest(&selftest, &console),
        Command::Completions { shell } => commands::completions(shell),
        Command::Man { dir } => commands::man(&dir),
    };
    let code = result.unwrap_or_else(|error| {
        console.error(&format!("{error:#}"));
        exit::code_of(&error)
    });
    drop(exporter);
    console.finish();
    ExitCode::from(code)
}
