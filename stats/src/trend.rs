//! Whether a quantity moved over the batches of a window.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    Rose,
    Fell,
}

/// Of five batches, both of the last two must lie on one side of both of the first two. One odd
/// batch can't do that.
pub fn trend<T>(batches: &[T], is_above: impl Fn(&T, &T) -> bool) -> Option<Trend> {
    let [first, second, _, fourth, last] = batches else {
        return None;
    };
    let all_above = |highs: [&T; 2], lows: [&T; 2]| {
        highs
            .iter()
            .all(|high| lows.iter().all(|low| is_above(high, low)))
    };
    if all_above([fourth, last], [first, second]) {
        Some(Trend::Rose)
    } else if all_above([first, second], [fourth, last]) {
        Some(Trend::Fell)
    } else {
        None
    }
}
