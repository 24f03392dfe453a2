//! A cell's life: prime the cache, measure, judge, and try again if an agent is lost.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tokenswarm_common::result::{Cell, Check, Outcome, Status};
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::rough_time;
use tokenswarm_proto::v1::{Counts, Extension, Prompts, Reading, Recipe};
use tracing::{Instrument, info_span};

use crate::attempt::{Load, Readings, Timing, drive, settle};
use crate::error::Error;
use crate::evidence::{Evidence, Intent};
use crate::progress::{Observer, Progress};
use crate::recipe::{Brief, Cookbook};
use crate::site::Site;
use crate::store::Store;
use crate::verdict::judge;

const ATTEMPTS: u32 = 4;

/// Runs cells, one at a time.
pub(crate) struct Bench<'a> {
    pub(crate) site: Site<'a>,
    cookbook: Cookbook<'a>,
    store: &'a Store,
    observe: Observer<'a>,
    last_reading: Option<Reading>,
    has_warmed_up: bool,
    /// A wait for an idle server has run out, so later ones are short.
    is_never_idle: bool,
    /// The last cell left requests waiting on a server that doesn't tell when it is idle.
    may_hold_a_queue: bool,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(
        site: Site<'a>,
        cookbook: Cookbook<'a>,
        store: &'a Store,
        observe: Observer<'a>,
    ) -> Self {
        Self {
            site,
            cookbook,
            store,
            observe,
            last_reading: None,
            has_warmed_up: false,
            is_never_idle: false,
            may_hold_a_queue: false,
        }
    }

    /// Gives the cell its figures and verdict, and saves its files. `index` is its place in the result.
    #[tracing::instrument(name = "cell", skip_all, fields(cell = cell.label(), status))]
    pub(crate) async fn run(
        &mut self,
        index: usize,
        cell: &mut Cell,
        brief: Brief,
    ) -> Result<(), Error> {
        for tries in 1.. {
            cell.attempts += 1;
            let mut judged = cell.clone();
            let reason = match self.attempt(index, &mut judged, brief).await {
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
        Ok(())
    }

    /// vLLM sends the tokens that its parsers hold back only with their ids. It then also echoes the ids of the whole
    /// prompt, which delays the first token, so they are asked for only once streams have gone silent.
    fn asks_for_token_ids(&mut self, cell: &Cell) -> bool {
        let went_silent = cell.has_fault("stalls") && !cell.has_fault("failures");
        let mut is_new = false;
        for replica in self
            .site
            .replicas
            .iter_mut()
            .filter(|replica| went_silent && replica.server.offers_token_ids)
        {
            replica.target.push_extensions(Extension::ReturnTokenIds);
            (replica.server.offers_token_ids, is_new) = (false, true);
        }
        is_new
    }

    async fn attempt(&mut self, index: usize, cell: &mut Cell, brief: Brief) -> Result<(), Error> {
        let (intent, load) = self.cookbook.prepare(&self.site, cell, brief);
        if let Some((reading, _)) = self.settle().await
            && self.last_reading.take().is_some_and(|last| {
                !intent.server.is_balanced && !Readings::follows(&last, &reading)
            })
        {
            cell.notes
                .push("The server restarted before this cell.".into());
            self.has_warmed_up = false;
        }
        let primed = self.prime(&intent, &load.recipe).await?;
        if primed.all_failed > 0 {
            self.site.verify(Duration::ZERO).await?;
        }
        let (before, busy_before) = self.settle().await.unzip();

        (self.observe)(Progress::Stage("measuring"));
        let records = load
            .recipe
            .keep_records
            .then(|| RefCell::new(self.store.begin_records()));
        let observe = |news: Progress| {
            if let (Progress::Interval { agent, interval }, Some(records)) = (news, &records) {
                records
                    .borrow_mut()
                    .write(&intent, agent, &interval.records);
            }
            (self.observe)(news);
        };
        let mut measured = drive(&self.site, &load, &observe)
            .instrument(info_span!("attempt"))
            .await?;
        let ended = Instant::now();
        let at_end = self
            .site
            .scrape()
            .await
            .map(|reading| (ended.elapsed().as_secs_f64(), reading));
        (self.observe)(Progress::Stage("waiting for the server to be idle"));
        let (after, busy_after) = self.settle().await.unzip();
        let waited = ended.elapsed();
        self.last_reading = after.clone().or(before.clone());

        let during = std::mem::take(&mut measured.readings);
        let readings = Readings {
            before,
            busy_before: busy_before.unwrap_or(0.0),
            during,
            at_end,
            after,
        };
        let has_restarted = readings
            .before
            .as_ref()
            .zip(readings.after.as_ref())
            .is_some_and(|(before, after)| !Readings::follows(before, after));
        let evidence = Evidence::new(intent, measured, primed, readings);
        judge(cell, &evidence);
        if let Some(gpu) = cell
            .gpu
            .as_mut()
            .filter(|_| crate::gpu::mismatch(&self.site).is_some())
        {
            gpu.joules_per_output_token = None;
        }
        if evidence.readings.after.is_none() && evidence.counts.all_cut > 0 {
            self.may_hold_a_queue = evidence.intent.is_varied;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if busy_before == Some(0.0)
            && evidence.counts.all_cut > 0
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
                Err(Error::Unreachable(cause)) => fail(
                    cell,
                    "server",
                    format!("the server was lost during the cell: {cause}"),
                ),
                _ if has_restarted && !evidence.intent.server.is_balanced => fail(
                    cell,
                    "server",
                    "the server restarted during the cell. Look at its log.".into(),
                ),
                _ => {}
            }
        }
        cell.histograms = cell
            .measured_s
            .map(|_| self.store.save_histograms(index, cell, &evidence.total))
            .transpose()?;
        cell.request_records = records
            .map(|records| self.store.save_records(index, cell, records.into_inner()))
            .transpose()?;
        Ok(())
    }

    async fn settle(&mut self) -> Option<(Reading, f64)> {
        let patience = if self.is_never_idle {
            Duration::ZERO
        } else {
            self.site.settings.idle_wait
        };
        settle(&self.site, patience)
            .await
            .inspect(|(_, held)| self.is_never_idle = *held > 0.0)
    }

    /// Caches what the cell's prompts have in common, once on each replica, and then each warm stream's own prompt.
    async fn prime(&mut self, intent: &Intent, recipe: &Recipe) -> Result<Counts, Error> {
        let once = |streams: u32, prompts| Load {
            recipe: Recipe {
                fleet_slots: streams,
                sessions: streams.into(),
                max_tokens: 1,
                prompts,
                last_send_ns: 0,
                deadline_ns: 0,
                traced_slots: 0,
                traffic: None,
                keep_records: false,
                ..recipe.clone()
            },
            timing: Timing::Whole,
            is_watched: false,
            rows: None,
            hopeless_beyond: None,
        };
        let prompts = recipe.prompts.clone().unwrap_or_default();
        let fresh = |prompts: Prompts| {
            Some(Prompts {
                cold_salt: prompts.cold_salt.map(|_| fastrand::u64(..)),
                ..prompts
            })
        };
        let mut loads = Vec::new();
        // The first long prompt pays for compiling kernels and growing buffers.
        if intent.is_prefill && !std::mem::replace(&mut self.has_warmed_up, true) {
            loads.push(once(
                1,
                fresh(Prompts {
                    tokens: prompts.tokens.min(8192),
                    ..prompts.clone()
                }),
            ));
        }
        // A short request comes back only when those ahead of it have gone.
        if std::mem::take(&mut self.may_hold_a_queue) {
            loads.push(once(
                intent.replicas.len() as u32,
                fresh(Prompts {
                    tokens: 0,
                    ..prompts.clone()
                }),
            ));
        }
        if intent.shared_tokens > 0 {
            loads.push(once(
                intent.streams.min(intent.replicas.len() as u32),
                fresh(prompts.clone()),
            ));
        }
        if intent.is_warm && intent.shared_tokens < intent.prompt_tokens {
            loads.push(once(intent.streams, Some(prompts)));
        }
        let mut counts = Counts::default();
        for load in loads {
            (self.observe)(Progress::Stage("priming the cache"));
            let parts = drive(&self.site, &load, &|_| {})
                .instrument(info_span!("prime"))
                .await?
                .parts;
            counts = Counts::total(
                parts
                    .iter()
                    .flat_map(|part| part.series.values())
                    .filter_map(|series| series.counts.as_ref()),
            );
        }
        Ok(if intent.is_prefill || intent.is_varied {
            Counts::default()
        } else {
            counts
        })
    }
}

/// Takes away whatever figures the cell had.
fn fail(cell: &mut Cell, name: &str, detail: String) {
    let checks = vec![Check {
        name: name.into(),
        outcome: Outcome::Fail,
        detail,
    }];
    let (void_attempts, failures) = (
        std::mem::take(&mut cell.void_attempts),
        std::mem::take(&mut cell.failures),
    );
    *cell = Cell {
        status: Status::Failed,
        checks,
        attempts: cell.attempts,
        void_attempts,
        requests: cell.requests,
        failures,
        ..cell.as_planned()
    };
}
