//! The models that a mix's classes or a file's rows ask for. Each is tried before any load.

use std::collections::BTreeMap;

use tokenswarm_common::protocol::{Calibration, Extension, ServerInfo, Target};

/// What is known of the models beside the run's own.
#[derive(Default)]
pub(crate) struct Models {
    pub(crate) names: Vec<String>,
    /// The smallest of their context limits.
    pub(crate) context: Option<u32>,
    /// For those that count the text otherwise than the run's.
    pub(crate) calibrations: BTreeMap<String, Calibration>,
}

impl Models {
    /// All requests to a replica have the same fields, so it keeps those that every model takes.
    pub(super) fn add(&mut self, model: ServerInfo, target: &mut Target, server: &mut ServerInfo) {
        let other_cap = Extension::MaxCompletionTokens;
        target
            .extensions
            .retain(|extension| *extension == other_cap || model.extensions.contains(extension));
        if model.extensions.contains(&other_cap) && !target.extensions.contains(&other_cap) {
            target.extensions.push(other_cap);
        }
        let quirks = target.quirks.get_or_insert_default();
        quirks.least_output = quirks.least_output.max(model.quirks.least_output);

        server.extensions.clone_from(&target.extensions);
        server.forces_length &= model.forces_length;
        server.speculates |= model.speculates;
        server.replays = server.replays.max(model.replays);
        // A thousand adapters could each have the same note.
        if server.notes.is_empty() {
            server.notes = model.notes;
        }
        self.context = self
            .context
            .into_iter()
            .chain(model.max_context_tokens)
            .min();
    }
}
