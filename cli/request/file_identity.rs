//! What tells a run's data set or trace from any other, whatever its name.

use serde_json::Value;
use tokenswarm_common::result::{Run, Workload};
use tokenswarm_coordinator::Experiment;
use tokenswarm_files::Spool;

const KEY: &str = "file";
/// Rises when a file's rows become other requests, which changes its checksum.
const FILE_RULES: u32 = 3;
const UNVERIFIED: &str = "This run's file couldn't be verified: it has changed, or the version that \
    began the run read it differently. The cells from before it was resumed may have sent other requests.";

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
        workload.file_rules = Some(FILE_RULES);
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

/// A checksum that was made by other rules says nothing of today's file, so the run goes on with
/// that file, and says so.
pub(crate) fn adopt_unverifiable_file(earlier: &mut Run, now: &Workload) {
    let workload = &mut earlier.workload;
    if workload.file_rules != now.file_rules
        && let (Some(was), Some(is)) = (workload.asked.get_mut(KEY), now.asked.get(KEY))
        && was != is
    {
        was.clone_from(is);
        workload.file_rules = now.file_rules;
        earlier.notes.push(UNVERIFIED.into());
    }
}
