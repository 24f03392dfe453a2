//! The record of each request, as JSON lines that are written while the cell runs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenswarm_common::api::Task;
use tokenswarm_common::cause::Cause;
use tokenswarm_common::tally::Record;
use tokenswarm_common::units::seconds;

use crate::plan::CellPlan;
use crate::target::ServerFacts;

pub(crate) struct Records {
    /// Writing stops at the first error, which is kept here.
    file: io::Result<File>,
    path: PathBuf,
    /// Records give these by number.
    classes: Vec<String>,
    replicas: Vec<String>,
    has_slo: bool,
    /// A vector or a score is no token.
    has_tokens: bool,
}

impl Records {
    pub(super) fn new(path: PathBuf, plan: &CellPlan, server: &ServerFacts) -> Self {
        Self {
            file: File::create(&path),
            path,
            classes: plan
                .workload
                .class_names()
                .into_iter()
                .map(Into::into)
                .collect(),
            replicas: server
                .replicas
                .iter()
                .map(|replica| replica.name.clone())
                .collect(),
            has_slo: plan.rules.slo.is_some(),
            has_tokens: plan.rules.task == Task::Generate || !plan.rules.has_whole_replies,
        }
    }

    /// In one piece, so that a kill leaves whole lines.
    pub(crate) fn write(&mut self, agent: &str, records: &[Record]) {
        let lines: String = records
            .iter()
            .map(|record| self.line(agent, record).to_string() + "\n")
            .collect();
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(lines.as_bytes())
        {
            self.file = Err(error);
        }
    }

    /// Puts those so far on disk under this name. Later ones are added to them.
    pub(super) fn keep_as(&mut self, path: &Path) -> io::Result<()> {
        match &self.file {
            Ok(file) => file.sync_all()?,
            Err(error) => return Err(io::Error::other(error.to_string())),
        }
        fs::rename(&self.path, path)?;
        self.path = path.into();
        Ok(())
    }

    fn line(&self, agent: &str, record: &Record) -> Value {
        let millis = |nanos: Option<u64>| nanos.map(|nanos| (nanos / 1000) as f64 / 1000.0);
        let failure = record.failure.as_ref();
        json!({
            "id": (!record.id.is_empty()).then_some(&record.id),
            "session": record.session,
            "turn": record.turn,
            "class": self.classes.get(record.class as usize),
            "agent": agent,
            "replica": self.replicas.get(record.replica as usize),
            "worker": (!record.worker.is_empty()).then_some(&record.worker),
            "planned_s": record.planned_ns.map(seconds),
            "sent_s": record.sent_ns.map(seconds),
            "outcome": outcome(record),
            "cause": failure.map(|failure| Cause::from_code(failure.cause).name()),
            "error": failure.map(|failure| &failure.message),
            "ttft_ms": millis(record.ttft_ns),
            "first_answer_ms": millis(record.first_answer_ns),
            "tpot_ms": millis(record.tpot_ns),
            "longest_gap_ms": millis(record.longest_gap_ns),
            "latency_ms": millis(record.latency_ns),
            "prompt_tokens": record.prompt_tokens,
            "cached_tokens": record.cached_tokens,
            "output_tokens": if self.has_tokens { record.output_tokens } else { 0 },
            "met_slo": if self.has_slo { record.met_slo } else { None },
        })
    }
}

fn outcome(record: &Record) -> &'static str {
    if record.sent_ns.is_none() {
        "held_back"
    } else if record.failure.is_some() {
        "failed"
    } else if record.latency_ns.is_some() {
        "completed"
    } else {
        "unfinished"
    }
}
