//! The flags for the prompts' text and the replies.

use std::path::Path;

use anyhow::Result;
use tokenswarm_common::api::Task;
use tokenswarm_coordinator::{Experiment, Prefix, Settings};
use tokenswarm_files::{Corpus, Format};

use super::kind::Kind;
use crate::args::Run;
use crate::exit::wrong;

/// A shorter reply has no room for a few words and a code.
const LEAST_VERIFIED_TOKENS: u32 = 24;
const SOURCE_FILES: [&str; 18] = [
    "py", "rs", "c", "h", "cc", "cpp", "hpp", "cu", "go", "java", "js", "ts", "rb", "sh", "sql",
    "html", "md", "rst",
];
/// A text file's lines are mostly shorter than this many tokens.
const SHORT_LINE: u64 = 20;

/// Refuses the flags that this load would ignore.
pub(super) fn check(run: &Run, kind: Kind) -> Result<()> {
    let Run {
        text,
        cells,
        server,
        traffic,
        ..
    } = run;
    let task = server.endpoint.task();
    let abandons = text.abandon.is_some();
    let unfit = [
        (
            text.text.is_some() && task == Task::Transcribe,
            "--text is for prompts, and a transcription has none",
        ),
        (
            task != Task::Generate && (text.verify || abandons || text.thinking.is_some()),
            "--verify, --abandon and --thinking need an --endpoint that generates text",
        ),
        (
            traffic.has_sessions() && (text.verify || abandons),
            "coding agents' sessions are played as they were recorded. Leave out --verify and --abandon",
        ),
        (
            text.verify && cells.prefix == Prefix::Shared,
            "--verify needs prompts that differ. Give --prefix a length",
        ),
        (
            text.verify
                && cells
                    .max_tokens
                    .is_some_and(|tokens| tokens < LEAST_VERIFIED_TOKENS),
            "--verify needs room for the code. Raise --max-tokens to 24",
        ),
        (
            abandons && server.no_stream,
            "a client hangs up in mid-reply, so --abandon needs streams. Leave out --no-stream",
        ),
        (
            abandons && (kind == Kind::Profile || cells.precision.is_some()),
            "a profile and --precision need whole replies. Leave out --abandon",
        ),
    ];
    unfit
        .into_iter()
        .find(|(is_given, _)| *is_given)
        .map_or(Ok(()), |(_, reason)| Err(wrong(format!("{reason}."))))
}

/// Reads any `--text` into the settings, which then know it by its checksum.
pub(crate) fn read_text(run: &Run, experiment: &Experiment, settings: &mut Settings) -> Result<()> {
    if let Some(file) = experiment
        .file()
        .filter(|file| file.summary.tokens_are_estimates)
        && (run.text.text.is_some() || run.text.verify)
    {
        return Err(wrong(format!(
            "{} has its own prompts, which are sent as they are. Leave out --text and --verify.",
            file.name
        )));
    }
    if let Some(path) = &run.text.text {
        let corpus = Corpus::read(path).map_err(wrong)?;
        let identity = format!(
            "{} bytes with checksum {:08x}",
            corpus.bytes, corpus.checksum
        );
        settings
            .workload
            .asked
            .insert("text".into(), identity.into());
        settings.text = Some(corpus.into());
    }
    Ok(())
}

/// Each line of a text file is a prompt, which is seldom meant of a document.
pub(super) fn require_prompts(path: &Path, summary: &tokenswarm_files::Summary) -> Result<()> {
    if summary.format != Format::Text {
        return Ok(());
    }
    let hint = format!(
        "each line of {} would be a prompt. To cut prompts from it, pass it as --text",
        path.display()
    );
    if path
        .extension()
        .is_some_and(|extension| SOURCE_FILES.iter().any(|kind| extension == *kind))
    {
        return Err(wrong(format!(
            "{hint}. If its lines are prompts, name it .txt."
        )));
    }
    if summary.input_tokens < SHORT_LINE * summary.requests {
        tracing::warn!("{hint}");
    }
    Ok(())
}
