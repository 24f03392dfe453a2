//! What a search for one class's rate shows of the other classes.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Cell, SloOutcome, Statistic};
use tokenswarm_common::units::figure;

/// Of the cell in which the other classes ran without the searched one.
pub(super) fn fails_alone(cell: &Cell) -> bool {
    cell.slo_outcome == Some(SloOutcome::Missed) || !cell.kept_up() || cell.status.is_untrusted()
}

/// A sentence for each class that ran `alone`: its times `beside` the searched class, at its SLO's percentiles or else
/// the median.
pub(super) fn costs(alone: &Cell, beside: &Cell) -> Vec<String> {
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
            "Against its run alone, that load takes {name}'s {}.",
            changes.join(", ")
        ))
    };
    alone.tenants().iter().filter_map(of_class).collect()
}
