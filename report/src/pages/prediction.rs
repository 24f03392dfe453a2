//! Predictions, for programs and for people. Every format says that they are no measurements.

use serde::Serialize;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::units::{counted, figure, grouped, percent, rate};
use tokenswarm_model::{BestLoad, Estimate, Fleet, Prediction, Predictor, Workload};

use crate::document::{Answer, Block, paragraph, row, section, shown, table};
use crate::pages::run::header::SIMULATED;
use crate::render::Style;

pub(crate) const PREDICTED: &str =
    "PREDICTED: these figures come from a model of the server, and were not measured.";

/// The output of `tokenswarm predict --json`.
#[derive(Serialize)]
pub struct Predictions {
    format_version: u32,
    /// Always true.
    predicted: bool,
    simulated: bool,
    fitted_cells: usize,
    /// By how much the model missed a cell that it wasn't fitted to, at the median.
    tpot_error: f64,
    ttft_error: f64,
    replicas: u32,
    routing: &'static str,
    prompt_tokens_mean: f64,
    output_tokens_mean: f64,
    predictions: Vec<OfLoad>,
    slo: Option<String>,
    best_rate_per_s: Option<Estimate>,
    /// For coding agents' sessions, in its place.
    best_sessions: Option<Estimate>,
    #[serde(skip)]
    is_of_sessions: bool,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct OfLoad {
    #[serde(flatten)]
    prediction: Prediction,
    /// It is at the highest rate that meets the SLO, or says why there is none.
    best_rate: bool,
    /// The command that measures it.
    confirm: String,
}

impl OfLoad {
    /// `gap` stands before a remark.
    fn name(&self, gap: char, is_of_sessions: bool) -> String {
        let stream = if is_of_sessions { "session" } else { "stream" };
        match (self.prediction.rate_per_s, self.prediction.concurrency) {
            (Some(per_s), _) if self.best_rate => format!("{}/s{gap}(highest)", figure(per_s)),
            (_, Some(streams)) if self.best_rate => {
                format!("{}{gap}(most)", counted(streams.into(), stream))
            }
            _ if self.best_rate => "the highest load".into(),
            (Some(per_s), _) => format!("{}/s", rate(per_s)),
            (_, Some(streams)) => counted(streams.into(), stream),
            _ => "the trace".into(),
        }
    }
}

fn range(estimate: Estimate) -> String {
    format!("{} to {}", figure(estimate.low), figure(estimate.high))
}

impl Predictions {
    pub fn new(
        predictor: &Predictor,
        workload: &Workload,
        fleet: Fleet,
        mut notes: Vec<String>,
    ) -> Self {
        let measured = predictor.evidence.replicas;
        if fleet.replicas != measured {
            notes.push(format!(
                "The cells are taken to be of {}. If a balancer hid more, say so with --measured-replicas. The command to measure it needs {} behind its URL.",
                counted(measured.into(), "replica"),
                grouped(fleet.replicas)
            ));
        }
        Self {
            format_version: 1,
            predicted: true,
            simulated: predictor.evidence.simulated,
            fitted_cells: predictor.evidence.cells(),
            tpot_error: predictor.tpot_miss.exp_m1(),
            ttft_error: predictor.ttft_miss.exp_m1(),
            prompt_tokens_mean: workload.prompt_tokens(),
            output_tokens_mean: predictor.output_tokens(workload),
            predictions: Vec::new(),
            slo: None,
            best_rate_per_s: None,
            best_sessions: None,
            is_of_sessions: workload.is_of_coding_agents(),
            replicas: fleet.replicas,
            routing: fleet.routing.name(),
            notes,
        }
    }

    pub fn add(&mut self, prediction: Prediction, confirm: String) {
        self.predictions.push(OfLoad {
            prediction,
            best_rate: false,
            confirm,
        });
    }

    pub fn set_best_load(
        &mut self,
        slo: &Slo,
        best: BestLoad,
        at_that_rate: Option<Prediction>,
        confirm: String,
    ) {
        self.slo = Some(slo.to_string());
        *if self.is_of_sessions {
            &mut self.best_sessions
        } else {
            &mut self.best_rate_per_s
        } = best.as_ref().ok().copied();
        let prediction = at_that_rate.unwrap_or(Prediction {
            refused: best.err(),
            ..Prediction::default()
        });
        self.predictions.push(OfLoad {
            prediction,
            best_rate: true,
            confirm,
        });
    }

    pub fn render(&self, style: Style) -> String {
        let mut blocks = vec![
            Block::Title("Prediction".into()),
            paragraph(format!(
                "For requests of {} tokens in and {} out on average{}.",
                grouped(self.prompt_tokens_mean.round() as u64),
                grouped(self.output_tokens_mean.round() as u64),
                match self.replicas {
                    1 => String::new(),
                    replicas => format!(
                        ", on {} replicas with {} routing",
                        grouped(replicas),
                        self.routing
                    ),
                }
            )),
            paragraph(PREDICTED),
        ];
        if self.simulated {
            blocks.push(paragraph(SIMULATED));
        }
        blocks.push(self.answer());
        blocks.extend(section(
            "Predicted figures",
            [
                paragraph("Each range should hold the measured value nine times in ten."),
                self.table(),
            ],
        ));
        let mut notes = vec![format!(
            "The model is fitted to {}. Left out of the fit, a cell's TPOT is missed by {} at the \
             median, and its TTFT by {}.",
            counted(self.fitted_cells as u64, "cell"),
            percent(self.tpot_error),
            percent(self.ttft_error)
        )];
        notes.extend_from_slice(&self.notes);
        blocks.extend(section("Notes", [Block::List(notes)]));
        style.render(&blocks)
    }

    fn table(&self) -> Block {
        let row = |load: &OfLoad| {
            let found = &load.prediction;
            let figures = [
                found.output_tokens_per_s,
                found.ttft_ms_p50,
                found.ttft_ms_p99,
                found.tpot_ms_p50,
            ];
            let entry =
                |estimate: Estimate| format!("{}\n{}", figure(estimate.value), range(estimate));
            row![load.name('\n', self.is_of_sessions)]
                .into_iter()
                .chain(figures.map(|estimate| shown(estimate, entry)))
                .chain([shown(
                    found.cached_share.filter(|share| *share > 0.0),
                    percent,
                )])
                .collect()
        };
        let answered = self
            .predictions
            .iter()
            .filter(|load| load.prediction.refused.is_none());
        table(
            &[
                "Load",
                "Total\ntok/s",
                "TTFT\np50 ms",
                "TTFT\np99 ms",
                "TPOT\np50 ms",
                "Cached",
            ],
            1,
            answered.map(row),
        )
    }

    fn answer(&self) -> Block {
        // The heaviest load that the server is predicted to hold.
        let last = self
            .predictions
            .iter()
            .rfind(|load| load.prediction.refused.is_none() && !load.prediction.overloaded);
        let mut sentences = Vec::new();
        for load in &self.predictions {
            let found = &load.prediction;
            let name = load.name(' ', self.is_of_sessions);
            if let Some(reason) = &found.refused {
                sentences.push(format!("No prediction for {name}: {reason}."));
            } else if let Some(best) = self.best_rate_per_s.filter(|_| load.best_rate) {
                let slo = self.slo.as_deref().unwrap_or_default();
                sentences.push(format!(
                    "Predicted: up to {} requests a second meet {slo} ({}).",
                    figure(best.value),
                    range(best)
                ));
            } else if let Some(best) = self.best_sessions.filter(|_| load.best_rate) {
                let [value, low, high] =
                    [best.value, best.low, best.high].map(|count| grouped(count as u64));
                let slo = self.slo.as_deref().unwrap_or_default();
                sentences.push(format!(
                    "Predicted: up to {value} sessions at once meet {slo} ({low} to {high})."
                ));
            } else if found.overloaded {
                sentences.push(format!(
                    "Predicted: at {name} the server falls ever further behind."
                ));
            } else if let Some((speed, ttft)) = found.output_tokens_per_s.zip(found.ttft_ms_p50)
                && last.is_some_and(|last| std::ptr::eq(last, load))
            {
                sentences.push(format!(
                    "Predicted for {name}: {} tok/s, with a median TTFT of {} ms ({}).",
                    figure(speed.value),
                    figure(ttft.value),
                    range(ttft)
                ));
            }
        }
        Answer::of(sentences)
            .then(
                "To measure that load",
                last.or(self.predictions.last())
                    .map(|load| load.confirm.clone()),
            )
            .into()
    }
}
