//! A report's content, apart from its format. All text in it is plain, and each format escapes it.

use tokenswarm_common::result::{Run, Statistic, Summary};
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::figure;

use crate::picture::{Chart, Heat};

/// What only a page can show. The other styles leave it out.
pub(crate) enum Visual {
    Tiles(Vec<Tile>),

    Heat(Heat),
    Charts(Vec<Chart>),
    /// Shut until it is clicked.
    Fold(String, Vec<Block>),
}

/// A headline figure.
pub(crate) struct Tile {
    pub(crate) figure: String,
    pub(crate) unit: String,
    pub(crate) caption: String,
}

impl Tile {
    pub(crate) fn new(figure: String, unit: &str, caption: impl Into<String>) -> Self {
        Self {
            figure,
            unit: unit.into(),
            caption: caption.into(),
        }
    }
}

/// How a verdict is coloured.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Good,
    Mind,
    Bad,
}

impl Tone {
    /// Of a word in a table. None unless it is a verdict.
    pub(crate) fn of_word(word: &str) -> Option<Self> {
        match word.to_lowercase().as_str() {
            "valid" | "met" | "better" => Some(Self::Good),
            "saturated" | "inconclusive" | "undecided" => Some(Self::Mind),
            "failed" | "suspect" | "client-limited" | "missed" | "worse" | "missing"
            | "untrusted" => Some(Self::Bad),
            _ => None,
        }
    }

    pub(crate) fn good_if(is_good: bool) -> Self {
        if is_good { Self::Good } else { Self::Bad }
    }
}

/// What a reader came for. A page begins with it, and a terminal ends with it.
pub(crate) struct Answer {
    pub(crate) sentences: Vec<String>,
    pub(crate) verdict: Option<(Tone, String)>,
    /// What a command is for, and the command.
    pub(crate) next: Option<(String, String)>,
}

impl Answer {
    pub(crate) fn of(sentences: Vec<String>) -> Self {
        Self {
            sentences,
            verdict: None,
            next: None,
        }
    }

    pub(crate) fn judged(self, tone: Tone, verdict: impl Into<String>) -> Self {
        Self {
            verdict: Some((tone, verdict.into())),
            ..self
        }
    }

    pub(crate) fn then(self, purpose: &str, command: Option<String>) -> Self {
        Self {
            next: command.map(|command| (purpose.into(), command)),
            ..self
        }
    }
}

impl From<Answer> for Block {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer)
    }
}

pub(crate) enum Block {
    Answer(Answer),
    Visual(Visual),
    Title(String),
    Heading(String),
    Paragraph(String),
    Facts(Vec<(String, String)>),
    Code(String),

    List(Vec<String>),
    /// The first `labels` columns are words, and the rest figures. A line end in a cell is a line
    /// break.
    Table {
        head: Vec<String>,
        rows: Vec<Vec<String>>,
        labels: usize,
    },
}

impl Block {
    /// A table without the figures that no row has. Any other block stays as it is.
    pub(crate) fn without_empty_columns(self) -> Self {
        self.keep_columns(|place, _, rows, labels| {
            place < labels
                || rows
                    .iter()
                    .any(|row| row.get(place).is_some_and(|entry| entry != MISSING))
        })
    }

    /// Likewise, without those of these headings.
    pub(crate) fn without(self, headings: &[&str]) -> Self {
        self.keep_columns(|_, heading, _, _| !headings.contains(&heading))
    }

    /// `keeps` is given a column's place and heading, the rows, and the number of labels.
    fn keep_columns(self, keeps: impl Fn(usize, &str, &[Vec<String>], usize) -> bool) -> Self {
        let Self::Table { head, rows, labels } = self else {
            return self;
        };
        let is_kept = |place: usize| keeps(place, &head[place], &rows, labels);
        let kept = |row: &Vec<String>| {
            row.iter()
                .enumerate()
                .filter(|(place, _)| is_kept(*place))
                .map(|(_, entry)| entry.clone())
                .collect()
        };
        Self::Table {
            head: kept(&head),
            rows: rows.iter().map(kept).collect(),
            labels: (0..labels).filter(|place| is_kept(*place)).count(),
        }
    }
}

/// What stands for a value that wasn't measured.
pub(crate) const MISSING: &str = "-";
/// And for one that the cell can't tell.
pub(crate) const WITHHELD: &str = "*";

/// Users' and servers' text is cut at this many characters.
pub(crate) const LONGEST_LINE: usize = 10_000;

pub(crate) fn paragraph(text: impl Into<String>) -> Block {
    Block::Paragraph(text.into())
}

pub(crate) fn charts(charts: impl IntoIterator<Item = Chart>) -> Block {
    Block::Visual(Visual::Charts(charts.into_iter().collect()))
}

pub(crate) fn table(
    head: &[&str],
    labels: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Block {
    Block::Table {
        head: head.iter().map(|title| (*title).to_owned()).collect(),
        rows: rows.into_iter().collect(),
        labels,
    }
}

/// A heading and its blocks; nothing if the last of them is empty.
pub(crate) fn section(
    heading: impl Into<String>,
    blocks: impl IntoIterator<Item = Block>,
) -> Vec<Block> {
    let blocks: Vec<_> = [Block::Heading(heading.into())]
        .into_iter()
        .chain(blocks)
        .collect();
    match blocks.last() {
        Some(Block::Table { rows, .. }) if rows.is_empty() => Vec::new(),
        Some(Block::Facts(facts)) if facts.is_empty() => Vec::new(),
        Some(Block::List(items)) if items.is_empty() => Vec::new(),
        Some(Block::Visual(Visual::Charts(charts))) if charts.is_empty() => Vec::new(),
        Some(Block::Heading(_)) => Vec::new(),
        _ => blocks,
    }
}

pub(crate) fn shown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| MISSING.into(), show)
}

pub(crate) fn number(value: Option<f64>) -> String {
    shown(value, figure)
}

pub(crate) fn millis(value: Option<f64>) -> String {
    shown(value, |value| format!("{} ms", figure(value)))
}

/// Of one of a cell's times, with its unit.
pub(crate) fn median(times: Option<&Summary>) -> String {
    shown(times, |times| {
        times
            .p50
            .map_or(WITHHELD.into(), |median| millis(Some(median)))
    })
}

/// One statistic of one of a cell's times.
pub(crate) fn tail(times: Option<&Summary>, statistic: Statistic) -> String {
    shown(times, |times| {
        times.get(statistic).map_or(WITHHELD.into(), figure)
    })
}

pub(crate) const WITHHELD_LEGEND: &str = "A * stands for a figure that is withheld.";

/// With a capital first letter.
pub(crate) fn capital(text: &str) -> String {
    let mut letters = text.chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .collect()
}

/// Each line as it can safely be shown.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| one_line(line, LONGEST_LINE))
}

/// For the end of a heading.
pub(crate) fn simulated_mark(run: &Run) -> &'static str {
    if run.target.simulated {
        " (simulated)"
    } else {
        ""
    }
}
