//! The lengths that a row states, in a table or in JSON.

use crate::column::{Columns, Options};
use crate::record::Record;
use crate::usage::{Apart, Count, Usage};

/// What a row says of its request.
pub(crate) struct Stated<'a> {
    pub(crate) input: Option<u32>,
    pub(crate) output: Option<u32>,
    /// That served it when it was recorded.
    pub(crate) model: &'a str,
    /// None where a column holds no count.
    pub(crate) count_at: &'a dyn Fn(usize) -> Option<u32>,
}

impl Stated<'_> {
    pub(crate) fn apply(
        &self,
        record: &mut Record,
        columns: &Columns,
        options: &Options,
    ) -> Result<(), String> {
        let beside = &columns.beside;
        let above = |place: Option<usize>, most| {
            let count = (self.count_at)(place?).filter(|count| *count > most)?;
            Some((&columns.written[place?], count))
        };
        if record.fields.is_empty() {
            if let Some((name, requests)) = beside
                .requests
                .iter()
                .find_map(|place| above(Some(*place), 1))
            {
                return Err(format!(
                    "the row stands for {requests} requests, by its {name}, and has the tokens of \
                     them all. Export a row for each request"
                ));
            }
            if let Some((name, images)) = above(beside.images, 0) {
                record.unused.push((name.clone(), images as usize));
            }
        }

        let mut usage = Usage::default();
        usage.add(Count::Input, self.input);
        usage.add(Count::Output, self.output);
        for (count, place) in &beside.counts {
            usage.add(*count, (self.count_at)(*place));
        }
        usage.require_sound_total()?;
        let known = if beside.are_named_apart && !usage.totals_with(&[]) {
            Apart::All
        } else {
            options.cached_apart.of(self.model)
        };
        if usage.shown_apart() > known {
            record.shows_apart = Some((self.model.into(), usage.shown_apart()));
        }

        record.state_length(usage.prompt_tokens(known))?;
        if let Some(output) = usage.output_tokens() {
            record.output_tokens = Some(output);
            for turn in &mut record.later_turns {
                turn.output_tokens.replace(output);
            }
        }
        Ok(())
    }
}
