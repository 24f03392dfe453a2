//! The capacity that a prediction gives. A plan is sized from the safe end of its range.

use tokenswarm_common::result::Range;

use super::demand::Demand;
use super::evidence::{Basis, Capacity, Refusal};
use super::question::Predicted;

pub(super) fn capacity<'a>(
    predicted: &'a Predicted,
    demand: &Demand,
) -> Result<Capacity<'a>, Refusal<'a>> {
    let output = predicted.output_tokens;
    let (units_a_request, tokens_per_s_a_unit) = match demand {
        Demand::Requests(_) | Demand::Periods(_) => (
            1.0,
            demand
                .lengths()
                .map_or(output, |lengths| lengths.mean_output.min(output)),
        ),
        Demand::Tokens(_) => (output, 1.0),
        Demand::Work(..) | Demand::Users { .. } | Demand::Sessions(_) => {
            return Err(Refusal::NoRateOfText);
        }
    };
    let rate = *predicted
        .rate_per_s
        .as_ref()
        .map_err(|reason| Refusal::NoPrediction(reason))?;
    if rate.low == 0.0 {
        return Err(Refusal::NoSafeRate(predicted));
    }
    Ok(Capacity {
        basis: Basis::Predicted(predicted, rate),
        range: Range {
            low: rate.low * units_a_request,
            high: rate.high * units_a_request,
        },
        may_hold_more: None,
        tokens_per_s_a_unit,
    })
}
