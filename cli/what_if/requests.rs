//! The requests that a prediction is for, and the flags that would send them.

use std::path::Path;

use anyhow::Result;
use tokenswarm_common::distribution::Distribution;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::result::{Run, UNIQUE_PREFIX};
use tokenswarm_common::slo::Slo;
use tokenswarm_common::text::shell_word;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_common::units::{grouped, rate};
use tokenswarm_model::{Intensity, Workload};

use super::rows::{self, MOST_ROWS};
use crate::args::{Reading, Requests};
use crate::exit::wrong;

const USUAL_WORKLOAD: &str = "chat";
/// For a row without a length, as in a run.
const USUAL_OUTPUT: u32 = 256;

pub(crate) struct Asked {
    pub(crate) workload: Workload,
    pub(crate) gaps: Gaps,
    /// What the prediction leaves out of them.
    pub(crate) notes: Vec<String>,
    /// A trace's seconds from its first row, if all its rows were kept.
    times_s: Option<Vec<f64>>,
    requests: Requests,
    /// The flags that name the server which was measured.
    server: String,
    /// And those for reading the file.
    reading: String,
}

impl Asked {
    /// `run` is the result that the model was fitted to, if it is ours.
    pub(crate) fn of(requests: &Requests, reading: &Reading, run: Option<&Run>) -> Result<Self> {
        let requests = match run {
            Some(run) if !requests.has_lengths() => as_measured(run, requests)?,
            _ => requests.clone(),
        };
        let mut notes = Vec::new();
        let (workload, times_s) = match requests.file() {
            Some(path) => of_file(path, &requests, reading, &mut notes)?,
            None => (
                of_mix(&requests, run.and_then(|run| run.target.max_context_tokens))?,
                None,
            ),
        };
        let urls: Vec<_> = run
            .iter()
            .flat_map(|run| &run.target.replicas)
            .map(|replica| format!("--url {}", shell_word(&replica.url)))
            .collect();
        let mut server = if urls.is_empty() {
            "--url URL".into()
        } else {
            urls.join(" ")
        };
        if let Some(model) = run
            .map(|run| &run.target.model)
            .filter(|model| !model.is_empty())
        {
            server += &format!(" --model {}", shell_word(model));
        }
        if let Some(run) = run.filter(|run| !["", "chat"].contains(&run.workload.endpoint.as_str()))
        {
            server += &format!(" --endpoint {}", shell_word(&run.workload.endpoint));
        }
        Ok(Self {
            workload,
            gaps: requests.arrival.unwrap_or(Gaps::POISSON),
            notes,
            times_s,
            requests,
            server,
            reading: reading.words(),
        })
    }

    /// The trace on its own clock.
    pub(crate) fn replay(&self, speed: f64) -> Result<Intensity> {
        let times_s = self.times_s.as_ref().ok_or_else(|| wrong(format!(
"to be replayed, a trace needs times and at most {} rows. Give a --rate or an --slo, \
 to use only its lengths.", grouped(MOST_ROWS))))?;
        Ok(Intensity::Replay(
            times_s.iter().map(|at| at / speed).collect(),
        ))
    }

    /// The command that measures this load.
    pub(crate) fn run_command(&self, load: &Intensity, speed: Option<f64>) -> String {
        let server = &self.server;
        match load {
            Intensity::Streams(streams)
                if self.requests.workload.is_none() && self.requests.file().is_none() =>
            {
                format!(
                    "tokenswarm run {server} --workload {USUAL_WORKLOAD}{} --concurrency {streams}",
                    self.flags()
                )
            }
            Intensity::Streams(streams) => format!(
                "tokenswarm run {server}{} --concurrency {streams}",
                self.flags()
            ),
            Intensity::Rate(per_s, _) => format!(
                "tokenswarm run {server}{}{} --rate {}",
                self.flags(),
                self.arrival(),
                rate(*per_s)
            ),
            Intensity::Replay(_) => {
                let speed = speed
                    .map(|factor| format!(" --speed {}", rate(factor)))
                    .unwrap_or_default();
                format!(
                    "tokenswarm replay{} {server}{speed}",
                    self.flags().replacen(" --dataset", "", 1)
                )
            }
        }
    }

    /// The command that measures the highest rate.
    pub(crate) fn search_command(&self, slo: &Slo) -> String {
        format!(
            "tokenswarm search {}{}{} --slo {}",
            self.server,
            self.flags(),
            self.arrival(),
            shell_word(&slo.to_string())
        )
    }

    fn arrival(&self) -> String {
        self.requests
            .arrival
            .map(|gaps| format!(" --arrival {gaps}"))
            .unwrap_or_default()
    }

    fn flags(&self) -> String {
        let requests = &self.requests;
        let spelling = |mix: &Mix| {
            if Mix::parse(&mix.name).is_ok() {
                mix.name.clone()
            } else {
                mix.text.clone()
            }
        };
        let flags = [
            (
                "dataset",
                requests.file().map(|path| path.display().to_string()),
            ),
            ("workload", requests.workload.as_ref().map(spelling)),
            (
                "contexts",
                requests.contexts.map(|tokens| tokens.to_string()),
            ),
            (
                "max-tokens",
                requests.max_tokens.map(|tokens| tokens.to_string()),
            ),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_word(&value?))))
            .chain([self.reading.clone()])
            .collect()
    }
}

/// With the lengths that the run itself sent, if it had one workload.
fn as_measured(run: &Run, requests: &Requests) -> Result<Requests> {
    let asked = &run.workload.asked;
    if run.workload.is_matrix() || run.is_profile() {
        return Ok(requests.clone());
    }
    let text = asked.get("workload").and_then(|text| text.as_str());
    let has_one_context = asked
        .get("contexts")
        .is_none_or(|contexts| contexts[1].is_null());
    let Some(mix) = text
        .and_then(|text| Mix::parse(text).ok())
        .filter(|_| has_one_context && run.workload.prefix == UNIQUE_PREFIX)
    else {
        return Err(wrong(
            "the result doesn't say which requests to predict. Give --contexts and --max-tokens, \
             --workload, --dataset or --trace.",
        ));
    };
    let first = run.cells.first();
    Ok(Requests {
        workload: Some(Mix {
            name: run.workload.name.clone().unwrap_or_default(),
            ..mix
        }),
        contexts: first
            .filter(|_| asked.contains_key("contexts"))
            .map(|cell| cell.context_tokens),
        max_tokens: first
            .filter(|_| asked.contains_key("max-tokens"))
            .map(|cell| cell.max_tokens),
        arrival: requests
            .arrival
            .or(run.workload.gaps().filter(|gaps| *gaps != Gaps::POISSON)),
        ..requests.clone()
    })
}

fn of_mix(requests: &Requests, limit: Option<u32>) -> Result<Workload> {
    let mut mix = requests
        .workload
        .clone()
        .map_or_else(|| Mix::parse(USUAL_WORKLOAD), Ok)
        .map_err(wrong)?;
    if mix.is_agent_sessions() {
        return Err(wrong(
            "agents' sessions can't be predicted, since the model has no cache that evicts. \
             Measure them with `tokenswarm search`.",
        ));
    }
    if mix
        .classes
        .iter()
        .any(|class| class.images.count > 0 || !class.models.is_empty())
    {
        return Err(wrong(
            "a mix with images or models of its own can't be predicted. Measure it with \
             `tokenswarm search`.",
        ));
    }
    let needed = requests.contexts.unwrap_or(0) + requests.max_tokens.unwrap_or(0);
    if let Some(limit) = limit.filter(|limit| needed > *limit) {
        return Err(wrong(format!(
            "these requests need {} tokens, and the model takes {}. Shorten them.",
            grouped(needed),
            grouped(limit)
        )));
    }
    for class in &mut mix.classes {
        if let Some(tokens) = requests.contexts {
            class.prompt = Distribution::Fixed(tokens.into());
        }
        if let Some(tokens) = requests.max_tokens {
            class.output = Distribution::Fixed(tokens.into());
        }
    }
    Ok(Workload::of_mix(&mix.classes, limit))
}

fn of_file(
    path: &Path,
    requests: &Requests,
    reading: &Reading,
    notes: &mut Vec<String>,
) -> Result<(Workload, Option<Vec<f64>>)> {
    let (rows, summary) = rows::read(path, &reading.options())?;
    if summary.has_media() {
        return Err(wrong(format!(
            "{} has images, which can't be predicted. Measure it with `tokenswarm search`.",
            path.display()
        )));
    }
    let lengths = rows.iter().map(|row| {
        (
            row.prompt_tokens,
            requests
                .max_tokens
                .or(row.output_tokens)
                .unwrap_or(USUAL_OUTPUT),
        )
    });
    let mut workload = Workload::of_lengths(lengths)
        .ok_or_else(|| wrong(format!("{} has no row that could be sent.", path.display())))?;
    workload.is_real_text = summary.tokens_are_estimates;
    for (applies, note) in [
        (
            summary.tokens_are_estimates,
            "The file's lengths are guessed, at four bytes a token. The ranges leave out the \
             error of that.",
        ),
        (
            summary.rows_with_blocks > 0,
            "The file's prompts share blocks, and are taken to be new. With a prefix cache the \
             server may do better than the ranges.",
        ),
        (
            summary.later_turns > 0,
            "Only the first turn of each conversation is predicted.",
        ),
    ] {
        if applies {
            notes.push(note.into());
        }
    }
    let times_s = rows
        .iter()
        .map(|row| Some(row.at_ns?.abs_diff(rows[0].at_ns?) as f64 / 1e9))
        .collect::<Option<_>>();
    Ok((workload, times_s.filter(|_| summary.requests <= MOST_ROWS)))
}
