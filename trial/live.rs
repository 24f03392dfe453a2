//! Cases in real time, through the binary and `tokenswarm sim`. Their figures must agree with the
//! truth and with the virtual run's.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tokenswarm_common::result::{Cell, Run};

use crate::cells;
use crate::deployment::{Deployment, Front};
use crate::draw::{self, Case};
use crate::load::Kind;
use crate::product::measure;
use crate::score::{SCORED, is_past_tolerance, name, reported};
use crate::table::{Count, Table};

/// Longer or faster cases would take too much of a small machine.
const LONGEST_S: f64 = 100.0;
const MOST_TOKENS_PER_S: f64 = 1500.0;

pub(crate) struct Outcome {
    has_same_status: bool,
    /// For each figure that both give.
    agreements: Vec<bool>,
    pub(crate) remark: String,
}

/// Ends when it is dropped.
struct Simulator {
    process: Child,
    url: String,
}

impl Simulator {
    fn start(binary: &Path, deployment: &Deployment) -> Self {
        let mut process = Command::new(binary)
            .args(["sim", "--listen", "127.0.0.1:0"])
            .args(deployment.flags())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the binary can be started");
        let mut line = String::new();
        let output = process.stdout.as_mut().expect("it is piped");
        BufReader::new(output)
            .read_line(&mut line)
            .expect("the simulator says where it listens");
        let url = line
            .split_whitespace()
            .find(|word| word.starts_with("http"))
            .unwrap_or_default()
            .into();
        Self { process, url }
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// None for a case that is too large, or has a front that `tokenswarm sim` lacks.
pub(crate) fn run(seed: u64, binary: &Path) -> Option<Outcome> {
    let Case { deployment, load } = draw::case(seed);
    if !matches!(deployment.front, Front::Direct | Front::Gateway)
        || matches!(load.kind, Kind::Prefill(_))
        || load.stops_after.is_some()
    {
        return None;
    }
    let mut measured = measure(&deployment, &load);
    let rehearsed = measured.run.cells.remove(0);
    if measured.took_s > LONGEST_S
        || rehearsed.output_tokens_per_s > Some(MOST_TOKENS_PER_S)
        || !rehearsed.status.has_run()
    {
        return None;
    }

    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let simulators: Vec<_> = (0..deployment.replicas)
        .map(|_| Simulator::start(binary, &deployment))
        .collect();
    let output = Command::new(binary)
        .args(load.flags(folder.path()))
        .args(deployment.service.flags())
        .args(
            simulators
                .iter()
                .map(|simulator| format!("--url={}", simulator.url)),
        )
        .args(["--format=json", "--output"])
        .arg(folder.path().join("run"))
        .output()
        .expect("the binary can be started");
    let mut run: Run = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        panic!(
            "seed {seed} gave no result: {}",
            String::from_utf8_lossy(&output.stderr)
        )
    });
    let real = run.cells.remove(0);

    let mut remark = format!(
        "{}: {}, {} and {}",
        load.kind_name(),
        real.label(),
        real.status.name(),
        rehearsed.status.name()
    );
    let mut agreements = Vec::new();
    for (figure, agrees) in compare(&real, &rehearsed) {
        agreements.push(agrees);
        if !agrees {
            remark += &format!("; {figure}");
        }
    }
    let has_same_status = real.status == rehearsed.status;
    for figure in cells::judge(&deployment, &load, real).wrong_figures() {
        remark += &format!("; wrong: {figure}");
    }
    Some(Outcome {
        has_same_status,
        agreements,
        remark,
    })
}

/// Two figures agree if they are within the tolerance, or their intervals meet.
fn compare(real: &Cell, rehearsed: &Cell) -> Vec<(String, bool)> {
    let mut figures = Vec::new();
    for quantity in SCORED {
        if real.status.is_trusted()
            && let Some((a, b)) = reported(real, quantity).zip(reported(rehearsed, quantity))
        {
            let meet = a
                .interval
                .zip(b.interval)
                .is_some_and(|(a, b)| a.low <= b.high && b.low <= a.high);
            let words = format!("{} {:.3} and {:.3}", name(quantity), a.value, b.value);
            figures.push((
                words,
                meet || !is_past_tolerance(quantity, a.value, b.value),
            ));
        }
    }
    figures
}

pub(crate) fn table(outcomes: &[Outcome]) {
    let table = Table::begin(&format!("{} cells in real time", outcomes.len()));
    table.share(
        "cells with the virtual run's status",
        Count::of(outcomes.iter().map(|outcome| outcome.has_same_status)),
        95.0..=100.0,
    );
    let figures = Count::of(
        outcomes
            .iter()
            .flat_map(|outcome| outcome.agreements.iter().copied()),
    );
    table.share(
        "figures that agree with the virtual run's",
        figures,
        97.0..=100.0,
    );
}
