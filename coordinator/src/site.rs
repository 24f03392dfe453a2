//! The replicas under test, as the agents see them. The set is fixed for the whole run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokenswarm_common::result;
use tokenswarm_common::tally::sum_readings;
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::rough_time;
use tokenswarm_proto::v1::call::Question;
use tokenswarm_proto::v1::reply::Answer;
use tokenswarm_proto::v1::{
    Calibrate, Calibration, Capacity, Discover, Extension, Reading, Server, Target,
};
use tokio::time::Instant;

use crate::error::Error;
use crate::fleet::{Fleet, Member};
use crate::placement::{Address, place};
use crate::plan::Limits;
use crate::resume::is_other_capacity;
use crate::settings::{KvCapacity, Length, Settings};

pub(crate) struct Replica {
    pub(crate) address: Address,
    pub(crate) name: String,
    pub(crate) target: Target,
    pub(crate) server: Server,
}

pub(crate) struct Site<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) settings: &'a Settings,
    pub(crate) replicas: Vec<Replica>,
    pub(crate) calibration: Calibration,
    /// From then on, an agent that joins is tried before it gets work.
    pub(crate) is_mustered: bool,
    /// How many GPUs are watched.
    pub(crate) gpus: usize,
}

impl<'a> Site<'a> {
    /// Waits for the agents, and has them find out what stands behind each URL.
    pub(crate) async fn survey(fleet: &'a Fleet, settings: &'a Settings) -> Result<Self, Error> {
        let members = gather(fleet, settings).await?;
        let addresses = Address::all(&settings.urls, members.iter().map(|member| &member.hello));
        if let Some(url) = settings
            .urls
            .iter()
            .find(|url| addresses.iter().all(|address| address.url != **url))
        {
            return Err(Error::Input(format!(
                "no agent would load {url}: each has a --url of its own. Leave it out, or add an agent."
            )));
        }
        if addresses.is_empty() {
            return Err(Error::Input(
                "there is no server to measure. Pass --url here, or to each agent.".into(),
            ));
        }
        if addresses.len() > 1 && !settings.target.metrics_urls.is_empty() {
            return Err(Error::Input(
                "--metrics-url names the workers behind one URL, and there are several replicas. Leave it out.".into(),
            ));
        }
        let replica = |address: &Address| {
            let is_ambiguous = addresses
                .iter()
                .any(|other| other.url == address.url && other != address);
            let beside = members
                .iter()
                .find(|member| is_ambiguous && address.is_reached_by(&member.hello));
            Replica {
                address: address.clone(),
                name: one_line(
                    &beside.map_or_else(
                        || address.url.clone(),
                        |member| format!("{} at {}", address.url, member.hello.name),
                    ),
                    300,
                ),
                target: Target {
                    url: address.url.clone(),
                    ..settings.target.clone()
                },
                server: Server::default(),
            }
        };
        let mut site = Self {
            fleet,
            settings,
            replicas: addresses.iter().map(replica).collect(),
            calibration: Calibration::default(),
            is_mustered: false,
            gpus: 0,
        };
        let servers = site
            .discover(!settings.dry_run, settings.wait_ready.unwrap_or_default())
            .await?;
        if let Some(other) = servers
            .iter()
            .position(|server| server.model != servers[0].model)
        {
            let served = |index: usize| {
                format!(
                    "{} serves {}",
                    site.replicas[index].name,
                    one_line(&servers[index].model, 100)
                )
            };
            return Err(Error::Input(format!(
                "{}, but {}. Replicas must serve one model.",
                served(0),
                served(other)
            )));
        }
        for (replica, server) in site.replicas.iter_mut().zip(servers) {
            (replica.target.model, replica.target.engine) =
                (server.model.clone(), server.engine.clone());
            replica.target.extensions.clone_from(&server.extensions);
            replica.server = server;
        }
        Ok(site)
    }

    /// Asks each replica what it is, and waits for one that is down or loading.
    async fn discover(&self, trial: bool, patience: Duration) -> Result<Vec<Server>, Error> {
        let deadline = Instant::now() + patience;
        try_join_all(self.replicas.iter().map(async |replica| {
            let long_trial = matches!(self.settings.matrix.length, Length::Timed { .. });
            let question = Question::Discover(Discover {
                target: Some(replica.target.clone()),
                trial,
                long_trial,
            });
            let take = |answer| {
                if let Answer::Server(server) = answer {
                    Some(server)
                } else {
                    None
                }
            };
            let mut has_told = false;
            loop {
                match self.ask(replica, &question, take).await {
                    Err(Error::Unreachable(_)) if Instant::now() < deadline => {
                        if !std::mem::replace(&mut has_told, true) {
                            tracing::info!(
                                "waiting up to {} for {}",
                                rough_time(patience),
                                replica.name
                            );
                        }
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                    result => return result,
                }
            }
        }))
        .await
    }

    /// Checks that each replica is there, within `patience`, and is still what it was.
    pub(crate) async fn verify(&self, patience: Duration) -> Result<(), Error> {
        let changed =
            |what: String| Error::Failed(format!("the server changed during the run: {what}"));
        let servers = self.discover(false, patience).await.map_err(|error| {
            if let Error::Input(what) = error {
                changed(what)
            } else {
                error
            }
        })?;
        for (replica, now) in self.replicas.iter().zip(servers) {
            let identity = |server: &Server| {
                [
                    server.version.clone(),
                    server.facts.get("model").cloned(),
                    server
                        .max_context_tokens
                        .map(|limit| format!("a limit of {limit}")),
                ]
            };
            if let Some((was, is)) = identity(&replica.server)
                .into_iter()
                .zip(identity(&now))
                .filter_map(|(was, is)| was.zip(is))
                .find(|(was, is)| was != is)
            {
                return Err(changed(format!(
                    "{} had {was}, and has {is}.",
                    replica.name
                )));
            }
            let capacity = |server: &Server| Some(server.capacity.as_ref()?.tokens);
            if let Some((was, is)) = capacity(&replica.server)
                .zip(capacity(&now))
                .filter(is_other_capacity)
            {
                return Err(changed(format!(
                    "{} had a KV capacity of {was}, and has {is}.",
                    replica.name
                )));
            }
        }
        Ok(())
    }

    /// Every replica gets the same prompts, so the first one's count sizes them. `prompt_size` holds the others to it.
    pub(crate) async fn calibrate(&mut self, sizes: &[u32], any_size: bool) -> Result<(), Error> {
        let first = &self.replicas[0];
        let question = Question::Calibrate(Calibrate {
            target: Some(first.target.clone()),
            prompt_tokens: sizes.to_vec(),
            any_size,
        });
        let take = |answer| {
            if let Answer::Calibration(found) = answer {
                Some(found)
            } else {
                None
            }
        };
        self.calibration = self.ask(first, &question, take).await?;
        Ok(())
    }

    /// The sum over all replicas, if each has metrics.
    pub(crate) async fn scrape(&self) -> Option<Reading> {
        if !self.settings.reads_metrics {
            return None;
        }
        let members: Vec<_> = self
            .fleet
            .members()
            .into_iter()
            .filter(|member| member.is_fit())
            .collect();
        let readings = join_all(self.replicas.iter().map(async |replica| {
            let member = members
                .iter()
                .find(|member| replica.address.is_reached_by(&member.hello))?;
            let question = Question::Scrape(replica.target.clone());
            member
                .call(question, |answer| {
                    if let Answer::Reading(reading) = answer {
                        Some(reading)
                    } else {
                        None
                    }
                })
                .await
                .ok()
        }));
        Some(sum_readings(
            &readings.await.into_iter().collect::<Option<Vec<_>>>()?,
        ))
    }

    /// Asks the first agent that reaches the replica, and another if that one is lost.
    async fn ask<T>(
        &self,
        replica: &Replica,
        question: &Question,
        take: fn(Answer) -> Option<T>,
    ) -> Result<T, Error> {
        let mut losses = 0;
        loop {
            let members = self.crew(0).await?;
            let Some(member) = members
                .iter()
                .find(|member| replica.address.is_reached_by(&member.hello))
            else {
                continue;
            };
            match member.call(question.clone(), take).await {
                Err(Error::AgentLost(_)) if losses < 3 => losses += 1,
                result => return result,
            }
        }
    }

    /// The shortest prompt that can be made, chat template included.
    pub(crate) fn least_tokens(&self) -> u32 {
        self.calibration
            .tokens_by_words
            .get(&0)
            .copied()
            .unwrap_or(0)
    }

    pub(crate) fn addresses(&self) -> Vec<&Address> {
        self.replicas
            .iter()
            .map(|replica| &replica.address)
            .collect()
    }

    /// Whoever is there, as soon as they reach every replica and have room for the streams.
    pub(crate) async fn crew(&self, streams: u32) -> Result<Vec<Arc<Member>>, Error> {
        let (addresses, patience) = (self.addresses(), self.settings.agent_wait);
        let enough = |members: &[Arc<Member>]| {
            let agents: Vec<_> = members
                .iter()
                .filter(|member| member.is_fit())
                .map(|member| &member.hello)
                .collect();
            addresses
                .iter()
                .all(|address| agents.iter().any(|agent| address.is_reached_by(agent)))
                && place(streams, &addresses, &agents).is_some()
        };
        loop {
            if !enough(&self.fleet.members()) {
                tracing::warn!(
                    "too few agents are left; waiting up to {} for more",
                    rough_time(patience)
                );
            }
            let mut members = self
                .fleet
                .wait_until(patience, enough)
                .await
                .ok_or_else(|| {
                    Error::Failed(format!(
                        "too few agents are left to load every replica, and none came in {}.",
                        rough_time(patience)
                    ))
                })?;
            join_all(
                members
                    .iter()
                    .filter(|_| self.is_mustered)
                    .map(|member| self.vet(member)),
            )
            .await;
            members.retain(|member| member.is_fit());
            if enough(&members) {
                return Ok(members);
            }
        }
    }

    /// Leaves out an agent that joined late with a wrong key or target, where it would otherwise spoil the run.
    async fn vet(&self, member: &Member) {
        if member.fitness.get().is_none()
            && let Err(Error::Input(cause)) = self.reach(member).await
            && member.fitness.set(false).is_ok()
        {
            tracing::warn!("{cause} It gets no work.");
        }
    }

    /// The round trip to its farthest replica.
    pub(crate) async fn reach(&self, member: &Member) -> Result<Option<u64>, Error> {
        let mut farthest = None;
        for replica in self
            .replicas
            .iter()
            .filter(|replica| replica.address.is_reached_by(&member.hello))
        {
            let take = |answer| {
                if let Answer::RoundTripNs(ns) = answer {
                    Some(ns)
                } else {
                    None
                }
            };
            match member
                .call(Question::Reach(replica.target.clone()), take)
                .await
            {
                Err(Error::AgentLost(_)) => return Ok(None),
                result => farthest = farthest.max(Some(result?)),
            }
        }
        let _ = member.fitness.set(true);
        Ok(farthest)
    }

    pub(crate) fn capacity(&self, replica: &Replica) -> Option<Capacity> {
        match self.settings.kv_capacity {
            KvCapacity::Tokens(tokens) => Some(Capacity {
                tokens,
                source: "--kv-capacity".into(),
                upper_bound: false,
            }),
            KvCapacity::AskServer | KvCapacity::Unlimited => replica.server.capacity.clone(),
        }
    }

    /// Whether a request can ask not to be served from the cache.
    pub(crate) fn can_forget(&self) -> bool {
        let forgets =
            |extension| matches!(extension, Extension::CacheSalt | Extension::CachePrompt);
        self.replicas
            .iter()
            .all(|replica| replica.server.extensions().any(forgets))
    }

    pub(crate) fn limits(&self) -> Limits {
        let is_limited = self.settings.kv_capacity != KvCapacity::Unlimited;
        Limits {
            context: self.settings.max_context.or(self
                .replicas
                .iter()
                .filter_map(|replica| replica.server.max_context_tokens)
                .min()),
            capacities: self
                .replicas
                .iter()
                .map(|replica| Some(self.capacity(replica).filter(|_| is_limited)?.tokens))
                .collect(),
            // Streams are dealt out evenly, so the smallest replica is full first.
            running: (0..)
                .zip(&self.replicas)
                .filter_map(|(place, replica)| {
                    Some(
                        replica
                            .server
                            .running_limit?
                            .saturating_mul(self.replicas.len() as u32)
                            .saturating_add(place),
                    )
                })
                .min(),
        }
    }

    pub(crate) fn describe(&self) -> result::Target {
        let first = &self.replicas[0];
        let describe = |replica: &Replica| result::Replica {
            name: replica.name.clone(),
            url: replica.address.url.clone(),
            kv_capacity_tokens: self.capacity(replica).map(|capacity| capacity.tokens),
            running_limit: replica.server.running_limit,
            extensions: replica.target.extensions().map(Extension::name).collect(),
            calibration_method: Some(self.calibration.method.clone())
                .filter(|method| !method.is_empty()),
            calibration: self.calibration.tokens_by_words.clone(),
        };
        let replicas: Vec<_> = self.replicas.iter().map(describe).collect();
        result::Target {
            engine: first.server.engine.clone(),
            version: self
                .settings
                .version
                .clone()
                .or(first.server.version.clone()),
            model: first.server.model.clone(),
            max_context_tokens: self.limits().context,
            kv_capacity_tokens: replicas
                .iter()
                .map(|replica| replica.kv_capacity_tokens)
                .sum(),
            kv_capacity_source: self.capacity(first).map(|capacity| capacity.source),
            simulated: self.replicas.iter().any(|replica| replica.server.simulated),
            replicas,
        }
    }
}

async fn gather(fleet: &Fleet, settings: &Settings) -> Result<Vec<Arc<Member>>, Error> {
    fleet.wait_until(settings.agent_wait, |members| members.len() >= settings.agents).await.ok_or_else(|| {
        let names: Vec<_> = fleet.members().iter().map(|member| member.hello.name.clone()).collect();
        let came = if names.is_empty() { "none".into() } else { format!("{} ({})", names.len(), names.join(", ")) };
        Error::Failed(format!(
            "of {} agents, {came} joined in {}. Check the others' --join and --credentials, or raise --agent-wait.",
            settings.agents,
            rough_time(settings.agent_wait)
        ))
    })
}
