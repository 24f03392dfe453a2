//! `tokenswarm inspect`.

use crate::screen;
use std::time::Duration;
use tokenswarm_common::text::shell_word;

use anyhow::Result;
use serde_json::{Value, json};
use tokenswarm_common::units::{figure, grouped, rough_time};
use tokenswarm_files::{Format, SessionSummary, Summary};

use crate::args;
use crate::console::print;
use crate::exit::{DONE, wrong};

pub(crate) fn inspect(args: &args::Inspect) -> Result<u8> {
    let trace = || tokenswarm_files::read(&args.file, &args.reading.options());
    let sessions = || {
        tokenswarm_files::read_sessions(&args.file, args.reading.session_prompts)
            .map(|recording| recording.summary)
    };
    let (trace, sessions) = match tokenswarm_files::session_format(&args.file) {
        None if !args.file.is_dir() && args.reading.session_prompts.is_none() => {
            (Some(trace().map_err(wrong)?), None)
        }
        // Such a file can be replayed by its times too, even if its sessions are broken.
        format
            if format.is_some_and(|format| format.may_be_a_trace() || args.reading.is_given())
                && let Ok(trace) = trace() =>
        {
            (
                Some(trace),
                sessions()
                    .inspect_err(|cause| tracing::warn!("it can't be played as sessions: {cause}"))
                    .ok(),
            )
        }
        _ => (None, Some(sessions().map_err(wrong)?)),
    };

    if args.json {
        print(
            &(serde_json::to_string_pretty(&as_json(trace.as_ref(), sessions.as_ref()))? + "\n"),
        )?;
    } else {
        let screen = screen::of_output(false);
        let parts: Vec<_> = trace
            .iter()
            .map(describe)
            .chain(sessions.iter().map(describe_sessions))
            .map(|facts| screen.facts(&facts))
            .collect();
        let file = shell_word(&args.file.to_string_lossy());
        let reading = args.reading.words();
        let words = match (&trace, &sessions) {
            (Some(trace), _) if trace.span_s.is_some() => format!("replay {file}"),
            (_, Some(_)) => format!("run --sessions {file} --concurrency 8"),
            _ => format!("run --dataset {file} --concurrency 8"),
        };
        let endpoint = match trace.map(|trace| trace.format) {
            Some(format @ (Format::Embeddings | Format::Rerank)) => {
                format!(" --endpoint {}", format.name())
            }
            _ => String::new(),
        };
        print(&parts.join("\nAs sessions, with --sessions:\n"))?;
        print(&screen.next_step(
            "To send it to your server",
            &format!("tokenswarm {words}{endpoint}{reading} --url HOST:PORT"),
        ))?;
    }
    Ok(DONE)
}

/// It always has a trace's fields. A file that is both has its sessions' own under `as_sessions`.
fn as_json(trace: Option<&Summary>, sessions: Option<&SessionSummary>) -> Value {
    let mut json = json!(trace.cloned().unwrap_or_default());
    json["sessions"] = json!(sessions.map(|summary| summary.sessions));
    json["reusable_share"] = json!(sessions.map(|summary| summary.reusable_share));
    match (trace, json!(sessions)) {
        (Some(_), of_sessions @ Value::Object(_)) => json["as_sessions"] = of_sessions,
        (None, Value::Object(fields)) => fields
            .into_iter()
            .for_each(|(name, value)| json[name] = value),
        _ => {}
    }
    json
}

fn describe_sessions(summary: &SessionSummary) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut add = |name: &str, value: String| facts.push((name.to_owned(), value));
    add("Format", summary.format.name().into());
    add("Sessions", grouped(summary.sessions));
    add("Requests", grouped(summary.requests));
    if summary.sub_agents > 0 {
        add(
            "Sub-agents",
            format!(
                "{}, with {} of the requests",
                grouped(summary.sub_agents),
                grouped(summary.sub_agent_requests)
            ),
        );
    }

    let about = if summary.tokens_are_estimates {
        "about "
    } else {
        ""
    };
    for (name, sum, longest) in [
        (
            "Input tokens",
            summary.input_tokens,
            summary.longest_input_tokens,
        ),
        (
            "Output tokens",
            summary.output_tokens,
            summary.longest_output_tokens,
        ),
    ] {
        add(
            name,
            format!(
                "{about}{} in all, {} on average, {} at most",
                grouped(sum),
                figure(sum as f64 / summary.requests as f64),
                grouped(longest)
            ),
        );
    }
    let share = |tokens: u64| {
        format!(
            "{} ({:.1}%)",
            grouped(tokens),
            100.0 * tokens as f64 / summary.input_tokens as f64
        )
    };
    add(
        "Reusable",
        format!(
            "{}; with replies {}",
            share(summary.reusable_tokens),
            share(summary.reusable_tokens_with_replies)
        ),
    );
    if let Some(tokens) = summary.recorded_cached_tokens {
        add("Recorded hits", share(tokens));
    }
    add(
        "Pauses",
        format!(
            "{} s in all, {} s at most",
            figure(summary.pauses_s),
            figure(summary.longest_pause_s)
        ),
    );
    for reading in &summary.readings {
        add("Read as", (*reading).into());
    }
    facts
}

fn describe(summary: &Summary) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut add = |name: &str, value: String| facts.push((name.to_owned(), value));
    add("Format", summary.format.name().into());
    add("Requests", grouped(summary.requests));
    if let Some(span) = summary.span_s {
        let roughly = rough_time(Duration::from_secs_f64(span));
        add("Span", format!("{} s ({roughly})", figure(span)));
        if span > 0.0 {
            add(
                "Mean rate",
                format!("{}/s", figure((summary.requests - 1) as f64 / span)),
            );
        }
    }
    if let Some(times) = summary.distinct_times
        && times * 2 <= summary.requests
    {
        add(
            "Distinct times",
            format!("{}; replay --spread evens out the bursts", grouped(times)),
        );
    }

    let about = if summary.tokens_are_estimates {
        "about "
    } else {
        ""
    };
    let tokens = |sum: u64, rows: u64, longest: u32| {
        format!(
            "{about}{} in all, {} on average, {} at most",
            grouped(sum),
            figure(sum as f64 / rows as f64),
            grouped(longest)
        )
    };
    add(
        "Input tokens",
        tokens(
            summary.input_tokens,
            summary.requests,
            summary.longest_input_tokens,
        ),
    );
    let with_output = summary.requests - summary.rows_without_output_length;
    if with_output > 0 {
        add(
            "Output tokens",
            tokens(
                summary.output_tokens,
                with_output,
                summary.longest_output_tokens,
            ),
        );
    }

    for (name, rows) in [
        ("No output length", summary.rows_without_output_length),
        ("With block ids", summary.rows_with_blocks),
        ("Out of order", summary.rows_out_of_order),
        ("Later turns", summary.later_turns),
        ("With images", summary.rows_with_images),
        ("With audio or video", summary.rows_with_audio_or_video),
        ("Texts in batches", summary.inputs),
        ("Models", summary.models.len() as u64),
    ] {
        if rows > 0 {
            add(name, grouped(rows));
        }
    }
    if let Some(tokens) = summary.block_tokens {
        add("Tokens a block", grouped(tokens));
    }
    if !summary.unused_columns.is_empty() {
        add("Not sent", summary.unused_columns.join(", "));
    }
    if summary.times_seem_seconds {
        add(
            "Times",
            "taken for seconds; --time-unit overrides that".into(),
        );
    }
    if summary.text_is_left_out {
        add(
            "Text",
            "missing or cut short, so only the lengths are used".into(),
        );
    }
    for (cause, rows) in &summary.unsendable {
        add("Can't be sent", format!("{} ({cause})", grouped(*rows)));
    }
    facts
}
