//! All the watched GPUs together, over the window.

use tokenswarm_common::result::{Cell, GpuFigures, Topic};
use tokenswarm_common::tally::Gpu;
use tokenswarm_stats::mean;

use crate::analyze::evidence::Evidence;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    let readings = evidence.under_load(&evidence.measured.gpus);
    let Some(first) = readings.first() else {
        return;
    };
    let gpus = first.value.len();
    // An exporter repeats its last reading until it takes another, and each has its own time. So a
    // GPU's readings before its first change don't count.
    let first_changes: Vec<_> = (0..gpus)
        .map(|gpu| {
            readings
                .iter()
                .position(|reading| reading.value[gpu] != first.value[gpu])
        })
        .collect();
    let mean_total = |value: fn(&Gpu) -> Option<f64>| -> Option<f64> {
        let of_one = |(gpu, first_change): (usize, &Option<usize>)| {
            let fresh = &readings[first_change.unwrap_or(0)..];
            mean(
                fresh
                    .iter()
                    .filter_map(|reading| value(&reading.value[gpu])),
            )
        };
        first_changes.iter().enumerate().map(of_one).sum()
    };
    let stale = first_changes
        .iter()
        .filter(|change| change.is_none())
        .count();

    let watts = mean_total(|gpu| gpu.watts);
    let joules_per_output_token = match (watts, cell.output_tokens_per_s) {
        (Some(watts), Some(speed)) if speed > 0.0 && !evidence.server.watches_other_gpus => {
            Some(watts / speed)
        }
        _ => None,
    };
    cell.gpu = Some(GpuFigures {
        gpus: gpus as u32,
        utilization: mean_total(|gpu| gpu.utilization).map(|sum| sum / gpus as f64),
        memory_used_gib: mean_total(|gpu| gpu.memory_used_mib).map(|mib| mib / 1024.0),
        watts,
        joules_per_output_token,
        may_be_stale: stale > 0,
    });
    if stale > 0 {
        let whose = if stale == gpus {
            "The GPUs' readings".into()
        } else {
            format!("The readings of {stale} of the {gpus} GPUs")
        };
        cell.notes.add(
            Topic::StaleGpus,
            format!(
                "{whose} never changed, so they may be from before the cell. Start dcgm-exporter \
             with --collect-interval 1000."
            ),
        );
    }
}
