//! A document as GitHub-flavoured Markdown.

use crate::document::{Block, lines};

pub(crate) fn render(blocks: &[Block]) -> String {
    let line = |text: &str| escape(text, " ");
    let row = |cells: &[String]| {
        format!(
            "| {} |\n",
            cells
                .iter()
                .map(|cell| escape(cell, "<br>"))
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let render = |block: &Block| match block {
        Block::Visual(_) => String::new(),
        Block::Title(text) => format!("# {}\n", line(text)),
        Block::Heading(text) => format!("## {}\n", line(text)),
        Block::Paragraph(text) => format!("{}\n", line(text)),
        Block::List(items) => items
            .iter()
            .map(|item| format!("- {}\n", line(item)))
            .collect(),
        Block::Facts(facts) => facts
            .iter()
            .map(|(name, value)| format!("- **{}:** {}\n", line(name), line(value)))
            .collect(),
        Block::Code(text) => {
            let fence = "`".repeat(
                text.split(|c| c != '`')
                    .map(str::len)
                    .max()
                    .unwrap_or(0)
                    .max(2)
                    + 1,
            );
            format!(
                "{fence}\n{}{fence}\n",
                lines(text).map(|line| line + "\n").collect::<String>()
            )
        }
        Block::Table { head, rows, labels } => {
            let rule: String = (0..head.len())
                .map(|column| if column < *labels { "---|" } else { "--:|" })
                .collect();
            let head: Vec<_> = head.iter().map(|title| title.replace('\n', " ")).collect();
            format!(
                "{}|{rule}\n{}",
                row(&head),
                rows.iter().map(|cells| row(cells)).collect::<String>()
            )
        }
    };
    blocks
        .iter()
        .map(render)
        .filter(|text: &String| !text.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn escape(text: &str, line_break: &str) -> String {
    let escape = |line: String| {
        line.chars().fold(String::new(), |mut escaped, c| {
            match c {
                '<' => escaped.push_str("&lt;"),
                '&' => escaped.push_str("&amp;"),
                // In a pull request it would call on a user. A word joiner doesn't show.
                '@' => escaped.push_str("@&#8288;"),
                '\\' | '`' | '*' | '_' | '[' | ']' | '>' | '|' | '~' | '#' | '$' => {
                    escaped.extend(['\\', c])
                }
                _ => escaped.push(c),
            }
            escaped
        })
    };
    lines(text).map(escape).collect::<Vec<_>>().join(line_break)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::table;

    #[test]
    fn text_stays_text() {
        let blocks = [
            table(&["Name"], 1, [vec!["a|b <img> [x](y)\x1b".into()]]),
            Block::Code("x\n```\n# y".into()),
        ];
        assert_eq!(
            render(&blocks),
            "| Name |\n|---|\n| a\\|b &lt;img\\> \\[x\\](y) |\n\n````\nx\n```\n# y\n````\n"
        );
    }
}
