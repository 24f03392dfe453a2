//! A file's rows fall in classes by their models, so that each model gets its own figures.

use std::cmp::Reverse;

use tokenswarm_common::mix::{LONGEST_CLASS_NAME, MOST_CLASSES};
use tokenswarm_common::text::one_line;
use tokenswarm_files::Summary;

pub(super) struct Classes<'a> {
    /// The commonest first. The run's own model is empty.
    models: Vec<&'a str>,
    /// The rarer ones share a last class.
    has_others: bool,
}

impl<'a> Classes<'a> {
    pub(super) fn of(summary: &'a Summary) -> Self {
        let mut counts: Vec<_> = summary
            .models
            .iter()
            .map(|(model, rows)| (model.as_str(), *rows))
            .collect();
        let unnamed = summary.requests - summary.models.values().sum::<u64>();
        if unnamed > 0 && !counts.is_empty() {
            counts.push(("", unnamed));
        }
        counts.sort_by_key(|(_, rows)| Reverse(*rows));
        let has_others = counts.len() > MOST_CLASSES;
        counts.truncate(MOST_CLASSES - usize::from(has_others));
        Self {
            models: counts.into_iter().map(|(model, _)| model).collect(),
            has_others,
        }
    }

    pub(super) fn number_of(&self, model: &str) -> u32 {
        self.models
            .iter()
            .position(|known| *known == model)
            .unwrap_or(self.models.len()) as u32
    }

    pub(super) fn names(&self) -> Vec<String> {
        let name = |model: &&str| match *model {
            "" => "the run's model".into(),
            model => one_line(model, LONGEST_CLASS_NAME),
        };
        self.models
            .iter()
            .map(name)
            .chain(self.has_others.then(|| "other models".into()))
            .collect()
    }
}
