//! Finds a recording's files and its format, and reads it as that.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use tokenswarm_common::text::one_line;

use super::mooncake::RowPrompts;
use super::recorder::{Recorder, Recording};
use super::rows::File;
use super::summary::SessionFormat;
use super::{bailian, claude_code, mlperf, mooncake, otel, tracelab, weka};
use crate::json::is_json;
use crate::source::Source;

const LONGEST_ERROR: usize = 1000;
const ENDINGS: [&str; 4] = ["json", "jsonl", "ndjson", "csv"];
const UNKNOWN: &str = "it holds no sessions in a format that is known: Claude Code, \
     OpenTelemetry spans, Langfuse, Weka, Mooncake with session_id, MLPerf agentic, TraceLab or Bailian. For a trace, use `tokenswarm replay`";

/// Reads a file, or all those in a folder. An error names the file, the line and the cause.
pub fn read_sessions(path: &Path, prompts: Option<RowPrompts>) -> Result<Recording, String> {
    let read = || {
        let paths = paths(path)?;
        read_files(
            &paths.iter().map(|path| file(path)).collect::<Vec<_>>(),
            prompts,
        )
    };
    read().map_err(|cause| one_line(&format!("{cause}."), LONGEST_ERROR))
}

/// None unless it begins as a recording of sessions does.
pub fn session_format(path: &Path) -> Option<SessionFormat> {
    paths(path)
        .ok()?
        .iter()
        .find_map(|path| format_of(&file(path)).ok())
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(source: &Source) {
    if let Source::Bytes(name, bytes) = *source {
        let _ = read_files(
            &[File {
                name: name.into(),
                source: Source::Bytes(name, bytes),
            }],
            None,
        );
    }
}

fn file(path: &Path) -> File<'_> {
    File {
        name: path.to_string_lossy().into(),
        source: Source::File(path),
    }
}

/// Claude Code keeps a session's sub-agents in a folder beside its file.
fn paths(path: &Path) -> Result<Vec<PathBuf>, String> {
    let mut paths = if path.is_dir() {
        files_in(path)?
    } else {
        vec![path.into()]
    };
    let folders = paths
        .iter()
        .map(|path| path.with_extension("").join("subagents"));
    let of_sub_agents: Vec<_> = folders
        .flat_map(|folder| files_in(&folder).unwrap_or_default())
        .collect();
    paths.extend(of_sub_agents);
    Ok(paths)
}

/// In the order of their names. Hidden files and those of other kinds are passed over.
fn files_in(path: &Path) -> Result<Vec<PathBuf>, String> {
    let fault = |cause: String| format!("{}: {cause}", path.display());
    let mut paths = Vec::new();
    for entry in path.read_dir().map_err(|error| fault(error.to_string()))? {
        let entry = entry.map_err(|error| fault(error.to_string()))?;
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        if !is_hidden
            && entry.path().is_file()
            && ENDINGS.contains(&Source::File(&entry.path()).extension().as_str())
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    if paths.is_empty() {
        return Err(fault(format!(
            "it holds no file whose name ends in {}",
            ENDINGS.join(", ")
        )));
    }
    Ok(paths)
}

fn format_of(file: &File) -> Result<SessionFormat, String> {
    let head = file.source.head().map_err(|error| file.fault(error))?;
    if !is_json(&head, &file.source.extension()) {
        return if tracelab::is_csv(&head) {
            Ok(SessionFormat::TracelabCsv)
        } else {
            Err(file.fault(UNKNOWN))
        };
    }

    let (keys, _): (HashMap<String, IgnoredAny>, _) = file
        .json_rows()?
        .next()
        .ok_or_else(|| file.fault("it is empty"))??;
    let has = |names: &[&str]| names.iter().any(|name| keys.contains_key(*name));
    if has(&["requests"]) && has(&["block_size", "hash_id_scope", "id"]) {
        Ok(SessionFormat::Weka)
    } else if has(&["type"])
        && has(&["parentUuid", "leafUuid", "snapshot", "sessionId"])
        && !has(&["traceId"])
    {
        Ok(SessionFormat::ClaudeCode)
    } else if has(&["observations"]) && has(&["id", "trace"])
        || has(&["type"])
            && has(&["traceId", "trace_id"])
            && has(&["startTime", "start_time"])
            && !has(&["span_id", "spanId"])
        || has(&["data"])
            && head.contains("\"traceId\"")
            && (has(&["meta"]) || head.contains("\"GENERATION\""))
    {
        Ok(SessionFormat::Langfuse)
    } else if has(&[
        "resourceSpans",
        "resource_spans",
        "batches",
        "spans",
        "span_id",
        "spanId",
    ]) || has(&["context"]) && has(&["start_time"]) && head.contains("\"span_id\"")
        || has(&["data"]) && head.contains("\"traceID\"")
    {
        Ok(SessionFormat::Otel)
    } else if has(&["conversation_id"]) && has(&["role"]) && has(&["turn"]) {
        Ok(SessionFormat::MlperfAgentic)
    } else if has(&["input_tokens_total"]) && has(&["session_id"]) {
        Ok(SessionFormat::Tracelab)
    } else if has(&["chat_id"]) && has(&["parent_chat_id"]) {
        Ok(SessionFormat::Bailian)
    } else if has(&["session_id"]) && has(&["input_length", "output_length"]) {
        Ok(SessionFormat::MooncakeSessions)
    } else {
        Err(file.fault(UNKNOWN))
    }
}

/// The first file tells the format of all.
fn read_files(files: &[File], prompts: Option<RowPrompts>) -> Result<Recording, String> {
    let first = &files[0];
    let format = format_of(first)?;
    if prompts.is_some() && format != SessionFormat::MooncakeSessions {
        return Err(first.fault("--session-prompts is only for Mooncake's format. Leave it out"));
    }

    let mut recorder = Recorder::default();
    recorder.summary.format = format;
    match format {
        SessionFormat::Weka => weka::read(files, &mut recorder),
        SessionFormat::Otel | SessionFormat::Langfuse => otel::read(files, &mut recorder),
        SessionFormat::ClaudeCode => claude_code::read(files, &mut recorder),
        SessionFormat::MooncakeSessions => mooncake::read(files, prompts, &mut recorder),
        SessionFormat::MlperfAgentic => mlperf::read(files, &mut recorder),
        SessionFormat::Tracelab => tracelab::read_rounds(files, &mut recorder),
        SessionFormat::TracelabCsv => tracelab::read_csv(files, &mut recorder),
        SessionFormat::Bailian => bailian::read(files, &mut recorder),
    }?;
    recorder.finish().map_err(|cause| first.fault(cause))
}
