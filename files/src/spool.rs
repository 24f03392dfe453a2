//! A file's rows, checked and put in order, in a nameless file on disk. Changes to the original no
//! longer matter.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use tokenswarm_proto::v1::{Session, Turn};

use crate::audio;
use crate::column::Options;
use crate::progress::Progress;
use crate::read::{Keeper, read_into};
use crate::record::{Record, guess_tokens};
use crate::summary::Summary;

/// Rows are sorted in memory this many bytes at a time, and those runs are merged.
const RUN_BYTES: usize = if cfg!(test) { 256 } else { 16 << 20 };
/// Each row on disk begins with its time and its length.
const PREFIX: usize = 12;

/// Sessions on disk. A turn's `max_tokens` is 0 where the file gives none.
#[derive(Clone, Debug)]
pub struct Spool {
    file: Arc<File>,
    folder: PathBuf,
    runs: Vec<Range<u64>>,
    pub count: u64,
    /// Of a loaded file: differs when its rows do.
    pub checksum: u32,
}

impl Spool {
    /// Keeps the sendable rows, in `folder`. Their times are as yet from an origin that
    /// `Spool::time` knows.
    pub fn load(path: &Path, options: &Options, folder: &Path) -> Result<(Self, Summary), String> {
        let failed = |error: io::Error| {
            format!(
                "can't keep the rows of {} in {}: {error}.",
                path.display(),
                folder.display()
            )
        };
        let mut writer = Writer::new(folder).map_err(failed)?;
        let summary = read_into(path, options, &mut writer)?;
        Ok((writer.finish().map_err(failed)?, summary))
    }

    /// Loads a recording, or a folder of them.
    pub fn load_audio(path: &Path, folder: &Path) -> Result<(Self, Summary), String> {
        let failed = |error: io::Error| {
            format!(
                "can't keep the recordings in {}: {error}.",
                folder.display()
            )
        };
        let mut writer = Writer::new(folder).map_err(failed)?;
        let summary = audio::read(path, |record| writer.keep(record).map_err(failed))?;
        Ok((writer.finish().map_err(failed)?, summary))
    }

    /// The time of a loaded row, from the file's first.
    pub fn time(session: &Session, summary: &Summary) -> u64 {
        session.at_ns - summary.first_ns.abs_diff(i64::MIN)
    }

    /// Another spool, of what `each` makes of every row. It is given the rows in order, and then
    /// None.
    pub fn rewrite(
        &self,
        mut each: impl FnMut(Option<Session>, &mut Vec<Session>),
    ) -> io::Result<Self> {
        let mut writer = Writer::new(&self.folder)?;
        let mut made = Vec::new();
        let mut progress = Progress::new("fitting the file to the server");
        for session in self.sessions(|_| true) {
            progress.add_row();
            each(Some(session?), &mut made);
            writer.push_all(&mut made)?;
        }
        each(None, &mut made);
        writer.push_all(&mut made)?;
        writer.finish()
    }

    /// The rows by time and then by their order in the file, with that place as their index. Only
    /// those whose index is wanted are decoded.
    pub fn sessions<F: FnMut(u64) -> bool>(
        &self,
        mut wants: F,
    ) -> impl Iterator<Item = io::Result<Session>> + use<F> {
        let reader = |run: &Range<u64>| {
            BufReader::new(Part {
                file: self.file.clone(),
                left: run.clone(),
            })
        };
        let mut merge = Merge {
            runs: self.runs.iter().map(reader).collect(),
            heads: BinaryHeap::new(),
            lacking_heads: 0..self.runs.len(),
            row: Vec::new(),
            index: 0,
        };
        std::iter::from_fn(move || merge.next(&mut wants).transpose())
    }
}

/// Goes through sorted runs side by side.
struct Merge {
    runs: Vec<BufReader<Part>>,
    heads: BinaryHeap<Reverse<Head>>,
    /// The runs whose next row isn't among the heads: all at first, and then the one that was read
    /// last.
    lacking_heads: Range<usize>,
    row: Vec<u8>,
    index: u64,
}

/// The prefix of a run's next row.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    at_ns: u64,
    run: usize,
    length: u32,
}

impl Merge {
    fn next(&mut self, wants: &mut impl FnMut(u64) -> bool) -> io::Result<Option<Session>> {
        loop {
            while let Some(run) = self.lacking_heads.next() {
                self.read_head(run)?;
            }
            let Some(Reverse(head)) = self.heads.pop() else {
                return Ok(None);
            };
            self.row.resize(head.length as usize, 0);
            self.runs[head.run].read_exact(&mut self.row)?;
            self.lacking_heads = head.run..head.run + 1;
            let index = self.index;
            self.index += 1;
            if wants(index) {
                return Ok(Some(Session {
                    index,
                    at_ns: head.at_ns,
                    ..Session::decode(&self.row[..])?
                }));
            }
        }
    }

    fn read_head(&mut self, run: usize) -> io::Result<()> {
        let reader = &mut self.runs[run];
        if reader.fill_buf()?.is_empty() {
            return Ok(());
        }
        let mut at_ns = [0; 8];
        let mut length = [0; 4];
        reader.read_exact(&mut at_ns)?;
        reader.read_exact(&mut length)?;
        self.heads.push(Reverse(Head {
            at_ns: u64::from_le_bytes(at_ns),
            run,
            length: u32::from_le_bytes(length),
        }));
        Ok(())
    }
}

/// Reads a range of a file that others are reading too.
struct Part {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..room], self.left.start)?;
        self.left.start += count as u64;
        Ok(count)
    }
}

struct Writer {
    spool: Spool,
    bytes: Vec<u8>,
    rows: Vec<(u64, Range<u32>)>,
    last_written: u64,
    checksum: flate2::Crc,
}

impl Writer {
    fn new(folder: &Path) -> io::Result<Self> {
        let spool = Spool {
            file: tempfile::tempfile_in(folder)?.into(),
            folder: folder.into(),
            runs: Vec::new(),
            count: 0,
            checksum: 0,
        };
        Ok(Self {
            spool,
            bytes: Vec::new(),
            rows: Vec::new(),
            last_written: 0,
            checksum: flate2::Crc::new(),
        })
    }

    fn push_all(&mut self, sessions: &mut Vec<Session>) -> io::Result<()> {
        for session in sessions.drain(..) {
            self.push(session)?;
        }
        Ok(())
    }

    fn push(&mut self, mut session: Session) -> io::Result<()> {
        let at = std::mem::take(&mut session.at_ns);
        let start = self.bytes.len() as u32;
        session.index = 0;
        encode(at, &session, &mut self.bytes)?;
        self.rows.push((at, start..self.bytes.len() as u32));
        if self.bytes.len() + self.rows.len() * PREFIX >= RUN_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.rows
            .sort_unstable_by_key(|(at, place)| (*at, place.start));
        let (Some((first_at, _)), Some((last_at, _))) = (self.rows.first(), self.rows.last())
        else {
            return Ok(());
        };
        let start = self.spool.runs.last().map_or(0, |run| run.end);
        match self.spool.runs.last_mut() {
            // Rows that were in order make one long run.
            Some(run) if *first_at >= self.last_written => run.end += self.bytes.len() as u64,
            _ => self.spool.runs.push(start..start + self.bytes.len() as u64),
        }
        self.last_written = *last_at;
        self.spool.count += self.rows.len() as u64;
        let mut file = BufWriter::new(&*self.spool.file);
        for (_, place) in self.rows.drain(..) {
            file.write_all(&self.bytes[place.start as usize..place.end as usize])?;
        }
        self.bytes.clear();
        file.flush()
    }

    fn finish(mut self) -> io::Result<Spool> {
        self.flush()?;
        Ok(Spool {
            checksum: self.checksum.sum(),
            ..self.spool
        })
    }
}

impl Keeper for Writer {
    fn keep(&mut self, record: Record) -> io::Result<()> {
        if record.flaw().is_some() {
            return Ok(());
        }
        let first = Turn {
            prompt_tokens: record.prompt_tokens,
            max_tokens: record.output_tokens.unwrap_or(0),
            ..Turn::default()
        };
        let later = record.later_turns.into_iter().map(|turn| Turn {
            prompt_tokens: guess_tokens(turn.text.len()),
            max_tokens: turn.output_tokens.unwrap_or(0),
            text: turn.text,
            think_ns: turn.think_ns,
        });
        let mut session = Session {
            turns: [first].into_iter().chain(later).collect(),
            blocks: record.blocks,
            audio: record.audio,
            audio_ms: record.audio_ms,
            inputs: record.inputs,
            longest_input_tokens: record.longest_input_tokens,
            model: record.model,
            fields: with_sorted_keys(&record.fields),
            ..Session::default()
        };
        let at_ns = record.at_ns.unwrap_or(0).abs_diff(i64::MIN);
        let mut bytes = Vec::new();
        encode(at_ns, &session, &mut bytes)?;
        self.checksum.update(&bytes);

        session.fields = record.fields;
        session.at_ns = at_ns;
        self.push(session)
    }

    fn forget_all(&mut self) -> io::Result<()> {
        *self = Self::new(&self.spool.folder)?;
        Ok(())
    }
}

/// Stored runs know their file by a checksum of this form.
fn with_sorted_keys(fields: &str) -> String {
    let Ok(mut json) = serde_json::from_str::<serde_json::Value>(fields) else {
        return String::new();
    };
    json.sort_all_objects();
    json.to_string()
}

fn encode(at_ns: u64, session: &Session, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.extend(at_ns.to_le_bytes());
    bytes.extend((session.encoded_len() as u32).to_le_bytes());
    Ok(session.encode(bytes)?)
}
