//! The capacity that a prediction gives. A plan is sized from the safe end of its range.

use tokenswarm_common::result::Range;
use tokenswarm_common::units::figure;

use super::capacity::{Capacity, Refusal, refuse};
use super::demand::Demand;
use super::question::Predicted;

pub(super) fn capacity<'a>(
    predicted: &Predicted,
    demand: &Demand,
) -> Result<Capacity<'a>, Refusal> {
    let remedy = format!("`{}` would answer", predicted.confirm);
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
            return Err(refuse(
                "a prediction is of rates of text. Give the demand as 400/s, 50000tok/s or a trace",
            ));
        }
    };
    let rate = predicted.rate_per_s.clone().map_err(refuse)?;
    if rate.low == 0.0 {
        return Err(refuse(format!(
            "at the safe end of the prediction, no rate meets {}",
            predicted.slo
        ))
        .and(&remedy));
    }
    let mut basis = vec![format!(
        "PREDICTED, not measured: {} requests a second meet {}, with {} tokens in and {} out a \
         request. The range is {} to {}, and the plan takes its low end.",
        figure(rate.value),
        predicted.slo,
        figure(predicted.prompt_tokens),
        figure(output),
        figure(rate.low),
        figure(rate.high)
    )];
    basis.extend_from_slice(&predicted.notes);
    Ok(Capacity {
        cell: None,
        range: Range {
            low: rate.low * units_a_request,
            high: rate.high * units_a_request,
        },
        is_upper_bound: false,
        may_hold_more: false,
        tokens_per_s_a_unit,
        basis,
    })
}
