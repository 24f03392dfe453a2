//! The user's own text, from a file or a folder.

use std::collections::{BinaryHeap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tokenswarm_common::seed::mix;
use tokenswarm_common::text;

/// Of all its text files together.
const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 1_000_000;
/// The text is sampled in spans of this size. So many hold the longest prompt of any model.
const SPAN_BYTES: usize = 8 << 10;
const MOST_SAMPLED_BYTES: usize = 32 << 20;
/// A file is binary if it has a zero among its first so many bytes.
const TELLING_BYTES: u64 = 8 << 10;

#[derive(Debug)]
pub struct Corpus {
    /// Spans from all over the text, in an order that depends only on that. It has no control characters but line
    /// ends and tabs.
    pub sample: String,
    pub bytes: u64,
    pub checksum: u32,
}

impl Corpus {
    /// A folder's hidden, ignored and binary files are left out, and so are copies.
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::of_files(path).map_err(|cause| format!("--text {}: {cause}.", path.display()))
    }

    fn of_files(path: &Path) -> Result<Self, String> {
        let mut spans = BinaryHeap::new();
        let mut seen = HashSet::new();
        let (mut bytes, mut sampled) = (0, 0);
        let mut checksum = flate2::Crc::new();
        for file in text_files(path)? {
            let text = match text::read(File::open(&file), MOST_BYTES) {
                Ok(text) => text,
                Err(_) if path.is_dir() => continue,
                Err(cause) => return Err(cause),
            };
            checksum.update(text.as_bytes());
            bytes += text.len() as u64;
            let mut rest = text.trim();
            while !rest.is_empty() {
                let most = rest.floor_char_boundary(SPAN_BYTES);
                let end = rest[..most]
                    .rfind(['\n', ' '])
                    .filter(|end| *end > 0 && most < rest.len());
                let span;
                (span, rest) = rest.split_at(end.unwrap_or(most));
                if !seen.insert(fingerprint(span)) {
                    continue;
                }
                let rank = mix(&[seen.len() as u64]);
                if sampled < MOST_SAMPLED_BYTES
                    || spans.peek().is_some_and(|(last, _)| rank < *last)
                {
                    sampled += span.len();
                    spans.push((rank, span.to_owned()));
                }
                while sampled > MOST_SAMPLED_BYTES + SPAN_BYTES
                    && let Some((_, dropped)) = spans.pop()
                {
                    sampled -= dropped.len();
                }
            }
        }
        let mut sample = String::with_capacity(sampled + spans.len());
        for (_, span) in spans.into_sorted_vec() {
            sample.extend(span.split(|c: char| c.is_control() && c != '\n' && c != '\t'));
            sample.push('\n');
        }
        if sample.trim().is_empty() {
            return Err("it holds no text. Hidden and ignored files are left out, and so are those that aren't UTF-8 or UTF-16".into());
        }
        Ok(Self {
            sample,
            bytes,
            checksum: checksum.sum(),
        })
    }
}

fn fingerprint(span: &str) -> (u32, usize) {
    let mut checksum = flate2::Crc::new();
    checksum.update(span.as_bytes());
    (checksum.sum(), span.len())
}

/// An ignore file's `!` would let a hidden file in. A run's results land in the working directory, which may be the text's.
fn is_hidden_or_ours(entry: &ignore::DirEntry) -> bool {
    let has = |name| entry.path().join(name).exists();
    entry.file_name().as_encoded_bytes().starts_with(b".")
        || entry.file_type().is_some_and(|kind| kind.is_dir())
            && (has("result.json") && has("settings.toml") || has("sweep.json"))
}

/// By their names.
fn text_files(path: &Path) -> Result<Vec<PathBuf>, String> {
    path.metadata().map_err(|error| error.to_string())?;
    let walk = ignore::WalkBuilder::new(path)
        .require_git(false)
        .git_global(false)
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden_or_ours(entry))
        .sort_by_file_name(Ord::cmp)
        .build();
    let mut files = Vec::new();
    let mut bytes = 0;
    for (seen, entry) in walk.enumerate() {
        let entry = entry.map_err(|error| error.to_string())?;
        let is_a_file = if entry.depth() == 0 {
            path.is_file()
        } else {
            entry.file_type().is_some_and(|kind| kind.is_file())
        };
        if is_a_file
            && is_text(entry.path())
                .map_err(|error| format!("{}: {error}", entry.path().display()))?
        {
            bytes += entry.path().metadata().map_or(0, |file| file.len());
            files.push(entry.into_path());
        }
        if bytes > MOST_BYTES || seen > MOST_FILES {
            return Err(
                "it has over 1 GiB of text, or over a million files. Give a part of it".into(),
            );
        }
    }
    Ok(files)
}

fn is_text(path: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    text::decode(File::open(path)?)?
        .take(TELLING_BYTES)
        .read_to_end(&mut start)?;
    Ok(!start.contains(&0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_repository_leaves_out_copies_and_what_the_whole_ignores() {
        let repository = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(repository.path().join("src/run")).unwrap();
        for (name, text) in [
            ("src/run/result.json", "{}"),
            ("src/run/settings.toml", "seed = 1"),
            (".gitignore", "secrets.yaml"),
            ("src/secrets.yaml", "password"),
            ("src/main.py", "print(1)"),
            ("src/copy.py", "print(1)"),
        ] {
            std::fs::write(repository.path().join(name), text).unwrap();
        }
        let corpus = Corpus::read(&repository.path().join("src")).unwrap();
        assert_eq!(corpus.sample, "print(1)\n");
    }

    #[test]
    fn a_folder_gives_its_text_files_however_they_were_saved() {
        let read = |text: &[u8]| {
            let folder = tempfile::tempdir().unwrap();
            let files: [(&str, &[u8]); _] = [
                ("a.txt", text),
                (".env", b"KEY=secret"),
                (".gitignore", b"*.log\n!.env"),
                ("run.log", b"ignored"),
                ("weights.bin", b"\x01\x02\x00\x00binary"),
            ];
            for (name, bytes) in files {
                std::fs::write(folder.path().join(name), bytes).unwrap();
            }
            let corpus = Corpus::read(folder.path()).unwrap();
            (corpus.sample, corpus.checksum)
        };
        let plain = read("one é\ntwo".as_bytes());
        assert_eq!(plain.0, "one é\ntwo\n");
        let wide = Vec::from_iter(
            "\u{feff}one é\r\ntwo"
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        );
        assert_eq!(read(&wide), plain);
    }
}
