//! The kinds of media, and the columns that hold them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;
use strum::IntoEnumIterator;

/// After a kind's name, these say that the column tells where the media are.
const LOCATIONS: [&str; 5] = ["url", "path", "file", "filepath", "filename"];

/// What becomes of the columns that hold media.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Media {
    /// They are only counted.
    #[default]
    Unread,
    LeftOut,
    /// Their paths count from this folder.
    From(PathBuf),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Kind {
    Image,
    Audio,
    Video,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// Those among the parts of these messages.
    pub(crate) fn all_in(messages: &Value) -> BTreeSet<Self> {
        let messages = messages.as_array().into_iter().flatten();
        let parts = messages.filter_map(|message| message["content"].as_array());
        parts.flatten().filter_map(Self::of_part).collect()
    }

    /// None for text, and for a part that only marks a place.
    pub(crate) fn of_part(part: &Value) -> Option<Self> {
        let keys = ["image_url", "audio_url", "input_audio", "video_url"];
        let key = keys.into_iter().find(|key| !part[key].is_null())?;
        Self::iter().find(|kind| key.contains(kind.name()))
    }

    /// By a file's extension.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_lowercase().as_str() {
            "png" | "jpg" | "jpeg" | "webp" | "gif" | "bmp" => Some(Self::Image),
            "wav" | "mp3" | "flac" | "ogg" => Some(Self::Audio),
            "mp4" | "webm" | "mov" => Some(Self::Video),
            _ => None,
        }
    }

    pub(crate) fn of_data(url: &str) -> Option<Self> {
        let media_type = url.strip_prefix("data:")?.split_once('/')?.0;
        Self::iter().find(|kind| kind.name() == media_type)
    }
}

/// A column that holds media, by its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub(crate) kind: Kind,
    /// It may only tell where another column's media came from.
    pub(crate) is_location: bool,
}

impl Column {
    /// `image`, `videos`, `image2` or `audiopath`, in plain letters.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let names = Kind::iter()
            .map(|kind| (kind, kind.name()))
            .chain([(Kind::Image, "img")]);
        names.into_iter().find_map(|(kind, start)| {
            let rest = name.strip_prefix(start)?;
            let rest = rest.trim_matches(|c: char| c.is_ascii_digit() || c == 's');
            let is_location = LOCATIONS.contains(&rest);
            (is_location || rest.is_empty()).then_some(Self { kind, is_location })
        })
    }
}
