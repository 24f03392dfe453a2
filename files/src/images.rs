//! The images that a row has beside its text, as in LLaVA's files and the Hugging Face hub's.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::source::ROW_LIMIT;

/// Where LLaVA's prompts have the image.
const PLACEHOLDER: &str = "<image>";
/// How each kind of file begins.
const KINDS: [(&[u8], &str); 4] = [
    (b"\xff\xd8\xff", "jpeg"),
    (b"\x89PNG", "png"),
    (b"GIF8", "gif"),
    (b"RIFF", "webp"),
];
const REMEDY: &str = "--images 0 sends the text alone";

/// None unless the bytes are an image.
pub(crate) fn data_url(bytes: &[u8]) -> Option<String> {
    let (_, kind) = KINDS.iter().find(|(start, _)| bytes.starts_with(start))?;
    let is_other_riff = *kind == "webp" && bytes.get(8..12) != Some(b"WEBP");
    (!is_other_riff).then(|| format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes)))
}

/// Of one image or a list. Each is a URL, or a path from `folder`.
pub(crate) fn urls(images: &Value, folder: &Path) -> Result<Vec<String>, String> {
    let mut urls = Vec::new();
    let mut bytes = 0;
    for image in images
        .as_array()
        .map_or(std::slice::from_ref(images), Vec::as_slice)
    {
        let named = [
            image,
            &image["bytes"],
            &image["url"],
            &image["path"],
            &image["image_url"],
            &image["image_url"]["url"],
        ]
        .into_iter()
        .find_map(Value::as_str)
        .map(str::trim);
        let named = match named {
            Some("") => continue,
            Some(named) => named,
            None if image.as_object().map_or(image.is_null(), |fields| {
                fields.values().all(Value::is_null)
            }) =>
            {
                continue;
            }
            None => {
                return Err(format!(
                    "its image is not a path, a URL, base64 or an object with \"path\", \"url\" \
                     or \"bytes\". {REMEDY}"
                ));
            }
        };
        let is_url = ["data:", "http://", "https://"]
            .iter()
            .any(|start| named.starts_with(start));
        let url = if is_url {
            named.to_owned()
        } else if let Some(url) = BASE64_STANDARD
            .decode(named)
            .ok()
            .as_deref()
            .and_then(data_url)
        {
            url
        } else {
            of_file(&folder.join(named))?
        };
        bytes += url.len();
        if bytes > ROW_LIMIT {
            return Err("the row's images are over 16 MiB in base64".into());
        }
        urls.push(url);
    }
    Ok(urls)
}

fn of_file(path: &Path) -> Result<String, String> {
    let wrong = |cause: &dyn std::fmt::Display| {
        format!(
            "its image {:.200} can't be sent: {cause}. {REMEDY}",
            path.display().to_string()
        )
    };
    let file = fs::metadata(path).map_err(|error| wrong(&error))?;
    if !file.is_file() || file.len() > ROW_LIMIT as u64 {
        return Err(wrong(&"it is not a file of at most 16 MiB"));
    }
    data_url(&fs::read(path).map_err(|error| wrong(&error))?)
        .ok_or_else(|| wrong(&"it is not a JPEG, PNG, GIF or WebP"))
}

/// Adds them to the user's first message. A plain prompt becomes one.
pub(crate) fn attach(fields: &str, urls: Vec<String>) -> String {
    let mut fields: Value = serde_json::from_str(fields).unwrap_or_default();
    if let Some(prompt) = fields
        .as_object_mut()
        .and_then(|fields| fields.shift_remove("prompt"))
    {
        fields["messages"] = json!([{"role": "user", "content": prompt}]);
    }
    let mut messages = fields
        .get_mut("messages")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    if let Some(message) = messages.find(|message| message["role"] == "user") {
        let mut parts = match message["content"].take() {
            Value::Array(parts) => parts
                .into_iter()
                .filter(|part| part["type"] != "image")
                .collect(),
            text => vec![json!({
                "type": "text",
                "text": text.as_str().unwrap_or_default().replace(PLACEHOLDER, "").trim(),
            })],
        };
        parts.extend(
            urls.into_iter()
                .map(|url| json!({"type": "image_url", "image_url": {"url": url}})),
        );
        message["content"] = parts.into();
    }
    fields.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_found_in_any_usual_shape_and_never_dropped() {
        let png = BASE64_STANDARD.encode(b"\x89PNG and so on");
        let url = format!("data:image/png;base64,{png}");
        for image in [
            json!({"bytes": png}),
            json!([{"image_url": {"url": url}}]),
            json!([null, url]),
        ] {
            assert_eq!(urls(&image, Path::new("")), Ok(vec![url.clone()]));
        }
        assert!(urls(&json!({"src": url}), Path::new("")).is_err());
    }
}
