//! A document as one page.

mod chart;
mod figures;
mod page;

pub(crate) use page::page;
use tokenswarm_common::result::Status;

use crate::document::{Block, Visual, lines};
use crate::picture::{Chart, Heat, Patch};

fn escape(text: &str) -> String {
    let line = |line: String| {
        line.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
    };
    lines(text).map(line).collect::<Vec<_>>().join("<br>")
}

fn tag(name: &str, text: &str) -> String {
    format!(
        "<{name}>{}</{}>",
        escape(text),
        name.split(' ').next().unwrap_or_default()
    )
}

pub(crate) fn render(blocks: &[Block]) -> String {
    let title = blocks.iter().find_map(|block| {
        if let Block::Title(text) = block {
            Some(text.as_str())
        } else {
            None
        }
    });
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n\
         <link rel=\"icon\" href=\"data:,\">\n{}\n<style>\n{}</style>\n<main>\n{}<footer>Made by tokenswarm</footer>\n</main>\n</html>\n",
        tag("title", title.unwrap_or_default()),
        include_str!("style.css"),
        body(blocks),
    )
}

fn body(blocks: &[Block]) -> String {
    blocks.iter().map(|block| of_block(block) + "\n").collect()
}

fn of_block(block: &Block) -> String {
    match block {
        Block::Title(text) => tag("h1", text),
        Block::Heading(text) => tag("h2", text),
        Block::Paragraph(text) => tag("p", text),
        Block::Code(text) => tag("pre", text),
        Block::List(items) => format!(
            "<ul>{}</ul>",
            items.iter().map(|item| tag("li", item)).collect::<String>()
        ),
        Block::Facts(facts) => format!(
            "<dl>{}</dl>",
            facts
                .iter()
                .map(|(name, value)| format!("<div>{}{}</div>", tag("dt", name), tag("dd", value)))
                .collect::<String>()
        ),
        Block::Table { head, rows, labels } => {
            let row = |kind: &str, cells: &[String]| {
                let cell = |(column, text): (usize, &String)| {
                    tag(
                        &format!(
                            "{kind}{}{}",
                            if column < *labels { " data-words" } else { "" },
                            tone(text)
                        ),
                        text,
                    )
                };
                format!(
                    "<tr>{}</tr>",
                    cells.iter().enumerate().map(cell).collect::<String>()
                )
            };
            format!(
                "<div class=\"wide\"><table>{}{}</table></div>",
                row("th", head),
                rows.iter()
                    .map(|cells| row("td", cells))
                    .collect::<String>()
            )
        }
        Block::Visual(visual) => of_visual(visual),
    }
}

/// The colour of a word that is a verdict.
fn tone(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "valid" | "met" | "better" => " class=\"good\"",
        "saturated" | "inconclusive" => " class=\"mind\"",
        "failed" | "suspect" | "client-limited" | "missed" | "worse" | "missing" | "untrusted" => {
            " class=\"bad\""
        }
        _ => "",
    }
}

fn of_visual(visual: &Visual) -> String {
    match visual {
        Visual::Tiles(tiles) => {
            let tile = |[figure, unit, what]: &[String; 3]| {
                format!(
                    "<div>{} {}{}</div>",
                    tag("b", figure),
                    tag("span", unit),
                    tag("small", what)
                )
            };
            format!(
                "<div class=\"tiles\">{}</div>",
                tiles.iter().map(tile).collect::<String>()
            )
        }
        Visual::Banner { is_good, text } => tag(
            if *is_good {
                "p class=\"banner good\""
            } else {
                "p class=\"banner bad\""
            },
            text,
        ),
        Visual::Heat(Heat { head, rows }) => {
            let patch = |patch: &Option<Patch>| match patch {
                None => "<td></td>".into(),
                Some(Patch {
                    status,
                    figure: None,
                }) => format!(
                    "<td class=\"empty\">{}</td>",
                    tag(&format!("small{}", tone(status.words())), status.words())
                ),
                Some(Patch {
                    status,
                    figure: Some((heat, figure, below)),
                }) => {
                    let mark = if *status == Status::Valid {
                        String::new()
                    } else {
                        tag(&format!("em{}", tone(status.words())), status.words())
                    };
                    let colour = if status.is_trusted() {
                        format!("style=\"--heat:{heat:.2}\"")
                    } else {
                        "class=\"empty\"".into()
                    };
                    format!(
                        "<td {colour}>{}{}{mark}</td>",
                        tag("b", figure),
                        tag("small", below)
                    )
                }
            };
            let rows = rows.iter().map(|(name, patches)| {
                format!(
                    "<tr>{}{}</tr>",
                    tag("th", name),
                    patches.iter().map(patch).collect::<String>()
                )
            });
            format!(
                "<div class=\"wide\"><table class=\"heat\"><tr>{}</tr>{}</table></div>",
                head.iter()
                    .map(|title| tag("th", title))
                    .collect::<String>(),
                rows.collect::<String>()
            )
        }
        Visual::Charts(charts) => {
            let figure = |chart: &Chart| {
                let names = chart
                    .lines
                    .iter()
                    .enumerate()
                    .filter(|_| chart.lines.len() > 1)
                    .map(|(place, line)| {
                        tag(
                            &format!("span style=\"--line:{}\"", chart::colour_name(place)),
                            &line.name,
                        )
                    });
                Some(format!(
                    "<figure>{}{}<div class=\"legend\">{}</div></figure>",
                    tag("figcaption", &chart.title),
                    chart.svg()?,
                    names.collect::<String>()
                ))
            };
            format!(
                "<div class=\"charts\">{}</div>",
                charts.iter().filter_map(figure).collect::<String>()
            )
        }
        Visual::Fold(title, blocks) => format!(
            "<details>{}{}</details>",
            tag("summary", title),
            body(blocks)
        ),
    }
}
