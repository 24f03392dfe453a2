//! `--meta`: facts for a report's header.

use std::collections::BTreeMap;

use anyhow::Result;
use tokenswarm_common::redact;

use crate::exit::wrong;

/// `hide` takes the secrets out of a text.
pub(crate) fn meta(
    pairs: &[String],
    hide: impl Fn(&str) -> String,
) -> Result<BTreeMap<String, String>> {
    let mut meta = BTreeMap::new();
    for pair in pairs {
        let (key, value) = match pair.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => (key, value.trim()),
            _ => return Err(wrong("write --meta as KEY=VALUE, such as gpu=H100.")),
        };
        let value = if redact::is_secret_name(key) {
            redact::MARK.into()
        } else {
            hide(value)
        };
        let key = hide(key.trim()).to_lowercase();
        if let Some(meant) = likely_meant(&key) {
            tracing::warn!(
                "--meta {key} is shown only among the run's details. Did you mean {meant}?"
            );
        }
        meta.insert(key, value);
    }
    Ok(meta)
}

/// The key with a place in the report that is a slip away from this one. None if this has a place itself.
fn likely_meant(key: &str) -> Option<&'static str> {
    let slips = |known: &&str| strsim::osa_distance(known, key);
    let nearest = tokenswarm_report::meta_keys().min_by_key(slips)?;
    (1..=1 + nearest.len() / 6)
        .contains(&slips(&nearest))
        .then_some(nearest)
}

#[test]
fn only_a_slip_gets_a_hint() {
    let hints = [
        "gpus",
        "gup",
        "quantisation",
        "kv-cache-type",
        "gpu",
        "ticket",
        "branch",
    ]
    .map(likely_meant);
    assert_eq!(
        hints,
        [
            Some("gpu"),
            Some("gpu"),
            Some("quantization"),
            Some("kv_cache_type"),
            None,
            None,
            None
        ]
    );
}
