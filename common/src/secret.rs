//! Text that must never be logged or stored.

use std::fmt;

use crate::redact;

/// It can't be serialized, and prints as `<redacted>`.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(redact::MARK)
    }
}

impl Secret {
    /// The most bytes of a file that holds a key.
    pub const FILE_LIMIT: u64 = 1 << 20;

    /// Without the blanks around it.
    pub fn api_key(text: &str) -> Result<Self, &'static str> {
        match text.trim() {
            "" => Err("the API key is empty. Give one, or leave the flag out."),
            key if key.contains(char::is_control) => {
                Err("the API key has more than one line. Give the key alone.")
            }
            key => Ok(Self::new(key)),
        }
    }

    /// What a key's file holds by now, since a cloud's token lasts about an hour. A pipe can't be
    /// read again.
    pub fn renewed_from(path: &std::path::Path) -> Option<Self> {
        let file = path.is_file().then(|| std::fs::File::open(path))?;
        Self::api_key(&crate::text::read(file, Self::FILE_LIMIT).ok()?).ok()
    }
}
