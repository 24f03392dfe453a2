//! A document for a terminal.

use comfy_table::{CellAlignment, Table};

use crate::document::{Block, lines};

/// Columns apart by spaces, and a rule under the head.
const STYLE: &str = "     -             ";
/// One long name doesn't push all the values of a list to the right.
const WIDEST_NAME: usize = 40;

pub(crate) fn render(blocks: &[Block]) -> String {
    let mut page = String::new();
    for block in blocks {
        let text = lines_of(block).join("\n");
        if !text.is_empty() {
            page += &text;
            page.push('\n');
        }
    }
    page
}

fn lines_of(block: &Block) -> Vec<String> {
    match block {
        Block::Visual(_) => Vec::new(),
        Block::Title(text) => vec![joined(text), "=".repeat(joined(text).chars().count())],
        Block::Heading(text) => vec![String::new(), joined(text)],
        Block::Paragraph(text) => vec![joined(text)],
        Block::Code(text) => lines(text).map(|line| format!("  {line}")).collect(),
        Block::List(items) => items
            .iter()
            .map(|item| format!("  - {}", joined(item)))
            .collect(),
        Block::Facts(facts) => aligned(facts),
        Block::Table { head, rows, labels } => table(head, rows, *labels),
    }
}

fn joined(text: &str) -> String {
    lines(text).collect::<Vec<_>>().join(" ")
}

fn aligned(facts: &[(String, String)]) -> Vec<String> {
    let widest = facts.iter().map(|(name, _)| name.chars().count()).max();
    let width = widest.unwrap_or(0).min(WIDEST_NAME);
    facts
        .iter()
        .map(|(name, value)| format!("  {:width$}  {}", joined(name), joined(value)))
        .collect()
}

fn table(head: &[String], rows: &[Vec<String>], labels: usize) -> Vec<String> {
    let safe = |row: &[String]| -> Vec<String> {
        row.iter()
            .map(|entry| lines(entry).collect::<Vec<_>>().join("\n"))
            .collect()
    };
    let mut table = Table::new();
    table.load_preset(STYLE).set_header(safe(head));
    table.add_rows(rows.iter().map(|row| safe(row)));
    for column in table.column_iter_mut().skip(labels) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
        .lines()
        .map(|line| format!(" {}", line.trim_end()))
        .collect()
}
