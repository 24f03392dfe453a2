//! The lengths that a row states, in a table or in JSON.

use crate::column::{Columns, Options, Role};
use crate::record::Record;
use crate::usage::{Apart, Count, Usage};

/// A usage export has a row for each minute or day, and the number of its requests in one of these.
const REQUESTS: [&str; 11] = [
    "nummodelrequests",
    "numrequests",
    "nrequests",
    "requestcount",
    "totalrequests",
    "apirequests",
    "requests",
    "numcalls",
    "calls",
    "invocations",
    "count",
];
/// Anthropic's and Bedrock's. Beside `input_tokens`, they aren't part of that.
const NAMED_APART: [&str; 3] = [
    "cachereadinputtokens",
    "cachecreationinputtokens",
    "cachewriteinputtokens",
];

/// The columns that bear on the lengths, besides those of the input and the output.
#[derive(Clone, Debug, Default)]
pub(crate) struct Beside {
    counts: Vec<(Count, usize)>,
    are_named_apart: bool,
    requests: Option<usize>,
    images: Option<usize>,
    pub(crate) model: Option<usize>,
}

impl Beside {
    pub(crate) fn among(columns: &Columns) -> Self {
        let is_beside = |count: &Count| !matches!(count, Count::Input | Count::Output);
        let named =
            |(place, name): (usize, &String)| Some((Count::named(name).filter(is_beside)?, place));
        let input = columns.of(Role::InputTokens);
        let is_named_apart = |name: &String| NAMED_APART.iter().any(|known| name.ends_with(known));
        Self {
            counts: columns.names.iter().enumerate().filter_map(named).collect(),
            are_named_apart: input.is_some_and(|at| columns.names[at].ends_with("inputtokens"))
                && columns.names.iter().any(is_named_apart),
            requests: REQUESTS.iter().find_map(|name| columns.place_of(name)),
            images: columns.place_of("numimages"),
            model: columns.place_of("model"),
        }
    }
}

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
            if let Some((name, requests)) = above(beside.requests, 1) {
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
