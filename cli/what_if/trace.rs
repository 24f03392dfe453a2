//! Reads a file's rows for the model.

use std::path::Path;

use anyhow::Result;
use tokenswarm_common::units::grouped;
use tokenswarm_files::{Keeper, Options, Record, Summary};
use tokenswarm_model::{Row, Trace, TraceReader};

use crate::exit::wrong;

/// They take about 80 bytes each.
const MOST_REQUESTS: usize = 30_000_000;
/// For a row without a length, as in a run.
const USUAL_OUTPUT: u32 = 256;

struct Rows {
    reader: TraceReader,
    max_tokens: Option<u32>,
}

/// `max_tokens` stands for every reply's length.
pub(crate) fn read_trace(
    path: &Path,
    options: &Options,
    max_tokens: Option<u32>,
) -> Result<(Trace, Summary)> {
    let mut rows = Rows {
        reader: TraceReader::default(),
        max_tokens,
    };
    let summary = tokenswarm_files::read_into(path, options, &mut rows).map_err(wrong)?;
    let mut trace = rows
        .reader
        .finish(summary.block_tokens)
        .ok_or_else(|| wrong(format!("{} has no row that could be sent.", path.display())))?;
    trace.workload.is_real_text = summary.tokens_are_estimates;
    Ok((trace, summary))
}

impl Keeper for Rows {
    fn keep(&mut self, record: Record) -> std::io::Result<()> {
        if self.reader.requests() >= MOST_REQUESTS {
            let most = grouped(MOST_REQUESTS as u64);
            return Err(std::io::Error::other(format!(
                "it has over {most} requests. Give its busiest day"
            )));
        }
        let output = |stated: Option<u32>| self.max_tokens.or(stated).unwrap_or(USUAL_OUTPUT);
        if record.flaw().is_none() {
            self.reader.add(Row {
                at_ns: record.at_ns,
                prompt: record.prompt_tokens,
                output: output(record.output_tokens),
                blocks: record.blocks(),
                later_turns: record
                    .later_turns()
                    .map(|(message, reply, pause)| (message, output(reply), pause))
                    .collect(),
            });
        }
        Ok(())
    }

    fn forget_all(&mut self) -> std::io::Result<()> {
        self.reader = TraceReader::default();
        Ok(())
    }
}
