//! From results to typed answers. It is pure, and leaves the words to `report`.
//!
//! A part of the `tokenswarm` program, and no library: its Rust interface follows that program's
//! needs.

pub mod capacity;
pub mod compare;
pub mod history;
pub mod intervals;
pub mod rank;
pub mod slo;
pub mod verdict;
