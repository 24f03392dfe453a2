//! `tokenswarm inspect`.

use std::time::Duration;

use anyhow::Result;
use tokenswarm_common::units::{figure, grouped, rough_time};
use tokenswarm_files::Summary;

use crate::args;
use crate::console::print;
use crate::exit::{DONE, wrong};

pub(crate) fn inspect(args: &args::Inspect) -> Result<u8> {
    let summary =
        tokenswarm_files::read(&args.file, &args.reading.options(), |_| Ok(())).map_err(wrong)?;
    print(&if args.json {
        serde_json::to_string_pretty(&summary)? + "\n"
    } else {
        describe(&summary)
    })?;
    Ok(DONE)
}

fn describe(summary: &Summary) -> String {
    let about = if summary.tokens_are_estimates {
        "about "
    } else {
        ""
    };
    let tokens = |sum: u64, rows: u64, longest: u32| {
        (rows > 0).then(|| {
            format!(
                "{about}{} in all, {} on average, {} at most",
                grouped(sum),
                figure(sum as f64 / rows as f64),
                grouped(longest)
            )
        })
    };
    let rows = |count: u64| (count > 0).then(|| grouped(count));
    let span = summary.span_s.map(|span| {
        format!(
            "{} s ({})",
            figure(span),
            rough_time(Duration::from_secs_f64(span))
        )
    });
    let is_coarse = |times: &u64| times * 2 <= summary.requests;
    let facts = [
        ("Format", Some(summary.format.to_owned())),
        ("Requests", rows(summary.requests)),
        ("Span", span),
        (
            "Mean rate",
            summary
                .span_s
                .filter(|span| *span > 0.0)
                .map(|span| format!("{}/s", figure((summary.requests - 1) as f64 / span))),
        ),
        (
            "Distinct times",
            summary
                .distinct_times
                .filter(is_coarse)
                .map(|times| format!("{}; replay --spread evens out the bursts", grouped(times))),
        ),
        (
            "Input tokens",
            tokens(
                summary.input_tokens,
                summary.requests,
                summary.longest_input_tokens,
            ),
        ),
        (
            "Output tokens",
            tokens(
                summary.output_tokens,
                summary.requests - summary.rows_without_output_length,
                summary.longest_output_tokens,
            ),
        ),
        ("No output length", rows(summary.rows_without_output_length)),
        ("With block ids", rows(summary.rows_with_blocks)),
        ("Out of order", rows(summary.rows_out_of_order)),
    ];
    let flaws = summary.unsendable.iter().map(|(cause, count)| {
        (
            "Can't be sent",
            Some(format!("{} ({cause})", grouped(*count))),
        )
    });
    facts
        .into_iter()
        .chain(flaws)
        .filter_map(|(name, value)| Some(format!("{name:<18}{}\n", value?)))
        .collect()
}
