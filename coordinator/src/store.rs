//! The result directory. Every file is replaced whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use tokenswarm_common::histogram::Times;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_proto::v1::{Metric, Series};

use crate::bundle;
use crate::error::Error;
use crate::records::Records;

/// The config file that repeats a run.
pub const SETTINGS_FILE: &str = "settings.toml";
const RESULT_FILE: &str = "result.json";
const REPORT_FILE: &str = "report.md";
const PAGE_FILE: &str = "report.html";
/// The result comes first, since it tells whether a directory holds a run.
const FILES: [&str; 4] = [RESULT_FILE, SETTINGS_FILE, REPORT_FILE, PAGE_FILE];
const LOCK_FILE: &str = ".lock";
const HISTOGRAMS: &str = "histograms";
const RECORDS_DRAFT: &str = ".requests-draft";
pub(crate) const RESULT_LIMIT: u64 = 512 * 1024 * 1024;

/// A directory that this process alone may write to.
pub struct Store {
    directory: PathBuf,
    is_new: bool,
    /// The text of the config file that is saved with a new run.
    pub settings: String,
    _lock: File,
}

impl Store {
    /// Takes the directory, and returns the run in it if that is to be resumed.
    pub fn open(directory: &Path, resume: bool) -> Result<(Self, Option<Run>), Error> {
        let wrong = |cause: &str| Error::Input(format!("{} {cause}.", directory.display()));
        let unwritable = |error: io::Error| {
            wrong(&format!(
                "can't be written to: {error}. Choose another --output"
            ))
        };
        let is_new = !directory.exists();
        fs::create_dir_all(directory).map_err(unwritable)?;
        let lock = File::create(directory.join(LOCK_FILE)).map_err(unwritable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(wrong(
                    "is in use by another run. Wait for it, or choose another directory",
                ));
            }
            Err(TryLockError::Error(error)) => {
                tracing::warn!(
                    "can't lock {}, so keep other runs out of it: {error}",
                    directory.display()
                )
            }
            Ok(()) => {}
        }
        let holds = |name: &str| directory.join(name).exists();
        let earlier = match FILES.into_iter().find(|name| holds(name)) {
            Some(RESULT_FILE) if resume => Some(read_result(directory)?),
            Some(RESULT_FILE) => {
                return Err(wrong(
                    "already holds a run. Choose another --output, or finish that run with --resume",
                ));
            }
            Some(name) if !resume => {
                return Err(wrong(&format!(
                    "already holds a {name}. Choose another --output"
                )));
            }
            _ => None,
        };
        Ok((
            Self {
                directory: directory.to_owned(),
                is_new,
                settings: String::new(),
                _lock: lock,
            },
            earlier,
        ))
    }

    /// A large file's rows are kept here too, while a run lasts.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Saves the reports for people, beside the result.
    pub fn save_reports(&self, markdown: &str, html: &str) -> Result<(), Error> {
        self.write(REPORT_FILE, markdown.as_bytes())
            .and_then(|()| self.write(PAGE_FILE, html.as_bytes()))
    }

    /// The directory as lines for a log. The run and its reports come from memory, since the disk may be full.
    pub fn bundle(&self, run: &Run, markdown: String, html: String) -> io::Result<Vec<String>> {
        let histograms = fs::read_dir(self.directory.join(HISTOGRAMS))
            .into_iter()
            .flatten()
            .flatten();
        let histograms =
            histograms.map(|file| format!("{HISTOGRAMS}/{}", file.file_name().display()));
        let names = [SETTINGS_FILE.into()]
            .into_iter()
            .chain(histograms)
            .filter(|name| is_ours(name) && self.directory.join(name).exists());
        let saved =
            names.map(|name| Ok((name.clone(), fs::read_to_string(self.directory.join(name))?)));
        let fresh = [
            (RESULT_FILE, run.to_json()),
            (REPORT_FILE, markdown),
            (PAGE_FILE, html),
        ]
        .map(|(name, text)| Ok((name.into(), text)));
        bundle::pack(&saved.chain(fresh).collect::<io::Result<_>>()?)
    }

    /// Fills the directory from the bundle in a log.
    pub fn restore(&self, log: &str) -> Result<Run, Error> {
        let wrong = |cause: String| Error::Input(format!("can't unpack the log: {cause}."));
        let mut files = bundle::unpack(log).map_err(wrong)?;
        let result = files.remove(RESULT_FILE).unwrap_or_default();
        let run = Run::from_json(&result).map_err(wrong)?;
        files
            .iter()
            .filter(|(name, _)| is_ours(name))
            .try_for_each(|(name, text)| self.write(name, text.as_bytes()))?;
        self.write(RESULT_FILE, result.as_bytes()).map(|()| run)
    }

    pub(crate) fn save(&self, run: &Run) -> Result<(), Error> {
        if !self.directory.join(RESULT_FILE).exists() {
            self.write(SETTINGS_FILE, self.settings.as_bytes())?;
        }
        self.write_with(RESULT_FILE, |file| run.write_json(file))
    }

    /// In place of those of any attempt that was void.
    pub(crate) fn begin_records(&self) -> Records {
        Records(File::create(self.directory.join(RECORDS_DRAFT)).map(BufWriter::new))
    }

    /// Returns their name. `index` is the cell's place in the result.
    pub(crate) fn save_records(
        &self,
        index: usize,
        cell: &Cell,
        records: Records,
    ) -> Result<String, Error> {
        let name = format!("requests/{}.jsonl", stem(index, cell));
        let keep = || {
            records.0?.into_inner()?.sync_all()?;
            fs::create_dir_all(self.directory.join("requests"))?;
            fs::rename(
                self.directory.join(RECORDS_DRAFT),
                self.directory.join(&name),
            )
        };
        keep().map_err(|error| self.failed(error)).map(|()| name)
    }

    /// Writes an HdrHistogram log with a tag for each metric, and returns its name.
    pub(crate) fn save_histograms(
        &self,
        index: usize,
        cell: &Cell,
        series: &Series,
    ) -> Result<String, Error> {
        let name = format!("{HISTOGRAMS}/{}.hlog", stem(index, cell));
        let (mut text, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let mut log = IntervalLogWriterBuilder::new();
        let mut log = log
            .add_comment("Values are microseconds.")
            .begin_log_with(&mut text, &mut serializer)
            .map_err(|error| self.failed(error))?;
        for (metric, histogram) in series
            .histograms
            .iter()
            .filter_map(|(metric, histogram)| Some((Metric::try_from(*metric).ok()?, histogram)))
        {
            let tag = metric.name();
            let length = Duration::from_secs_f64(cell.measured_s.unwrap_or(0.0));
            log.write_histogram(
                Times::from(histogram).hdr(),
                Duration::ZERO,
                length,
                Tag::new(&tag),
            )
            .map_err(|error| self.failed(error))?;
        }
        self.write(&name, &text).map(|()| name)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.write_with(name, |file| file.write_all(bytes))
    }

    fn write_with(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let path = self.directory.join(name);
        let (folder, draft) = (
            path.parent().unwrap_or(&self.directory),
            self.directory.join(".draft"),
        );
        let replace = || {
            fs::create_dir_all(folder)?;
            let mut file = BufWriter::new(File::create(&draft)?);
            fill(&mut file)?;
            file.into_inner()?.sync_all()?;
            fs::rename(&draft, &path)
        };
        replace()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .map_err(|error| self.failed(error))?;
        // Makes the renaming last, where the file system can.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        Error::Failed(format!(
            "can't save to {}: {error}. What was saved before is whole.",
            self.directory.display()
        ))
    }
}

fn stem(index: usize, cell: &Cell) -> String {
    format!("{index:03}-{}", cell.phase.name())
}

/// A name that a run could have written. None leads out of the directory.
fn is_ours(name: &str) -> bool {
    let histogram = name
        .strip_prefix(HISTOGRAMS)
        .and_then(|name| name.strip_prefix('/')?.strip_suffix(".hlog"));
    let is_plain = |stem: &str| {
        stem.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    FILES.contains(&name) || histogram.is_some_and(is_plain)
}

/// A run that never started leaves no directory behind.
impl Drop for Store {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.directory.join(RECORDS_DRAFT));
        if self.is_new && !self.directory.join(RESULT_FILE).exists() {
            let _ = fs::remove_file(self.directory.join(LOCK_FILE))
                .and_then(|()| fs::remove_dir(&self.directory));
        }
    }
}

/// The text of a result's file, given that or its directory.
pub fn read_result_text(path: &Path) -> Result<String, Error> {
    let path = if path.is_dir() {
        &path.join(RESULT_FILE)
    } else {
        path
    };
    tokenswarm_common::text::read(File::open(path), RESULT_LIMIT)
        .map_err(|cause| unreadable(path, &cause))
}

/// Reads a result from its directory or its file.
pub fn read_result(path: &Path) -> Result<Run, Error> {
    Run::from_json(&read_result_text(path)?).map_err(|cause| unreadable(path, &cause))
}

/// The HdrHistogram log of a cell of the result at `path`, if it has one.
pub fn read_histograms(path: &Path, cell: &Cell) -> Result<Option<String>, Error> {
    let directory = if path.is_dir() {
        path
    } else {
        &path.with_file_name("")
    };
    cell.histograms
        .as_ref()
        .filter(|name| is_ours(name))
        .map(|name| read_result_text(&directory.join(name)))
        .transpose()
}

fn unreadable(path: &Path, cause: &str) -> Error {
    Error::Input(format!("can't read {}: {cause}.", path.display()))
}
