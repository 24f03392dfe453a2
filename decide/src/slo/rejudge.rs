//! Judges a stored run by another SLO than it ran with.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{Cell, Rejudged, Run, Withheld};
use tokenswarm_common::slo::{GOODPUT_NOT_SAVED, LEAST_DRAIN, ROUNDING, Slo};
use tokenswarm_common::tally::Series;

use super::judge::judge;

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
    let searched_load = run.searched_load();
    let ran_with_slo = run.workload.slo.replace(slo.to_string());
    run.rejudged.get_or_insert(Rejudged {
        ran_with_slo,
        was_search,
        searched_load,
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
        forget_attainment(class);
        class.slo.clear();
        (class.slo_met, class.slo_outcome) = (None, None);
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
