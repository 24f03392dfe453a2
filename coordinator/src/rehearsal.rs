//! A whole run on a virtual clock, for the trial. It is a real run after its discovery, with a
//! [`Testbed`] in place of the agents and the servers.

use std::time::Duration;

use futures_util::FutureExt;
use tokenswarm_common::protocol::{Calibration, ServerInfo, Target};
use tokenswarm_common::result::Run;

use crate::execute::{Rehearsal, Testbed};
use crate::fleet::Fleet;
use crate::fleet::placement::Address;
use crate::output::{self, Store};
use crate::plan::Planner;
use crate::run::Runner;
use crate::target::{Deployment, Models, Replica};
use crate::{Error, Experiment, Settings};

pub struct Rehearsed {
    pub run: Run,
    /// The time that it was announced to take.
    pub estimate: Duration,
}

/// What a run will take on a server of which nothing is known yet.
pub fn guess_time(experiment: &Experiment, settings: &Settings) -> Result<Duration, Error> {
    let fleet = Fleet::without_agents();
    let deployment = deployment(
        &fleet,
        settings,
        vec![ServerInfo::default()],
        Calibration::default(),
    );
    let planner = Planner::new(experiment, settings, deployment.limits())?;
    Ok(planner.time_left(&planner.first_cells()?))
}

fn deployment<'a>(
    fleet: &'a Fleet,
    settings: &'a Settings,
    servers: Vec<ServerInfo>,
    calibration: Calibration,
) -> Deployment<'a> {
    let replica = |(place, server): (usize, ServerInfo)| Replica {
        address: Address {
            url: format!("http://replica-{place}"),
            network: None,
            is_pinned: false,
        },
        name: format!("replica-{place}"),
        target: Target {
            quirks: Some(server.quirks.clone()),
            ..settings.target.clone()
        },
        server,
        workers: Default::default(),
    };
    Deployment {
        fleet,
        settings,
        replicas: servers.into_iter().enumerate().map(replica).collect(),
        calibration,
        gpus: Vec::new(),
        models: Models::default(),
        vets_newcomers: false.into(),
    }
}

/// `servers` are what discovery would have found of each replica.
pub fn rehearse(
    experiment: &Experiment,
    settings: &Settings,
    servers: Vec<ServerInfo>,
    calibration: Calibration,
    testbed: &mut dyn Testbed,
    store: &Store,
) -> Result<Rehearsed, Error> {
    let fleet = Fleet::without_agents();
    let deployment = deployment(&fleet, settings, servers, calibration);
    let planner = Planner::new(experiment, settings, deployment.limits())?;
    let mut run = output::begin(&deployment, &planner, None)?;
    let estimate = planner.time_left(&run.cells);

    let runner = Runner {
        experiment,
        settings,
        fleet: deployment.fleet,
        store,
        observe: &|_| {},
    };
    runner
        .measure(&Rehearsal(testbed.into()), deployment, &planner, &mut run)
        .now_or_never()
        .expect("a rehearsal waits for nothing")?;
    Ok(Rehearsed { run, estimate })
}
