//! From a file's bytes to UTF-8 with LF line ends, whatever it was saved as.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use tokenswarm_common::text::{decode, peek};

/// The most that one row may hold: a prompt of about four million tokens.
pub(crate) const ROW_LIMIT: usize = 16 << 20;
/// A value takes some tens of bytes in memory, however short its text.
pub(crate) const MOST_VALUES_A_ROW: usize = 500_000;
const BUFFER_BYTES: usize = 64 << 10;
/// Enough of the text to tell its format.
const HEAD_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A frame, and the skippable one with which pzstd begins.
const ZSTD_MAGIC: [&[u8]; 2] = [b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"];
/// As `zstd --long=31` writes. The window takes no more memory than the text has bytes.
const ZSTD_WINDOW_LOG: u32 = 31;
const PARQUET_MAGIC: &[u8] = b"PAR1";
const MAGIC_BYTES: u64 = 4;
/// How zip and new workbooks, old workbooks, and Arrow's streams begin.
const UNREADABLE_MAGIC: [&[u8]; 3] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xff\xff\xff"];
/// How the files begin that a failed download leaves in a data set's place, in lower case.
const STAND_INS: [(&str, &str); 3] = [
    (
        "version https://git-lfs.github.com/spec/",
        "it is a Git LFS pointer, and not the data; fetch that with `git lfs pull`",
    ),
    (
        "/annex/objects/",
        "it is a git-annex pointer, and not the data; fetch that with `git annex get`",
    ),
    (
        "<!doctype html",
        "it is a web page, and not the data; download the raw file",
    ),
];

/// It can be opened more than once.
pub(crate) enum Source<'a> {
    File(&'a Path),
    /// With a name.
    #[cfg(any(test, fuzzing))]
    Bytes(&'a str, &'a [u8]),
}

pub(crate) type Text<'a> = BufReader<Lines<'a>>;

impl<'a> Source<'a> {
    /// In lower case, and before any `.gz` or `.zst`.
    pub(crate) fn extension(&self) -> String {
        let name = match self {
            Self::File(path) => path.to_string_lossy().to_lowercase(),
            #[cfg(any(test, fuzzing))]
            Self::Bytes(name, _) => name.to_lowercase(),
        };
        name.trim_end_matches(".gz")
            .trim_end_matches(".zst")
            .rsplit_once('.')
            .map_or("", |parts| parts.1)
            .into()
    }

    /// The file, if it is Parquet. That is read from its end, so it can't be compressed as a whole.
    pub(crate) fn parquet(&self) -> io::Result<Option<File>> {
        match self {
            Self::File(path) if path.is_file() => {
                let file = File::open(path)?;
                let (start, _) = peek(&file, MAGIC_BYTES)?;
                Ok((start == PARQUET_MAGIC).then_some(file))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn open(&self) -> io::Result<Text<'a>> {
        let raw: Box<dyn Read> = match self {
            Self::File(path) if !path.metadata()?.is_file() => {
                return Err(io::Error::other("it is a folder or a pipe; name a file"));
            }
            Self::File(path) => Box::new(File::open(path)?),
            #[cfg(any(test, fuzzing))]
            Self::Bytes(_, bytes) => Box::new(*bytes),
        };
        let (start, raw) = peek(raw, MAGIC_BYTES)?;
        let unzipped: Box<dyn Read> = if start.starts_with(&GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(raw))
        } else if ZSTD_MAGIC.contains(&start.as_slice()) {
            let mut decoder = zstd::Decoder::new(raw)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        } else {
            Box::new(raw)
        };
        let (start, bytes) = peek(unzipped, MAGIC_BYTES)?;
        if UNREADABLE_MAGIC.contains(&start.as_slice()) {
            return Err(io::Error::other(
                "it is a workbook, zip or Arrow; save it as CSV, JSONL or Parquet",
            ));
        }
        let lines = Lines {
            text: Box::new(decode(bytes)?),
            after_return: false,
            in_row: Rc::default(),
            row_limit: ROW_LIMIT,
        };
        Ok(BufReader::with_capacity(BUFFER_BYTES, lines))
    }

    pub(crate) fn head(&self) -> io::Result<String> {
        let mut head = Vec::new();
        self.open()?.take(HEAD_BYTES).read_to_end(&mut head)?;
        if head.contains(&0) {
            return Err(io::Error::other(
                "it isn't text; save it as CSV or JSONL, in UTF-8 or UTF-16",
            ));
        }
        let head = String::from_utf8_lossy(&head);
        let beginning = head.trim_start().to_lowercase();
        match STAND_INS
            .iter()
            .find(|(start, _)| beginning.starts_with(start))
        {
            Some((_, cause)) => Err(io::Error::other(*cause)),
            None => Ok(head.into()),
        }
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    std::str::from_utf8(bytes)
        .map_err(|_| "the text is neither UTF-8 nor UTF-16; save the file as UTF-8".into())
}

/// Turns every line end into LF, and fails on a row without end.
pub(crate) struct Lines<'a> {
    text: Box<dyn Read + 'a>,
    after_return: bool,
    /// Bytes read since the row began.
    pub(crate) in_row: Rc<Cell<usize>>,
    pub(crate) row_limit: usize,
}

impl Lines<'_> {
    pub(crate) fn begin_row(&self) {
        self.in_row.set(0);
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.in_row.get() > self.row_limit {
            return Err(io::Error::other(format!(
                "a row is over {} MiB; look for a quote or a bracket that isn't closed",
                self.row_limit >> 20
            )));
        }
        loop {
            let count = self.text.read(buffer)?;
            if !self.after_return && memchr::memchr(b'\r', &buffer[..count]).is_none() {
                self.in_row.update(|bytes| bytes + count);
                return Ok(count);
            }

            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                let ends_crlf = self.after_return && byte == b'\n';
                self.after_return = byte == b'\r';
                if !ends_crlf {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || count == 0 {
                self.in_row.update(|bytes| bytes + kept);
                return Ok(kept);
            }
        }
    }
}
