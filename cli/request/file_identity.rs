//! What tells a run's data set or trace from any other, whatever its name.

use std::path::Path;

use serde_json::Value;
use tokenswarm_common::result::{Run, Workload};
use tokenswarm_coordinator::Experiment;
use tokenswarm_files::{Options, Spool};

use crate::args;

const KEY: &str = "file";
const FILE_RULES: u32 = 2;
const READ_ANEW: &str = "This run began with a release that misread parts of its file. The cells that were \
     measured before it was resumed sent other requests than the later ones.";

fn identity(rows: &Spool) -> Value {
    format!("{} rows with checksum {:08x}", rows.count, rows.checksum).into()
}

pub(crate) fn record_file(workload: &mut Workload, experiment: &Experiment) {
    if let Some(file) = experiment.file() {
        workload.asked.insert(KEY.into(), identity(&file.rows));
        workload.file_rules = Some(FILE_RULES);
    }
    if let Some(recording) = experiment
        .sessions()
        .and_then(|sessions| sessions.recording.as_ref())
    {
        workload.asked.insert(
            KEY.into(),
            format!(
                "{} sessions with checksum {:08x}",
                recording.sessions.len(),
                recording.checksum()
            )
            .into(),
        );
    }
}

/// The first release made other requests of some files. If this is the file that `earlier` began
/// with, that run goes on as the file is read now, and says so.
pub(crate) fn migrate_file(earlier: &mut Run, now: &Workload, run: &args::Run, folder: &Path) {
    let path = run.traffic.dataset.as_ref().or(run.traffic.trace.as_ref());
    let (Some(path), Some(was), Some(is)) = (
        path,
        earlier.workload.asked.get_mut(KEY),
        now.asked.get(KEY),
    ) else {
        return;
    };
    if was == is || earlier.workload.file_rules.is_some() {
        return;
    }
    let options = Options {
        by_first_rules: true,
        ..run.reading.options()
    };
    if Spool::load(path, &options, folder).is_ok_and(|(rows, _)| identity(&rows) == *was) {
        *was = is.clone();
        earlier.workload.file_rules = now.file_rules;
        earlier.notes.push(READ_ANEW.into());
    }
}
