//! A mix or a file, fitted to the server: its cells, and what their agents are told.

use std::collections::BTreeMap;

use tokenswarm_common::distribution::fixed;
use tokenswarm_common::result::{Cell, Phase, Status};
use tokenswarm_common::traffic;
use tokenswarm_common::units::{self, counted, grouped, nanos, percent, seconds};
use tokenswarm_files::Spool;
use tokenswarm_proto::v1::{Arrivals, Session, Traffic, Turn};

use crate::error::Error;
use crate::plan::{self, Limits};
use crate::settings::{File, Length, Matrix, Prefix, Settings, Source};
use crate::trace::Timeline;

/// For a row that gives no length of output.
const USUAL_OUTPUT: u32 = 256;
/// A mix's means come from this many of its sessions.
const SAMPLE: u64 = 20_000;

pub(crate) struct Script<'a> {
    matrix: &'a Matrix,
    source: &'a Source,
    seed: u64,
    limit: Option<u32>,
    /// The rows that can be sent, at the times when they will be.
    pub(crate) rows: Option<Spool>,
    of_rows: Means,
    /// The last row's time.
    pub(crate) span_ns: u64,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
struct Means {
    sessions: u64,
    turns: u64,
    prompt_tokens: u64,
    max_tokens: u64,
    longest_prompt: u32,
    changed: u64,
}

impl Means {
    fn add(&mut self, session: &Session, is_changed: bool) {
        let first = session.turns[0];
        self.sessions += 1;
        self.turns += session.turns.len() as u64;
        self.prompt_tokens += u64::from(first.prompt_tokens);
        self.max_tokens += u64::from(first.max_tokens);
        self.longest_prompt = self
            .longest_prompt
            .max(session.turns.iter().map(|turn| turn.prompt_tokens).sum());
        self.changed += u64::from(is_changed);
    }

    fn of(&self, sum: u64) -> f64 {
        sum as f64 / self.sessions.max(1) as f64
    }
}

impl<'a> Script<'a> {
    /// None for the speed matrix.
    pub(crate) fn of(settings: &'a Settings, limits: &Limits) -> Result<Option<Self>, Error> {
        let (matrix, seed) = (&settings.matrix, settings.workload.seed);
        let Some(source) = &matrix.source else {
            return Ok(None);
        };
        let mut script = Self {
            matrix,
            source,
            seed,
            limit: limits.context,
            rows: None,
            of_rows: Means::default(),
            span_ns: 0,
            notes: Vec::new(),
        };
        if let Source::File(file) = source {
            script.select(file, settings.target.completions)?;
        }
        Ok(Some(script))
    }

    fn select(&mut self, file: &File, completions: bool) -> Result<(), Error> {
        let mut left_out: BTreeMap<&str, u64> = file.summary.unsendable.clone();
        let most = match (file.replay, self.matrix.length) {
            (Some(_), Length::Requests(count)) => count,
            _ => u64::MAX,
        };
        let (mut timeline, mut kept) = (Timeline::default(), 0);
        let rows = file.rows.rewrite(|row, made| {
            let is_last = row.is_none();
            let row = row.map(|row| Session {
                at_ns: Spool::time(&row, &file.summary),
                ..row
            });
            let is_in_slice = |row: &Session| {
                kept < most
                    && file.replay.is_none_or(|replay| {
                        (nanos(replay.from)..nanos(replay.to)).contains(&row.at_ns)
                    })
            };
            let row = row.filter(is_in_slice).and_then(|row| {
                self.fit(row, completions)
                    .map_err(|flaw| *left_out.entry(flaw).or_default() += 1)
                    .ok()
            });
            kept += u64::from(row.is_some());
            match file.replay {
                Some(replay) if is_last || row.is_some() => timeline.place(replay, row, made),
                _ => made.extend(row.map(|row| Session { at_ns: 0, ..row })),
            }
            made.iter().for_each(|row| self.of_rows.add(row, false));
            self.span_ns = made.last().map_or(self.span_ns, |row| row.at_ns);
        });
        let rows = rows.map_err(|error| {
            Error::Failed(format!("can't keep the rows of {}: {error}.", file.name))
        })?;
        let causes: Vec<_> = left_out
            .iter()
            .map(|(cause, count)| format!("{}: {cause}", grouped(*count)))
            .collect();
        if rows.count == 0 {
            let why = if causes.is_empty() {
                "none lies between --from and --to".into()
            } else {
                causes.join("; ")
            };
            return Err(Error::Input(format!(
                "no row of {} can be sent ({why}).",
                file.name
            )));
        }
        if !causes.is_empty() {
            let (lost, all) = (
                grouped(left_out.values().sum::<u64>()),
                counted(file.summary.requests, "row"),
            );
            self.notes.push(format!(
                "{lost} of the file's {all} can't be sent, and are left out ({}).",
                causes.join("; ")
            ));
        }
        self.rows = Some(rows);
        Ok(())
    }

    fn fit(&self, mut row: Session, completions: bool) -> Result<Session, &'static str> {
        let Turn {
            prompt_tokens,
            max_tokens,
            ..
        } = row.turns[0];
        let max_tokens = self.matrix.max_tokens.unwrap_or(if max_tokens > 0 {
            max_tokens
        } else {
            USUAL_OUTPUT
        });
        // Real text may have three bytes a token, where its length was guessed at four.
        let at_most = u64::from(prompt_tokens)
            + u64::from(prompt_tokens / if row.fields.is_empty() { 200 } else { 3 })
            + 16;
        if self
            .limit
            .is_some_and(|limit| at_most + u64::from(max_tokens) > limit.into())
        {
            return Err("too long for the model");
        }
        if completions
            && serde_json::from_str(&row.fields)
                .is_ok_and(|fields: serde_json::Value| fields.get("prompt").is_none())
        {
            return Err("messages, which need --endpoint chat");
        }
        row.turns[0].max_tokens = max_tokens;
        Ok(row)
    }

    pub(crate) fn name(&self) -> &str {
        match self.source {
            Source::Mix(mix) => &mix.name,
            Source::File(file) => &file.name,
        }
    }

    /// The prompts are the user's own text, whose size isn't ours to set.
    pub(crate) fn is_real_text(&self) -> bool {
        matches!(self.source, Source::File(file) if file.summary.tokens_are_estimates)
    }

    /// A search has only its first probe.
    pub(crate) fn cells(&self, limits: &Limits) -> Result<Vec<Cell>, Error> {
        let matrix = self.matrix;
        let output = self.means(&self.mix(None, 0));
        let contexts = plan::resolve(
            &matrix.contexts,
            limits,
            output.of(output.max_tokens) as u32,
        )?;
        let loads: Vec<_> = match (matrix.search, self.source) {
            (Some(range), _) => vec![crate::search::cell(range, range.first, &Cell::default())],
            (_, Source::File(file)) if file.replay.is_some() => {
                let rate_per_s = (self.span_ns > 0)
                    .then(|| (self.of_rows.sessions - 1) as f64 / seconds(self.span_ns));
                vec![Cell {
                    phase: Phase::Replay,
                    rate_per_s,
                    ..Cell::default()
                }]
            }
            _ if matrix.rates.is_empty() => plan::levels(matrix, limits)?
                .into_iter()
                .map(|level| Cell {
                    concurrency: Some(level),
                    ..Cell::default()
                })
                .collect(),
            _ => matrix
                .rates
                .iter()
                .map(|rate| Cell {
                    phase: Phase::Rate,
                    rate_per_s: Some(*rate),
                    ..Cell::default()
                })
                .collect(),
        };
        plan::require_few(contexts.len().max(1) * loads.len() * matrix.repeats as usize)?;
        let mut once = Vec::new();
        for context in contexts
            .iter()
            .copied()
            .map(Some)
            .chain(contexts.is_empty().then_some(None))
        {
            let means = self.means(&self.mix(context, 0));
            let name = context.map_or(self.name().into(), |context| {
                format!("{} {}", self.name(), units::tokens(context))
            });
            let (context_tokens, max_tokens) = (
                context.unwrap_or(means.of(means.prompt_tokens).round() as u32),
                means.of(means.max_tokens).round() as u32,
            );
            if matches!(self.source, Source::Mix(_)) {
                plan::require_new_prompts(matrix, context_tokens)?;
            }
            let asked = context.map(|context| context + matrix.max_tokens.unwrap_or(1));
            let (status, note) = match (self.limit, asked) {
                (Some(limit), Some(asked)) if asked > limit => (
                    Status::OverContext,
                    Some(format!(
                        "Needs {} tokens, and the model takes {}.",
                        grouped(asked),
                        grouped(limit)
                    )),
                ),
                (limit, _) => {
                    let cut = limit.filter(|_| means.changed > 0).map(|limit| {
                        format!(
                            "{} of the sessions are shortened to fit the model's {} tokens.",
                            percent(means.of(means.changed)),
                            grouped(limit)
                        )
                    });
                    (Status::NotRun, cut)
                }
            };
            let notes = Vec::from_iter(note);
            once.extend(loads.iter().map(|load| Cell {
                context_tokens,
                max_tokens,
                status,
                notes: notes.clone(),
                workload: Some(name.clone()),
                ..load.clone()
            }));
        }
        Ok(plan::repeated(matrix, &once))
    }

    fn means(&self, mix: &Traffic) -> Means {
        let mut means = self.of_rows;
        for (session, is_changed) in (0..SAMPLE)
            .take_while(|_| self.rows.is_none())
            .map(|index| traffic::session(mix, index))
        {
            means.add(&session, is_changed);
        }
        means
    }

    /// The classes, with what the flags override.
    fn mix(&self, context: Option<u32>, least_tokens: u32) -> Traffic {
        let mut classes = if let Source::Mix(mix) = self.source {
            mix.classes.clone()
        } else {
            Vec::new()
        };
        for class in &mut classes {
            class.prompt = context.map(fixed).or(class.prompt);
            class.output = self.matrix.max_tokens.map(fixed).or(class.output);
            (class.prefix_tokens, class.prefix_share, class.groups) = match self.matrix.prefix {
                Prefix::Unique => continue,
                Prefix::Shared => (0, 1.0, 1),
                Prefix::Tokens(tokens) => (tokens, 0.0, 1),
                Prefix::Percent(percent) => (0, percent / 100.0, 1),
            };
        }
        Traffic {
            classes,
            seed: self.seed,
            least_tokens,
            most_tokens: self.limit.unwrap_or(0),
            ..Traffic::default()
        }
    }

    /// What a cell's agents are told, and its longest prompt.
    pub(crate) fn traffic(&self, cell: &Cell, least_tokens: u32) -> (Traffic, u32) {
        let mut traffic = self.mix(
            (!self.matrix.contexts.is_empty()).then_some(cell.context_tokens),
            least_tokens,
        );
        if cell.repeat > 0 && self.matrix.search.is_none() {
            traffic.seed = tokenswarm_common::seed::mix(&[self.seed, cell.repeat.into()]);
        } else if let Some(rate) = cell
            .rate_per_s
            .filter(|_| cell.confirms && self.matrix.arrival_shape > 0.0)
        {
            traffic.seed = tokenswarm_common::seed::mix(&[self.seed, rate.to_bits()]);
        }
        let means = self.means(&traffic);
        let sessions_per_s = cell
            .rate_per_s
            .filter(|_| cell.phase == Phase::Rate)
            .map_or(0.0, |rate| rate / means.of(means.turns));
        traffic.arrivals = cell.phase.is_open().then_some(Arrivals {
            sessions_per_s,
            gamma_shape: self.matrix.arrival_shape,
        });
        (traffic, means.longest_prompt)
    }

    /// A note on the rows that are shorter than any prompt can be made.
    pub(crate) fn lengthened(&self, least_tokens: u32) -> Option<String> {
        let rows = self
            .rows
            .as_ref()
            .filter(|_| !self.is_real_text())?
            .sessions(|_| true)
            .flatten();
        let count = rows
            .filter(|row| row.turns[0].prompt_tokens < least_tokens)
            .count() as u64;
        (count > 0).then(|| format!("The shortest prompt that can be made has {least_tokens} tokens, so {} will be longer than in the file.", counted(count, "request")))
    }
}
