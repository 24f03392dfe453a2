//! `tokenswarm unpack`.

use anyhow::Result;
use tokenswarm_common::text;
use tokenswarm_coordinator::Store;

use crate::args;
use crate::console::Console;
use crate::exit::{DONE, wrong};

const LOG_LIMIT: u64 = 512 * 1024 * 1024;

pub(crate) fn unpack(args: &args::Unpack, console: &Console) -> Result<u8> {
    let log = match args.log.to_str() {
        Some("-") => text::read_lossy(Ok(std::io::stdin()), LOG_LIMIT),
        _ => text::read_lossy(std::fs::File::open(&args.log), LOG_LIMIT),
    };
    let log = log.map_err(|cause| wrong(format!("can't read {}: {cause}.", args.log.display())))?;
    let run = Store::open(&args.output, false)?.0.restore(&log)?;
    console.line(format!("The result is in {}.", args.output.display()));
    anyhow::ensure!(
        run.complete,
        "that result is incomplete ({}). If its pod was replaced, unpack the newest pod's log.",
        text::one_line(run.stopped.as_deref().unwrap_or("it was stopped"), 300)
    );
    Ok(DONE)
}
