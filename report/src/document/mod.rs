//! A report's content, apart from its format. All text in it is plain, and each format escapes it.

mod entry;
pub(crate) mod picture;
pub(crate) mod sparkline;

pub(crate) use entry::{
    Entry, Tone, WITHHELD_LEGEND, capital, length, median, millis, number, row, shown, status, tail,
};
use picture::{Chart, Heat, Shift};
use tokenswarm_common::result::Run;
use tokenswarm_common::text::one_line;

/// What only a page can show. The other styles leave it out.
pub(crate) enum Visual {
    Tiles(Vec<Tile>),
    Heat(Heat),
    Shifts(Vec<Shift>),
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
    /// The first `labels` columns are words, and the rest figures.
    Table {
        head: Vec<String>,
        rows: Vec<Vec<Entry>>,
        labels: usize,
    },
}

impl Block {
    /// A table without the figures that no row has. Any other block stays as it is.
    pub(crate) fn without_empty_columns(self) -> Self {
        let Self::Table { head, rows, labels } = self else {
            return self;
        };
        let is_kept = |place: &usize| {
            *place < labels
                || rows.iter().any(|row| {
                    row.get(*place)
                        .is_some_and(|entry| *entry != Entry::Missing)
                })
        };
        let kept: Vec<_> = (0..head.len()).filter(is_kept).collect();
        let of_row = |row: &Vec<Entry>| {
            kept.iter()
                .filter_map(|place| row.get(*place).cloned())
                .collect()
        };
        Self::Table {
            head: kept.iter().map(|place| head[*place].clone()).collect(),
            rows: rows.iter().map(of_row).collect(),
            labels,
        }
    }
}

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
    rows: impl IntoIterator<Item = Vec<Entry>>,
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

/// Each section, shut until it is clicked.
pub(crate) fn folded(sections: Vec<Block>) -> Vec<Block> {
    let mut folds = Vec::new();
    for block in sections {
        match (block, folds.last_mut()) {
            (Block::Heading(title), _) => {
                folds.push(Block::Visual(Visual::Fold(title, Vec::new())))
            }
            (block, Some(Block::Visual(Visual::Fold(_, blocks)))) => blocks.push(block),
            (block, _) => folds.push(block),
        }
    }
    folds
}

/// A heading, whether it is wanted, and the entry of a row.
pub(crate) type Column<'a, T> = (&'a str, bool, &'a dyn Fn(&T) -> Entry);

/// A table of the columns that are wanted. `labels` counts all that are words.
pub(crate) fn table_of<T>(
    columns: &[Column<T>],
    labels: usize,
    rows: impl IntoIterator<Item = T>,
) -> Block {
    let wanted = || columns.iter().filter(|(_, is_wanted, _)| *is_wanted);
    let head: Vec<_> = wanted().map(|(heading, ..)| *heading).collect();
    let labels = columns[..labels]
        .iter()
        .filter(|(_, is_wanted, _)| *is_wanted)
        .count();
    let rows = rows
        .into_iter()
        .map(|row| wanted().map(|(.., entry)| entry(&row)).collect());
    table(&head, labels, rows)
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
