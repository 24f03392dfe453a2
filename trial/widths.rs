//! The trial of the intervals' widths. An interval that is wide enough always holds the truth, so
//! each is also held against how much its figure really varies from run to run.

use tokenswarm_stats::{Z_95, mean, median};

use crate::draw::{self, Case};
use crate::load::TrialLoad;
use crate::product::measure;
use crate::score::{self, Reported, SCORED, reported};
use crate::table::Table;
use crate::truth::Quantity;

/// So many give a figure's standard deviation within about a fifth.
const REPEATS: u64 = 12;

pub(crate) struct Outcome {
    quantity: Quantity,
    /// Its intervals' mean width, over that of 95% of its values.
    ratio: f64,
}

/// Repeats a case's load on its healthy deployment, with other requests each time.
pub(crate) fn run(seed: u64) -> Vec<Outcome> {
    let Case { deployment, load } = draw::case(seed);
    let deployment = deployment.healthy();
    // What a throttle costs is no spread between repeats.
    if deployment.habits.throttle.is_some() {
        return Vec::new();
    }
    let repeat = |number| {
        let load = TrialLoad {
            seed: seed * REPEATS + number,
            ..load.clone()
        };
        measure(&deployment, &load).run.cells.swap_remove(0)
    };
    let mut cells: Vec<_> = (0..REPEATS).map(repeat).collect();
    cells.retain(|cell| cell.status.is_trusted());
    let outcome = |quantity| {
        let figures: Vec<_> = cells
            .iter()
            .filter_map(|cell| reported(cell, quantity))
            .collect();
        let ratio = width_over_spread(&figures)?;
        Some(Outcome { quantity, ratio })
    };
    SCORED.into_iter().filter_map(outcome).collect()
}

/// None unless most repeats give the figure with an interval, and it varies.
fn width_over_spread(figures: &[Reported]) -> Option<f64> {
    let widths: Vec<_> = figures
        .iter()
        .filter_map(|figure| figure.interval)
        .map(|range| range.high - range.low)
        .collect();
    if widths.len() as u64 <= REPEATS / 2 {
        return None;
    }
    let centre = mean(figures.iter().map(|figure| figure.value))?;
    let squares: f64 = figures
        .iter()
        .map(|figure| (figure.value - centre).powi(2))
        .sum();
    let deviation = (squares / (figures.len() - 1) as f64).sqrt();
    (deviation > 1e-9 * centre).then_some(mean(widths)? / (2.0 * Z_95 * deviation))
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!(
        "{} figures, each measured {REPEATS} times",
        outcomes.len()
    ));
    for quantity in SCORED {
        let of_figure = outcomes
            .iter()
            .filter(|outcome| outcome.quantity == quantity);
        table.ratio(
            &format!(
                "width over what the true spread needs, median: {}",
                score::name(quantity)
            ),
            median(of_figure.map(|outcome| outcome.ratio)),
            0.0..=1.5,
        );
    }
}
