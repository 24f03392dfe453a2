//! What the speed matrix says limits the server, as far as its trusted cells go.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Activity, CacheMode, Cell, Diagnosis, Phase, Run, Status};
use tokenswarm_common::units::{self, figure, percent};
use tokenswarm_model::decode;

use super::evidence::FULL_CACHE;
use super::token_time;

/// Attention rules a prefill that runs at under this share of the best speed.
const SLOW_PREFILL_SHARE: f64 = 0.5;

pub(crate) fn diagnose(run: &Run) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    // With cold prompts, the time between tokens also holds other requests' prefill.
    if run.workload.has_cache(CacheMode::Warm) {
        let points = token_time::points(decode_cells(run, Status::Valid), run);
        diagnosis.token_time = decode::fit(&points);
        if let Some(fit) = &diagnosis.token_time {
            diagnosis.findings = token_time::explain(fit, &points);
        }
    }
    let findings = [saturation(run), memory(run), prefill(run)];
    diagnosis.findings.extend(findings.into_iter().flatten());
    diagnosis
}

fn decode_cells(run: &Run, status: Status) -> impl Iterator<Item = &Cell> {
    run.current_cells().filter(move |cell| {
        cell.phase == Phase::Decode && cell.workload.is_none() && cell.status == status
    })
}

fn is_full(server: &Activity) -> bool {
    server.kv_usage > Some(FULL_CACHE) || server.preemptions > Some(0.0)
}

fn saturation(run: &Run) -> Option<String> {
    let cell = decode_cells(run, Status::Saturated).min_by_key(|cell| cell.streams())?;
    if cell.has_fault(CheckId::Quota) {
        return Some(format!(
            "A quota, not the server, sets the limit at {}.",
            cell.label()
        ));
    }
    let server = cell.server.clone().unwrap_or_default();
    let cause = match (server.running, server.kv_usage) {
        (_, Some(used)) if is_full(&server) => {
            format!(", with {} of its KV cache in use", percent(used))
        }
        (Some(running), Some(used)) if server.waiting >= Some(1.0) => format!(
            ": it runs {} requests with only {} of its KV cache in use, so look at its limits on \
             running requests and batched tokens",
            figure(running),
            percent(used)
        ),
        _ => String::new(),
    };
    Some(format!("The server saturates at {}{cause}.", cell.label()))
}

fn memory(run: &Run) -> Option<String> {
    // A row may also end at a limit on requests, which more memory wouldn't raise.
    let queued_with_room =
        |cell: &Cell| cell.has_fault(CheckId::Queue) && !cell.server.as_ref().is_some_and(is_full);
    let ended_for_memory = |over: &&Cell| {
        let mut row = run
            .cells
            .iter()
            .filter(|cell| cell.context_tokens == over.context_tokens);
        !row.any(queued_with_room)
    };
    let first = decode_cells(run, Status::OverCapacity)
        .filter(ended_for_memory)
        .min_by_key(|cell| (cell.context_tokens, cell.streams()))?;
    Some(format!(
        "The KV cache ends the matrix, first at {}. A quantized cache, a smaller model or more \
         GPU memory would hold more.",
        first.label()
    ))
}

fn prefill(run: &Run) -> Option<String> {
    let valid = run
        .current_cells()
        .filter(|cell| cell.status == Status::Valid);
    let speeds = valid.filter_map(|cell| Some((cell.context_tokens, cell.prompt_tokens_per_s?)));
    let (longest, its_speed) = speeds.clone().max_by_key(|(context, _)| *context)?;
    let (fastest, best_speed) = speeds.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    (its_speed < SLOW_PREFILL_SHARE * best_speed).then(|| {
        format!(
            "Prefill at {} runs at {} of its speed at {}, so attention dominates the TTFT of long \
             prompts.",
            units::tokens(longest),
            percent(its_speed / best_speed),
            units::tokens(fastest)
        )
    })
}

#[cfg(test)]
mod tests {
    use tokenswarm_common::result::{Check, Outcome, Requests, Summary, Workload};

    use super::*;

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
                p50: Some(p50),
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
