//! A document as HTML.

use super::escape::escape;
use tokenswarm_common::result::Status;

use super::card::{LIGHT_TEXT_FROM, card};
use super::chart::colour_name;
use crate::document::picture::{Chart, Heat, Patch, Shift};
use crate::document::{Answer, Block, Entry, Tile, Tone, Visual};

/// The page loads nothing, and runs no script.
const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
"#;

/// On a narrow screen, each row of a table with more columns is set as a card.
const NARROW_COLUMNS: usize = 3;
/// A change's bar reaches no further to either side, as a share.
const WIDEST_SHIFT: f64 = 1.0;

pub(crate) fn render(blocks: &[Block]) -> String {
    let title = blocks.iter().find_map(|block| match block {
        Block::Title(text) => Some(text.as_str()),
        _ => None,
    });
    let has_tiles = blocks
        .iter()
        .any(|block| matches!(block, Block::Visual(Visual::Tiles(_))));
    let picture = has_tiles.then(|| {
        let data = card(blocks).trim_end().replace('%', "%25").replace('#', "%23").replace('&', "%26").replace('"', "%22").replace('<', "%3C").replace('>', "%3E");
        format!(r#" · <a download="tokenswarm.svg" href="data:image/svg+xml;charset=utf-8,{data}">Save the top as a picture</a>"#)
    });
    format!(
        "{HEAD}{}\n<style>\n{}</style>\n<main>\n{}<footer>Made by \
         tokenswarm{}</footer>\n</main>\n</html>\n",
        tag("title", title.unwrap_or_default()),
        include_str!("style.css"),
        body(blocks, true),
        picture.unwrap_or_default()
    )
}

/// An element around plain text. `opening` is its name, and perhaps attributes.
fn tag(opening: &str, text: &str) -> String {
    wrap(opening, [escape(text)])
}

/// An element around others.
fn wrap(opening: &str, children: impl IntoIterator<Item = String>) -> String {
    let name = opening.split(' ').next().unwrap_or_default();
    format!("<{opening}>{}</{name}>", String::from_iter(children))
}

/// What isn't `in_view` has been folded away.
fn body(blocks: &[Block], in_view: bool) -> String {
    blocks
        .iter()
        .map(|block| of_block(block, in_view) + "\n")
        .collect()
}

fn of_block(block: &Block, in_view: bool) -> String {
    let fact = |(name, value): &(String, String)| wrap("div", [tag("dt", name), tag("dd", value)]);
    match block {
        Block::Title(text) => tag("h1", text),
        Block::Heading(text) => tag("h2", text),
        Block::Paragraph(text) => tag("p", text),
        Block::Code(text) => tag("pre", text),
        Block::Answer(answer) => of_answer(answer),
        Block::List(items) => wrap("ul", items.iter().map(|item| tag("li", item))),
        Block::Facts(facts) => wrap("dl", facts.iter().map(fact)),
        Block::Table { head, rows, labels } => {
            let names = if in_view && head.len() > NARROW_COLUMNS {
                &head[..]
            } else {
                &[]
            };
            let mut html = vec![table_row(
                "th",
                &Vec::from_iter(head.iter().map(Entry::from)),
                *labels,
                &[],
            )];
            html.extend(rows.iter().map(|row| table_row("td", row, *labels, names)));
            let opening = if names.is_empty() {
                "table"
            } else {
                r#"table class="cards""#
            };
            wrap(r#"div class="wide""#, [wrap(opening, html)])
        }
        Block::Visual(visual) => of_visual(visual),
    }
}

/// Each entry carries its column's name, if there are any.
fn table_row(element: &str, entries: &[Entry], labels: usize, names: &[String]) -> String {
    let entry = |(column, entry): (usize, &Entry)| {
        let alignment = if column < labels { " data-words" } else { "" };
        let name = names
            .get(column)
            .map(|name| format!(r#" data-name="{}""#, escape(&name.replace('\n', " "))));
        tag(
            &format!(
                "{element}{alignment}{}{}",
                name.unwrap_or_default(),
                entry.tone().map_or("", class_of)
            ),
            entry.text(),
        )
    };
    wrap("tr", entries.iter().enumerate().map(entry))
}

fn class_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => r#" class="good""#,
        Tone::Mind => r#" class="mind""#,
        Tone::Bad => r#" class="bad""#,
    }
}

fn of_answer(answer: &Answer) -> String {
    let mut parts: Vec<_> = answer
        .sentences
        .iter()
        .map(|sentence| tag("p", sentence))
        .collect();
    if let Some((tone, verdict)) = &answer.verdict {
        parts.insert(0, tag(&format!("p{}", class_of(*tone)), verdict));
    }
    if let Some((purpose, command)) = &answer.next {
        parts.extend([tag("small", &format!("{purpose}:")), tag("pre", command)]);
    }
    wrap(r#"section class="answer""#, parts)
}

fn of_visual(visual: &Visual) -> String {
    match visual {
        Visual::Tiles(tiles) => wrap(r#"div class="tiles""#, tiles.iter().map(of_tile)),
        Visual::Shifts(shifts) => of_shifts(shifts),
        Visual::Heat(heat) => of_heat(heat),
        Visual::Charts(charts) => wrap(r#"div class="charts""#, charts.iter().filter_map(of_chart)),
        Visual::Fold(title, blocks) => {
            wrap("details", [tag("summary", title), body(blocks, false)])
        }
    }
}

fn of_tile(tile: &Tile) -> String {
    wrap(
        "div",
        [
            tag("b", &tile.figure),
            " ".into(),
            tag("span", &tile.unit),
            tag("small", &tile.caption),
        ],
    )
}

/// A bar for each interval, around the line of no change.
fn of_shifts(shifts: &[Shift]) -> String {
    let sizes = shifts.iter().flat_map(|shift| {
        [shift.interval.low, shift.interval.high]
            .into_iter()
            .chain(shift.limit)
    });
    let reach = (1.1 * sizes.map(f64::abs).fold(f64::EPSILON, f64::max)).min(WIDEST_SHIFT);
    let place = |change: f64| 50.0 + 50.0 * (change / reach).clamp(-1.0, 1.0);
    let of_shift = |shift: &Shift| {
        let [low, high] = [shift.interval.low, shift.interval.high].map(place);
        let mut marks = vec![
            tag(
                &format!(r#"i style="left:{low:.1}%;width:{:.1}%""#, high - low),
                "",
            ),
            tag(
                &format!(r#"b style="left:{:.1}%""#, place(shift.change)),
                "",
            ),
        ];
        marks.extend(
            shift
                .limit
                .map(|limit| tag(&format!(r#"s style="left:{:.1}%""#, place(limit)), "")),
        );
        let tone = shift.tone.map_or("", class_of);
        [
            tag("span", &shift.name),
            wrap(&format!("div{tone}"), marks),
            tag(&format!("small{tone}"), &shift.text),
        ]
        .concat()
    };
    wrap(r#"div class="shifts""#, shifts.iter().map(of_shift))
}

fn of_heat(heat: &Heat) -> String {
    let mut rows = vec![wrap("tr", heat.head.iter().map(|title| tag("th", title)))];
    for row in &heat.rows {
        let mut entries = vec![tag("th", &row.name)];
        entries.extend(
            row.patches
                .iter()
                .map(|patch| patch.as_ref().map_or(tag("td", ""), of_patch)),
        );
        rows.push(wrap("tr", entries));
    }
    wrap(r#"div class="wide""#, [wrap(r#"table class="heat""#, rows)])
}

fn of_patch(patch: &Patch) -> String {
    const UNCOLOURED: &str = r#"td class="empty""#;
    let status = patch.status.words();
    let tone = Tone::of(patch.status).map_or("", class_of);
    let Some(figure) = &patch.figure else {
        return wrap(UNCOLOURED, [tag(&format!("small{tone}"), status)]);
    };
    let mut parts = vec![tag("b", &figure.text)];
    parts.extend(figure.lines_below.iter().map(|line| tag("small", line)));
    if patch.status != Status::Valid {
        parts.push(tag(&format!("em{tone}"), status));
    }
    if patch.status.is_trusted() {
        let shade = if figure.heat > LIGHT_TEXT_FROM {
            "dark"
        } else {
            "light"
        };
        wrap(
            &format!(r#"td class="{shade}" style="--heat:{:.2}""#, figure.heat),
            parts,
        )
    } else {
        wrap(UNCOLOURED, parts)
    }
}

fn of_chart(chart: &Chart) -> Option<String> {
    let mut legend = Vec::new();
    if chart.lines.len() > 1 {
        for (place, line) in chart.lines.iter().enumerate() {
            legend.push(tag(
                &format!(r#"span style="--line:{}""#, colour_name(place)),
                &line.name,
            ));
        }
    }
    for limit in &chart.limits {
        legend.push(tag(
            r#"span class="limit""#,
            &format!("SLO: {}", limit.name),
        ));
    }
    Some(wrap(
        "figure",
        [
            tag("figcaption", &chart.title),
            chart.svg()?,
            wrap(r#"div class="legend""#, legend),
        ],
    ))
}
