//! What a search for one class's rate shows of the other classes.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Cell, SloOutcome, Statistic};
use tokenswarm_common::units::figure;

use crate::experiment::Search;

/// A confirmation aims at so many requests of the searched class, and counts if half as many were served.
pub(super) const CONFIRMING_REQUESTS: u64 = 20;

/// After so many probes that served none of the class, the search gives up.
const PATIENT_PROBES: usize = 3;

/// Of the cell in which the other classes ran without the searched one.
pub(super) fn fails_alone(cell: &Cell) -> bool {
    cell.slo_outcome == Some(SloOutcome::Missed)
        || !cell.kept_up()
        || cell.shed_tenants().next().is_some()
        || cell.status.is_untrusted()
}

/// The class whose rate is searched for.
pub(super) fn searched<'a>(cell: &'a Cell, search: &Search) -> Option<&'a Cell> {
    let name = search.class.as_ref()?;
    cell.tenants()
        .iter()
        .find(|class| class.name.as_ref() == Some(name))
}

/// None unless a class is searched for.
pub(super) fn served(cell: &Cell, search: &Search) -> Option<u64> {
    search.class.as_ref()?;
    let requests = searched(cell, search).and_then(|class| class.requests);
    Some(requests.map_or(0, |requests| {
        requests.started.saturating_sub(requests.lost())
    }))
}

/// No lighter load helps a class that the server always turns away.
pub(super) fn is_never_served(probes: &[Cell], search: &Search) -> bool {
    probes.len() >= PATIENT_PROBES && probes.iter().all(|cell| served(cell, search) == Some(0))
}

/// A sentence for each class that ran `alone`: its times `beside` that `load` of the searched class, at its SLO's percentiles or else
/// the median.
pub(super) fn costs(alone: &Cell, beside: &Cell, load: &str) -> Vec<String> {
    let of_class = |before: &Cell| {
        let after = beside
            .tenants()
            .iter()
            .find(|class| class.name == before.name)?;
        let of_time = |(time, name): (LimitedTime, &str)| {
            let limited = before
                .clauses()
                .filter(|clause| clause.limit.is_some_and(|limit| limit.time == time));
            let own = limited.filter_map(|clause| Statistic::at_share(clause.share));
            let of = |cell: &Cell, statistic| cell.times(cell.limited_metric(time))?.get(statistic);
            own.chain([Statistic::P50]).find_map(|statistic| {
                Some(format!(
                    "{name} {} from {} to {} ms",
                    statistic.name(),
                    figure(of(before, statistic)?),
                    figure(of(after, statistic)?)
                ))
            })
        };
        let times = [
            (LimitedTime::Ttft, "TTFT"),
            (LimitedTime::Tpot, "TPOT"),
            (LimitedTime::Latency, "latency"),
        ];
        let changes = Vec::from_iter(times.into_iter().filter_map(of_time));
        let name = before.name.as_ref().filter(|_| !changes.is_empty())?;
        Some(format!(
            "Against its run alone, {load} take {name}'s {}.",
            changes.join(", ")
        ))
    };
    alone.tenants().iter().filter_map(of_class).collect()
}
