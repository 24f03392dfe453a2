//! The seam behind which lies whatever is Linux's alone. Elsewhere, reads are timed when they
//! return.

mod cgroup;
pub(crate) mod host;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod proc;

pub(crate) use cgroup::{Cgroup, Throttling};
#[cfg(target_os = "linux")]
pub(crate) use linux::{Timer, receive, stamp_arrivals};
#[cfg(not(target_os = "linux"))]
pub(crate) use portable::{Timer, receive, stamp_arrivals};
