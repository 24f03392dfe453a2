//! Mutual TLS for a fleet: a directory with `ca.crt`, `tls.crt` and `tls.key`, as in a Kubernetes
//! Secret.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

mod client;
mod files;
mod fleet;
mod generate;
mod verifier;

pub use client::{client_config, mutual_client_config};
pub use files::{Error, read_certificates, read_key};
pub use fleet::Credentials;
pub use generate::generate;
