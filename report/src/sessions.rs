//! The table of agents' sessions.

use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::sessions::CLASSES;
use tokenswarm_common::units::{grouped, percent};

use crate::document::{Block, capital, median, paragraph, section, shown, simulated_mark, table};
use crate::measurements::{measured_cells, show};

pub(crate) fn sections(run: &Run) -> Vec<Block> {
    if !run.workload.sessions {
        return Vec::new();
    }

    let row = |cell: &Cell| {
        let mut row = vec![
            grouped(cell.streams()),
            capital(cell.status.words()),
            show(cell, Figure::SessionTime),
            show(cell, Figure::CachedShare),
            show(cell, Figure::ReusableShare),
            shown(cell.reply_share, percent),
        ];
        row.extend(CLASSES.map(|name| {
            median(
                cell.classes
                    .iter()
                    .find(|class| class.name == name)
                    .and_then(|class| class.ttft_ms.as_ref()),
            )
        }));
        row
    };
    let head = [
        "Sessions",
        "Status",
        "A session\ntakes",
        "Cached",
        "Reusable",
        "Own\nreplies",
        "TTFT,\nfirst turns",
        "TTFT,\nlater turns",
        "TTFT,\nsub-agents",
    ];
    section(
        format!("Sessions{}", simulated_mark(run)),
        [
            paragraph(
                "Shares are of the prompts' tokens. The reusable share includes the server's own \
                 last replies, which are sent back where the recording allows. TTFTs are medians.",
            ),
            table(&head, 2, measured_cells(run).into_iter().map(row)).without_empty_columns(),
        ],
    )
}
