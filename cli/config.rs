//! Config files. Their keys become flags, so both have one parser and one set of rules.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory};
use tokenswarm_common::text::{self, one_line};
use toml::{Table, Value};

use crate::args::Run;
use crate::exit::wrong;

const FILE_LIMIT: u64 = 1024 * 1024;

/// A saved run has one fleet. Naming another replaces it whole.
const FLEET: [&str; 6] = [
    "local-agents",
    "ssh",
    "listen",
    "expect-agents",
    "credentials",
    "insecure",
];

/// Flags by their long names, with their values as written. A switch has none.
#[derive(Clone, Default)]
pub(crate) struct Flags(pub(crate) BTreeMap<String, Vec<OsString>>);

fn arguments() -> Vec<Arg> {
    Run::command().get_arguments().cloned().collect()
}

fn long(argument: &Arg) -> &str {
    argument.get_long().unwrap_or_default()
}

fn is_path(argument: &Arg) -> bool {
    argument.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>()
}

impl Flags {
    pub(crate) fn given(matches: &ArgMatches) -> Self {
        let flag = |argument: &Arg| {
            let id = argument.get_id().as_str();
            let values = matches
                .get_raw(id)
                .filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            Some((
                long(argument).to_owned(),
                values
                    .filter(|_| argument.get_action().takes_values())
                    .map(Into::into)
                    .collect(),
            ))
        };
        Self(arguments().iter().filter_map(flag).collect())
    }

    pub(crate) fn with(mut self, name: &str, value: Option<OsString>) -> Self {
        self.0.insert(name.into(), value.into_iter().collect());
        self
    }

    /// The value of a flag that takes a path.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(name)?.first().map(Into::into)
    }

    /// Paths in the file count from its folder.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let wrong = |cause: String| wrong(format!("{}: {}", path.display(), one_line(&cause, 600)));
        let text = text::read(std::fs::File::open(path), FILE_LIMIT).map_err(wrong)?;
        // The parser's own message would quote the line, which may hold a key.
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            let line = error.span().map_or(0, |span| {
                text.as_bytes()
                    .iter()
                    .take(span.start)
                    .filter(|byte| **byte == b'\n')
                    .count()
            });
            wrong(format!("line {} isn't TOML: {}", line + 1, error.message()))
        })?;
        let (arguments, mut flags) = (arguments(), Self::default());
        for (key, value) in table {
            let name = key.trim().to_lowercase().replace(['_', ' '], "-");
            let Some(argument) = arguments
                .iter()
                .find(|argument| long(argument) == name && name != "config")
            else {
                let nearest = arguments.iter().map(long).max_by(|a, b| {
                    strsim::jaro_winkler(a, &name).total_cmp(&strsim::jaro_winkler(b, &name))
                });
                return Err(wrong(format!(
                    "\"{key}\" is no setting. The nearest is \"{}\"; `run --help` lists them all.",
                    nearest.unwrap_or_default()
                )));
            };
            // In TOML, whatever is written below a table's heading belongs to it.
            let keys = value
                .as_table()
                .filter(|_| name == "meta")
                .into_iter()
                .flat_map(Table::keys);
            for stray in keys.filter(|key| {
                *key != "model"
                    && arguments
                        .iter()
                        .any(|flag| long(flag) == key.replace('_', "-"))
            }) {
                tracing::warn!(
                    "{}: \"{stray}\" stands under [meta], so it is only text for the report. To set it, move it above.",
                    path.display()
                );
            }
            let Some(values) = values_of(argument, value)
                .map_err(|expected| wrong(format!("\"{key}\" takes {expected}.")))?
            else {
                continue;
            };
            let placed = |value: String| {
                if is_path(argument) {
                    path.with_file_name("").join(value).into()
                } else {
                    value.into()
                }
            };
            if flags
                .0
                .insert(name, values.into_iter().map(placed).collect())
                .is_some()
            {
                return Err(wrong(format!(
                    "\"{key}\" is there twice, in two spellings."
                )));
            }
        }
        flags.parse_or(wrong)?;
        Ok(flags)
    }

    /// Adds those of `others` that these neither have nor rule out. `--meta` adds up.
    pub(crate) fn over(mut self, others: Self, is_saved_run: bool) -> Self {
        let command = Run::command();
        let excludes = |one: &str, other: &str| {
            let mut named = command
                .get_arguments()
                .filter(|argument| long(argument) == one);
            named.any(|argument| {
                command
                    .get_arg_conflicts_with(argument)
                    .into_iter()
                    .any(|argument| long(argument) == other)
            })
        };
        let ours: Vec<String> = self.0.keys().cloned().collect();
        let has_fleet = is_saved_run
            && ours
                .iter()
                .any(|name| ["local-agents", "ssh", "listen"].contains(&name.as_str()));
        for (name, values) in others.0 {
            if name == "meta" {
                self.0.entry(name).or_default().splice(..0, values);
            } else if !(ours
                .iter()
                .any(|ours| excludes(ours, &name) || excludes(&name, ours))
                || has_fleet && FLEET.contains(&name.as_str()))
            {
                self.0.entry(name).or_insert(values);
            }
        }
        self
    }

    pub(crate) fn parse(&self) -> Result<Run> {
        self.parse_or(wrong)
    }

    fn parse_or(&self, wrong: impl Fn(String) -> anyhow::Error) -> Result<Run> {
        let words = self.0.iter().flat_map(|(name, values)| {
            let joined = values.iter().map(move |value| {
                [format!("--{name}=").as_ref(), value.as_os_str()]
                    .into_iter()
                    .collect::<OsString>()
            });
            joined.chain(values.is_empty().then(|| format!("--{name}").into()))
        });
        <Run as clap::Parser>::try_parse_from([OsString::from("run")].into_iter().chain(words))
            .map_err(|error| {
                wrong(
                    error
                        .to_string()
                        .trim_start_matches("error: ")
                        .split("\n\n")
                        .take(1)
                        .collect(),
                )
            })
    }

    /// The file that gives these flags, from any folder.
    pub(crate) fn to_toml(&self) -> String {
        let entry = |argument: &Arg| {
            let absolute = |value: &OsString| {
                std::path::absolute(value)
                    .ok()
                    .filter(|_| is_path(argument))
                    .map_or(value.clone(), Into::into)
            };
            let mut values = self
                .0
                .get(long(argument))?
                .iter()
                .map(|value| Value::from(absolute(value).to_string_lossy().as_ref()));
            let value = match argument.get_action() {
                ArgAction::Append => values.collect::<Vec<_>>().into(),
                _ => values.next().unwrap_or(true.into()),
            };
            Some((long(argument).to_owned(), value))
        };
        arguments()
            .iter()
            .filter_map(entry)
            .collect::<Table>()
            .to_string()
    }
}

/// None for a switch that is off, or an empty list.
fn values_of(argument: &Arg, value: Value) -> Result<Option<Vec<String>>, &'static str> {
    let word = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => Err("text or a number"),
        // Helm writes every number with a fraction.
        Value::Float(number) => Ok(number.to_string()),
        other => Ok(other.to_string()),
    };
    let pairs = |table: &Table, mark: &str| {
        table
            .iter()
            .map(|(name, value)| Ok(format!("{name}{mark}{}", word(value)?)))
            .collect::<Result<_, &str>>()
    };
    let values: Vec<String> = match (argument.get_action(), long(argument), &value) {
        (ArgAction::SetTrue, _, Value::Boolean(is_on)) => return Ok(is_on.then(Vec::new)),
        (ArgAction::SetTrue, ..) => return Err("true or false"),
        (_, _, Value::Boolean(_)) => return Err("a value, and is no switch"),
        (_, "meta" | "column", Value::Table(table)) => pairs(table, "=")?,
        (_, "header", Value::Table(table)) => pairs(table, ": ")?,
        (_, "slo", Value::Array(items)) => vec![
            items
                .iter()
                .map(word)
                .collect::<Result<Vec<_>, _>>()?
                .join(","),
        ],
        (_, "extra-body" | "workload", Value::Table(_) | Value::Array(_)) => {
            vec![serde_json::to_string(&value).map_err(|_| "what JSON can hold")?]
        }
        (ArgAction::Append, _, Value::Array(items)) => {
            items.iter().map(word).collect::<Result<_, _>>()?
        }
        _ => vec![word(&value)?],
    };
    Ok(Some(values).filter(|values| !values.is_empty()))
}
