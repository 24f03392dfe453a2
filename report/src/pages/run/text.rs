//! What depends on the prompts' text and the replies': speculation, and the verdict of `--verify`.

use tokenswarm_common::figure::Figure;
use tokenswarm_common::result::{Cell, Replies, Run};
use tokenswarm_common::units::{figure, grouped, percent};
use tokenswarm_stats::mean;

use super::measurements::show;
use crate::document::{Block, number, row, section, shown, table};

/// If none of n is seen, the share is under this over n, 95 times in 100.
const RULE_OF_THREE: f64 = 3.0;

pub(super) fn findings(run: &Run) -> impl Iterator<Item = String> {
    [speculation(run), verification(run), hang_ups(run)]
        .into_iter()
        .flatten()
}

pub(crate) fn name(run: &Run) -> &'static str {
    if run.workload.own_text {
        "your own text"
    } else {
        "made-up text"
    }
}

fn speculation(run: &Run) -> Option<String> {
    let tokens = mean(run.cells.iter().filter_map(Cell::speculation))?;
    let doubt = if run.workload.own_text {
        ""
    } else {
        " The speed on yours may be far from that: pass --text."
    };
    Some(format!(
        "Speculation gave {} tokens a step on {}.{doubt}",
        figure(tokens),
        name(run)
    ))
}

fn verified(run: &Run) -> impl Iterator<Item = (&Cell, &Replies)> {
    run.cells.iter().filter_map(|cell| {
        Some((
            cell,
            cell.replies
                .as_ref()
                .filter(|replies| replies.verified.is_some())?,
        ))
    })
}

fn verification(run: &Run) -> Option<String> {
    verified(run).next()?;
    let crossed: u64 = verified(run)
        .filter_map(|(_, replies)| replies.crossed)
        .sum();
    let telling: u64 = verified(run)
        .filter(|(_, replies)| replies.can_recall())
        .filter_map(|(_, replies)| replies.verified)
        .sum();
    let mut sentences = Vec::new();
    if crossed > 0 {
        sentences.push(format!(
            "Replies with another request's code: {}.",
            grouped(crossed)
        ));
    } else if telling as f64 > RULE_OF_THREE {
        let bound = RULE_OF_THREE / telling as f64;
        sentences.push(format!(
            "Replies with another request's code: none of {}, so under {}.",
            grouped(telling),
            percent(bound)
        ));
    }
    if let Some((cell, _)) = verified(run).find(|(_, replies)| !replies.can_recall()) {
        sentences.push(format!(
            "Even the idle model can't recall its code at {}, so --verify shows little there. A model that thinks needs --thinking off, or more --max-tokens.",
            cell.requests_label()
        ));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn hang_ups(run: &Run) -> Option<String> {
    let tokens = mean(
        run.cells
            .iter()
            .filter_map(|cell| cell.tokens_after_hang_up),
    )?;
    Some(format!(
        "The server went on to make {} tokens for each client that had gone.",
        figure(tokens)
    ))
}

pub(super) fn sections(run: &Run) -> Vec<Block> {
    let speculating = run.cells.iter().filter(|cell| cell.speculation().is_some());
    let steps = speculating.map(|cell| {
        row![
            cell.label(),
            show(cell, Figure::RequestSpeed),
            show(cell, Figure::StepRate),
            number(cell.tokens_per_step)
        ]
    });
    let mut blocks = section(
        format!("Speculation on {}", name(run)),
        [table(
            &["Cell", "Each stream\ntok/s", "Steps/s", "Tokens\na step"],
            1,
            steps,
        )],
    );
    let recalls = verified(run).map(|(cell, replies)| {
        row![
            cell.label(),
            shown(replies.verified, grouped),
            shown(replies.recall, percent),
            shown(replies.idle_recall, percent),
            shown(replies.crossed, grouped)
        ]
    });
    blocks.extend(section(
        "Recall of each prompt's code",
        [table(
            &["Cell", "Replies", "Under load", "Idle", "Another's\ncode"],
            1,
            recalls,
        )],
    ));
    blocks
}
