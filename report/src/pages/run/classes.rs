//! The classes of a mix or a file, side by side.

use tokenswarm_common::figure::Figure;
use tokenswarm_common::metric::{LimitedTime, Metric};
use tokenswarm_common::result::Statistic::{self, P50};
use tokenswarm_common::result::{Cell, Objective, Run};
use tokenswarm_common::slo::Clause;
use tokenswarm_common::units::{attained, figure, grouped, rate};
use tokenswarm_stats::ratio;

use super::curve::{curve, outcome, short_label, tail_of};
use super::measurements::show;
use crate::document::{
    Block, Column, Entry, WITHHELD_LEGEND, length, millis, number, paragraph, section, shown,
    simulated_mark, status, table_of, tail,
};

/// A class, with its cell.
type Row<'a> = (&'a Cell, &'a Cell);

pub(super) fn sections(run: &Run, is_brief: bool) -> Vec<Block> {
    let rows = Vec::from_iter(
        curve(run)
            .into_iter()
            .flat_map(|cell| cell.classes.iter().map(move |class| (cell, class))),
    );
    let has_tenants = run.has_tenants();
    let [ttft, tpot] = [LimitedTime::Ttft, LimitedTime::Tpot].map(|time| tail_of(run, time));
    let [ttft_heading, tpot_heading] =
        [("TTFT", ttft), ("TPOT", tpot)].map(|(name, tail)| format!("{name}\n{} ms", tail.name()));
    let first_wait = if run.workload.whole_replies {
        "Latency\np50 ms"
    } else {
        "TTFT\np50 ms"
    };
    let columns: [Column<Row>; _] = [
        ("Cell", true, &|(cell, _)| short_label(run, cell).into()),
        ("Class", true, &|(_, class)| {
            class.name.clone().unwrap_or_default().into()
        }),
        ("Status", has_tenants && !is_brief, &|(_, class)| {
            status(class.status)
        }),
        ("Sent\nreq/s", has_tenants, &|(_, class)| {
            shown(class.rate_per_s, rate)
        }),
        ("Done\nreq/s", has_tenants, &|(_, class)| {
            show(class, Figure::RequestRate)
        }),
        ("Requests", !is_brief, &|(_, class)| {
            shown(class.requests, |requests| grouped(requests.started))
        }),
        ("Lost", has_tenants, &|(_, class)| {
            shown(
                class
                    .requests
                    .map(|requests| requests.lost())
                    .filter(|lost| *lost > 0),
                grouped,
            )
        }),
        ("Prompt\ntokens", !is_brief, &|(_, class)| {
            length(class.prompt_tokens_mean)
        }),
        ("Total\ntok/s", !is_brief, &|(_, class)| {
            number(class.output_tokens_per_s)
        }),
        (first_wait, true, &|(_, class)| {
            tail(class.users_wait(), P50)
        }),
        (&ttft_heading, !is_brief, &|(_, class)| {
            tail(class.users_ttft(), ttft)
        }),
        ("TPOT\np50 ms", true, &|(_, class)| {
            tail(class.tpot_ms.as_ref(), P50)
        }),
        (&tpot_heading, !is_brief, &|(_, class)| {
            tail(class.tpot_ms.as_ref(), tpot)
        }),
        ("Longest\ngap", !has_tenants, &|(_, class)| {
            millis(class.raw_time(Metric::ChunkGap, Statistic::Max))
        }),
        ("Met SLO", !has_tenants, &|(_, class)| {
            shown(class.slo_attainment, attained)
        }),
        ("At its SLO", has_tenants, &|(_, class)| {
            let lines = Vec::from_iter(
                class
                    .slo
                    .iter()
                    .map(|objective| at_its_limit(class, objective)),
            );
            shown(
                Some(lines.join("\n")).filter(|text| !text.is_empty()),
                String::from,
            )
        }),
        ("SLO", has_tenants, &|(_, class)| {
            shown(class.slo_met, |_| outcome(class))
        }),
    ];
    let has_marks = rows
        .iter()
        .any(|(_, class)| tail(class.users_wait(), P50) == Entry::Withheld);
    let legend = (has_marks && is_brief).then(|| paragraph(WITHHELD_LEGEND));
    section(
        format!("Classes{}", simulated_mark(run)),
        legend.into_iter().chain([table_of(&columns, 2, rows)]),
    )
}

/// The clause with its own percentile, or else with the share of requests that met it.
fn at_its_limit(class: &Cell, objective: &Objective) -> String {
    let time = || {
        let clause = Clause::parse(&objective.clause).ok()?;
        let time = clause
            .limit
            .filter(|limit| limit.time != LimitedTime::ChunkGap)?
            .time;
        let millis = class
            .times(class.limited_metric(time))?
            .get(Statistic::at_share(clause.share)?)?;
        // The times leave out the requests that were lost.
        (class.requests?.lost() == 0).then(|| format!("{} ms", figure(millis)))
    };
    let share = || {
        Some(format!(
            "{} met",
            attained(ratio(objective.requests_met, objective.requests())?)
        ))
    };
    format!(
        "{}: {}",
        objective.clause,
        time().or_else(share).unwrap_or("-".into())
    )
}
