//! A server that grew between two cells. The reference load is too light to show more places for
//! requests.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Status};

/// A server that keeps a queue runs all that it can. Later it must run this many times as much.
const GROWTH: f64 = 1.2;

/// Marks the cells that queued on a smaller server than the one at `latest` shows.
pub(crate) fn mark_outgrown(cells: &mut [Cell], latest: usize) {
    let running = |cell: &Cell| cell.server.as_ref()?.running;
    let (earlier, later) = cells.split_at_mut(latest);
    let later = &later[0];
    let Some(now) = running(later)
        .filter(|_| later.status == Status::Valid && later.has_passed(CheckId::Queue))
    else {
        return;
    };
    for cell in earlier {
        let is_lighter = (cell.phase, cell.requests_label())
            == (later.phase, later.requests_label())
            && cell.load() < later.load();
        let always_queued = cell.has_fault(CheckId::Queue)
            && cell
                .server
                .as_ref()
                .is_some_and(|server| server.waiting >= Some(1.0));
        cell.outgrown |=
            is_lighter && always_queued && running(cell).is_some_and(|then| now > GROWTH * then);
    }
}
