//! A cell's life: prime the cache, measure, judge, and try again if an agent is lost.

use std::time::{Duration, Instant};

use tokenswarm_common::result::{Cell, Check, Outcome, Phase, Status, Workload};
use tokenswarm_common::seed::mix;
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::{SECOND, nanos, rough_time};
use tokenswarm_proto::v1::{Counts, Extension, Prompts, Reading, Recipe, Series};
use tracing::{Instrument, info_span};

use crate::attempt::{Load, Readings, Timing, drive, settle};
use crate::error::Error;
use crate::estimate::{PREFILL_BUDGET, PREFILL_SAMPLES};
use crate::evidence::{Evidence, Intent};
use crate::progress::{Observer, Progress};
use crate::settings::Length;
use crate::site::Site;
use crate::verdict::judge;

const ATTEMPTS: u32 = 4;

/// Runs cells, one at a time.
pub(crate) struct Bench<'a> {
    pub(crate) site: Site<'a>,
    workload: Workload,
    observe: Observer<'a>,
    last_reading: Option<Reading>,
    has_warmed_up: bool,
    /// A wait for an idle server has run out, so later ones are short.
    is_never_idle: bool,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(site: Site<'a>, workload: Workload, observe: Observer<'a>) -> Self {
        Self { site, workload, observe, last_reading: None, has_warmed_up: false, is_never_idle: false }
    }

    /// Gives the cell its figures and verdict, and returns its histograms. `prefill_s` is a guess for one prompt.
    #[tracing::instrument(name = "cell", skip_all, fields(cell = cell.label(), status))]
    pub(crate) async fn run(&mut self, cell: &mut Cell, prefill_s: f64) -> Result<Series, Error> {
        for tries in 1.. {
            cell.attempts += 1;
            let mut judged = cell.clone();
            let reason = match self.attempt(&mut judged, prefill_s).await {
                Err(Error::AgentLost(name)) if tries < ATTEMPTS => format!("agent {name} was lost"),
                Err(Error::AgentLost(name)) => {
                    fail(
                        cell,
                        "fleet",
                        format!(
                            "an agent was lost in each of {ATTEMPTS} attempts, last {name}. Look at the agents' logs."
                        ),
                    );
                    break;
                }
                Ok(_) if self.asks_for_token_ids(&judged) => {
                    "streams went silent, so token ids were asked for from then on".into()
                }
                result => {
                    tracing::Span::current().record("status", judged.status.words());
                    return result.inspect(|_| *cell = judged);
                }
            };
            tracing::warn!("{} runs again: {reason}", cell.label());
            cell.void_attempts.push(reason);
        }
        Ok(Series::default())
    }

    /// vLLM sends the tokens that its parsers hold back only with their ids. It then also echoes the ids of the whole
    /// prompt, which delays the first token, so they are asked for only once streams have gone silent.
    fn asks_for_token_ids(&mut self, cell: &Cell) -> bool {
        let went_silent =
            cell.faults().any(|check| check.name == "stalls") && cell.faults().all(|check| check.name != "failures");
        let mut is_new = false;
        for replica in self.site.replicas.iter_mut().filter(|replica| went_silent && replica.server.offers_token_ids) {
            replica.target.push_extensions(Extension::ReturnTokenIds);
            (replica.server.offers_token_ids, is_new) = (false, true);
        }
        is_new
    }

    async fn attempt(&mut self, cell: &mut Cell, prefill_s: f64) -> Result<Series, Error> {
        let intent = self.intent(cell);
        let load = self.load(cell, &intent, prefill_s);
        if let Some((reading, _)) = self.settle().await
            && self
                .last_reading
                .take()
                .is_some_and(|last| !intent.server.is_balanced && !Readings::follows(&last, &reading))
        {
            cell.notes.push("The server restarted before this cell.".into());
            self.has_warmed_up = false;
        }
        let primed = self.prime(&intent, &load.recipe).await?;
        if primed.all_failed > 0 {
            self.site.verify(Duration::ZERO).await?;
        }
        let (before, busy_before) = self.settle().await.unzip();

        (self.observe)(Progress::Stage("measuring"));
        let mut measured = drive(&self.site, &load, self.observe).instrument(info_span!("attempt")).await?;
        let ended = Instant::now();
        let at_end = self.site.scrape().await.map(|reading| (ended.elapsed().as_secs_f64(), reading));
        (self.observe)(Progress::Stage("waiting for the server to be idle"));
        let (after, busy_after) = self.settle().await.unzip();
        let waited = ended.elapsed();
        self.last_reading = after.clone().or(before.clone());

        let during = std::mem::take(&mut measured.readings);
        let readings = Readings { before, busy_before: busy_before.unwrap_or(0.0), during, at_end, after };
        let has_restarted = readings
            .before
            .as_ref()
            .zip(readings.after.as_ref())
            .is_some_and(|(before, after)| !Readings::follows(before, after));
        let evidence = Evidence::new(intent, measured, primed, readings);
        judge(cell, &evidence);
        if evidence.readings.after.is_none() && evidence.counts.unfinished > 0 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if busy_before == Some(0.0)
            && evidence.counts.unfinished > 0
            && (waited > Duration::from_secs(4) || busy_after > Some(0.0))
        {
            cell.notes.push(format!(
                "The server went on generating for {} after we hung up; a gateway may not pass that on.",
                rough_time(waited)
            ));
        }
        // A frozen server fails no request, and only falls silent.
        let fell_silent = cell.status == Status::Failed
            || evidence.counts.silent > 0
            || evidence.readings.before.is_some() && evidence.readings.after.is_none();
        if evidence.counts.all_failed > 0 || fell_silent {
            match self.site.verify(Duration::ZERO).await {
                Err(Error::Unreachable(cause)) => {
                    fail(cell, "server", format!("the server was lost during the cell: {cause}"))
                }
                _ if has_restarted && !evidence.intent.server.is_balanced => {
                    fail(cell, "server", "the server restarted during the cell. Look at its log.".into())
                }
                _ => {}
            }
        }
        Ok(evidence.total)
    }

    async fn settle(&mut self) -> Option<(Reading, f64)> {
        let patience = if self.is_never_idle { Duration::ZERO } else { self.site.settings.idle_wait };
        settle(&self.site, patience).await.inspect(|(_, held)| self.is_never_idle = *held > 0.0)
    }

    /// Caches what the cell's prompts have in common, once on each replica, and then each warm stream's own prompt.
    async fn prime(&mut self, intent: &Intent, recipe: &Recipe) -> Result<Counts, Error> {
        let once = |streams: u32, prompts| Load {
            recipe: Recipe {
                concurrency: streams,
                requests: streams.into(),
                max_tokens: 1,
                prompts,
                last_send_ns: 0,
                deadline_ns: 0,
                traced_slots: 0,
                ..recipe.clone()
            },
            timing: Timing::Whole,
            is_watched: false,
        };
        let prompts = recipe.prompts.clone().unwrap_or_default();
        let fresh =
            |prompts: Prompts| Some(Prompts { cold_salt: prompts.cold_salt.map(|_| fastrand::u64(..)), ..prompts });
        let mut loads = Vec::new();
        // The first long prompt pays for compiling kernels and growing buffers.
        if intent.is_prefill && !std::mem::replace(&mut self.has_warmed_up, true) {
            loads.push(once(1, fresh(Prompts { tokens: prompts.tokens.min(8192), ..prompts.clone() })));
        }
        if intent.shared_tokens > 0 {
            loads.push(once(intent.streams.min(intent.replicas.len() as u32), fresh(prompts.clone())));
        }
        if intent.is_warm && intent.shared_tokens < intent.prompt_tokens {
            loads.push(once(intent.streams, Some(prompts)));
        }
        let mut counts = Counts::default();
        for load in loads {
            (self.observe)(Progress::Stage("priming the cache"));
            let parts = drive(&self.site, &load, &|_| {}).instrument(info_span!("prime")).await?.parts;
            counts = Counts::total(
                parts.iter().flat_map(|part| part.series.values()).filter_map(|series| series.counts.as_ref()),
            );
        }
        Ok(if intent.is_prefill { Counts::default() } else { counts })
    }

    fn intent(&self, cell: &Cell) -> Intent {
        let (matrix, limits, first) = (&self.site.settings.matrix, self.site.limits(), &self.site.replicas[0]);
        let is_prefill = cell.phase == Phase::Prefill;
        let thinking = self.workload.extra_body.as_ref().and_then(|body| body.get("chat_template_kwargs"));
        let mut server = first.server.clone();
        server.is_balanced = self.site.replicas.iter().any(|replica| replica.server.is_balanced);
        Intent {
            is_prefill,
            streams: cell.streams(),
            prompt_tokens: limits.prompt_tokens(cell),
            shared_tokens: if is_prefill { 0 } else { matrix.prefix.tokens_of(cell.context_tokens) },
            template_tokens: first.calibration.tokens_by_words.get(&0).copied().unwrap_or(0),
            max_tokens: cell.max_tokens,
            is_warm: !is_prefill && !matrix.is_cold,
            respects_eos: matrix.respect_eos,
            wants_no_thinking: thinking
                .is_some_and(|switches| switches["enable_thinking"] == false || switches["thinking"] == false),
            running_limit: limits.running,
            replicas: self.site.replicas.iter().map(|replica| replica.name.clone()).collect(),
            server,
        }
    }

    fn load(&self, cell: &Cell, intent: &Intent, prefill_s: f64) -> Load {
        let matrix = &self.site.settings.matrix;
        // The last stream waits for every other's prefill, at a CPU's 20 tokens a second if nothing better is known.
        let prompts_s = f64::from(intent.streams) * (prefill_s * 10.0).max(f64::from(intent.prompt_tokens) / 20.0);
        let timeout = matrix.timeout.unwrap_or(Duration::from_secs_f64(60.0 + prompts_s.min(3600.0)));
        let mut recipe = Recipe {
            prompts: Some(Prompts {
                calibration: Some(self.site.replicas[0].calibration.clone()),
                tokens: intent.prompt_tokens,
                shared_tokens: intent.shared_tokens,
                seed: mix(&[
                    self.workload.seed,
                    self.workload.salt.into(),
                    cell.context_tokens.into(),
                    cell.repeat.into(),
                ]),
                cold_salt: (!intent.is_warm).then(|| fastrand::u64(..)),
            }),
            max_tokens: cell.max_tokens,
            force_length: !matrix.respect_eos || intent.is_prefill,
            concurrency: intent.streams,
            timeout_ns: nanos(timeout),
            traced_slots: self.site.settings.traced_streams,
            tokens_per_chunk: intent.server.tokens_per_chunk.unwrap_or(1.0),
            ..Recipe::default()
        };
        let timing = match matrix.length {
            _ if intent.is_prefill => {
                (recipe.requests, recipe.last_send_ns) = (PREFILL_SAMPLES, nanos(PREFILL_BUDGET));
                Timing::Whole
            }
            Length::Requests(count) => {
                recipe.requests = count;
                Timing::Whole
            }
            Length::Timed { duration, warmup: Some(warmup) } => {
                Timing::Fixed { start_s: warmup.as_secs_f64().ceil() as u32, length_ns: nanos(duration) }
            }
            Length::Timed { duration, warmup: None } => {
                let patience_s = timeout.as_secs() as u32 + 10;
                recipe.deadline_ns = u64::from(patience_s + 30) * SECOND + nanos(duration);
                let ramp_s = if intent.is_warm { 4 } else { 4 + (prefill_s * 2.0).min(3600.0) as u32 };
                Timing::Steady { length_ns: nanos(duration), ramp_s, patience_s }
            }
        };
        Load { recipe, timing, is_watched: !intent.is_prefill }
    }
}

/// Takes away whatever figures the cell had.
fn fail(cell: &mut Cell, name: &str, detail: String) {
    let Cell {
        phase,
        context_tokens,
        max_tokens,
        concurrency,
        repeat,
        attempts,
        void_attempts,
        requests,
        failures,
        ..
    } = std::mem::take(cell);
    let checks = vec![Check { name: name.into(), outcome: Outcome::Fail, detail }];
    let status = Status::Failed;
    *cell = Cell {
        phase,
        context_tokens,
        max_tokens,
        concurrency,
        repeat,
        attempts,
        void_attempts,
        requests,
        failures,
        checks,
        status,
        ..Cell::default()
    };
}
