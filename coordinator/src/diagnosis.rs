//! What the matrix says limits the server, as far as its trusted cells go.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Activity, Cell, Diagnosis, Phase, Run, Status, TokenTime};
use tokenswarm_common::statistics::{least_squares, mean};
use tokenswarm_common::units::{self, figure, percent};

use crate::evidence::FULL_CACHE;

/// A fit that misses a cell by more than this explains nothing.
const GOOD_FIT: f64 = 0.15;

pub(crate) fn diagnose(run: &Run) -> Diagnosis {
    let decode = |status| {
        run.cells.iter().filter(move |cell| {
            cell.phase == Phase::Decode && cell.workload.is_none() && cell.status == status
        })
    };
    // With cold prompts, the time between tokens also holds other requests' prefill.
    let mut repeats = BTreeMap::<_, Vec<Point>>::new();
    for cell in decode(Status::Valid).filter(|_| run.workload.cache == "warm") {
        repeats
            .entry((cell.context_tokens, cell.streams()))
            .or_default()
            .extend(Point::of(cell, run));
    }
    let points: Vec<_> = repeats.into_values().filter_map(Point::mean).collect();
    let token_time = fit(&points);
    let mut findings = token_time
        .as_ref()
        .map(|fit| explain(fit, &points))
        .unwrap_or_default();
    findings.extend(
        decode(Status::Saturated)
            .min_by_key(|cell| cell.streams())
            .map(saturation),
    );
    // A row may also end at a limit on requests, which more memory wouldn't raise.
    let is_memory = |over: &&Cell| {
        !run.cells.iter().any(|cell| {
            cell.context_tokens == over.context_tokens
                && cell.has_fault("queue")
                && cell.server.as_ref().is_none_or(|server| !is_full(server))
        })
    };
    findings.extend(decode(Status::OverCapacity).filter(is_memory).min_by_key(|cell| (cell.context_tokens, cell.streams())).map(|cell| {
        format!("The KV cache ends the matrix, first at {}. A quantized cache, a smaller model or more GPU memory would hold more.", cell.label())
    }));
    let servers = || decode(Status::Valid).filter_map(|cell| cell.server.as_ref());
    findings.extend(mean(servers().filter_map(|server| server.tokens_per_step)).map(|tokens| {
        let accepted = mean(servers().filter_map(|server| server.acceptance_rate))
            .map(|rate| format!(", with {} of drafts accepted", percent(rate)));
        format!(
            "Speculation gave {} tokens a step{}. That depends on the text, so yours may differ.",
            figure(tokens),
            accepted.unwrap_or_default()
        )
    }));
    findings.extend(prefill(run));
    Diagnosis {
        token_time,
        findings,
    }
}

/// One cell, as one replica saw it.
struct Point {
    label: String,
    /// 1, the streams, and their context in K.
    terms: [f64; 3],
    millis: f64,
}

impl Point {
    fn of(cell: &Cell, run: &Run) -> Option<Self> {
        let millis = cell
            .tpot_ms
            .as_ref()
            .map(|tpot| tpot.p50)
            .filter(|millis| *millis > 0.0)?;
        let replicas = run
            .setup
            .replicas
            .unwrap_or(run.target.replicas.len() as u32)
            .max(1);
        let streams = f64::from(cell.streams().div_ceil(replicas));
        let by_the_middle =
            (cell.warmup_s.unwrap_or(0.0) + cell.measured_s? / 2.0) * 1000.0 / millis;
        let generated = if cell.requests?.completed > 0 {
            f64::from(cell.max_tokens) / 2.0
        } else {
            by_the_middle
        };
        Some(Self {
            label: Cell {
                repeat: 0,
                ..cell.as_planned()
            }
            .label(),
            terms: [
                1.0,
                streams,
                streams * (f64::from(cell.context_tokens) + generated) / 1024.0,
            ],
            millis,
        })
    }

    /// Repeats of a cell are one point: they test nothing of a fit's shape.
    fn mean(mut repeats: Vec<Self>) -> Option<Self> {
        let millis = mean(repeats.iter().map(|point| point.millis))?;
        repeats.pop().map(|point| Self { millis, ..point })
    }
}

/// Whether the cells differ in their streams, and in their context. It takes both to tell those two parts apart.
fn spread(points: &[Point]) -> (bool, bool) {
    let varies = |term: fn(&Point) -> f64| {
        points.iter().any(|point| {
            term(point) > 1.5 * term(&points[0]) || term(point) * 1.5 < term(&points[0])
        })
    };
    (
        varies(|point| point.terms[1]),
        varies(|point| point.terms[2] / point.terms[1]),
    )
}

/// Fits the relative error, with as many parts as the cells tell apart and none negative.
fn fit(points: &[Point]) -> Option<TokenTime> {
    let with = |parts: &[usize]| {
        let rows: Vec<_> = points
            .iter()
            .map(|point| {
                (
                    parts
                        .iter()
                        .map(|part| point.terms[*part] / point.millis)
                        .collect::<Vec<_>>(),
                    1.0,
                )
            })
            .collect();
        let weights = least_squares(&rows).filter(|weights| {
            points.len() > parts.len() && weights.iter().all(|weight| *weight >= 0.0)
        })?;
        let weight = |part| {
            parts
                .iter()
                .position(|other| *other == part)
                .map(|index| weights[index])
        };
        let errors = rows.iter().map(|(row, _)| {
            (row.iter()
                .zip(&weights)
                .map(|(term, weight)| term * weight)
                .sum::<f64>()
                - 1.0)
                .abs()
        });
        Some(TokenTime {
            fixed_ms: weights[0],
            per_stream_ms: weight(1),
            per_k_context_ms: weight(2),
            cells: points.len() as u32,
            worst_error: errors.fold(0.0, f64::max),
        })
    };

    let choices: &[&[usize]] = match spread(points) {
        (true, true) => &[&[0, 1, 2], &[0, 1], &[0, 2], &[0]],
        (true, false) => &[&[0, 1], &[0]],
        (false, true) => &[&[0, 2], &[0]],
        (false, false) => &[],
    };
    choices
        .iter()
        .filter_map(|parts| with(parts))
        .min_by(|a, b| a.worst_error.total_cmp(&b.worst_error))
}

fn explain(fit: &TokenTime, points: &[Point]) -> Vec<String> {
    let parts = [
        (Some(fit.fixed_ms), "fixed"),
        (fit.per_stream_ms, "for each stream"),
        (fit.per_k_context_ms, "for each 1K of the streams' context"),
    ];
    let sum: Vec<_> = parts
        .iter()
        .filter_map(|(millis, words)| Some(format!("{} ms {words}", figure((*millis)?))))
        .collect();
    if fit.worst_error > GOOD_FIT {
        return vec![format!(
            "The time for a token follows no simple sum: the best fit misses a cell by {}.",
            percent(fit.worst_error)
        )];
    }
    let mut sentences = vec![format!(
        "A token takes {}, within {} over {} cells.",
        sum.join(" + "),
        percent(fit.worst_error),
        fit.cells
    )];
    if points.len() == sum.len() + 1 {
        sentences[0] += " So few cells can fit by chance: another context or level would test it.";
    }
    if spread(points) != (true, true) && points.iter().any(|point| point.terms[1] > 1.0) {
        sentences.push(
            "It takes two contexts and two concurrency levels to tell the cost of streams from that of their context."
                .into(),
        );
        return sentences;
    }
    let advice = [
        "the fixed part, which is mostly reading the weights once a step. Look at quantization, tensor parallelism, speculation and CUDA graphs",
        "the number of streams, so the batch is bound by compute. More replicas help; a larger batch won't",
        "reading the context. Look at the attention backend and a quantized KV cache",
    ];
    let by_time = |a: &&Point, b: &&Point| a.millis.total_cmp(&b.millis);
    let mut told = None;
    for point in points
        .iter()
        .min_by(by_time)
        .into_iter()
        .chain(points.iter().max_by(by_time))
    {
        let shares: Vec<f64> = parts
            .iter()
            .zip(point.terms)
            .map(|((millis, _), term)| millis.unwrap_or(0.0) * term)
            .collect();
        let largest = (0..shares.len()).max_by(|a, b| shares[*a].total_cmp(&shares[*b]));
        if let Some(part) = largest.filter(|_| std::mem::replace(&mut told, largest) != largest) {
            sentences.push(format!(
                "At {}, {} of that time goes to {}.",
                point.label,
                percent(shares[part] / shares.iter().sum::<f64>()),
                advice[part]
            ));
        }
    }
    sentences
}

fn is_full(server: &Activity) -> bool {
    server.kv_usage > Some(FULL_CACHE) || server.preemptions > Some(0.0)
}

fn saturation(cell: &Cell) -> String {
    let server = cell.server.clone().unwrap_or_default();
    let cause = match (server.running, server.kv_usage) {
        _ if cell.has_fault("quota") => {
            return format!(
                "A quota, not the server, sets the limit at {}.",
                cell.label()
            );
        }
        (_, Some(used)) if is_full(&server) => {
            format!(", with {} of its KV cache in use", percent(used))
        }
        (Some(running), Some(used)) if server.waiting.is_some_and(|waiting| waiting >= 1.0) => {
            format!(
                ": it runs {} requests with only {} of its KV cache in use, so look at its limits on running requests and batched tokens",
                figure(running),
                percent(used)
            )
        }
        _ => String::new(),
    };
    format!("The server saturates at {}{cause}.", cell.label())
}

fn prefill(run: &Run) -> Option<String> {
    let rows = run
        .cells
        .iter()
        .filter(|cell| cell.status == Status::Valid)
        .filter_map(|cell| Some((cell.context_tokens, cell.prompt_tokens_per_s?)));
    let (longest, fastest) = (
        rows.clone().max_by_key(|row| row.0)?,
        rows.max_by(|a, b| a.1.total_cmp(&b.1))?,
    );
    (longest.1 < fastest.1 / 2.0).then(|| {
        let (long, short) = (units::tokens(longest.0), units::tokens(fastest.0));
        format!(
            "Prefill at {long} runs at {} of its speed at {short}, so attention rules long prompts' TTFT.",
            percent(longest.1 / fastest.1)
        )
    })
}

#[cfg(test)]
mod tests {
    use tokenswarm_common::result::{Check, Outcome, Requests, Summary, Workload};

    use super::*;

    #[test]
    fn the_three_parts_of_a_token_are_found_again() {
        let point = |streams: f64, k: f64| Point {
            label: format!("{k}K x {streams}"),
            terms: [1.0, streams, streams * k],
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

    fn findings(cells: impl IntoIterator<Item = Cell>) -> String {
        let workload = Workload {
            cache: "warm".into(),
            ..Workload::default()
        };
        diagnose(&Run {
            cells: cells.into_iter().collect(),
            workload,
            ..Run::default()
        })
        .findings
        .join(" ")
    }

    #[test]
    fn repeats_add_no_points_to_a_fit() {
        let cell = |(context_tokens, p50)| Cell {
            context_tokens,
            status: Status::Valid,
            measured_s: Some(1.0),
            requests: Some(Requests::default()),
            tpot_ms: Some(Summary {
                p50,
                ..Summary::default()
            }),
            ..Cell::default()
        };
        let found = findings([(512, 7.0), (8192, 20.0), (512, 7.0), (8192, 20.0)].map(cell));
        assert!(!found.contains("A token takes"), "{found}");
    }

    #[test]
    fn memory_is_blamed_only_where_it_ran_out() {
        let queue = Check {
            name: "queue".into(),
            outcome: Outcome::Fail,
            detail: String::new(),
        };
        let blames = |preemptions| {
            let server = Some(Activity {
                preemptions,
                ..Activity::default()
            });
            let full = Cell {
                status: Status::Saturated,
                checks: vec![queue.clone()],
                server,
                ..Cell::default()
            };
            findings([
                full,
                Cell {
                    status: Status::OverCapacity,
                    ..Cell::default()
                },
            ])
            .contains("more GPU memory")
        };
        assert_eq!(
            [None, Some(0.0), Some(3.0)].map(blames),
            [false, false, true]
        );
    }
}
