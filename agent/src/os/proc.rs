//! Linux's `/proc`. Elsewhere nothing is read.

use std::fs;
use std::path::{Path, PathBuf};

fn path(name: &str) -> Option<PathBuf> {
    cfg!(target_os = "linux").then(|| Path::new("/proc").join(name))
}

pub(super) fn read(name: &str) -> Option<String> {
    fs::read_to_string(path(name)?).ok()
}

pub(super) fn link(name: &str) -> Option<PathBuf> {
    fs::read_link(path(name)?).ok()
}
