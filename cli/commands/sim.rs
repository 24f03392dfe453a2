//! `tokenswarm sim`.

use anyhow::{Context, Result};

use crate::args;
use crate::console::print;
use crate::exit::DONE;

pub(crate) fn sim(sim: args::Sim) -> Result<u8> {
    let announce = |url| drop(print(&format!("simulated server listening on {url}\n")));
    tokenswarm_sim::serve(sim.listen, sim.settings, announce)
        .with_context(|| format!("can't serve on {}", sim.listen))
        .map(|()| DONE)
}
