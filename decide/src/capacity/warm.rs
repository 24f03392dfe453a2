//! The bound on users that a warm speed matrix gives. It leaves out prefill.

use tokenswarm_common::result::{Cell, Phase, Range, Run, Status, UNIQUE_PREFIX};

use super::evidence::{Basis, Capacity, NextLoad, Refusal};

pub(super) fn capacity(
    run: &Run,
    context: Option<u32>,
    speed: Option<f64>,
) -> Result<Capacity<'_>, Refusal<'_>> {
    if run.workload.prefix != UNIQUE_PREFIX {
        return Err(Refusal::SharedStreams);
    }
    let (context, speed) = context.zip(speed).ok_or(Refusal::NoContextOrSpeed)?;

    // The shortest row that is long enough.
    let mut cells: Vec<_> = run
        .current_cells()
        .filter(|cell| cell.phase == Phase::Decode && cell.status.has_run())
        .collect();
    let rows = cells.iter().map(|cell| cell.context_tokens);
    let row = rows
        .filter(|row| *row >= context)
        .min()
        .ok_or(Refusal::NoRow { context })?;
    cells.retain(|cell| cell.context_tokens == row);

    // Its largest cell below the first that fails.
    let fails = |cell: &&Cell| {
        cell.status != Status::Valid
            || cell.slo_met == Some(false)
            || cell.request_tokens_per_s < Some(speed)
    };
    let failed = cells
        .iter()
        .copied()
        .filter(fails)
        .min_by_key(|cell| cell.streams());
    cells.retain(|cell| {
        cell.streams() > 0 && failed.is_none_or(|failed| cell.streams() < failed.streams())
    });
    let Some(cell) = cells.into_iter().max_by_key(|cell| cell.streams()) else {
        return Err(match failed {
            Some(failed) if failed.status.is_untrusted() => Refusal::Untrusted(failed),
            Some(failed) if failed.status == Status::Saturated => Refusal::Queued(failed),
            Some(failed)
                if failed.is_slo_undecided() && failed.request_tokens_per_s >= Some(speed) =>
            {
                Refusal::Undecided(failed)
            }
            _ => Refusal::NoFastCell {
                context: row,
                speed,
            },
        });
    };
    let users = f64::from(cell.streams());
    let by_speed = failed.and_then(|failed| users_at_speed(cell, failed, speed));
    let most_users = too_many_streams(run, cell, failed)
        .map(|streams| f64::from(streams - 1).min(by_speed.unwrap_or(f64::MAX)));

    Ok(Capacity {
        basis: Basis::Warm(cell, context, speed),
        range: Range {
            low: users,
            high: most_users.unwrap_or(users),
        },
        may_hold_more: NextLoad::of(failed).filter(|_| most_users.is_none()),
        tokens_per_s_a_unit: speed,
    })
}

/// Between two levels, a step's time rises in line with the streams. It is rounded up, for a bound.
fn users_at_speed(held: &Cell, failed: &Cell, speed: f64) -> Option<f64> {
    let [held_s, failed_s] =
        [held.request_tokens_per_s?, failed.request_tokens_per_s?].map(f64::recip);
    let [few, many] = [held, failed].map(|cell| f64::from(cell.streams()));
    let part = (speed.recip() - held_s) / (failed_s - held_s);
    (failed.status == Status::Valid && (0.0..1.0).contains(&part))
        .then(|| (few + part * (many - few)).ceil())
}

/// The fewest streams beyond `held` that the server is known not to hold.
fn too_many_streams(run: &Run, held: &Cell, failed: Option<&Cell>) -> Option<u32> {
    let over_capacity = run.cells.iter().filter(|cell| {
        cell.status == Status::OverCapacity
            && cell.context_tokens == held.context_tokens
            && cell.streams() > held.streams()
    });
    let at_its_limit = failed.filter(|_| NextLoad::of(failed).is_none());
    over_capacity.chain(at_its_limit).map(Cell::streams).min()
}
