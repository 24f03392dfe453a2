//! Takes figures out of another tool's JSON, where any may be missing or of another type.

use serde_json::Value;
use tokenswarm_common::result::{Cell, Withheld};

/// A run of ours holds no more.
pub(super) const MOST_CELLS: usize = 10_000;
/// No measurement is this large.
const ABSURD: f64 = 1e15;

/// A 0 means that a figure is missing.
pub(super) fn positive(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .filter(|value| *value > 0.0 && *value < ABSURD)
}

pub(super) fn whole(value: &Value) -> u32 {
    positive(value).unwrap_or(0.0) as u32
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value, otherwise: &str) -> String {
    value.as_str().unwrap_or(otherwise).into()
}

/// The first that is there, of the places where a tool's versions keep one thing.
pub(super) fn at<'a>(file: &'a Value, pointers: &[&str]) -> &'a Value {
    let mut found = pointers.iter().filter_map(|pointer| file.pointer(pointer));
    found.find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Withholds what another tool's file lacks, or has too few samples for.
pub(super) fn withhold_scant_times(cell: &mut Cell) {
    let mut withheld = Vec::new();
    for (_, path, times) in cell.summaries_mut() {
        withheld.extend(
            times.withhold(&path, |times, statistic| match times.get(statistic) {
                Some(_) => times.lacks_samples(statistic),
                None => Some(Withheld::because("the file doesn't have it.")),
            }),
        );
    }
    cell.withheld = withheld;
    cell.rough_intervals = true;
}
