//! The parser repeats what it can't use, and that may be a secret in the wrong place.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use tokenswarm_common::{redact, text};

/// A word that follows one of these may be a part of its value that the shell split off.
const SECRET_FLAGS: [&str; 5] = [
    "--header",
    "--api-key",
    "--extra-body",
    "--launch-command",
    "--meta",
];
const LEFT_OUT: &str = "…";

/// `words` are those that were parsed.
pub(crate) fn without_secrets(mut error: clap::Error, words: &[String]) -> clap::Error {
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidValue,
        ContextKind::InvalidSubcommand,
    ] {
        let Some(ContextValue::String(word)) = error.get(kind) else {
            continue;
        };
        let is_stray = error.kind() == ErrorKind::UnknownArgument && !word.starts_with('-');
        // In a config file, a key under the wrong heading becomes a part of that heading's JSON.
        let is_json = word.trim_start().starts_with(['{', '[']);
        let is_unknown = error.kind() == ErrorKind::UnknownArgument;
        let glued_to = SECRET_FLAGS.iter().find(|flag| {
            is_unknown
                && word
                    .strip_prefix(**flag)
                    .is_some_and(|rest| !rest.starts_with('-') && rest.len() > 1)
        });
        let shown = if let Some(flag) = glued_to {
            format!("{flag}{LEFT_OUT}")
        } else if is_json
            || is_stray && follows_a_secret_flag(word, words)
            || is_unknown && follows_a_headers_name(word, words)
        {
            LEFT_OUT.into()
        } else if kind == ContextKind::InvalidArg && !is_stray {
            text::harmless(word)
        } else {
            text::harmless(&redact::command(word))
        };
        error.insert(kind, ContextValue::String(shown));
    }
    error
}

fn follows_a_secret_flag(stray: &str, words: &[String]) -> bool {
    let last_flag = words
        .iter()
        .take_while(|word| *word != stray)
        .filter(|word| word.starts_with("--"))
        .last();
    last_flag.is_some_and(|flag| SECRET_FLAGS.contains(&flag.split('=').next().unwrap_or_default()))
}

fn follows_a_headers_name(word: &str, words: &[String]) -> bool {
    words
        .windows(2)
        .any(|pair| pair[0].ends_with(':') && pair[1].starts_with(word))
}
