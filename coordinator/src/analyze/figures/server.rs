//! The server's own account of the window.

use tokenswarm_common::result::{Activity, Cell};
use tokenswarm_common::tally::Reading;
use tokenswarm_stats::mean;

use crate::analyze::evidence::Evidence;
use crate::execute::Sampled;

/// So that a long cell makes no large result.
const MOST_ENTRIES: usize = 1000;

type Field = fn(&Reading) -> Option<f64>;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    // From the reading at the window's start to the last one inside it.
    let span = evidence.window.start.floor()..evidence.window.end;
    let readings: Vec<_> = evidence
        .readings
        .during
        .iter()
        .filter(|reading| span.contains(&reading.at_s))
        .collect();
    let start_s = evidence.window.start;
    cell.server = activity(&readings, start_s);
    let step = readings
        .len()
        .saturating_sub(1)
        .div_ceil(MOST_ENTRIES)
        .max(1);
    let entry = |first: usize| {
        activity(
            &readings[first..readings.len().min(first + step + 1)],
            start_s,
        )
    };
    cell.server_by_second = (0..readings.len())
        .step_by(step)
        .filter_map(entry)
        .collect();
}

/// Counters over the span of these readings, and gauges averaged over all but the first.
fn activity(readings: &[&Sampled<Reading>], window_start_s: f64) -> Option<Activity> {
    let (first, rest) = readings.split_first()?;
    let last = rest.last()?;
    let rise = |counter: Field| Some(counter(&last.value)? - counter(&first.value)?);
    let rate = |counter: Field| Some(rise(counter)? / (last.at_s - first.at_s));
    let part_of =
        |part: Field, whole: Field| Some(rise(part)? / rise(whole).filter(|whole| *whole > 0.0)?);
    let gauge = |gauge: Field| mean(rest.iter().filter_map(|reading| gauge(&reading.value)));

    // A counter that rises only when a request ends says nothing of any one span.
    let counts_live = !first.value.output_counted_at_end && !last.value.output_counted_at_end;
    let accepted_share = part_of(
        |reading| reading.accepted_tokens,
        |reading| reading.draft_tokens,
    );
    // Each step gives a stream one token, and those that were accepted. Not every step has a draft.
    let steps = |reading: &Reading| Some(reading.output_tokens? - reading.accepted_tokens?);
    let accepted_a_step = if counts_live {
        part_of(|reading| reading.accepted_tokens, steps)
    } else {
        part_of(|reading| reading.accepted_tokens, |reading| reading.drafts)
    };
    Some(Activity {
        at_s: last.at_s - window_start_s,
        prompt_tokens_per_s: rate(|reading| reading.prompt_tokens),
        output_tokens_per_s: if counts_live {
            rate(|reading| reading.output_tokens)
        } else {
            None
        },
        running: gauge(|reading| reading.running),
        waiting: gauge(|reading| reading.waiting),
        kv_usage: gauge(|reading| reading.kv_usage),
        prefix_hit_rate: part_of(
            |reading| reading.cache_hit_tokens,
            |reading| reading.cache_query_tokens,
        ),
        preemptions: rise(|reading| reading.preemptions),
        acceptance_rate: accepted_share.or(gauge(|reading| reading.acceptance_rate)),
        tokens_per_step: accepted_a_step
            .map(|accepted| accepted + 1.0)
            .or(gauge(|reading| reading.tokens_per_step)),
    })
}
