//! Set-ups that once gave a wrong figure or a false alarm. The right values come from arithmetic,
//! or from the trial's own client.

mod alarms;
mod decisions;
mod figures;
mod gates;
mod gpu_time;

use std::time::Duration;

use tokenswarm_common::result::{CacheMode, Cell, Run};
use tokenswarm_coordinator::Length;

use crate::deployment::{Deployment, Engine};
use crate::load::{Kind, TrialLoad};
use crate::product::measure;

fn usual() -> Deployment {
    Deployment::of(Engine::USUAL)
}

fn matrix(cache: CacheMode, context: u32, max_tokens: u32, streams: u32) -> Kind {
    Kind::Matrix {
        context,
        max_tokens,
        streams,
        cache,
    }
}

fn timed(kind: Kind, seconds: u64) -> TrialLoad {
    let length = Length::Timed {
        duration: Some(Duration::from_secs(seconds)),
        warmup: None,
    };
    TrialLoad {
        length,
        ..TrialLoad::of(kind)
    }
}

/// `luck` decides the server's noise and the prompts' salt.
fn run(deployment: &Deployment, load: &TrialLoad, luck: u64) -> Run {
    fastrand::seed(luck);
    measure(deployment, load).run
}

/// From so many requests, and the same in every run.
fn seeded_truth(deployment: &Deployment, load: &TrialLoad, requests: f64) -> crate::truth::Truth {
    fastrand::seed(0);
    crate::truth::brief(deployment, load, requests)
}

fn cell(deployment: &Deployment, load: &TrialLoad) -> Cell {
    run(deployment, load, 1).cells.remove(0)
}
