//! A demand in words.

use tokenswarm_common::units::{self, counted, figure, rate};
use tokenswarm_decide::capacity::{Demand, Work};

pub(super) fn unit(demand: &Demand) -> &'static str {
    match demand {
        Demand::Requests(_) | Demand::Periods(_) | Demand::Classes(..) => "requests/s",
        Demand::Tokens(_) => "output tok/s",
        Demand::Users { .. } => "users",
        Demand::Sessions(_) => "sessions",
        Demand::Work(Work::Inputs, _) => "inputs/s",
        Demand::Work(Work::InputTokens, _) => "input tok/s",
        Demand::Work(Work::AudioSeconds, _) => "audio seconds a second",
    }
}

pub(super) fn describe(demand: &Demand) -> String {
    let unit = unit(demand);
    match demand {
        Demand::Users {
            count,
            context: Some(context),
            speed: Some(speed),
        } => format!(
            "{} {unit} at {} and {speed} tok/s each",
            rate(*count),
            units::tokens(*context)
        ),
        Demand::Classes(rates, _) => Vec::from_iter(
            rates
                .iter()
                .map(|(name, value)| format!("{} {unit} of {name}", rate(*value))),
        )
        .join(", "),
        Demand::Periods(periods) => format!(
            "{} {unit} at the peak of {}, and {} on average",
            figure(demand.peak()),
            counted(periods.rates.len() as u64, "period"),
            figure(demand.mean())
        ),
        Demand::Requests(_)
        | Demand::Tokens(_)
        | Demand::Work(..)
        | Demand::Sessions(_)
        | Demand::Users { .. } => {
            format!("{} {unit}", rate(demand.peak()))
        }
    }
}
