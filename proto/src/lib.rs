//! The protocol between a coordinator and its agents. The `.proto` files are its documentation.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

use std::time::Duration;

/// Generated from `tokenswarm/v1/*.proto`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("tokenswarm.v1");

    impl std::fmt::Debug for Secret {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("<redacted>")
        }
    }
}

/// An agent must be of its coordinator's version, so the protocol may change with each.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How often each side says that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long either side waits for any message before it takes the other for lost.
pub const LEASE: Duration = Duration::from_secs(4);

/// The most that one message may hold. A row of a data set may have 16 MiB.
pub const MESSAGE_LIMIT: usize = 64 << 20;
