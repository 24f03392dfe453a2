//! A whole run on a virtual clock, for the trial: the real planner, windows, figures and verdicts,
//! with a [`Stand`] in place of the agents and the servers.

use std::time::Duration;

use tokenswarm_common::protocol::{Calibration, ServerInfo, Target};
use tokenswarm_common::result::Run;

use crate::analyze::{self, Evidence};
use crate::execute::{PromptSeed, Rehearsal, Stand};
use crate::fleet::Fleet;
use crate::fleet::placement::Address;
use crate::plan::{CellPlan, Planner};
use crate::target::{Deployment, Models, Replica};
use crate::{Error, Experiment, Settings, output};

pub struct Rehearsed {
    pub run: Run,
    /// The time that it was announced to take.
    pub estimate: Duration,
}

/// `servers` are what discovery would have found of each replica.
pub fn rehearse(
    experiment: &Experiment,
    settings: &Settings,
    servers: Vec<ServerInfo>,
    calibration: Calibration,
    stand: &mut dyn Stand,
) -> Result<Rehearsed, Error> {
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
    };
    let deployment = Deployment {
        fleet: &Fleet::without_agents(),
        settings,
        replicas: servers.into_iter().enumerate().map(replica).collect(),
        calibration,
        gpus: Vec::new(),
        models: Models::default(),
        vets_newcomers: false.into(),
    };
    let planner = Planner::new(experiment, settings, deployment.limits())?;
    let mut run = output::begin(&deployment, &planner, None)?;
    let estimate = planner.time_left(&run.cells);

    let seed = PromptSeed {
        seed: run.workload.seed,
        salt: run.workload.salt,
    };
    let mut rehearsal = Rehearsal::new(&deployment, stand, seed);
    while let Some(due) = planner.next(&run.cells) {
        let mut attempt = |plan: &CellPlan| {
            Evidence::new(
                plan.clone(),
                deployment.facts(),
                rehearsal.attempt(plan),
                None,
            )
        };
        let mut evidence = attempt(&due.plan);
        if analyze::is_out_of_line(&evidence) {
            evidence = attempt(&CellPlan {
                primes_its_row: false,
                ..due.plan
            });
        }
        run.cells[due.index] = analyze::cell(&evidence);
        planner.follow_up(&mut run, due.index);
    }
    run.complete = true;
    Ok(Rehearsed { run, estimate })
}
