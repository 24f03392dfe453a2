//! The comparison of two whole results.

use serde::Serialize;
use tokenswarm_common::result::{Run, TokenTime};

use super::gate::{Gate, Rules};
use super::measure::Measure;
use super::pair::{self, Pair};
use super::{searches, setup};

/// The output of `tokenswarm compare --format json`.
#[derive(Debug, Serialize)]
pub struct Comparison {
    format_version: u32,
    pub(super) base: String,
    pub(super) new: String,
    pub(super) simulated: bool,
    pub(super) notes: Vec<String>,
    pub(super) differences: Vec<setup::Difference>,
    /// The base's and the new result's fits of the time for a token, if both have one.
    pub(super) token_times: Option<[TokenTime; 2]>,
    pub(super) cells: Vec<Pair>,
    /// Null without rules.
    pub gate: Option<Gate>,
}

/// Each result comes with its name. Unlike workloads are refused.
pub fn compare(
    (base_name, base): (&str, &Run),
    (new_name, new): (&str, &Run),
    rules: Option<&Rules>,
) -> Result<Comparison, String> {
    setup::require_alike(base, new)?;
    let mut measures = Measure::USUAL.to_vec();
    if base.workload.whole_replies {
        measures.extend(Measure::OF_WHOLE_REPLIES);
    }
    for measure in rules.iter().flat_map(|rules| rules.measures()) {
        if !measures.contains(&measure) {
            measures.push(measure);
        }
    }
    let cells = pair::all(base, new, &measures)?;
    let gate = rules
        .map(|rules| rules.judge(&cells, base, new))
        .transpose()?;

    let mut notes = Vec::new();
    for (name, run) in [(base_name, base), (new_name, new)] {
        if run.is_unchecked() {
            notes.push(format!(
                "{name} is unchecked: its figures are as {} gave them.",
                run.tool()
            ));
        }
        if !run.complete {
            notes.push(format!("The run of {name} is incomplete."));
        }
    }
    notes.extend(searches::understatement(base, new));
    let fit = |run: &Run| run.diagnosis.token_time.clone();
    Ok(Comparison {
        format_version: 1,
        base: base_name.into(),
        new: new_name.into(),
        simulated: base.target.simulated || new.target.simulated,
        notes,
        differences: setup::differences(base, new),
        token_times: fit(base).zip(fit(new)).map(Into::into),
        cells,
        gate,
    })
}
