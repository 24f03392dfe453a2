//! A result directory as lines of text, so that it can leave a pod through the log.
//!
//! The files' names and texts are one JSON object, gzipped, in base64, cut into numbered lines. The
//! last line holds the SHA-256 of the gzip data. Other lines may come between, and anything may
//! come before the mark on a line.

use std::collections::BTreeMap;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tokenswarm_common::text;

use super::layout::RESULT_LIMIT;
use crate::checksum::sha256;

const MARK: &str = "tokenswarm-result-1 ";
/// A line of this many bytes' base64 is written in one piece, even to a pipe.
const LINE_BYTES: usize = 2400;
const REMEDY: &str =
    "Fetch the whole log (kubectl logs --tail=-1); if it has rotated, the run needs a volume";

/// By their paths within the directory.
pub(super) type Files = BTreeMap<String, String>;

pub(super) fn pack(files: &Files) -> std::io::Result<Vec<String>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&serde_json::to_vec(files)?)?;
    let packed = encoder.finish()?;
    let mut pieces: Vec<_> = packed
        .chunks(LINE_BYTES)
        .map(|piece| BASE64_STANDARD.encode(piece))
        .collect();
    pieces.push(sha256(&packed));
    let count = pieces.len();
    Ok((1..)
        .zip(pieces)
        .map(|(number, piece)| format!("{MARK}{number}/{count} {piece}\n"))
        .collect())
}

struct Line<'a> {
    /// From 1.
    number: usize,
    count: usize,
    piece: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (_, marked) = line.split_once(MARK)?;
        let (place, piece) = marked.split_once(' ')?;
        let (number, count) = place.split_once('/')?;
        Some(Self {
            number: number.parse().ok()?,
            count: count.parse().ok()?,
            piece: piece.trim(),
        })
    }
}

/// The last bundle in a log. An earlier one would be of a run that has since gone on.
pub(super) fn unpack(log: &str) -> Result<Files, String> {
    let all: Vec<_> = log.lines().filter_map(Line::parse).collect();
    let last_start = all.iter().rposition(|line| line.number == 1).unwrap_or(0);
    let lines = &all[last_start..];
    let Some((checksum, data)) = lines.split_last() else {
        return Err(
            "it holds no result. The run may not have ended, or lacked --log-result".into(),
        );
    };
    if !lines.iter().map(|line| line.number).eq(1..=checksum.count) {
        return Err(format!(
            "it is cut: it has {} of the result's {} lines. {REMEDY}",
            lines.len(),
            checksum.count
        ));
    }

    let pieces: Result<Vec<_>, _> = data
        .iter()
        .map(|line| BASE64_STANDARD.decode(line.piece))
        .collect();
    let packed = pieces.unwrap_or_default().concat();
    if sha256(&packed) != checksum.piece {
        return Err(format!(
            "the result in it is cut or damaged: its checksum differs. {REMEDY}"
        ));
    }
    let json = text::read(Ok(GzDecoder::new(&packed[..])), RESULT_LIMIT)?;
    serde_json::from_str(&json).map_err(|error| format!("the result in it is damaged: {error}"))
}
