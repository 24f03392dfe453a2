//! The trial's results, each beside its target.

use std::ops::RangeInclusive;

/// A sample of a few hundred may miss a target by chance. It fails only if it lies this many
/// standard errors off.
const CHANCE_ERRORS: f64 = 3.0;

/// How many of some things had a property.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) some: u64,
    pub(crate) all: u64,
}

impl Count {
    pub(crate) fn of(things: impl IntoIterator<Item = bool>) -> Self {
        let mut count = Self::default();
        for has_it in things {
            count.some += u64::from(has_it);
            count.all += 1;
        }
        count
    }

    fn share(self) -> f64 {
        self.some as f64 / self.all as f64
    }
}

#[derive(Default)]
pub(crate) struct Table {
    /// Some result is worse than the product's stated one, by more than chance explains.
    pub(crate) has_failed: bool,
}

impl Table {
    pub(crate) fn begin(title: &str) -> Self {
        println!("\n{title}\n\n| | Result | Target | |\n|---|--:|--:|---|");
        Self::default()
    }

    /// `units` is how many of the things are independent of each other. The target is in percent.
    pub(crate) fn share(
        &mut self,
        what: &str,
        count: Count,
        units: u64,
        target: RangeInclusive<f64>,
    ) {
        self.share_short_of_target(what, count, units, target.clone(), target);
    }

    /// For a target that the product misses, as `docs/verdicts.md` says. The row still shows the
    /// miss, and the trial fails if the result falls behind what has been `reached`.
    pub(crate) fn share_short_of_target(
        &mut self,
        what: &str,
        count: Count,
        units: u64,
        target: RangeInclusive<f64>,
        reached: RangeInclusive<f64>,
    ) {
        if count.all == 0 {
            return;
        }
        let by_chance =
            |percent: f64| CHANCE_ERRORS * (percent * (100.0 - percent) / units as f64).sqrt();
        let allowed = reached.start() - by_chance(*reached.start())
            ..=reached.end() + by_chance(*reached.end());
        let percent = 100.0 * count.share();
        let wanted = match (*target.start(), *target.end()) {
            (0.0, most) => format!("under {most}%"),
            (least, 100.0) => format!("{least}%"),
            (least, most) => format!("{least} to {most}%"),
        };
        let result = format!("{percent:.2}% of {}", count.all);
        self.row(
            what,
            &result,
            &wanted,
            target.contains(&percent),
            allowed.contains(&percent),
        );
    }

    pub(crate) fn ratio(&mut self, what: &str, ratio: Option<f64>, target: RangeInclusive<f64>) {
        /// A median of some dozens moves by this factor.
        const BY_CHANCE: f64 = 1.1;
        let Some(ratio) = ratio else { return };
        let wanted = match (*target.start(), *target.end()) {
            (0.0, most) => format!("at most {most} x"),
            (least, f64::INFINITY) => format!("at least {least} x"),
            (least, most) => format!("{least} to {most} x"),
        };
        let allowed = target.start() / BY_CHANCE..=target.end() * BY_CHANCE;
        self.row(
            what,
            &format!("{ratio:.2} x"),
            &wanted,
            target.contains(&ratio),
            allowed.contains(&ratio),
        );
    }

    pub(crate) fn fact(&self, what: &str, result: &str) {
        println!("| {what} | {result} | | |");
    }

    fn row(&mut self, what: &str, result: &str, target: &str, is_met: bool, is_allowed: bool) {
        let mark = match (is_met, is_allowed) {
            (true, _) => "",
            (false, true) => "missed",
            (false, false) => "FAILED",
        };
        self.has_failed |= !is_allowed;
        println!("| {what} | {result} | {target} | {mark} |");
    }
}
