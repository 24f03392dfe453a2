//! Reads llm-inference-bench's JSON, of any version, and makes those of our checks that its figures allow.

use serde_json::Value;
use tokenswarm_common::result::{
    Activity, Cell, Check, FORMAT_VERSION, Outcome, Phase, Requests, Run, Status, Summary, Target,
    Workload,
};
use tokenswarm_common::units::{figure, grouped, percent};

/// Over all contexts and levels. A run of ours holds no more.
const MOST_CELLS: usize = 10_000;

/// None if the text isn't that tool's.
pub fn from_llm_inference_bench(text: &str) -> Option<Result<Run, String>> {
    let file: Value = serde_json::from_str(text).ok()?;
    let (meta, results) = (&file["metadata"], file["results"].as_array());
    (meta.is_object()
        && file.get("format_version").is_none()
        && (results.is_some() || meta["mode"].is_string()))
    .then(|| run(&file))
}

/// Its 0 means that a figure is missing.
fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|value| *value > 0.0 && *value < 1e15)
}

fn whole(value: &Value) -> u32 {
    positive(value).unwrap_or(0.0) as u32
}

fn run(file: &Value) -> Result<Run, String> {
    let (meta, list) = (&file["metadata"], |value: &Value| {
        value.as_array().cloned().unwrap_or_default()
    });
    let (max_tokens, capacity) = (
        whole(&meta["max_tokens"]),
        positive(&meta["max_total_tokens"]).map(|tokens| tokens as u64),
    );
    let prefills = file["prefill"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(context, row)| Some(prefill(context.parse().ok()?, row)));
    let mut cells: Vec<_> = prefills.collect();
    for (number, result) in (1..).zip(list(&file["results"])) {
        let is_whole = positive(&result["concurrency"])
            .and(result["aggregate_tps"].as_f64())
            .is_some();
        cells.push(is_whole.then(|| decode(&result, meta)).ok_or(format!(
            "result {number} of this llm-inference-bench file lacks its concurrency or aggregate_tps"
        ))?);
    }
    let (contexts, levels) = (
        list(&meta["context_lengths"]),
        list(&meta["concurrency_levels"]),
    );
    if cells.is_empty() || cells.len().max(contexts.len() * levels.len()) > MOST_CELLS {
        return Err(format!(
            "it is llm-inference-bench's, but holds no speed matrix of up to {} cells",
            grouped(MOST_CELLS as u64)
        ));
    }
    // It leaves out the cells that it didn't run, for whatever reason.
    for (context_tokens, streams) in contexts
        .iter()
        .flat_map(|context| levels.iter().map(|level| (whole(context), whole(level))))
    {
        if !cells.iter().any(|cell| {
            (cell.phase, cell.context_tokens, cell.streams())
                == (Phase::Decode, context_tokens, streams)
        }) {
            let is_over = capacity.is_some_and(|capacity| {
                u128::from(streams) * (u128::from(context_tokens) + u128::from(max_tokens))
                    > capacity.into()
            });
            cells.push(Cell {
                context_tokens,
                max_tokens,
                concurrency: Some(streams),
                status: if is_over {
                    Status::OverCapacity
                } else {
                    Status::NotRun
                },
                ..Cell::default()
            });
        }
    }
    cells.sort_by_key(|cell| (cell.phase, cell.context_tokens, cell.concurrency));
    let text = |value: &Value, otherwise: &str| value.as_str().unwrap_or(otherwise).to_owned();
    let (ours, requests) = (
        &meta["tokenswarm"],
        positive(&meta["request_count"]).map(|count| count as u64),
    );
    let has_bursts = !list(&file["burst_results"]).is_empty();
    Ok(Run {
        format_version: FORMAT_VERSION,
        complete: true,
        tool_version: text(&meta["version"], "")
            .trim_start_matches("tokenswarm ")
            .into(),
        imported_from: ours.is_null().then(|| "llm-inference-bench".into()),
        finished_at: meta["timestamp"].as_str().map(Into::into),
        target: Target {
            engine: text(&meta["engine"], "unknown"),
            model: text(&meta["model"], "unknown"),
            kv_capacity_tokens: capacity,
            kv_capacity_source: capacity.map(|_| "the file's max_total_tokens".into()),
            simulated: ours["simulated"] == true,
            ..Target::default()
        },
        workload: Workload {
            endpoint: "chat".into(),
            prefix: text(&ours["prefix"], "shared"),
            cache: text(&ours["cache"], "warm"),
            duration_s: positive(&meta["duration_per_test"]).filter(|_| requests.is_none()),
            requests,
            max_tokens,
            respect_eos: meta["ignore_eos"] == false,
            sampling: meta
                .get("temperature")
                .filter(|value| value.is_number())
                .map(|value| ("temperature".into(), value.clone()))
                .into_iter()
                .collect(),
            ..Workload::default()
        },
        cells,
        notes: has_bursts
            .then(|| "The file's burst results are left out.".into())
            .into_iter()
            .collect(),
        ..Run::default()
    })
}

/// A check's name, what a failure makes the cell, and whether it failed with what it found, if it could be made.
type Finding = (&'static str, Status, Option<(bool, String)>);

fn judged(mut cell: Cell, findings: impl IntoIterator<Item = Finding>) -> Cell {
    cell.status = Status::Valid;
    for (name, status, found) in findings {
        let (outcome, detail) = found.map_or(
            (Outcome::NotMeasured, "the file doesn't tell".into()),
            |(fails, detail)| (if fails { Outcome::Fail } else { Outcome::Pass }, detail),
        );
        cell.status = if outcome == Outcome::Fail {
            cell.status.min(status)
        } else {
            cell.status
        };
        cell.checks.push(Check {
            name: name.into(),
            outcome,
            detail,
        });
    }
    Cell {
        attempts: 1,
        ..cell
    }
}

/// That tool sizes its prompts to within 5%, and its context 0 is a short question.
fn prompt_size(cell: &Cell) -> Finding {
    let found = cell
        .prompt_tokens_mean
        .filter(|_| cell.context_tokens > 0)
        .map(|sent| {
            let share = sent / f64::from(cell.context_tokens);
            (
                (share - 1.0).abs() > 0.05,
                format!(
                    "the server counted {} tokens a prompt, for {} asked ({}).",
                    figure(sent),
                    grouped(cell.context_tokens),
                    percent(share)
                ),
            )
        });
    ("prompt_size", Status::Suspect, found)
}

fn prefill(context_tokens: u32, row: &Value) -> Cell {
    let (seconds, count) = (
        positive(&row["ttft_seconds"]),
        whole(&row["samples"]).max(1).into(),
    );
    let cell = Cell {
        phase: Phase::Prefill,
        context_tokens,
        max_tokens: 1,
        concurrency: Some(1),
        measured_s: seconds,
        prompt_tokens_mean: positive(&row["prompt_tokens"]),
        prompt_tokens_per_s: positive(&row["tok_per_sec"]),
        ttft_ms: seconds.map(|seconds| summary(count, [seconds; 4], &[])),
        ..Cell::default()
    };
    let lacking = cell.prompt_tokens_per_s.is_none().then(|| {
        (
            "failures",
            Status::Failed,
            Some((true, "the file has no speed for it.".into())),
        )
    });
    let findings = [prompt_size(&cell)].into_iter().chain(lacking);
    judged(cell, findings)
}

/// From its mean, p50, p90 and p99. It keeps no p95 or extremes, so without samples the nearest above stand for
/// them, and the p95 is marked.
fn summary(count: u64, seconds: [f64; 4], samples: &[f64]) -> Summary {
    let [mean, p50, p90, p99] = seconds.map(|seconds| seconds * 1000.0);
    let mut samples: Vec<_> = samples.iter().map(|seconds| seconds * 1000.0).collect();
    samples.sort_by(f64::total_cmp);
    let p95 = samples
        .get((samples.len() * 95).div_ceil(100).saturating_sub(1))
        .map_or(p99, |p95| p95.min(p99).max(p90));
    let mut too_few_for = Summary::too_few(count);
    if samples.is_empty() && !too_few_for.iter().any(|name| name == "p95") {
        too_few_for.insert(0, "p95".into());
    }
    Summary {
        count,
        mean,
        min: samples.first().copied().unwrap_or(p50.min(mean)),
        p50,
        p90,
        p95,
        p99,
        max: samples.last().copied().unwrap_or(p99),
        too_few_for,
        ..Summary::default()
    }
}

fn decode(result: &Value, meta: &Value) -> Cell {
    let (get, streams) = (
        |name: &str| positive(&result[name]),
        whole(&result["concurrency"]),
    );
    let [started, completed, failed] = ["request_count", "completed_request_count", "num_errors"]
        .map(|name| u64::from(whole(&result[name])));
    let times = |metric: &str, in_samples: &str, count: u64| {
        let samples: Vec<_> = result["request_samples"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|sample| positive(&sample[in_samples]))
            .collect();
        let [mean, p50, p90, p99] =
            ["avg", "p50", "p90", "p99"].map(|name| get(&format!("{metric}_{name}")));
        Some(summary(
            count,
            [mean.or(p50)?, p50?, p90.or(p99)?, p99?],
            &samples,
        ))
    };
    let (speed, tokens) = (get("aggregate_tps"), get("client_output_tokens"));
    let mut cell = Cell {
        context_tokens: whole(&result["context_tokens"]),
        max_tokens: whole(&meta["max_tokens"]),
        concurrency: Some(streams),
        ..Cell::default()
    };
    if speed.is_none() {
        let reason = result["failure_reason"]
            .as_str()
            .filter(|reason| !reason.is_empty());
        let reason = reason.unwrap_or(if result["loop_detected"] == true {
            "the output looped."
        } else {
            "the file has no speed for it."
        });
        return judged(
            cell,
            [("failures", Status::Failed, Some((true, reason.into())))],
        );
    }
    let (seconds, running) = (
        get("measurement_seconds").or(positive(&meta["duration_per_test"])),
        get("avg_running_reqs"),
    );
    let started = if started > 0 { started } else { streams.into() };
    cell = Cell {
        measured_s: seconds,
        warmup_s: get("warmup_duration"),
        prompt_tokens_mean: get("input_seq_len_avg"),
        output_tokens: tokens.map(|tokens| tokens as u64),
        output_tokens_per_s: speed,
        output_tokens_estimated: result["aggregate_source"]
            .as_str()
            .filter(|source| source.ends_with("fallback"))
            .map(|source| format!("that tool's {source}")),
        request_tokens_per_s: get("output_tps_per_user_p50"),
        active_requests_mean: running,
        requests: result.get("request_count").map(|_| Requests {
            started,
            completed,
            failed,
            unfinished: started.saturating_sub(completed + failed),
            ..Requests::default()
        }),
        ttft_ms: times("ttft", "ttft", started),
        tpot_ms: times("inter_token_latency", "inter_token_latency_avg", started),
        latency_ms: times("request_latency", "latency", completed),
        server: running.map(|_| Activity {
            output_tokens_per_s: get("server_gen_throughput"),
            running,
            waiting: result["avg_queue_reqs"].as_f64(),
            ..Activity::default()
        }),
        ..cell
    };
    let is_queued = result["capacity_limited"].as_bool();
    let findings = [
        prompt_size(&cell),
        (
            "token_count",
            Status::Suspect,
            tokens.zip(get("server_output_tokens")).map(|(ours, theirs)| {
                let found = format!(
                    "the server counted {} tokens, and the client {}",
                    grouped(theirs as u64),
                    grouped(ours as u64)
                );
                let fails = (theirs - ours).abs() > 0.02 * theirs + 4.0 * f64::from(streams);
                (
                    fails,
                    if fails {
                        format!(
                            "{found}: they are {} apart. Streams went silent, or the server had other clients.",
                            percent((ours / theirs - 1.0).abs())
                        )
                    } else {
                        found
                    },
                )
            }),
        ),
        (
            "stalls",
            Status::Suspect,
            seconds.zip(get("measurement_wall_seconds")).map(|(heard, window)| {
                (
                    heard < 0.95 * window,
                    format!("the last token came after {} s of a window of {} s.", figure(heard), figure(window)),
                )
            }),
        ),
        (
            "failures",
            Status::Suspect,
            result.get("num_errors").map(|_| (failed > 0, format!("{failed} requests failed."))),
        ),
        (
            "queue",
            Status::Saturated,
            is_queued.map(|is_queued| {
                (
                    is_queued,
                    format!("the file {} it capacity-limited.", if is_queued { "calls" } else { "doesn't call" }),
                )
            }),
        ),
        (
            "concurrency",
            Status::Suspect,
            running.filter(|_| is_queued != Some(true)).map(|running| {
                (
                    streams > 1 && running < 0.95 * f64::from(streams),
                    format!("the server ran {} of {streams} requests.", figure(running)),
                )
            }),
        ),
        ("client_lag", Status::ClientLimited, None),
    ];
    judged(cell, findings)
}
