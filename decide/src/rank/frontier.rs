//! The trade between throughput and each user's speed, over all set-ups.

use std::collections::BTreeMap;

use tokenswarm_common::result::{Cell, Run, Status};

use super::{counts, loaded_cells};

/// A cell that no other of its workload beats in both throughput and each user's speed.
pub struct FrontierPoint<'a> {
    /// Of its result.
    pub place: usize,
    pub cell: &'a Cell,
    pub total: f64,
    pub each: f64,
}

/// By context, and then from the quickest for each user. A cell in which users queued, or that
/// didn't meet the SLO, has no place on it: the speed of those who were served says too little.
pub fn frontier<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<FrontierPoint<'a>> {
    let mut points = Vec::new();
    for (place, run) in runs.enumerate() {
        let cells = loaded_cells(run).filter(|cell| cell.status == Status::Valid && counts(cell));
        points.extend(cells.filter_map(|cell| {
            Some(FrontierPoint {
                place,
                cell,
                total: cell.output_tokens_per_s?,
                each: cell.users_speed()?,
            })
        }));
    }
    points.sort_by(|a, b| {
        a.cell
            .context_tokens
            .cmp(&b.cell.context_tokens)
            .then(b.each.total_cmp(&a.each))
    });
    let mut highest = BTreeMap::new();
    points.retain(|FrontierPoint { cell, total, .. }| {
        let workload = cell.workload.as_deref().ok_or(cell.context_tokens);
        let highest = highest.entry(workload).or_insert(0.0);
        let is_ahead = *total > *highest;
        *highest = total.max(*highest);
        is_ahead
    });
    points
}
