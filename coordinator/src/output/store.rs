//! The result directory. Every file is replaced whole or not at all.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::tally::Series;

use super::layout::{
    self, FILES, HISTOGRAMS, PAGE_FILE, RECORDS, REPORT_FILE, RESULT_FILE, SETTINGS_FILE, is_ours,
};
use super::read::read_result;
use super::records::Records;
use super::{bundle, hdr_log, header};
use crate::error::Error;
use crate::plan::CellPlan;
use crate::target::ServerFacts;

const LOCK_FILE: &str = ".lock";
const DRAFT: &str = ".draft";
const RECORDS_DRAFT: &str = ".requests-draft";

/// A directory that this process alone may write to.
pub struct Store {
    directory: PathBuf,
    is_new: bool,
    resumes: bool,
    /// The text of the config file that is saved with a new run.
    pub settings: String,
    lock: File,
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
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(wrong(
                    "is in use by another run. Wait for it, or choose another directory",
                ));
            }
            Err(TryLockError::Error(error)) => tracing::warn!(
                "can't lock {}, so keep other runs out of it: {error}",
                directory.display()
            ),
        }
        let earlier = match FILES.into_iter().find(|name| directory.join(name).exists()) {
            Some(RESULT_FILE) if resume => Some(read_result(directory)?),
            Some(RESULT_FILE)
                if read_result(directory).is_ok_and(|run| run.has_measured_nothing()) =>
            {
                None
            }
            Some(RESULT_FILE) => {
                return Err(wrong(
                    "already holds a run. Choose another --output, or finish that run with \
                     --resume",
                ));
            }
            Some(name) if !resume => {
                return Err(wrong(&format!(
                    "already holds a {name}. Choose another --output"
                )));
            }
            _ => None,
        };
        let store = Self {
            directory: directory.to_owned(),
            is_new,
            resumes: resume,
            settings: String::new(),
            lock,
        };
        Ok((store, earlier))
    }

    /// A large file's rows are kept here too, while a run lasts.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// False once the directory has been deleted or moved. What then has its name may be another
    /// run's.
    pub fn is_in_place(&self) -> bool {
        let identity =
            |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        identity(fs::metadata(self.directory.join(LOCK_FILE)))
            .is_some_and(|named| Some(named) == identity(self.lock.metadata()))
    }

    fn require_in_place(&self) -> Result<(), Error> {
        if self.is_in_place() {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "{} was deleted or moved during the run, so nothing more is saved there.",
            self.directory.display()
        )))
    }

    pub fn save(&self, run: &Run) -> Result<(), Error> {
        if !self.directory.join(RESULT_FILE).exists() || !self.resumes && run.has_measured_nothing()
        {
            self.write(SETTINGS_FILE, self.settings.as_bytes())?;
        }
        self.write_with(RESULT_FILE, |file| run.write_json(file))
    }

    /// Saves a run that has reached its last cell.
    pub(crate) fn save_finished(&self, run: &mut Run) -> Result<(), Error> {
        if run.cells.iter().any(|cell| cell.partial) {
            return self.save_stopped(run, "a cell lost its server or its agents");
        }
        run.complete = true;
        run.finished_at = Some(header::now());
        self.save(run)
    }

    /// Saves a run that ends early, and why.
    pub fn save_stopped(&self, run: &mut Run, reason: &str) -> Result<(), Error> {
        run.stopped = Some(reason.into());
        self.save(run)
    }

    /// Saves the reports for people, beside the result.
    pub fn save_reports(&self, markdown: &str, html: &str) -> Result<(), Error> {
        self.write(REPORT_FILE, markdown.as_bytes())?;
        self.write(PAGE_FILE, html.as_bytes())
    }

    /// Whether a kill has left the reports missing, or behind the result.
    pub fn lacks_reports(directory: &Path) -> bool {
        let written = |name| {
            fs::metadata(directory.join(name))
                .and_then(|file| file.modified())
                .ok()
        };
        [REPORT_FILE, PAGE_FILE]
            .into_iter()
            .any(|report| written(report) < written(RESULT_FILE))
    }

    /// In place of those of any attempt that was void before its first checkpoint.
    pub(crate) fn begin_records(
        &self,
        plan: &CellPlan,
        server: &ServerFacts,
    ) -> Result<Records, Error> {
        self.require_in_place()?;
        Ok(Records::new(
            self.directory.join(RECORDS_DRAFT),
            plan,
            server,
        ))
    }

    /// Returns their name. `index` is the cell's place in the result.
    pub(crate) fn save_records(
        &self,
        index: usize,
        cell: &Cell,
        records: &mut Records,
    ) -> Result<String, Error> {
        self.require_in_place()?;
        let name = layout::records_file(index, cell);
        fs::create_dir_all(self.directory.join(RECORDS))
            .and_then(|()| records.keep_as(&self.directory.join(&name)))
            .map_err(|error| self.failed(error))?;
        Ok(name)
    }

    /// For a checkpoint whose attempt has gone on to its end.
    pub(crate) fn remove_histograms(&self, checkpoint: &Cell) {
        if let Some(name) = &checkpoint.histograms {
            let _ = fs::remove_file(self.directory.join(name));
        }
    }

    /// Returns the log's name.
    pub(crate) fn save_histograms(
        &self,
        index: usize,
        cell: &Cell,
        series: &Series,
    ) -> Result<String, Error> {
        let length = Duration::from_secs_f64(cell.measured_s.unwrap_or(0.0));
        let text = hdr_log::write(series, length).map_err(|error| self.failed(error))?;
        let name = layout::histograms_file(index, cell);
        self.write(&name, &text)?;
        Ok(name)
    }

    /// The directory as lines for a log. The run and its reports come from memory, since the disk
    /// may be full.
    pub fn bundle(&self, run: &Run, markdown: String, html: String) -> io::Result<Vec<String>> {
        let mut names = vec![SETTINGS_FILE.to_owned()];
        if let Ok(histograms) = fs::read_dir(self.directory.join(HISTOGRAMS)) {
            for file in histograms.flatten() {
                names.push(format!("{HISTOGRAMS}/{}", file.file_name().display()));
            }
        }
        let mut files = bundle::Files::new();
        for name in names {
            let path = self.directory.join(&name);
            if is_ours(&name) && path.exists() {
                files.insert(name, fs::read_to_string(path)?);
            }
        }
        files.insert(RESULT_FILE.into(), run.to_json());
        files.insert(REPORT_FILE.into(), markdown);
        files.insert(PAGE_FILE.into(), html);
        bundle::pack(&files)
    }

    /// Fills the directory from the bundle in a log.
    pub fn restore(&self, log: &str) -> Result<Run, Error> {
        let wrong = |cause: String| Error::Input(format!("can't unpack the log: {cause}."));
        let mut files = bundle::unpack(log).map_err(wrong)?;
        let result = files.remove(RESULT_FILE).unwrap_or_default();
        let run = Run::from_json(&result).map_err(wrong)?;
        for (name, text) in &files {
            if is_ours(name) {
                self.write(name, text.as_bytes())?;
            }
        }
        self.write(RESULT_FILE, result.as_bytes())?;
        Ok(run)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.write_with(name, |file| file.write_all(bytes))
    }

    fn write_with(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.require_in_place()?;
        let path = self.directory.join(name);
        let folder = path.parent().unwrap_or(&self.directory);
        let draft = self.directory.join(DRAFT);
        let replace = || {
            fs::create_dir_all(folder)?;
            let mut file = BufWriter::new(File::create(&draft)?);
            fill(&mut file)?;
            file.into_inner()?.sync_all()?;
            fs::rename(&draft, &path)
        };
        if let Err(error) = replace() {
            let _ = fs::remove_file(&draft);
            return Err(self.failed(error));
        }
        // Makes the renaming last, where the file system can.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn failed(&self, error: impl Display) -> Error {
        Error::Failed(format!(
            "can't save to {}: {error}. What was saved before is whole.",
            self.directory.display()
        ))
    }
}

/// A run that never started leaves no directory behind.
impl Drop for Store {
    fn drop(&mut self) {
        if !self.is_in_place() {
            return;
        }
        let _ = fs::remove_file(self.directory.join(RECORDS_DRAFT));
        if self.is_new && !self.directory.join(RESULT_FILE).exists() {
            let _ = fs::remove_file(self.directory.join(LOCK_FILE))
                .and_then(|()| fs::remove_dir(&self.directory));
        }
    }
}
