//! Protobuf's way to say "none".

use std::time::Duration;

use crate::units::nanos;

/// None for a zero or an empty string.
pub(super) fn unless_zero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub(super) fn time_unless_zero(nanos: u64) -> Option<Duration> {
    unless_zero(nanos).map(Duration::from_nanos)
}

pub(super) fn nanos_or_zero(time: Option<Duration>) -> u64 {
    time.map_or(0, nanos)
}
