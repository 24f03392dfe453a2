//! The lengths and times of a file's rows.

use std::path::Path;

use anyhow::Result;
use tokenswarm_files::{Keeper, Options, Record, Summary};

use crate::exit::wrong;

/// Of a longer file, an even sample is kept.
pub(super) const MOST_ROWS: u64 = 500_000;

pub(super) struct Row {
    pub(super) at_ns: Option<i64>,
    pub(super) prompt_tokens: u32,
    pub(super) output_tokens: Option<u32>,
}

struct Sample {
    rows: Vec<Row>,
    seen: u64,
    every: u64,
}

/// In the order of their times.
pub(super) fn read(path: &Path, options: &Options) -> Result<(Vec<Row>, Summary)> {
    let mut sample = Sample {
        rows: Vec::new(),
        seen: 0,
        every: 1,
    };
    let summary = tokenswarm_files::read_into(path, options, &mut sample).map_err(wrong)?;
    sample.rows.sort_by_key(|row| row.at_ns);
    Ok((sample.rows, summary))
}

impl Keeper for Sample {
    fn keep(&mut self, record: Record) -> std::io::Result<()> {
        if record.flaw().is_some() {
            return Ok(());
        }
        if self.seen.is_multiple_of(self.every) {
            self.rows.push(Row {
                at_ns: record.at_ns,
                prompt_tokens: record.prompt_tokens,
                output_tokens: record.output_tokens,
            });
        }
        self.seen += 1;
        if self.rows.len() as u64 > MOST_ROWS {
            self.rows = self.rows.drain(..).step_by(2).collect();
            self.every *= 2;
        }
        Ok(())
    }

    fn forget_all(&mut self) -> std::io::Result<()> {
        *self = Self {
            rows: Vec::new(),
            seen: 0,
            every: 1,
        };
        Ok(())
    }
}
