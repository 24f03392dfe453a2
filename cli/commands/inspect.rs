//! `tokenswarm inspect`.

use std::time::Duration;

use anyhow::Result;
use tokenswarm_common::units::{figure, grouped, rough_time};
use tokenswarm_files::Summary;

use crate::args;
use crate::console::print;
use crate::exit::{DONE, wrong};

pub(crate) fn inspect(args: &args::Inspect) -> Result<u8> {
    let summary = tokenswarm_files::read(&args.file, &args.reading.options()).map_err(wrong)?;
    print(&if args.json {
        serde_json::to_string_pretty(&summary)? + "\n"
    } else {
        describe(&summary)
    })?;
    Ok(DONE)
}

fn describe(summary: &Summary) -> String {
    let mut text = String::new();
    let mut add = |name: &str, value: String| text += &format!("{name:<18}{value}\n");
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
        ("Models", summary.models.len() as u64),
    ] {
        if rows > 0 {
            add(name, grouped(rows));
        }
    }
    if let Some(tokens) = summary.block_tokens {
        add("Tokens a block", grouped(tokens));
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
    text
}
