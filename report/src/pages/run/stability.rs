//! What the reference load showed of the server's speed.

use tokenswarm_common::result::Run;
use tokenswarm_common::units::{counted, figure, percent};
use tokenswarm_stats::median;

/// A smaller spread isn't worth a place in the answer.
const NOTABLE_SPREAD: f64 = 0.01;

/// None unless the server changed its speed during the run.
pub(crate) fn change(run: &Run) -> Option<String> {
    let stability = run.stability.as_ref()?;
    let (before, after) = stability.values.split_at_checked(stability.changed_at?)?;
    let [before, after] = [&before[before.len().saturating_sub(after.len())..], after]
        .map(|values| median(values.iter().copied()));
    let earlier = run
        .cells
        .iter()
        .filter(|cell| !run.is_after_any_change(cell))
        .count() as u64;
    Some(format!(
        "The server changed during the run: the reference load went from {} to {} tok/s. The {} \
         before that may not hold for it now, and no diagnosis, search or plan uses them. Look for \
         throttling or other work on the server.",
        figure(before?),
        figure(after?),
        counted(earlier, "cell")
    ))
}

/// For a run's answer.
pub(super) fn sentence(run: &Run) -> Option<String> {
    let spread = run.stability.as_ref()?.spread;
    change(run).or_else(|| {
        (spread >= NOTABLE_SPREAD).then(|| format!("The server's speed wandered by {} during the run, and every interval allows for that.", percent(spread)))
    })
}
