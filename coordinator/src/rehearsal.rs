//! A whole run on a virtual clock, for the trial. It is a real run after its discovery, with a
//! [`Testbed`] in place of the agents and the servers.

use std::cell::OnceCell;
use std::time::Duration;

use futures_util::FutureExt;
use tokenswarm_common::protocol::{Calibration, ServerInfo, Target};
use tokenswarm_common::result::Run;

use crate::execute::{Rehearsal, Site, Testbed};
use crate::fleet::Fleet;
use crate::fleet::placement::Address;
use crate::output::{self, Store};
use crate::plan::Planner;
use crate::run::Runner;
use crate::target::{Deployment, Models, Replica};
use crate::{Error, Experiment, Progress, Settings};

pub struct Rehearsed {
    pub run: Run,
    /// The time that it was announced to take.
    pub estimate: Duration,
    /// The time that was said to be left after the first cell, over what was left.
    pub later_estimate_ratio: Option<f64>,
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
        routers: 1,
        is_first_router: true,
    };
    Deployment {
        fleet,
        settings,
        replicas: servers.into_iter().enumerate().map(replica).collect(),
        calibration,
        gpus: Vec::new(),
        text: None,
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

    let site = Rehearsal(testbed.into());
    let second_cell = OnceCell::new();
    let runner = Runner {
        experiment,
        settings,
        fleet: deployment.fleet,
        store,
        observe: &|news| {
            if let Progress::Began { done: 1, left, .. } = news {
                second_cell.get_or_init(|| (site.now(), left));
            }
        },
    };
    runner
        .measure(&site, deployment, &planner, &mut run)
        .now_or_never()
        .expect("a rehearsal waits for nothing")?;
    let later_estimate_ratio = second_cell
        .get()
        .map(|(began, left)| left.div_duration_f64(site.now() - *began));
    Ok(Rehearsed {
        run,
        estimate,
        later_estimate_ratio,
    })
}
