//! A result directory as lines of text, so that it can leave a pod through the log.
//!
//! The files' names and texts are one JSON object, gzipped, in base64, cut into numbered lines. The last line holds
//! the SHA-256 of the gzip data. Other lines may come between, and anything may come before the mark on a line.

use std::collections::BTreeMap;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::store::RESULT_LIMIT;

const MARK: &str = "tokenswarm-result-1 ";

/// A line of this many bytes' base64 is written in one piece, even to a pipe.
const LINE_BYTES: usize = 2400;

/// By their paths within the directory.
pub(crate) type Files = BTreeMap<String, String>;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(crate) fn pack(files: &Files) -> std::io::Result<Vec<String>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&serde_json::to_vec(files)?)?;
    let packed = encoder.finish()?;
    let pieces: Vec<_> = packed
        .chunks(LINE_BYTES)
        .map(|piece| BASE64_STANDARD.encode(piece))
        .chain([sha256(&packed)])
        .collect();
    Ok((1..)
        .zip(&pieces)
        .map(|(number, piece)| format!("{MARK}{number}/{} {piece}\n", pieces.len()))
        .collect())
}

/// The last bundle in a log. An earlier one would be of a run that has since gone on.
pub(crate) fn unpack(log: &str) -> Result<Files, String> {
    let numbered = log.lines().filter_map(|line| {
        let (place, piece) = line.split_once(MARK)?.1.split_once(' ')?;
        let (number, count) = place.split_once('/')?;
        Some((
            number.parse::<usize>().ok()?,
            count.parse::<usize>().ok()?,
            piece.trim(),
        ))
    });
    let mut lines: Vec<_> = numbered.collect();
    lines.drain(..lines.iter().rposition(|line| line.0 == 1).unwrap_or(0));
    let Some(((_, count, checksum), pieces)) = lines.split_last() else {
        return Err(
            "it holds no result. The run may not have ended, or lacked --log-result".into(),
        );
    };
    let remedy =
        "Fetch the whole log (kubectl logs --tail=-1); if it has rotated, the run needs a volume";
    if !lines.iter().map(|line| line.0).eq(1..=*count) {
        return Err(format!(
            "it is cut: it has {} of the result's {count} lines. {remedy}",
            lines.len()
        ));
    }
    let packed = pieces
        .iter()
        .map(|line| BASE64_STANDARD.decode(line.2))
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default()
        .concat();
    if sha256(&packed) != *checksum {
        return Err(format!(
            "the result in it is cut or damaged: its checksum differs. {remedy}"
        ));
    }
    let text = tokenswarm_common::text::read(Ok(GzDecoder::new(&packed[..])), RESULT_LIMIT)?;
    serde_json::from_str(&text).map_err(|error| format!("the result in it is damaged: {error}"))
}
