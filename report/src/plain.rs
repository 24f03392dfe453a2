//! A document for a terminal.

use comfy_table::{CellAlignment, Table};

use crate::document::{Block, lines};

/// Columns apart by spaces, and a rule under the head.
const STYLE: &str = "     -             ";

pub(crate) fn render(blocks: &[Block]) -> String {
    let line = |text: &str| lines(text).collect::<Vec<_>>().join(" ");
    let render = |block: &Block| match block {
        Block::Visual(_) => String::new(),
        Block::Title(text) => format!("{}\n{}", line(text), "=".repeat(line(text).chars().count())),
        Block::Heading(text) => format!("\n{}", line(text)),
        Block::Paragraph(text) => line(text),
        Block::Code(text) => lines(text)
            .map(|line| format!("  {line}"))
            .collect::<Vec<_>>()
            .join("\n"),
        Block::List(items) => items
            .iter()
            .map(|item| format!("  - {}", line(item)))
            .collect::<Vec<_>>()
            .join("\n"),
        Block::Facts(facts) => {
            let width = facts
                .iter()
                .map(|(name, _)| name.chars().count())
                .max()
                .unwrap_or(0)
                .min(40);
            facts
                .iter()
                .map(|(name, value)| format!("  {:width$}  {}", line(name), line(value)))
                .collect::<Vec<_>>()
                .join("\n")
        }
        Block::Table { head, rows, labels } => {
            let cells = |row: &Vec<String>| {
                row.iter()
                    .map(|cell| lines(cell).collect::<Vec<_>>().join("\n"))
                    .collect::<Vec<_>>()
            };
            let mut table = Table::new();
            table
                .load_preset(STYLE)
                .set_header(cells(head))
                .add_rows(rows.iter().map(cells));
            table
                .column_iter_mut()
                .skip(*labels)
                .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
            table
                .lines()
                .map(|line| format!(" {}", line.trim_end()))
                .collect::<Vec<_>>()
                .join("\n")
        }
    };
    blocks
        .iter()
        .map(render)
        .filter(|text| !text.is_empty())
        .map(|text| text + "\n")
        .collect()
}
