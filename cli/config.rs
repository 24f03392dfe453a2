//! Config files. Their keys become flags, so both have one parser and one set of rules.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory};
use tokenswarm_common::mix::spelt;
use tokenswarm_common::redact;
use tokenswarm_common::tenant::KEY_FILE;
use tokenswarm_common::text::{self, one_line};
use toml::{Table, Value};

use crate::args::{Run, without_secrets};
use crate::exit::wrong;

const FILE_LIMIT: u64 = 1024 * 1024;

const AGENT_SOURCES: [&str; 3] = ["local-agents", "ssh", "listen"];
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
        let mut flags = Self::default();
        for argument in arguments() {
            let id = argument.get_id().as_str();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let mut values = Vec::new();
            if argument.get_action().takes_values() {
                values.extend(matches.get_raw(id).into_iter().flatten().map(Into::into));
            }
            flags.0.insert(long(&argument).into(), values);
        }
        flags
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
        let arguments = arguments();
        let mut flags = Self::default();
        for (key, mut value) in parse_toml(&text).map_err(wrong)? {
            let argument = setting(&key, &arguments).map_err(wrong)?;
            if long(argument) == "workload" {
                place_key_files(&mut value, path);
            }
            if long(argument) == "meta"
                && let Value::Table(meta) = &value
            {
                warn_of_strays(meta, &arguments, path);
            }
            let values = values_of(argument, value)
                .map_err(|expected| wrong(format!("\"{key}\" takes {expected}.")))?;
            let Some(values) = values else { continue };
            let placed = |value: String| {
                if is_path(argument) {
                    path.with_file_name("").join(value).into()
                } else {
                    value.into()
                }
            };
            let values = values.into_iter().map(placed).collect();
            if flags.0.insert(long(argument).into(), values).is_some() {
                return Err(wrong(format!(
                    "\"{key}\" is there twice, in two spellings."
                )));
            }
        }
        flags.try_parse().map_err(wrong)?;
        Ok(flags)
    }

    /// Adds those of `others` that these neither have nor rule out. `--meta` adds up.
    pub(crate) fn over(mut self, others: Self) -> Self {
        let command = Run::command();
        let excludes = |one: &str, other: &str| {
            let argument = command
                .get_arguments()
                .find(|argument| long(argument) == one);
            let conflicts = argument
                .map(|argument| command.get_arg_conflicts_with(argument))
                .unwrap_or_default();
            conflicts
                .into_iter()
                .any(|argument| long(argument) == other)
        };
        let ours: Vec<String> = self.0.keys().cloned().collect();
        for (name, values) in others.0 {
            let is_ruled_out = ours
                .iter()
                .any(|ours| excludes(ours, &name) || excludes(&name, ours));
            if name == "meta" {
                self.0.entry(name).or_default().splice(..0, values);
            } else if !is_ruled_out {
                self.0.entry(name).or_insert(values);
            }
        }
        self
    }

    /// Lays these settings over those of a run that is resumed.
    pub(crate) fn over_saved(self, mut saved: Self) -> Self {
        if AGENT_SOURCES.iter().any(|name| self.0.contains_key(*name)) {
            saved.0.retain(|name, _| !FLEET.contains(&name.as_str()));
        }
        self.over(saved)
    }

    pub(crate) fn parse(&self) -> Result<Run> {
        self.try_parse().map_err(wrong)
    }

    fn try_parse(&self) -> Result<Run, String> {
        let mut words = vec![OsString::from("run")];
        for (name, values) in &self.0 {
            if values.is_empty() {
                words.push(format!("--{name}").into());
            }
            for value in values {
                let mut word = OsString::from(format!("--{name}="));
                word.push(value);
                words.push(word);
            }
        }
        <Run as clap::Parser>::try_parse_from(words).map_err(|error| {
            // The rest of clap's message is the usage of a command that the user never typed.
            let message = without_secrets(error, &[]).to_string();
            let first_paragraph = message.split("\n\n").next().unwrap_or_default();
            // Nor did the user type the flags that stand for these commands.
            first_paragraph
                .trim_start_matches("error: ")
                .replace("the argument '--profile'", "profile")
                .replace("'--profile'", "profile")
        })
    }

    /// The file that gives these flags, from any folder.
    pub(crate) fn to_toml(&self) -> String {
        let mut table = Table::new();
        for argument in arguments() {
            let Some(values) = self.0.get(long(&argument)) else {
                continue;
            };
            let mut values = values.iter().map(|value| to_value(&argument, value));
            let value = match argument.get_action() {
                ArgAction::Append => values.collect::<Vec<_>>().into(),
                _ => values.next().unwrap_or(true.into()),
            };
            table.insert(long(&argument).into(), value);
        }
        table.to_string()
    }
}

fn to_value(argument: &Arg, value: &OsString) -> Value {
    if is_path(argument)
        && let Ok(absolute) = std::path::absolute(value)
    {
        return absolute.to_string_lossy().as_ref().into();
    }
    value.to_string_lossy().as_ref().into()
}

/// Those of a mix's classes count from the config file's folder, as other paths do.
fn place_key_files(classes: &mut Value, config: &Path) {
    match classes {
        Value::Array(each) => each
            .iter_mut()
            .for_each(|class| place_key_files(class, config)),
        Value::Table(class) => {
            for (_, value) in class.iter_mut().filter(|(key, _)| spelt(key) == KEY_FILE) {
                if let Value::String(path) = value {
                    *path = config
                        .with_file_name("")
                        .join(&path)
                        .to_string_lossy()
                        .into();
                }
            }
        }
        _ => {}
    }
}

/// The parser's own message would quote the line, which may hold a key.
fn parse_toml(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        format!("line {line} isn't TOML: {}", error.message())
    })
}

/// The flag that a key stands for.
fn setting<'a>(key: &str, arguments: &'a [Arg]) -> Result<&'a Arg, String> {
    let name = key.trim().to_lowercase().replace(['_', ' '], "-");
    if name != "config"
        && let Some(argument) = arguments.iter().find(|argument| long(argument) == name)
    {
        return Ok(argument);
    }
    let likeness = |flag: &str| strsim::jaro_winkler(flag, &name);
    let nearest = arguments
        .iter()
        .map(long)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default();
    let key = redact::command(key);
    Err(format!(
        "\"{key}\" is not a setting. The nearest is \"{nearest}\"; `run --help` lists them all."
    ))
}

/// In TOML, whatever is written below a table's heading belongs to it.
fn warn_of_strays(meta: &Table, arguments: &[Arg], path: &Path) {
    for key in meta.keys() {
        let is_setting = arguments
            .iter()
            .any(|flag| long(flag) == key.replace('_', "-"));
        if is_setting && key != "model" {
            tracing::warn!(
                "{}: \"{key}\" stands under [meta], so it is only text for the report. To set it, \
                 move it above.",
                path.display()
            );
        }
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
        (_, _, Value::Boolean(_)) => return Err("a value, not true or false"),
        (_, "meta" | "column", Value::Table(table)) => pairs(table, "=")?,
        (_, "header", Value::Table(table)) => pairs(table, ": ")?,
        (_, "slo" | "stages", Value::Array(items)) => vec![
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
    Ok((!values.is_empty()).then_some(values))
}
