//! All that a cell's turn does to the world: to its agents, its servers and the clock.

use std::time::{Duration, Instant};

use tokenswarm_common::tally::Reading;

use super::drive::{Keeper, drive};
use super::load::FleetLoad;
use super::observed::{Measured, Sampled};
use crate::error::Error;
use crate::progress::Observer;
use crate::target::{self, Deployment};

pub(crate) trait Site {
    /// Returns what the agents measured, and the servers' metrics each second.
    async fn drive(
        &self,
        deployment: &Deployment<'_>,
        load: &FleetLoad,
        observe: Observer<'_>,
        keep: Keeper<'_>,
    ) -> Result<(Measured, Vec<Sampled<Reading>>), Error>;

    /// The servers' metrics, if each has them.
    async fn scrape(&self, deployment: &Deployment<'_>) -> Option<Reading>;

    /// Fails unless the servers answer within this time, and are the ones that the run began with.
    async fn verify(&self, deployment: &Deployment<'_>, patience: Duration) -> Result<(), Error>;

    /// Fails if the servers refuse even a request of a few words, for this long.
    async fn try_request(
        &self,
        deployment: &Deployment<'_>,
        patience: Duration,
    ) -> Result<(), Error>;

    async fn sleep(&self, time: Duration);

    /// Since some fixed moment.
    fn now(&self) -> Duration;
}

/// The fleet's agents, on the real clock.
pub(crate) struct RealSite {
    pub(crate) origin: Instant,
}

impl Site for RealSite {
    async fn drive(
        &self,
        deployment: &Deployment<'_>,
        load: &FleetLoad,
        observe: Observer<'_>,
        keep: Keeper<'_>,
    ) -> Result<(Measured, Vec<Sampled<Reading>>), Error> {
        drive(deployment, load, observe, keep).await
    }

    async fn scrape(&self, deployment: &Deployment<'_>) -> Option<Reading> {
        target::scrape(deployment).await
    }

    async fn verify(&self, deployment: &Deployment<'_>, patience: Duration) -> Result<(), Error> {
        target::verify(deployment, patience).await
    }

    async fn try_request(
        &self,
        deployment: &Deployment<'_>,
        patience: Duration,
    ) -> Result<(), Error> {
        target::try_request(deployment, patience).await
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
