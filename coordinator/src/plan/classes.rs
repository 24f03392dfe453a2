//! What each class of a mix sends in one cell, and what it is judged by.

use tokenswarm_common::mix::Class;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::tidy;

use super::cell_key::Load;
use super::means::{Means, TELLING_SHARE};

#[derive(Clone, Debug)]
pub(crate) struct ClassPlan {
    pub(crate) means: Means,
    /// Of the cell's requests.
    pub(crate) share: f64,
    /// Its own, or else the run's.
    pub(crate) slo: Option<Slo>,
}

/// A class is heavy if its prompts or its replies are this many times the mix's mean.
const HEAVY: f64 = 2.0;

/// Whether a window doesn't stand for its mix, since it drew no request of the classes at some places.
pub(crate) fn lacks_heavy(classes: &[ClassPlan], is_undrawn: impl Fn(u32) -> bool) -> bool {
    [Means::prompt_tokens, Means::reply_tokens]
        .into_iter()
        .any(|length| {
            let tokens = |class: &ClassPlan| class.share * length(&class.means);
            let mean: f64 = classes.iter().map(tokens).sum();
            let lacking = (0..)
                .zip(classes)
                .filter(|(place, class)| length(&class.means) > HEAVY * mean && is_undrawn(*place));
            lacking.map(|(_, class)| tokens(class)).sum::<f64>() > TELLING_SHARE * mean
        })
}

/// Where a class has a rate of its own, makes each class's weight its sessions a second. `means` are each class's.
pub(super) fn weigh_by_rates(classes: &mut [Class], means: &[Means], load: Load) {
    let Load::Rate(rate) = load else { return };
    if classes.iter().all(|class| class.rate.is_none()) {
        return;
    }
    let fixed: f64 = classes.iter().filter_map(|class| class.rate).sum();
    let sharing = classes
        .iter()
        .zip(means)
        .filter(|(class, _)| class.rate.is_none());
    let shared_weight: f64 = sharing
        .map(|(class, means)| class.weight * means.turns())
        .sum();
    for (class, means) in classes.iter_mut().zip(means) {
        class.weight = match class.rate {
            Some(own) => own / means.turns(),
            None => tidy(rate - fixed) * class.weight / shared_weight,
        };
    }
}

pub(super) fn plans(classes: &[Class], means: &[Means], of_run: Option<&Slo>) -> Vec<ClassPlan> {
    let requests = |(class, means): (&Class, &Means)| class.weight * means.turns();
    let all: f64 = classes.iter().zip(means).map(requests).sum();
    let plan = |(class, means): (&Class, &Means)| ClassPlan {
        means: *means,
        share: requests((class, means)) / all,
        slo: class.slo.as_ref().or(of_run).cloned(),
    };
    classes.iter().zip(means).map(plan).collect()
}
