//! `tokenswarm credentials`.

use std::time::Duration;

use anyhow::Result;

use crate::args;
use crate::console::Console;
use crate::exit::{DONE, wrong};

pub(crate) fn credentials(credentials: &args::Credentials, console: &Console) -> Result<u8> {
    let lifetime = Duration::from_secs(u64::from(credentials.days) * 24 * 3600);
    tokenswarm_credentials::generate(&credentials.dir, lifetime)
        .map_err(|error| wrong(format!("{error}.")))?;
    console.line(format!(
        "Made credentials for {} days. Pass --credentials {} to the coordinator and to each agent.",
        credentials.days,
        credentials.dir.display()
    ));
    Ok(DONE)
}
