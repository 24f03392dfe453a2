//! One cell's turn: execute, analyze and store it, and try again if the attempt was void.

use std::cell::RefCell;
use std::time::Duration;

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{self, Cell, Check, Outcome, Status};
use tokenswarm_common::units::rough_time;

use crate::analyze::{self, Evidence};
use crate::error::Error;
use crate::execute::{Aftermath, Executor, PromptSeed};
use crate::output::Store;
use crate::plan::{Due, Workload};
use crate::progress::{Observer, Progress};
use crate::target::{self, Deployment};

/// A cell fails once it has lost an agent in each of this many attempts.
const MOST_ATTEMPTS: u32 = 4;
/// A server that keeps vanishing just as the load begins ends the run, once a cell has this many
/// void attempts.
const MOST_VOID_ATTEMPTS: usize = 8;
/// How long a server that was lost is waited for, unless `--wait-ready` says.
const SERVER_WAIT: Duration = Duration::from_secs(120);
/// A server that sees us hang up is idle sooner than this.
const HANG_UP_TIME: Duration = Duration::from_secs(4);

const OUT_OF_LINE: &str =
    "its one sample was much slower than the rows beside it, as when a kernel compiles";

struct Judged {
    cell: Cell,
    /// A prefill row that is worth one more attempt.
    is_out_of_line: bool,
}

#[derive(PartialEq)]
pub(crate) enum CellEnd {
    /// The cell has its verdict.
    Done,
    /// The server was lost before the load began, and the cell is still due.
    Postponed,
}

pub(crate) struct CellRunner<'a> {
    pub(crate) deployment: Deployment<'a>,
    executor: Executor,
    store: &'a Store,
    observe: Observer<'a>,
}

impl<'a> CellRunner<'a> {
    pub(crate) fn new(
        deployment: Deployment<'a>,
        workload: &result::Workload,
        store: &'a Store,
        observe: Observer<'a>,
    ) -> Self {
        let executor = Executor::new(PromptSeed {
            seed: workload.seed,
            salt: workload.salt,
        });
        Self {
            deployment,
            executor,
            store,
            observe,
        }
    }

    /// Replaces `entry`, the cell's place in the result, with what was measured. Until then it
    /// counts the attempts, so that a run that is stopped keeps them.
    pub(crate) async fn run(&mut self, due: &Due, entry: &mut Cell) -> Result<CellEnd, Error> {
        self.await_server().await?;
        match self.attempt_until_judged(due, entry).await {
            Ok(()) => Ok(CellEnd::Done),
            Err(Error::Unreachable(_)) if entry.void_attempts.len() < MOST_VOID_ATTEMPTS => {
                entry
                    .void_attempts
                    .push("the server was lost before the load began".into());
                Ok(CellEnd::Postponed)
            }
            Err(error) => Err(error),
        }
    }

    /// A run that ends with its server gone must stay incomplete, so that its failed cells can be
    /// resumed.
    pub(crate) async fn await_lost_server(&self, cells: &[Cell]) -> Result<(), Error> {
        if cells.iter().any(|cell| cell.has_fault(CheckId::Server)) {
            self.await_server().await?;
        }
        Ok(())
    }

    async fn await_server(&self) -> Result<(), Error> {
        let patience = self.deployment.settings.wait_ready.unwrap_or(SERVER_WAIT);
        target::verify(&self.deployment, patience).await
    }

    #[tracing::instrument(name = "cell", skip_all, fields(cell = entry.label(), status))]
    async fn attempt_until_judged(&mut self, due: &Due, entry: &mut Cell) -> Result<(), Error> {
        for tries in 1.. {
            entry.attempts += 1;
            let reason = match self.attempt(due, entry).await {
                Ok(judged)
                    if judged.is_out_of_line
                        && !entry
                            .void_attempts
                            .iter()
                            .any(|reason| reason == OUT_OF_LINE) =>
                {
                    OUT_OF_LINE.into()
                }
                Ok(Judged { cell, .. }) if self.asks_for_token_ids(&cell) => {
                    "streams went silent, so token ids were asked for from then on".into()
                }
                Ok(Judged { cell, .. }) => {
                    tracing::Span::current().record("status", cell.status.words());
                    *entry = cell;
                    break;
                }
                Err(Error::AgentLost(name)) if tries < MOST_ATTEMPTS => {
                    format!("agent {name} was lost")
                }
                Err(Error::AgentLost(name)) => {
                    let detail = format!(
                        "an agent was lost in each of {MOST_ATTEMPTS} attempts, last {name}. Look \
                         at the agents' logs."
                    );
                    *entry = without_figures(entry, CheckId::Fleet, detail);
                    break;
                }
                Err(error) => return Err(error),
            };
            tracing::warn!("{} runs again: {reason}", entry.label());
            entry.void_attempts.push(reason);
        }
        Ok(())
    }

    /// vLLM sends the tokens that its parsers hold back only with their ids. It then also echoes
    /// the ids of the whole prompt, which delays the first token, so they are asked for only once
    /// streams have gone silent.
    fn asks_for_token_ids(&mut self, cell: &Cell) -> bool {
        let went_silent = cell.has_fault(CheckId::Stalls) && !cell.has_fault(CheckId::Failures);
        went_silent && self.deployment.ask_for_token_ids()
    }

    async fn attempt(&mut self, due: &Due, entry: &Cell) -> Result<Judged, Error> {
        // Execute.
        let server = self.deployment.facts();
        let records = self
            .deployment
            .settings
            .saves_requests
            .then(|| RefCell::new(self.store.begin_records(&due.plan, &server)));
        let observe = |news: Progress| {
            if let (Progress::Interval { agent, interval }, Some(records)) = (news, &records) {
                records.borrow_mut().write(agent, &interval.records);
            }
            (self.observe)(news);
        };
        let (observed, aftermath) = self
            .executor
            .attempt(&self.deployment, &due.plan, &observe)
            .await?;

        // Analyze.
        let evidence = Evidence::new(
            due.plan.clone(),
            server,
            observed,
            self.unseen_rows(due, entry),
        );
        let mut cell = analyze::cell(&evidence);
        cell.attempts = entry.attempts;
        cell.void_attempts.clone_from(&entry.void_attempts);
        cell.notes = notes(entry, &cell, &evidence, &aftermath);
        if evidence.readings.after.is_none() && evidence.counts.all_cut > 0 {
            self.executor.allow_for_unseen_requests(&due.plan).await;
        }
        if let Some(detail) = self.server_fault(&cell, &evidence, &aftermath).await {
            cell = without_figures(&cell, CheckId::Server, detail);
        }

        // Store.
        if cell.measured_s.is_some() {
            cell.histograms = Some(self.store.save_histograms(
                due.index,
                &cell,
                &evidence.total,
            )?);
        }
        if let Some(records) = records {
            cell.request_records = Some(self.store.save_records(
                due.index,
                &cell,
                records.into_inner(),
            )?);
        }
        Ok(Judged {
            cell,
            is_out_of_line: analyze::is_out_of_line(&evidence),
        })
    }

    /// Of real prompts that the server can't be told to forget, how many it hasn't been sent yet.
    fn unseen_rows(&self, due: &Due, entry: &Cell) -> Option<u64> {
        let Workload::Rows(rows) = &due.plan.workload else {
            return None;
        };
        if !rows.is_real_text || self.deployment.can_forget() {
            return None;
        }
        let is_first_load = due.cells_done == 0 && entry.attempts <= 1;
        let requests = (rows.spool.count as f64 * rows.means.turns()).round() as u64;
        Some(if is_first_load { requests } else { 0 })
    }

    /// After any sign of trouble, looks whether the server was lost or restarted.
    async fn server_fault(
        &self,
        cell: &Cell,
        evidence: &Evidence,
        aftermath: &Aftermath,
    ) -> Option<String> {
        // A frozen server fails no request, and only falls silent.
        let lost_its_metrics =
            evidence.readings.before.is_some() && evidence.readings.after.is_none();
        let fell_silent =
            cell.status == Status::Failed || evidence.counts.silent > 0 || lost_its_metrics;
        if evidence.counts.all_failed == 0 && !fell_silent {
            return None;
        }
        if let Err(Error::Unreachable(cause)) =
            target::verify(&self.deployment, Duration::ZERO).await
        {
            return Some(format!("the server was lost during the cell: {cause}"));
        }
        aftermath
            .restarted_during
            .then(|| "the server restarted during the cell. Look at its log.".into())
    }
}

/// The plan's notes, then those on the time before the attempt, the attempt itself, and the time
/// after it.
fn notes(entry: &Cell, judged: &Cell, evidence: &Evidence, aftermath: &Aftermath) -> Vec<String> {
    let mut notes = entry.notes.clone();
    if aftermath.restarted_before {
        notes.push("The server restarted before this cell.".into());
    }
    notes.extend_from_slice(&judged.notes);
    let went_on = aftermath.idle_wait > HANG_UP_TIME || aftermath.is_still_busy;
    if aftermath.was_idle_before && evidence.counts.all_cut > 0 && went_on {
        notes.push(format!(
            "The server went on generating for {} after we hung up; a gateway may not pass that \
             on.",
            rough_time(aftermath.idle_wait)
        ));
    }
    notes
}

/// A failed cell, with only its attempts and its counts of requests.
fn without_figures(cell: &Cell, check: CheckId, detail: String) -> Cell {
    Cell {
        status: Status::Failed,
        checks: vec![Check::new(check, Outcome::Fail, detail)],
        attempts: cell.attempts,
        void_attempts: cell.void_attempts.clone(),
        requests: cell.requests,
        failures: cell.failures.clone(),
        ..cell.as_planned()
    }
}
