//! The table of agents' sessions.

use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{Cell, Run};
use tokenswarm_common::sessions::CLASSES;
use tokenswarm_common::units::{grouped, percent};

use super::measurements::{measured_cells, show};
use crate::document::{
    Block, Column, median, paragraph, section, shown, simulated_mark, status, table_of,
};

pub(crate) fn sections(run: &Run, is_brief: bool) -> Vec<Block> {
    if !run.workload.sessions {
        return Vec::new();
    }

    let ttft = |cell: &Cell, class: usize| {
        let class = cell
            .classes
            .iter()
            .find(|figures| figures.name.as_deref() == Some(CLASSES[class]));
        median(class.and_then(|class| class.ttft_ms.as_ref()))
    };
    let columns: [Column<&Cell>; _] = [
        ("Sessions", true, &|cell| grouped(cell.streams()).into()),
        ("Status", !is_brief, &|cell| status(cell.status)),
        ("A session\ntakes", true, &|cell| {
            show(cell, Figure::SessionTime)
        }),
        ("Cached", true, &|cell| show(cell, Figure::CachedShare)),
        ("Reusable", true, &|cell| show(cell, Figure::ReusableShare)),
        ("Own\nreplies", !is_brief, &|cell| {
            shown(cell.reply_share, percent)
        }),
        ("TTFT,\nfirst turns", true, &|cell| ttft(cell, 0)),
        ("TTFT,\nlater turns", true, &|cell| ttft(cell, 1)),
        ("TTFT,\nsub-agents", true, &|cell| ttft(cell, 2)),
    ];
    section(
        format!("Sessions{}", simulated_mark(run)),
        [
            paragraph(
                "Shares are of the prompts' tokens. The reusable share includes the server's own \
                 last replies, which are sent back where the recording allows. TTFTs are medians.",
            ),
            table_of(&columns, 2, measured_cells(run)).without_empty_columns(),
        ],
    )
}
