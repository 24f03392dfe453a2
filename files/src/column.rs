//! What a column or a key holds, by its name.

use crate::record::TimeUnit;

/// What the user says where a file can't.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names that win over the usual ones. `none` gives the role to no column.
    pub columns: Vec<(Role, String)>,
    pub time_unit: Option<TimeUnit>,
    /// Whether 01/02/2024 is in February.
    pub day_first: Option<bool>,
    /// Whether 1,234 is a little over one.
    pub decimal_comma: Option<bool>,
}

impl Options {
    fn name_of(&self, role: Role) -> Option<&str> {
        self.columns
            .iter()
            .find(|column| column.0 == role)
            .map(|column| column.1.as_str())
    }

    pub(crate) fn leaves_out(&self, role: Role) -> bool {
        self.name_of(role) == Some(NONE)
    }
}

const NONE: &str = "none";

/// The part of a request that a column gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Time,
    /// The day, where the time is in another column.
    Date,
    InputTokens,
    OutputTokens,
    Prompt,
    Blocks,
}

/// The better names first.
const NAMES: [(Role, &str); 6] = [
    (
        Role::Time,
        "timestamp arrivaltime arrivedat arrival datetime starttime requesttime createdat time \
         offset ts t",
    ),
    (Role::Date, "date day"),
    (
        Role::InputTokens,
        "inputlength contexttokens requesttokens inputtokens prompttokens inputlen promptlen \
         promptlength numprefilltokens isl",
    ),
    (
        Role::OutputTokens,
        "outputlength generatedtokens responsetokens outputtokens completiontokens outputlen \
         numdecodetokens osl maxcompletiontokens maxtokens",
    ),
    (
        Role::Prompt,
        "prompt textinput question instruction query text content",
    ),
    (Role::Blocks, "hashids"),
];

/// Letters and digits alone, in lower case.
pub(crate) fn plain(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .map(|c| if matches!(c, 'µ' | 'μ') { 'u' } else { c })
        .collect()
}

/// The `ms` of `sent_ms`, `sentMs` or `Sent (ms)`.
fn unit_in(name: &str) -> Option<TimeUnit> {
    let name = name.trim_matches(|c: char| !c.is_alphanumeric());
    let after_a_small_letter = || {
        let pairs = name.chars().zip(name.char_indices().skip(1));
        pairs
            .filter(|(before, (_, c))| before.is_lowercase() && c.is_uppercase())
            .last()
            .map(|(_, (at, _))| at)
    };
    let last_word = name
        .rfind(|c: char| !c.is_alphanumeric())
        .or_else(after_a_small_letter);
    TimeUnit::parse(&plain(&name[last_word?..]))
}

/// Where each role is among some names.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    pub(crate) names: Vec<String>,
    places: [Option<usize>; NAMES.len()],
    /// The user's, or the one in the time's name.
    pub(crate) unit: Option<TimeUnit>,
    /// Alpaca's `input` or Dolly's `context`, which follows the `instruction`.
    pub(crate) rest_of_prompt: Option<usize>,
}

impl Columns {
    pub(crate) fn among<'a>(names: impl IntoIterator<Item = &'a str>, options: &Options) -> Self {
        let mut columns = Self {
            names: names.into_iter().map(plain).collect(),
            unit: options.time_unit,
            ..Self::default()
        };
        for (role, usual) in NAMES {
            let place_of = |wanted: &str| {
                let has_unit = |name: &String| {
                    name.strip_prefix(wanted)
                        .and_then(TimeUnit::parse)
                        .filter(|_| role == Role::Time && wanted.len() > 2)
                };
                let exact = columns
                    .names
                    .iter()
                    .position(|name| name == wanted)
                    .map(|place| (place, None));
                exact.or_else(|| {
                    columns
                        .names
                        .iter()
                        .enumerate()
                        .find_map(|(place, name)| Some((place, Some(has_unit(name)?))))
                })
            };
            let found = match options.name_of(role) {
                Some(NONE) => None,
                Some(name) => place_of(&plain(name)).map(|(place, unit)| {
                    (place, unit.or(unit_in(name).filter(|_| role == Role::Time)))
                }),
                None => usual.split(' ').find_map(place_of),
            };
            columns.places[role as usize] = found.map(|found| found.0);
            columns.unit = columns.unit.or(found.and_then(|found| found.1));
        }
        if columns.of(Role::Time).is_none() {
            columns
                .places
                .swap(Role::Time as usize, Role::Date as usize);
        }
        // Beside a time, "input" and "output" are lengths. Without one, "input" is the prompt.
        let bare = |name: &str| columns.names.iter().position(|other| other == name);
        let input = bare("input");
        let output = bare("output");
        let is_instruction = options.name_of(Role::Prompt).is_none()
            && columns
                .of(Role::Prompt)
                .is_some_and(|place| columns.names[place] == "instruction");
        let rest = input
            .or(bare("context"))
            .filter(|place| is_instruction && Some(*place) != columns.of(Role::InputTokens));
        match (
            columns.of(Role::InputTokens).or(columns.of(Role::Prompt)),
            columns.of(Role::Time),
        ) {
            (None, Some(_)) => {
                columns.places[Role::InputTokens as usize] = input;
                columns.places[Role::OutputTokens as usize] =
                    columns.of(Role::OutputTokens).or(output);
            }
            (None, None) => columns.places[Role::Prompt as usize] = input,
            _ => {}
        }
        for (role, _) in NAMES
            .into_iter()
            .filter(|(role, _)| options.leaves_out(*role))
        {
            columns.places[role as usize] = None;
        }
        Self {
            rest_of_prompt: rest,
            ..columns
        }
    }

    pub(crate) fn of(&self, role: Role) -> Option<usize> {
        self.places[role as usize]
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    /// A name that the user gave and that isn't there.
    pub(crate) fn lacks<'a>(&self, options: &'a Options) -> Option<&'a str> {
        options
            .columns
            .iter()
            .find(|(_, name)| name != NONE && !self.has(&plain(name)))
            .map(|column| column.1.as_str())
    }

    pub(crate) fn make_requests(&self) -> bool {
        self.of(Role::Prompt)
            .or(self.of(Role::InputTokens).and(self.of(Role::OutputTokens)))
            .is_some()
    }
}

pub(crate) const REMEDY: &str = "It needs a prompt, or input and output lengths; name them with \
                                 --column prompt=NAME, or input=, output= and time=";
