//! The trial's results, each beside its target.

use std::ops::RangeInclusive;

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
}

/// It prints each row as it is given.
pub(crate) struct Table;

impl Table {
    pub(crate) fn begin(title: &str) -> Self {
        println!("\n## {title}\n\n| | Result | Target | |\n|---|--:|--:|---|");
        Self
    }

    /// The target is in percent.
    pub(crate) fn share(&self, what: &str, count: Count, target: RangeInclusive<f64>) {
        if count.all == 0 {
            return;
        }
        let percent = 100.0 * count.some as f64 / count.all as f64;
        let wanted = match (*target.start(), *target.end()) {
            (0.0, most) => format!("under {most}%"),
            (least, 100.0) => format!("{least}%"),
            (least, most) => format!("{least} to {most}%"),
        };
        let result = format!("{percent:.2}% of {}", count.all);
        self.row(what, &result, &wanted, target.contains(&percent));
    }

    pub(crate) fn ratio(&self, what: &str, ratio: Option<f64>, target: RangeInclusive<f64>) {
        let Some(ratio) = ratio else { return };
        let wanted = match (*target.start(), *target.end()) {
            (0.0, most) => format!("at most {most} x"),
            (least, f64::INFINITY) => format!("at least {least} x"),
            (least, most) => format!("{least} to {most} x"),
        };
        self.row(
            what,
            &format!("{ratio:.2} x"),
            &wanted,
            target.contains(&ratio),
        );
    }

    pub(crate) fn minutes(&self, what: &str, minutes: Option<f64>, most: f64) {
        let Some(minutes) = minutes else { return };
        self.row(
            what,
            &format!("{minutes:.2}"),
            &format!("at most {most}"),
            minutes <= most,
        );
    }

    pub(crate) fn fact(&self, what: &str, result: &str) {
        println!("| {what} | {result} | | |");
    }

    fn row(&self, what: &str, result: &str, target: &str, is_met: bool) {
        let mark = if is_met { "" } else { "missed" };
        println!("| {what} | {result} | {target} | {mark} |");
    }
}
