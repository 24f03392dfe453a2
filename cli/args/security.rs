//! The flags that guard the link between a coordinator and its agents.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub(crate) struct Security {
    /// Mutual TLS with ca.crt, tls.crt and tls.key in this folder; `tokenswarm credentials` makes
    /// them
    #[arg(long, value_name = "DIR", help_heading = "Security")]
    pub(crate) credentials: Option<PathBuf>,
    /// Do without credentials off loopback. Anyone on the network can then read the key and direct
    /// the load
    #[arg(long, conflicts_with = "credentials", help_heading = "Security")]
    pub(crate) insecure: bool,
}
