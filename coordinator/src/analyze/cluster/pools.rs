//! Where prefill and decode are apart: the pool in which requests queue.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Pool, WorkerCount, WorkerRole};
use tokenswarm_common::tally::Reading;
use tokenswarm_common::units::figure;
use tokenswarm_stats::mean;

use crate::analyze::evidence::Evidence;
use crate::analyze::upstream::Upstream;

/// With a sentence on it.
pub(super) fn bottleneck(cell: &Cell, evidence: &Evidence) -> Option<(Pool, String)> {
    let workers = &cell.cluster.as_ref()?.workers;
    let are_apart = workers.iter().any(|worker| worker.role != WorkerRole::Both);
    if !are_apart || !cell.has_fault(CheckId::Queue) && !cell.has_fault(CheckId::Backlog) {
        return None;
    }
    let readings = evidence.readings_in_window();
    let gauge = |gauge: fn(&Reading) -> Option<f64>| {
        mean(readings.iter().filter_map(|reading| gauge(&reading.value)))
    };
    let upstream = Upstream::of(evidence)?;
    let in_prefill = gauge(|reading| reading.in_prefill).unwrap_or(upstream.requests);
    // A router that shows no worker's queue has those requests among its own.
    let for_decode =
        gauge(|reading| reading.waiting).unwrap_or((upstream.requests - in_prefill).max(0.0));

    let (pool, what) = if upstream.with(in_prefill).is_a_queue() && in_prefill > for_decode {
        (
            Pool::Prefill,
            format!(
                "Prefill binds: {} requests were in it or waited for it, and {} waited for decode.",
                figure(in_prefill),
                figure(for_decode)
            ),
        )
    } else if for_decode >= 1.0 || evidence.preemptions() > 0.0 {
        (
            Pool::Decode,
            format!(
                "Decode binds: {} requests waited for it, and {} were in prefill.",
                figure(for_decode),
                figure(in_prefill)
            ),
        )
    } else {
        return None;
    };
    let next = match evidence.server.workers.filter(|count| count.prefill > 0) {
        Some(count) => format!("Try {}.", grown(count, pool)),
        None => "Add workers to that pool.".into(),
    };
    Some((pool, format!("{what} {next}")))
}

/// With half as many again in the pool that binds. A queue doesn't tell how many it lacks.
fn grown(mut count: WorkerCount, pool: Pool) -> WorkerCount {
    let workers = match pool {
        Pool::Prefill => &mut count.prefill,
        Pool::Decode => &mut count.serving,
    };
    *workers += workers.div_ceil(2);
    count
}
