//! The record of each request, as JSON lines that are written while the cell runs.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde_json::json;
use tokenswarm_common::units::seconds;
use tokenswarm_proto::v1::Record;

use crate::evidence::Intent;

/// Stops at its first error, and keeps that.
pub(crate) struct Records(pub(crate) io::Result<BufWriter<File>>);

impl Records {
    pub(crate) fn write(&mut self, intent: &Intent, agent: &str, records: &[Record]) {
        let Ok(file) = &mut self.0 else { return };
        let millis = |nanos: Option<u64>| nanos.map(|nanos| (nanos / 1000) as f64 / 1000.0);
        let line = |record: &Record| {
            json!({
                "id": Some(&record.id).filter(|id| !id.is_empty()),
                "session": record.session,
                "turn": record.turn,
                "class": intent.classes.get(record.class as usize),
                "agent": agent,
                "replica": intent.replicas.get(record.replica as usize),
                "planned_s": record.planned_ns.map(seconds),
                "sent_s": record.sent_ns.map(seconds),
                "outcome": match (record.sent_ns, &record.failure, record.latency_ns) {
                    (None, ..) => "held_back",
                    (_, Some(_), _) => "failed",
                    (.., Some(_)) => "completed",
                    _ => "unfinished",
                },
                "cause": record.failure.as_ref().map(|failure| failure.cause().name()),
                "error": record.failure.as_ref().map(|failure| &failure.message),
                "ttft_ms": millis(record.ttft_ns),
                "first_answer_ms": millis(record.first_answer_ns),
                "tpot_ms": millis(record.tpot_ns),
                "longest_gap_ms": millis(record.longest_gap_ns),
                "latency_ms": millis(record.latency_ns),
                "prompt_tokens": record.prompt_tokens,
                "cached_tokens": record.cached_tokens,
                "output_tokens": record.output_tokens,
                "met_slo": intent.slo.as_ref().and(record.met_slo),
            })
        };
        if let Err(error) = records
            .iter()
            .try_for_each(|record| writeln!(file, "{}", line(record)))
        {
            self.0 = Err(error);
        }
    }
}
