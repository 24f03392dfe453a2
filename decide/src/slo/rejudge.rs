//! Judges a stored run by another SLO than it ran with.

use std::cmp::Reverse;

use tokenswarm_common::check::CheckId;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{Cell, Rejudged, Run, Withheld};
use tokenswarm_common::slo::{GOODPUT_NOT_SAVED, LEAST_DRAIN, ROUNDING, Slo};
use tokenswarm_common::tally::Series;
use tokenswarm_stats::ratio;

use super::judge::{add_goodput, judge, withhold_attainment};

const OF_THE_SLO: [Figure; 3] = [Figure::Attainment, Figure::Goodput, Figure::GoodputTokens];

/// `saved` gives what there is of a cell's ledgers and histograms. A search becomes a series of loads.
pub fn rejudge(run: &mut Run, slo: &Slo, saved: impl Fn(&Cell) -> Series) {
    let own = run
        .workload
        .slo
        .as_deref()
        .and_then(|text| Slo::parse(text).ok())
        .unwrap_or_default();
    if own.is_like(slo) {
        for cell in run.cells.iter_mut().filter(|cell| cell.status.has_run()) {
            judge(cell, &own, &saved(cell));
        }
        // Its attainment stands, and so does its search if the answer still holds.
        if run
            .confirming_cell()
            .is_none_or(|cell| cell.slo_met == Some(true))
        {
            return;
        }
    }
    let was_search = run.is_search();
    let ran_with_slo = run.workload.slo.replace(slo.to_string());
    run.rejudged.get_or_insert(Rejudged {
        ran_with_slo,
        was_search,
        searched_load: run
            .search
            .as_ref()
            .and_then(|search| Some(search.range?.low)),
    });
    if was_search {
        run.cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
        run.search = None;
        run.workload.asked.remove("search");
    }
    for cell in run.cells.iter_mut().chain(&mut run.partial_cells) {
        forget_attainment(cell);
        if cell.status.has_run() {
            note_patience(cell, &own);
            take_verdict(cell, slo);
            judge(cell, slo, &saved(cell));
            add_attainment(cell);
            withhold_attainment(cell, slo);
            mark_unknown_figures(cell);
        }
    }
}

fn note_patience(cell: &mut Cell, ran_with: &Slo) {
    let drain_s = cell
        .measured_s
        .unwrap_or(0.0)
        .max(LEAST_DRAIN.as_secs_f64());
    if let Some(requests) = cell
        .requests
        .as_mut()
        .filter(|requests| requests.lost() > requests.failed)
    {
        requests
            .given_up_after_s
            .get_or_insert(drain_s.max(ran_with.longest_limit_s()));
    }
}

/// The one that a run with this SLO would have had.
fn take_verdict(cell: &mut Cell, slo: &Slo) {
    let mut verdicts = cell.other_verdicts.iter();
    if let Some(verdict) =
        verdicts.rfind(|verdict| verdict.allowed_failures <= slo.allowed_failures() + ROUNDING)
    {
        cell.status = verdict.status;
        // What ended a partial cell is no matter of its SLO.
        cell.checks
            .retain(|check| check.is(CheckId::Server) || check.is(CheckId::Fleet));
        cell.checks.splice(..0, verdict.checks.clone());
    }
}

fn forget_attainment(cell: &mut Cell) {
    cell.slo_attainment = None;
    cell.slo_requests = None;
    cell.slo_attainment_ci95 = None;
    cell.goodput_requests_per_s = None;
    cell.goodput_requests_per_s_ci95 = None;
    cell.goodput_tokens_per_s = None;
    cell.slo_missed_in.clear();
    for period in &mut cell.timeline {
        period.slo_attainment = None;
    }
    for class in &mut cell.classes {
        class.slo_attainment = None;
    }
    for stage in &mut cell.stages {
        stage.period.slo_attainment = None;
        stage.missed_s = None;
        stage.recovery_s = None;
    }
    let paths = OF_THE_SLO.map(|figure| figure.spec().path);
    cell.withheld
        .retain(|withheld| !paths.contains(&withheld.figure.as_str()));
}

/// Which requests met every limit is known only if those that were served missed at most one.
fn add_attainment(cell: &mut Cell) {
    let lost = cell.requests.unwrap_or_default().lost();
    let missing = cell
        .slo
        .iter()
        .filter(|objective| objective.requests_missed > lost);
    let has_none_met = cell
        .slo
        .iter()
        .any(|objective| objective.requests_met == 0 && objective.requests_missed > 0);
    if missing.count() > 1 && !has_none_met
        || cell
            .slo
            .iter()
            .any(|objective| objective.requests_unknown > 0)
    {
        return;
    }
    let worst = cell
        .slo
        .iter()
        .filter(|objective| !has_none_met || objective.requests_met == 0)
        .min_by_key(|objective| (Reverse(objective.requests_missed), objective.requests_met));
    if let Some((met, missed)) = worst.map(|worst| (worst.requests_met, worst.requests_missed)) {
        let judged = met.saturating_add(missed);
        cell.slo_attainment = ratio(met, judged);
        cell.slo_requests = Some(judged);
        let token_share = cell.slo_attainment.filter(|_| met == 0 || missed == 0);
        add_goodput(cell, judged, token_share);
    }
}

fn mark_unknown_figures(cell: &mut Cell) {
    for figure in OF_THE_SLO {
        let spec = figure.spec();
        let has_its_rate = match figure {
            Figure::Goodput => cell.requests_per_s.is_some(),
            Figure::GoodputTokens => cell.output_tokens_per_s.is_some(),
            _ => true,
        };
        if has_its_rate && spec.read(cell).is_none() && cell.withheld_at(spec.path).is_none() {
            cell.withheld
                .push(Withheld::because(GOODPUT_NOT_SAVED).of(spec.path, None));
        }
    }
}
