//! The help, for shells and for `man`.

use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

use crate::args::Cli;
use crate::console::print;
use crate::exit::{DONE, wrong};

pub(crate) fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Cli::with_fitting_help(),
        "tokenswarm",
        &mut script,
    );
    print(&String::from_utf8(script)?)?;
    Ok(DONE)
}

pub(crate) fn man(directory: &Path) -> Result<u8> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::with_fitting_help(), directory))
        .map_err(|error| {
            wrong(format!(
                "{} can't be written to: {error}.",
                directory.display()
            ))
        })?;
    Ok(DONE)
}
