//! The images, recordings and clips that a row has beside its text, as in LLaVA's files and the
//! Hugging Face hub's.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;
use tokenswarm_common::api::Api;

use super::{Row, messages_of};
use crate::column::Options;
use crate::media::{Column, Kind, Media};
use crate::source::ROW_LIMIT;

const REMEDY: &str = "--images 0 sends the text alone";

const FILES: [&str; 6] = [
    "filename",
    "filenames",
    "file",
    "filepath",
    "path",
    "picture",
];

/// None unless the bytes are an image, a recording or a clip.
pub(crate) fn data_url(bytes: &[u8]) -> Option<String> {
    let start = format!("data:{};base64,", infer::get(bytes)?.mime_type());
    Kind::of_data(&start).map(|_| start + &BASE64_STANDARD.encode(bytes))
}

pub(super) fn require_api<'a>(
    kinds: impl IntoIterator<Item = &'a Kind>,
    column: &str,
    options: &Options,
) -> Result<(), String> {
    let is_refused = |kind: &&Kind| {
        options
            .api
            .is_some_and(|api| api != Api::Chat && (**kind != Kind::Image || !api.takes_messages()))
    };
    match kinds.into_iter().find(is_refused) {
        Some(kind) => Err(format!(
            "the {} in its {column} needs --endpoint chat",
            kind.name()
        )),
        None => Ok(()),
    }
}

impl Row<'_> {
    /// Adds them to the user's first message, and gives their kinds.
    pub(super) fn attach_media(
        &self,
        fields: &mut Map<String, Value>,
    ) -> Result<Vec<Kind>, String> {
        let columns = self.media_columns();
        for (place, _) in &columns {
            self.is_used[*place].set(true);
        }
        let kinds = columns.iter().map(|(_, kind)| *kind).collect();
        let folder = match &self.options.media {
            Media::Unread => return Ok(kinds),
            Media::LeftOut => return Ok(Vec::new()),
            Media::From(folder) => folder,
        };

        let mut parts = Vec::new();
        let mut bytes = 0;
        for (place, kind) in columns {
            let name = self.name(place);
            require_api([&kind], name, self.options)
                .map_err(|cause| format!("{cause}. {REMEDY}"))?;
            for item in items(&self.values[place]) {
                let url = url(&item, folder)
                    .map_err(|cause| format!("its {name} can't be sent: {cause}. {REMEDY}"))?;
                bytes += url.len();
                if bytes > ROW_LIMIT {
                    return Err(format!("its {name} is over 16 MiB in base64. {REMEDY}"));
                }
                parts.push(chat_part(kind, url));
            }
        }
        if !parts.is_empty() {
            attach(fields, parts);
        }
        Ok(kinds)
    }

    /// Transformers' and Qwen's parts, such as `{"type": "image", "image": "a.png"}`, become chat's.
    pub(super) fn rewrite_parts(&self, turns: &mut [Value]) -> Result<(), String> {
        let contents = turns
            .iter_mut()
            .filter_map(|turn| turn.get_mut("content")?.as_array_mut());
        for part in contents.flatten() {
            let Some(kind) = Kind::iter().find(|kind| part["type"] == kind.name()) else {
                continue;
            };
            let Some(named) = location(&part[kind.name()]).or(location(part)) else {
                continue;
            };
            let url = match &self.options.media {
                Media::From(folder) => url(&named.into(), folder).map_err(|cause| {
                    format!("its {} can't be sent: {cause}. {REMEDY}", kind.name())
                })?,
                Media::Unread => String::new(),
                Media::LeftOut => {
                    *part = json!({"type": "text", "text": ""});
                    continue;
                }
            };
            *part = chat_part(kind, url);
        }
        Ok(())
    }

    /// By their names, or by what they hold.
    fn media_columns(&self) -> Vec<(usize, Kind)> {
        let column = |place: usize| {
            let value = &self.values[place];
            let first = value.get(0).unwrap_or(value);
            let holds = location(first).and_then(Kind::of_data).map(|kind| Column {
                kind,
                is_location: false,
            });
            let column = self.columns.media[place]
                .filter(|named| holds.is_none() || !named.is_location)
                .or(holds)
                .or_else(|| {
                    // As in the Hugging Face hub's folders of media.
                    let is_a_path = FILES.contains(&self.columns.names[place].as_str());
                    let kind = Kind::of_path(location(first).filter(|_| is_a_path)?)?;
                    Some(Column {
                        kind,
                        is_location: true,
                    })
                })?;
            (!self.is_used[place].get() && !items(value).is_empty()).then_some((place, column))
        };
        let all: Vec<_> = (0..self.values.len()).filter_map(column).collect();
        let is_held = |kind| {
            all.iter()
                .any(|(_, other)| other.kind == kind && !other.is_location)
        };
        all.iter()
            .filter(|(_, column)| !column.is_location || !is_held(column.kind))
            .map(|(place, column)| (*place, column.kind))
            .collect()
    }
}

fn chat_part(kind: Kind, url: String) -> Value {
    let key = format!("{}_url", kind.name());
    json!({"type": key, &key: {"url": url}})
}

/// One or a list, which a table holds as JSON. Those that are empty are left out.
fn items(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(list) => list.iter().flat_map(items).collect(),
        Value::String(text) if let Ok(list @ Value::Array(_)) = serde_json::from_str(text) => {
            items(&list)
        }
        Value::Object(fields) if fields.values().all(Value::is_null) => Vec::new(),
        Value::Null | Value::Bool(false) => Vec::new(),
        _ if location(value) == Some("") => Vec::new(),
        _ => vec![value.clone()],
    }
}

/// A URL, a path or base64.
fn location(item: &Value) -> Option<&str> {
    let url = &item["image_url"];
    let places = [
        item,
        &item["bytes"],
        &item["url"],
        &item["path"],
        url,
        &url["url"],
    ];
    places.into_iter().find_map(Value::as_str).map(str::trim)
}

fn url(item: &Value, folder: &Path) -> Result<String, String> {
    let named = location(item).ok_or(
        "it is not a path, a URL, base64 or an object with \"path\", \"url\" or \"bytes\"",
    )?;
    if ["data:", "http://", "https://"]
        .iter()
        .any(|start| named.starts_with(start))
    {
        return Ok(named.into());
    }
    if let Some(url) = BASE64_STANDARD
        .decode(named)
        .ok()
        .as_deref()
        .and_then(data_url)
    {
        return Ok(url);
    }
    let path = folder.join(named);
    of_file(&path).map_err(|cause| format!("{:.200}: {cause}", path.display().to_string()))
}

fn of_file(path: &Path) -> Result<String, String> {
    let file = fs::metadata(path).map_err(|error| error.to_string())?;
    if !file.is_file() || file.len() > ROW_LIMIT as u64 {
        return Err("it is not a file of at most 16 MiB".into());
    }
    data_url(&fs::read(path).map_err(|error| error.to_string())?)
        .ok_or("it is no image, recording or clip of a known kind".into())
}

/// What marks their places in the text goes.
fn attach(fields: &mut Map<String, Value>, media: Vec<Value>) {
    let mut messages = messages_of(fields).into_iter().flatten();
    let Some(message) = messages.find(|message| message["role"] == "user") else {
        return;
    };
    let mut parts = match message["content"].take() {
        Value::Array(mut parts) => {
            parts.retain(|part| Kind::iter().all(|kind| part["type"] != kind.name()));
            parts
        }
        text => {
            let unmarked = Kind::iter().fold(
                text.as_str().unwrap_or_default().to_owned(),
                |text, kind| text.replace(&format!("<{}>", kind.name()), ""),
            );
            vec![json!({"type": "text", "text": unmarked.trim()})]
        }
    };
    parts.extend(media);
    message["content"] = parts.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_found_in_any_usual_shape_and_never_dropped() {
        let png = BASE64_STANDARD.encode(b"\x89PNG and so on");
        let data = format!("data:image/png;base64,{png}");
        let urls = |image: Value| -> Result<Vec<_>, _> {
            items(&image)
                .iter()
                .map(|item| url(item, Path::new("")))
                .collect()
        };
        for image in [
            json!({"bytes": png}),
            json!([{"image_url": {"url": data}}]),
            json!([null, data]),
        ] {
            assert_eq!(urls(image), Ok(vec![data.clone()]));
        }
        assert!(urls(json!({"src": data})).is_err());
    }
}
