//! Says which part of the time for a token rules a matrix.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Run, TokenTime};
use tokenswarm_common::units::{figure, percent};
use tokenswarm_model::decode::Part::{self, Context, Fixed, Streams};
use tokenswarm_model::decode::{Point, contexts_vary, streams_vary};
use tokenswarm_stats::mean;

fn words(part: Part) -> &'static str {
    match part {
        Fixed => "fixed",
        Streams => "for each stream",
        Context => "for each 1K of the streams' context",
    }
}

fn advice(part: Part) -> &'static str {
    match part {
        Fixed => {
            "the fixed part, which is mostly reading the weights once a step. Look at \
                 quantization, tensor parallelism, speculation and CUDA graphs"
        }
        Streams => {
            "the number of streams, so the batch is bound by compute. More replicas help; a \
                 larger batch won't"
        }
        Context => "reading the context. Look at the attention backend and a quantized KV cache",
    }
}

fn point_of(cell: &Cell, run: &Run) -> Option<Point> {
    let millis = cell.tpot_ms.as_ref()?.p50?;
    if millis <= 0.0 {
        return None;
    }

    let streams = f64::from(cell.streams().div_ceil(run.replica_count()));

    Some(Point {
        label: cell.load_label(),
        streams,
        context_k: streams * cell.mean_warm_context()? / 1024.0,
        millis,
    })
}

/// Repeats of a cell are one point: they test nothing of a fit's shape.
pub(super) fn points<'a>(cells: impl Iterator<Item = &'a Cell>, run: &Run) -> Vec<Point> {
    let mut repeats = BTreeMap::<_, Vec<Point>>::new();
    for cell in cells {
        repeats
            .entry((cell.context_tokens, cell.streams()))
            .or_default()
            .extend(point_of(cell, run));
    }
    let mean_point = |mut repeats: Vec<Point>| {
        let millis = mean(repeats.iter().map(|point| point.millis))?;
        Some(Point {
            millis,
            ..repeats.pop()?
        })
    };
    repeats.into_values().filter_map(mean_point).collect()
}

pub(super) fn explain(fit: &TokenTime, points: &[Point]) -> Vec<String> {
    let error = percent(fit.worst_error);
    if !fit.explains_its_cells() {
        // So few cells can't show that no sum fits.
        if points.len() <= Part::ALL.len() {
            return Vec::new();
        }
        return vec![format!(
            "The time for a token follows no simple sum: the best fit misses a cell by {error}."
        )];
    }
    let summand = |part: Part| {
        Some(format!(
            "{} ms {}",
            figure(part.millis_in(fit)?),
            words(part)
        ))
    };
    let sum: Vec<_> = Part::ALL.into_iter().filter_map(summand).collect();
    let mut formula = format!(
        "A token takes {}, within {error} over {} cells.",
        sum.join(" + "),
        fit.cells
    );
    if points.len() == sum.len() + 1 {
        formula += " So few cells can fit by chance: another context or level would test it.";
    }

    let mut sentences = vec![formula];
    let tells_parts_apart = streams_vary(points) && contexts_vary(points);
    if !tells_parts_apart && points.iter().any(|point| point.streams > 1.0) {
        sentences.push(
            "It takes two contexts and two concurrency levels to separate the cost of streams from \
             that of their context."
                .into(),
        );
    } else {
        sentences.extend(ruling_parts(fit, points));
    }
    sentences
}

/// The largest part in the fastest cell, and in the slowest if that is another.
fn ruling_parts(fit: &TokenTime, points: &[Point]) -> Vec<String> {
    let by_time = |a: &&Point, b: &&Point| a.millis.total_cmp(&b.millis);
    let extremes = [points.iter().min_by(by_time), points.iter().max_by(by_time)];
    let mut sentences = Vec::new();
    let mut reported = None;
    for point in extremes.into_iter().flatten() {
        let millis = |part: Part| part.millis_in(fit).unwrap_or(0.0) * point.term(part);
        let largest = Part::ALL
            .into_iter()
            .max_by(|a, b| millis(*a).total_cmp(&millis(*b)));
        if let Some(part) = largest
            && largest != reported
        {
            let share = millis(part) / Part::ALL.into_iter().map(millis).sum::<f64>();
            sentences.push(format!(
                "At {}, {} of that time goes to {}.",
                point.label,
                percent(share),
                advice(part)
            ));
        }
        reported = largest;
    }
    sentences
}

#[cfg(test)]
mod tests {
    use tokenswarm_model::decode::fit;

    use super::*;

    #[test]
    fn the_three_parts_of_a_token_are_found_again() {
        let point = |streams: f64, k: f64| Point {
            label: format!("{k}K x {streams}"),
            streams,
            context_k: streams * k,
            millis: 7.0 + 0.25 * streams + 0.1 * streams * k,
        };
        let points = [
            point(1.0, 8.0),
            point(4.0, 8.0),
            point(1.0, 64.0),
            point(4.0, 64.0),
            point(16.0, 8.0),
        ];
        let sentences = explain(&fit(&points).unwrap(), &points);
        assert!(
            sentences[0].starts_with(
                "A token takes 7.00 ms fixed + 0.250 ms for each stream + 0.100 ms for each 1K"
            ),
            "{sentences:?}"
        );
        assert!(
            sentences[1].starts_with("At 8K x 1, 87% of that time goes to the fixed part"),
            "{sentences:?}"
        );
        assert!(
            sentences[2].starts_with("At 64K x 4, 76% of that time goes to reading the context"),
            "{sentences:?}"
        );
        assert_eq!(fit(&points[..2]).and_then(|fit| fit.per_stream_ms), None);
    }
}
