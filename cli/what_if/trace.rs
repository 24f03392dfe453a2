//! Reads a file's rows for the model.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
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

/// Real prompts are held against each other in blocks of so many tokens.
const TEXT_BLOCK_TOKENS: u32 = 128;

struct Rows {
    reader: TraceReader,
    /// The bytes of such a block, by the first prompt that has one.
    block_bytes: Option<usize>,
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
        block_bytes: None,
        max_tokens,
    };
    let summary = tokenswarm_files::read_into(path, options, &mut rows).map_err(wrong)?;
    let mut trace = rows
        .reader
        .finish(summary.block_tokens.or(Some(TEXT_BLOCK_TOKENS)))
        .ok_or_else(|| wrong(format!("{} has no row that could be sent.", path.display())))?;
    trace.workload.is_real_text = summary.tokens_are_estimates;
    Ok((trace, summary))
}

impl Rows {
    /// The file's own ids, or else hashes of the row's text.
    fn blocks(&mut self, record: &Record) -> Vec<u64> {
        let text = record.text();
        if text.is_empty()
            || record.prompt_tokens < TEXT_BLOCK_TOKENS
            || !record.blocks().is_empty()
        {
            return record.blocks().into();
        }
        let own_size =
            (text.len() * TEXT_BLOCK_TOKENS as usize).div_ceil(record.prompt_tokens as usize);
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        text.as_bytes()
            .chunks(*self.block_bytes.get_or_insert(own_size))
            .map(|block| hasher.hash_one(block))
            .collect()
    }
}

impl Keeper for Rows {
    fn keep(&mut self, record: Record) -> std::io::Result<()> {
        if self.reader.requests() >= MOST_REQUESTS {
            let most = grouped(MOST_REQUESTS as u64);
            return Err(std::io::Error::other(format!(
                "it has over {most} requests. Give its busiest day"
            )));
        }
        let blocks = self.blocks(&record);
        let output = |stated: Option<u32>| self.max_tokens.or(stated).unwrap_or(USUAL_OUTPUT);
        if record.flaw().is_none() {
            self.reader.add(Row {
                at_ns: record.at_ns,
                prompt: record.prompt_tokens,
                output: output(record.output_tokens),
                blocks: &blocks,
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
