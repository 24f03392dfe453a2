//! What is wrong with a file.

use std::path::Path;

use tokenswarm_common::text::one_line;

use crate::record::Record;

const LONGEST_ERROR: usize = 1000;

pub(crate) struct Fault {
    pub(crate) line: Option<u64>,
    pub(crate) cause: String,
}

impl Fault {
    pub(crate) fn at(line: u64, cause: impl ToString) -> Self {
        Self {
            line: Some(line),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn in_file(self, path: &Path) -> String {
        let line = self
            .line
            .map_or(String::new(), |line| format!(", line {line}"));
        one_line(
            &format!("{}{line}: {}.", path.display(), self.cause),
            LONGEST_ERROR,
        )
    }

    /// Of the file as a whole.
    pub(crate) fn whole(cause: impl ToString) -> Self {
        Self {
            line: None,
            cause: cause.to_string(),
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::whole(error)
    }
}

/// Takes a file's rows, one by one.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Record) -> Result<(), Fault>;
