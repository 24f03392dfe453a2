//! The times that a load would have over hours, where a model of the server could estimate them.

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::units::figure;

use super::curve::{curve, short_label, tail_of};
use crate::document::{Block, Entry, paragraph, row, section, shown, table};

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    let columns = [("TTFT", LimitedTime::Ttft), ("TPOT", LimitedTime::Tpot)]
        .into_iter()
        .flat_map(|(name, time)| {
            let tail = tail_of(run, time);
            [("p50", 0.5), (tail.name(), tail.quantile().unwrap_or(0.5))]
                .map(|(statistic, share)| (format!("{name}\n{statistic} ms"), time, share))
        });
    let columns = Vec::from_iter(columns);
    let mut head = vec!["Cell"];
    head.extend(columns.iter().map(|(heading, ..)| heading.as_str()));
    let row = |cell: &Cell| {
        let state = cell.steady_state.as_ref()?;
        let mut row = row![short_label(run, cell)];
        row.extend(columns.iter().map(|(_, time, share)| {
            shown(state.get(*time, *share), |time| {
                Entry::from(format!(
                    "{}\n{} to {}",
                    figure(time.value),
                    figure(time.low),
                    figure(time.high)
                ))
            })
        }));
        Some(row)
    };
    section(
        "Over hours",
        [
            paragraph(
                "Estimates with 95% intervals. A model of the server takes out the luck of each window's requests.",
            ),
            table(&head, 1, curve(run).into_iter().filter_map(row)).without_empty_columns(),
        ],
    )
}
