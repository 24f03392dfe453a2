//! A table within a width. Its longest entries are wrapped, and if that isn't enough it is cut into
//! parts.

use std::collections::BTreeSet;

use console::{Alignment, measure_text_width, pad_str};

use super::{INDENT, Screen};
use crate::document::{self, Entry};

/// Parts read better than a column that is wrapped to less than this.
const NARROWEST_WRAP: usize = 22;

#[derive(Clone, Copy)]
struct Column {
    place: usize,
    width: usize,
    alignment: Alignment,
}

pub(super) fn lines(
    screen: Screen,
    head: &[String],
    rows: &[Vec<Entry>],
    labels: usize,
) -> Vec<String> {
    let head = &Vec::from_iter(head.iter().map(Entry::from));
    let mut lines = Vec::new();
    for part in parts(
        columns(head, rows, labels),
        key_count(rows, labels),
        screen.width,
    ) {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.extend(row_lines(screen, &part, head));
        lines.push(format!(
            "{INDENT}{}",
            "-".repeat(width_of(&part) - INDENT.len())
        ));
        lines.extend(rows.iter().flat_map(|row| row_lines(screen, &part, row)));
    }
    lines
}

/// Each as wide as its widest entry, without the figures that no row has.
fn columns(head: &[Entry], rows: &[Vec<Entry>], labels: usize) -> Vec<Column> {
    let entries = |place: usize| rows.iter().filter_map(move |row| row.get(place));
    let column = |place: usize| {
        let all = entries(place)
            .chain([&head[place]])
            .flat_map(|entry| document::lines(entry.text()));
        Column {
            place,
            width: all.map(|line| measure_text_width(&line)).max().unwrap_or(0),
            alignment: if place < labels {
                Alignment::Left
            } else {
                Alignment::Right
            },
        }
    };
    (0..head.len())
        .filter(|place| *place < labels || entries(*place).any(|entry| *entry != Entry::Missing))
        .map(column)
        .collect()
}

/// How many columns it takes to tell the rows apart. Each part repeats them.
fn key_count(rows: &[Vec<Entry>], labels: usize) -> usize {
    let are_distinct = |count: &usize| {
        BTreeSet::from_iter(rows.iter().map(|row| row.get(..*count))).len() == rows.len()
    };
    (1..labels).find(are_distinct).unwrap_or(labels)
}

fn width_of(columns: &[Column]) -> usize {
    columns
        .iter()
        .map(|column| INDENT.len() + column.width)
        .sum()
}

fn narrowed(columns: &[Column], most: usize) -> Vec<Column> {
    columns
        .iter()
        .map(|column| Column {
            width: column.width.min(most),
            ..*column
        })
        .collect()
}

fn parts(columns: Vec<Column>, key_count: usize, width: usize) -> Vec<Vec<Column>> {
    let mut wrapped = (NARROWEST_WRAP..=width)
        .rev()
        .map(|most| narrowed(&columns, most));
    if let Some(whole) = wrapped.find(|columns| width_of(columns) <= width) {
        return vec![whole];
    }
    let share = (width / (key_count + 1)).saturating_sub(INDENT.len());
    let columns = narrowed(&columns, share.max(2));
    let (keys, others) = columns.split_at(key_count);
    let mut parts = Vec::new();
    let mut part = keys.to_vec();
    for column in others {
        if part.len() > keys.len() && width_of(&part) + width_of(&[*column]) > width {
            parts.push(std::mem::replace(&mut part, keys.to_vec()));
        }
        part.push(*column);
    }
    parts.push(part);
    parts
}

fn row_lines(screen: Screen, columns: &[Column], row: &[Entry]) -> Vec<String> {
    let entry = |column: &Column| {
        let inside = Screen {
            width: column.width,
            ..screen
        };
        let entry = row.get(column.place);
        let text = entry.map_or("", Entry::text);
        let mut lines =
            Vec::from_iter(document::lines(text).flat_map(|line| inside.flow(&line, "", "")));
        if let Some(last) = lines.last_mut() {
            *last = screen.toned(last, entry.and_then(Entry::tone));
        }
        lines
    };
    let entries: Vec<_> = columns.iter().map(entry).collect();
    let line = |depth: usize| {
        let mut line = String::new();
        for (column, entry) in columns.iter().zip(&entries) {
            let text = entry.get(depth).map_or("", String::as_str);
            line += INDENT;
            line += &pad_str(text, column.width, column.alignment, None);
        }
        line.trim_end().to_owned()
    };
    (0..entries.iter().map(Vec::len).max().unwrap_or(0))
        .map(line)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_table_is_cut_into_parts_that_keep_every_figure() {
        let screen = Screen {
            width: 30,
            ..Screen::PIPE
        };
        let head = ["Cell", "First", "Empty", "Second", "Third"].map(String::from);
        let rows = [document::row![
            "1K x 1",
            "1,234.5",
            Entry::Missing,
            "22,222",
            "333,333"
        ]];
        let expected = [
            "  Cell      First  Second",
            "  -----------------------",
            "  1K x 1  1,234.5  22,222",
            "",
            "  Cell      Third",
            "  ---------------",
            "  1K x 1  333,333",
        ];
        assert_eq!(lines(screen, &head, &rows, 1), expected);
    }
}
