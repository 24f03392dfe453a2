//! The trial of what is found among the workers behind a router.

use tokenswarm_common::result::{Cell, Pool};
use tokenswarm_sim::Routing;
use tokenswarm_stats::mean;

use crate::deployment::{Cluster, Deployment, Metrics, Scaling};
use crate::draw::{self, Case};
use crate::load::{Kind, TrialLoad};
use crate::product::measure;
use crate::servers::worker_name;
use crate::table::{Count, Table};

/// Runs of one fleet, each with another draw of pods.
const DRAWS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Planted {
    Nothing,
    Slow,
    Skew,
    Scaling,
    Pinning,
    ScarcePrefill,
    ScarceDecode,
}

pub(crate) struct Outcome {
    planted: Planted,
    is_right: bool,
    pub(crate) remark: Option<String>,
}

/// The healthy cluster, and the same with each thing planted.
pub(crate) fn run(seed: u64) -> Vec<Outcome> {
    let Case { deployment, load } = draw::cluster(seed);
    let healthy = deployment.cluster.expect("it is a cluster");
    let workers = deployment.replicas;
    let with = |cluster| Deployment {
        cluster: Some(cluster),
        ..deployment.clone()
    };
    let cell_of = |deployment: &Deployment| measure(deployment, &load).run.cells.remove(0);
    let mut outcomes = Vec::new();
    let mut judge = |planted, deployment: &Deployment, is_right: &dyn Fn(&Cell) -> bool| {
        let cell = cell_of(deployment);
        let is_right = is_right(&cell);
        let remark = (!is_right).then(|| {
            let shares = cell
                .cluster
                .iter()
                .flat_map(|cluster| &cluster.workers)
                .map(|worker| (worker.token_share, worker.tpot_p50_ms));
            format!(
                "{planted:?} {} ({:?}, {:?} requests), {:?}: {:.2?} {:?}",
                cell.label(),
                cell.status,
                cell.requests.map(|requests| requests.started),
                deployment.cluster,
                Vec::from_iter(shares),
                cell.notes.texts()
            )
        });
        outcomes.push(Outcome {
            planted,
            is_right,
            remark,
        });
    };
    let found = |cell: &Cell| cell.cluster.clone().unwrap_or_default();

    judge(Planted::Nothing, &deployment, &|cell| {
        found(cell).slow.is_empty() && !found(cell).uneven && !cell.has_changed_workers()
    });
    let slowness = 2.0 + 2.0 * fastrand::f64();
    judge(
        Planted::Slow,
        &with(Cluster {
            slowness,
            ..healthy
        }),
        &|cell| found(cell).slow == [worker_name(0)],
    );
    let skew = 0.7 + 0.3 * fastrand::f64();
    judge(Planted::Skew, &with(Cluster { skew, ..healthy }), &|cell| {
        found(cell).uneven && found(cell).slow.is_empty()
    });

    if matches!(load.kind, Kind::Rate(..)) {
        let whole = measure(&deployment, &load);
        let window_s = whole.run.cells[0].measured_s.unwrap_or(0.0);
        let scaling = if fastrand::bool() {
            Scaling::Up
        } else {
            Scaling::Down
        };
        let scaling = Some(((whole.took_s - window_s / 2.0) as u64, scaling));
        let is_right = cell_of(&with(Cluster { scaling, ..healthy })).has_changed_workers();
        outcomes.push(Outcome {
            planted: Planted::Scaling,
            is_right,
            remark: (!is_right).then(|| format!("Scaling {scaling:?}")),
        });
        return outcomes;
    }

    if !load.is_warm() {
        // Each pool in turn is far too small: prefill by its speed, and decode by its places.
        let streams = match load.kind {
            Kind::Streams(..) => return outcomes,
            _ => 8 * workers as u32,
        };
        let mut apart = Deployment {
            metrics: Metrics::Live,
            ..with(Cluster {
                prefill_workers: 1,
                ..healthy
            })
        };
        let load = TrialLoad::of(Kind::Streams(
            r#"{"prompt":1024,"output":64}"#.into(),
            streams,
        ));
        let reply_ms = 64.0 * (apart.engine.step_ms + 8.0 * apart.engine.step_ms_per_stream);
        for (planted, pool, prefill_share, running_limit) in [
            (Planted::ScarcePrefill, Pool::Prefill, 1.0, streams),
            (
                Planted::ScarceDecode,
                Pool::Decode,
                0.1 / f64::from(streams),
                2,
            ),
        ] {
            apart.engine.prefill_ms_per_token = prefill_share * reply_ms / 1024.0;
            apart.engine.prefill_ms_per_token_squared = 0.0;
            apart.engine.running_limit = running_limit;
            let cell = measure(&apart, &load).run.cells.remove(0);
            let is_right = found(&cell).bottleneck == Some(pool);
            outcomes.push(Outcome {
                planted,
                is_right,
                remark: (!is_right)
                    .then(|| format!("{planted:?} {:?}", Vec::from_iter(cell.faults()))),
            });
        }
        return outcomes;
    }

    let pinned = Deployment {
        metrics: Metrics::Absent,
        ..with(Cluster {
            names_workers: false,
            ..Cluster::healthy(Routing::Connection)
        })
        .steady()
    };
    let cells = Vec::from_iter((0..DRAWS).map(|_| cell_of(&pinned)));
    let truth = mean(cells.iter().filter_map(|cell| cell.output_tokens_per_s)).unwrap_or(0.0);
    for interval in cells
        .iter()
        .filter(|cell| cell.status.is_trusted())
        .filter_map(|cell| cell.output_tokens_per_s_ci95)
    {
        outcomes.push(Outcome {
            planted: Planted::Pinning,
            is_right: interval.holds(truth),
            remark: None,
        });
    }
    outcomes
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let count = |planted: &[Planted], wanted: bool| {
        Count::of(
            outcomes
                .iter()
                .filter(|outcome| planted.contains(&outcome.planted))
                .map(|outcome| outcome.is_right == wanted),
        )
    };
    let false_findings = count(&[Planted::Nothing], false);
    let table = Table::begin(&format!("{} clusters", false_findings.all));
    table.share("healthy ones with a finding", false_findings, 0.0..=1.0);
    let rows: [(&str, &[Planted]); _] = [
        (
            "a worker that is 2 to 4 times slower is named",
            &[Planted::Slow],
        ),
        (
            "a router that sends at least 70% to one worker is named",
            &[Planted::Skew],
        ),
        (
            "a worker that comes or goes spoils a steady cell",
            &[Planted::Scaling],
        ),
        (
            "the pool that binds is named",
            &[Planted::ScarcePrefill, Planted::ScarceDecode],
        ),
    ];
    for (what, planted) in rows {
        table.share(what, count(planted, true), 95.0..=100.0);
    }
    table.share(
        "with pinned connections, the interval holds the mean of all draws",
        count(&[Planted::Pinning], true),
        90.0..=100.0,
    );
}
