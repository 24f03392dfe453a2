//! What users' scripts rely on: the commands, their flags and values, and the chart's values.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::Cli;

fn in_repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A line for each fact, so that an addition changes no line that is there.
fn facts_of(command: &clap::Command) -> Vec<String> {
    let name = command.get_name();
    let of_flag = |flag: &clap::Arg| {
        let spelling = flag.get_long().map_or_else(
            || format!("<{}>", flag.get_index().unwrap()),
            |long| format!("--{long}"),
        );
        let start = format!("{name} {spelling}");
        if !flag.get_action().takes_values() {
            return vec![start];
        }
        let values = flag
            .get_possible_values()
            .into_iter()
            .map(|value| format!("{start} {}", value.get_name()));
        let defaults = flag
            .get_default_values()
            .iter()
            .map(|value| format!("{start} is {} by default", value.display()));
        let variable = flag
            .get_env()
            .map(|variable| format!("{start} reads {}", variable.display()));
        let list = flag
            .get_value_delimiter()
            .map(|mark| format!("{start} A{mark}B"));
        values
            .chain(defaults)
            .chain(variable)
            .chain(list)
            .chain([format!("{start} VALUE")])
            .collect()
    };
    command
        .get_arguments()
        .filter(|flag| flag.get_id() != "help")
        .flat_map(of_flag)
        .chain([name.into()])
        .collect()
}

fn chart_values(path: &str, schema: &Value) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .flat_map(|(name, inner)| chart_values(&format!("{path}.{name}"), inner))
        .chain([path.into()])
        .collect()
}

#[test]
fn nothing_that_was_released_is_gone_and_what_is_new_is_in_the_snapshot() {
    let mut cli = Cli::with_fitting_help();
    let path = in_repository("tests/stored/interface.txt");
    cli.build();
    let schema = std::fs::read(in_repository("deploy/helm/values.schema.json")).unwrap();
    let commands = cli
        .get_subcommands()
        .filter(|command| command.get_name() != "help");
    let now: BTreeSet<_> = commands
        .flat_map(facts_of)
        .chain(chart_values(
            "chart ",
            &serde_json::from_slice(&schema).unwrap(),
        ))
        .collect();
    let stored: BTreeSet<_> = std::fs::read_to_string(&path)
        .unwrap()
        .lines()
        .map(String::from)
        .collect();
    assert_eq!(
        Vec::from_iter(stored.difference(&now)),
        [""; 0],
        "scripts rely on these"
    );
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return std::fs::write(path, Vec::from_iter(now).join("\n") + "\n").unwrap();
    }
    assert_eq!(
        Vec::from_iter(now.difference(&stored)),
        [""; 0],
        "UPDATE_SNAPSHOTS=1 adds these"
    );
}

#[test]
fn each_commands_help_has_an_example_that_parses() {
    for command in Cli::with_fitting_help().get_subcommands() {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default()
            .replace("\\\n", "");
        let examples = Vec::from_iter(
            help.lines()
                .filter_map(|line| Some(&line[line.find("tokenswarm ")?..])),
        );
        assert!(!examples.is_empty(), "{}", command.get_name());
        for example in examples {
            let words = shlex::split(example)
                .unwrap()
                .into_iter()
                .take_while(|word| word != ">");
            let parsed = Cli::with_fitting_help().try_get_matches_from(words);
            assert_eq!(parsed.unwrap().subcommand_name(), Some(command.get_name()));
        }
    }
}

#[test]
fn help_fits_80_columns_and_leads_with_examples_and_the_main_flags() {
    let mut cli = Cli::with_fitting_help().term_width(80);
    cli.build();
    for command in cli
        .get_subcommands_mut()
        .filter(|command| command.get_name() != "help")
    {
        let help = command.render_long_help().to_string();
        assert!(help.find("Examples:").unwrap() < help.find("Usage:").unwrap());
        for line in help.lines() {
            assert!(line.chars().count() <= 80, "{line}");
        }
    }
    let short = cli
        .find_subcommand_mut("run")
        .unwrap()
        .render_help()
        .to_string();
    let flags = short
        .lines()
        .filter(|line| line.starts_with("      --"))
        .count();
    assert!((10..=16).contains(&flags), "{short}");
}
