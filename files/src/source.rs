//! From a file's bytes to UTF-8 with LF line ends, whatever it was saved as.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The most that one row may hold: a prompt of about four million tokens.
const ROW_LIMIT: usize = 16 << 20;

/// It can be opened more than once.
pub(crate) enum Source<'a> {
    File(&'a Path),
    /// With a name.
    #[cfg(any(test, fuzzing))]
    Bytes(&'a str, &'a [u8]),
}

pub(crate) type Text<'a> = BufReader<Lines<'a>>;

impl<'a> Source<'a> {
    /// In lower case, and before any `.gz`.
    pub(crate) fn extension(&self) -> String {
        let name = match self {
            Self::File(path) => path.to_string_lossy().to_lowercase(),
            #[cfg(any(test, fuzzing))]
            Self::Bytes(name, _) => name.to_lowercase(),
        };
        name.trim_end_matches(".gz")
            .rsplit_once('.')
            .map_or("", |parts| parts.1)
            .into()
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
        let (mut start, mut bytes) = peek(raw)?;
        if start.starts_with(&[0x1f, 0x8b]) {
            (start, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        let unmarked = match start[..] {
            [b'P', b'K', 3, 4]
            | [b'P', b'A', b'R', b'1']
            | [0xd0, 0xcf, 0x11, 0xe0]
            | [0x28, 0xb5, 0x2f, 0xfd] => {
                return Err(io::Error::other(
                    "it is a workbook, Parquet, zip or zstd; save it as CSV or JSONL, plain or gzipped",
                ));
            }
            [1..=127, 0, ..] => Some(UTF_16LE),
            [0, 1..=127, ..] => Some(UTF_16BE),
            _ => None,
        };
        let text = DecodeReaderBytesBuilder::new()
            .encoding(unmarked)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        Ok(BufReader::with_capacity(
            64 << 10,
            Lines {
                text: Box::new(text),
                after_return: false,
                in_row: Rc::default(),
            },
        ))
    }

    /// Enough of the text to tell its format.
    pub(crate) fn head(&self) -> io::Result<String> {
        let mut head = Vec::new();
        self.open()?.take(64 << 10).read_to_end(&mut head)?;
        if head.contains(&0) {
            return Err(io::Error::other(
                "it isn't text; save it as CSV or JSONL, in UTF-8 or UTF-16",
            ));
        }
        Ok(String::from_utf8_lossy(&head).into())
    }
}

fn peek<'a>(mut bytes: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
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
}

impl Lines<'_> {
    pub(crate) fn begin_row(&self) {
        self.in_row.set(0);
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.in_row.get() > ROW_LIMIT {
            return Err(io::Error::other(
                "a row is over 16 MiB; look for a quote or a bracket that isn't closed",
            ));
        }
        loop {
            let (count, mut kept) = (self.text.read(buffer)?, 0);
            for index in 0..count {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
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
