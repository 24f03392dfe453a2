//! The bound on users that a warm speed matrix gives. It leaves out prefill.

use tokenswarm_common::result::{Cell, Phase, Range, Run, Status, UNIQUE_PREFIX};
use tokenswarm_common::units::tokens;

use super::capacity::{
    Capacity, Refusal, distrust, is_servers_limit, may_hold_more, refuse, undecided,
};

pub(super) fn capacity(
    run: &Run,
    context: Option<u32>,
    speed: Option<f64>,
) -> Result<Capacity<'_>, Refusal> {
    if run.workload.prefix != UNIQUE_PREFIX {
        return Err(refuse(
            "its streams shared their prompt, and real users don't",
        ));
    }
    let (Some(context), Some(speed)) = (context, speed) else {
        return Err(refuse(
            "a warm matrix gives a bound on users, if you pass their --context and --user-speed",
        ));
    };

    // The shortest row that is long enough.
    let mut cells: Vec<_> = run
        .cells
        .iter()
        .filter(|cell| cell.phase == Phase::Decode && cell.status.has_run())
        .collect();
    let Some(row) = cells
        .iter()
        .map(|cell| cell.context_tokens)
        .filter(|row| *row >= context)
        .min()
    else {
        return Err(refuse(format!(
            "it has no row at {} or above; `tokenswarm run --url URL --contexts {context}` would",
            tokens(context)
        )));
    };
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
            Some(failed) if failed.status.is_untrusted() => distrust(failed),
            Some(failed)
                if failed.is_slo_undecided() && failed.request_tokens_per_s >= Some(speed) =>
            {
                undecided(failed)
            }
            _ => refuse(format!(
                "no cell at {} gave each stream {speed} tok/s within any SLO",
                tokens(row)
            )),
        });
    };
    let users = f64::from(cell.streams());
    let most_users = too_many_streams(run, cell, failed).map(|streams| f64::from(streams - 1));

    let slo = run
        .workload
        .slo
        .as_ref()
        .map_or(String::new(), |slo| format!(" and met {slo}"));
    let mut basis = vec![format!(
        "Cell {} is the largest that gave each stream {speed} tok/s{slo}.",
        cell.label()
    )];
    basis.push(format!(
        "A warm matrix leaves out prefill, so of the levels measured this is a bound: at most \
         {users} users at {} and {speed} tok/s each.",
        tokens(row)
    ));
    if row > context {
        basis.push(format!(
            "It has no row at {}, where the bound would be higher: --contexts {context} measures \
             it.",
            tokens(context)
        ));
    }
    match (most_users, failed) {
        (Some(_), _) => {}
        (None, Some(_)) => basis.push(may_hold_more(failed)),
        (None, None) => basis.push(
            "No larger level was run. A higher --concurrency may raise the bound, and lower the \
             plan."
                .into(),
        ),
    }
    Ok(Capacity {
        cell: Some(cell),
        range: Range {
            low: users,
            high: most_users.unwrap_or(users),
        },
        is_upper_bound: true,
        may_hold_more: most_users.is_none(),
        tokens_per_s_a_unit: speed,
        basis,
    })
}

/// The fewest streams beyond `held` that the server is known not to hold.
fn too_many_streams(run: &Run, held: &Cell, failed: Option<&Cell>) -> Option<u32> {
    let over_capacity = run.cells.iter().filter(|cell| {
        cell.status == Status::OverCapacity
            && cell.context_tokens == held.context_tokens
            && cell.streams() > held.streams()
    });
    let at_its_limit = failed.filter(|cell| is_servers_limit(cell));
    over_capacity.chain(at_its_limit).map(Cell::streams).min()
}
