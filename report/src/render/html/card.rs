//! The top of a page as one picture to post: its title, facts, headline figures, verdict and grid.

use tokenswarm_common::result::Status;

use super::escape::escape;
use crate::document::picture::{Heat, Patch};
use crate::document::{Block, Tile, Tone, Visual, lines};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 40.0;
const INNER: f64 = WIDTH - 2.0 * MARGIN;
const GAP: f64 = 6.0;
/// A letter is about this share of its font's size wide.
const LETTER: f64 = 0.56;
const LEADING: f64 = 1.35;
const ROW_NAME_WIDTH: f64 = 90.0;
const PATCH_HEIGHT: f64 = 72.0;
const INK: &str = "#17202b";
const SOFT: &str = "#5b6675";
/// The colours of the slowest cell, of one between, and of the fastest.
const HEATS: [[f64; 3]; 3] = [
    [248.0, 245.0, 190.0],
    [70.0, 170.0, 160.0],
    [30.0, 60.0, 130.0],
];
/// From this heat on, white text stands out more than black.
pub(super) const LIGHT_TEXT_FROM: f64 = 0.68;

#[derive(Clone, Copy)]
struct Pen {
    size: f64,
    colour: &'static str,
    is_bold: bool,
    is_centred: bool,
}

const SMALL: Pen = Pen {
    size: 15.0,
    colour: SOFT,
    is_bold: false,
    is_centred: false,
};
const STRONG: Pen = Pen {
    size: 18.0,
    colour: INK,
    is_bold: true,
    is_centred: false,
};

#[derive(Default)]
struct Card {
    shapes: String,
    /// Of what has been drawn.
    bottom: f64,
}

/// It ends with the grid, or else with the answer.
pub(crate) fn card(blocks: &[Block]) -> String {
    let is_grid = |block: &Block| matches!(block, Block::Visual(Visual::Heat(_)));
    let answer = blocks
        .iter()
        .position(|block| matches!(block, Block::Answer(_)));
    let last = blocks.iter().position(is_grid).or(answer).unwrap_or(0);
    let mut card = Card {
        bottom: MARGIN,
        ..Card::default()
    };
    for block in blocks.iter().take(last + 1) {
        match block {
            Block::Title(text) => card.line(
                text,
                Pen {
                    size: 36.0,
                    ..STRONG
                },
            ),
            Block::Paragraph(text) => card.line(text, SMALL),
            Block::Facts(facts) => card.columns(facts, |(name, value)| {
                vec![
                    (name.clone(), SMALL),
                    (
                        value.clone(),
                        Pen {
                            size: 16.0,
                            ..STRONG
                        },
                    ),
                ]
            }),
            Block::Visual(Visual::Tiles(tiles)) => card.columns(
                tiles,
                |Tile {
                     figure,
                     unit,
                     caption,
                 }| {
                    vec![
                        (
                            format!("{figure} {unit}"),
                            Pen {
                                size: 26.0,
                                ..STRONG
                            },
                        ),
                        (caption.clone(), SMALL),
                    ]
                },
            ),
            Block::Answer(answer) => {
                if let Some((tone, verdict)) = &answer.verdict {
                    card.line(
                        verdict,
                        Pen {
                            colour: colour_of(*tone),
                            ..STRONG
                        },
                    );
                }
                answer.sentences.iter().for_each(|sentence| {
                    card.line(
                        sentence,
                        Pen {
                            colour: INK,
                            ..SMALL
                        },
                    )
                });
            }
            Block::Visual(Visual::Heat(heat)) => card.grid(heat),
            _ => {}
        }
    }
    card.line("Measured with tokenswarm", SMALL);
    let height = (card.bottom + MARGIN / 2.0).ceil();
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\">\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>{}</svg>\n",
        card.shapes
    )
}

fn colour_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "#12784a",
        Tone::Mind => "#936000",
        Tone::Bad => "#c22f2f",
    }
}

impl Card {
    /// In a box that begins at `left` and `top`. It gives the text's bottom.
    fn write(&mut self, text: &str, pen: Pen, [left, mut top]: [f64; 2], width: f64) -> f64 {
        let (x, anchor) = if pen.is_centred {
            (left + width / 2.0, "middle")
        } else {
            (left, "start")
        };
        let weight = if pen.is_bold { "bold" } else { "normal" };
        for line in textwrap::wrap(
            &Vec::from_iter(lines(text)).join("\n"),
            (width / LETTER / pen.size) as usize,
        ) {
            self.shapes += &format!(
                r#"<text x="{x:.0}" y="{:.0}" font-size="{}" font-weight="{weight}" text-anchor="{anchor}" fill="{}">{}</text>"#,
                top + pen.size,
                pen.size,
                pen.colour,
                escape(&line)
            );
            top += LEADING * pen.size;
        }
        top
    }

    fn line(&mut self, text: &str, pen: Pen) {
        self.bottom = self.write(text, pen, [MARGIN, self.bottom], INNER) + GAP;
    }

    fn columns<T>(&mut self, items: &[T], texts: impl Fn(&T) -> Vec<(String, Pen)>) {
        let (top, width) = (self.bottom + GAP, INNER / items.len().max(1) as f64);
        for (place, item) in items.iter().enumerate() {
            let left = MARGIN + place as f64 * width;
            let bottom = texts(item).iter().fold(top, |top, (text, pen)| {
                self.write(text, *pen, [left, top], width - 2.0 * GAP)
            });
            self.bottom = self.bottom.max(bottom + 2.0 * GAP);
        }
    }

    fn grid(&mut self, heat: &Heat) {
        let width = (INNER - ROW_NAME_WIDTH) / (heat.head.len() - 1) as f64;
        let left = |column: usize| MARGIN + ROW_NAME_WIDTH + column as f64 * width;
        let top = self.bottom;
        for (column, level) in heat.head[1..].iter().enumerate() {
            self.bottom = self.write(
                level,
                Pen {
                    is_centred: true,
                    ..STRONG
                },
                [left(column), top],
                width,
            );
        }
        for row in &heat.rows {
            self.write(
                &row.name,
                Pen {
                    size: 15.0,
                    ..STRONG
                },
                [MARGIN, self.bottom + PATCH_HEIGHT / 4.0],
                ROW_NAME_WIDTH,
            );
            for (column, patch) in row.patches.iter().enumerate() {
                if let Some(patch) = patch {
                    self.patch(patch, left(column), width - GAP);
                }
            }
            self.bottom += PATCH_HEIGHT + GAP;
        }
    }

    fn patch(&mut self, patch: &Patch, left: f64, width: f64) {
        let heat = patch
            .figure
            .as_ref()
            .filter(|_| patch.status.is_trusted())
            .map(|figure| figure.heat);
        let fill = heat.map_or("#f2f4f7".into(), |heat| {
            let (from, part) = if heat < 0.5 {
                (0, 2.0 * heat)
            } else {
                (1, 2.0 * heat - 1.0)
            };
            let [red, green, blue] = [0, 1, 2].map(|channel| {
                HEATS[from][channel] * (1.0 - part) + HEATS[from + 1][channel] * part
            });
            format!("rgb({red:.0},{green:.0},{blue:.0})")
        });
        self.shapes += &format!(
            r#"<rect x="{left:.0}" y="{:.0}" width="{width:.0}" height="{PATCH_HEIGHT}" rx="6" fill="{fill}"/>"#,
            self.bottom
        );
        let small = Pen {
            size: 12.0,
            colour: if heat > Some(LIGHT_TEXT_FROM) {
                "#fff"
            } else {
                INK
            },
            is_bold: false,
            is_centred: true,
        };
        let mut texts = Vec::new();
        if let Some(figure) = &patch.figure {
            texts.push((
                figure.text.as_str(),
                Pen {
                    size: 16.0,
                    is_bold: true,
                    ..small
                },
            ));
            texts.extend(figure.lines_below.iter().map(|line| (line.as_str(), small)));
        }
        texts.extend((patch.status != Status::Valid).then(|| (patch.status.words(), small)));
        let height: f64 = texts.iter().map(|(_, pen)| LEADING * pen.size).sum();
        let mut top = self.bottom + (PATCH_HEIGHT - height) / 2.0;
        for (text, pen) in texts {
            top = self.write(text, pen, [left, top], width);
        }
    }
}
