//! Takes secrets out of text that is saved or shown.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde_json::Value;

/// What stands in a secret's place.
pub const MARK: &str = "<redacted>";

/// A shorter secret would match ordinary words.
const SHORTEST_SECRET: usize = 4;

/// A shorter value under a plain name, such as `X-Env: prod`, would blot out ordinary words if it
/// were redacted.
const SHORTEST_UNNAMED_SECRET: usize = 12;
/// A shorter text under a secret's name may be a word of a schema, such as "string".
const SHORTEST_ECHO: usize = 7;

/// Whether a header or a URL's parameter is to be kept secret, by its name or its length.
pub fn may_be_secret(name: &str, value: &str) -> bool {
    value.len() >= SHORTEST_UNNAMED_SECRET || is_secret_name(name)
}

/// Replaces the given secrets wherever they stand, also as JSON escapes them.
pub fn known<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = text.to_owned();
    for secret in secrets {
        // Of "Bearer KEY", a server may quote only the key.
        let last_word = secret.rsplit(' ').next().unwrap_or(secret);
        for part in [secret, last_word] {
            if part.len() < SHORTEST_SECRET {
                continue;
            }
            let quoted = Value::from(part).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            text = text.replace(part, MARK).replace(escaped, MARK);
        }
    }
    text
}

/// Whether a flag, variable or field of this name holds a secret. `max_tokens` and `--tokenizer`
/// don't.
pub fn is_secret_name(name: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]+[a-z]*|[a-z]+"));
    const ENDINGS: [&str; 14] = [
        "key",
        "keys",
        "token",
        "secret",
        "secrets",
        "password",
        "passwd",
        "passphrase",
        "pass",
        "pwd",
        "credential",
        "credentials",
        "authorization",
        "cookie",
    ];
    /// A name that ends in one of these tells of a secret, and doesn't hold it.
    const ABOUT: [&str; 13] = [
        "file", "path", "dir", "id", "ids", "type", "budget", "limit", "size", "len", "length",
        "count", "latency",
    ];
    let words: Vec<_> = WORDS
        .find_iter(name)
        .map(|word| word.as_str().to_ascii_lowercase())
        .collect();
    let is_secret = |word: &String| {
        matches!(word.as_str(), "auth" | "pat" | "sig" | "signature" | "hft")
            || ENDINGS.iter().any(|end| word.ends_with(end))
    };
    words.iter().any(is_secret)
        && !words
            .last()
            .is_some_and(|last| ABOUT.contains(&last.as_str()))
        && !["cachekey", "mspertoken"]
            .iter()
            .any(|end| words.concat().ends_with(end))
}

/// Redacts a shell command: flags, variables, JSON fields, headers, logins in URLs, and well-known
/// shapes of key.
pub fn command(text: &str) -> String {
    const QUOTED: &str = r#"\\"[^"]*\\"|"(?:[^"\\]|\\.)*"|'[^']*'"#;
    static SHAPES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r#"(?i)(\b(?:bearer|basic|authorization["']?:\s*["']?\w+)[ \t]+)[^\s"'-][^\s"']*()"#,
            r#"(\s(?:-u|--user)[\s=]+["']?[^\s:"']+:)[^\s"']*[^\s"'\d][^\s"']*()"#,
            r"(://)[^/\s]+(@)",
            r"()\b(?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|nvapi-|gsk_|xox[abp]-|AKIA|AIza|eyJ)[\w.-]{8,}()",
        ]
        .map(pattern)
    });
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(-*)([A-Za-z][\w.-]*)(?:\\?["'])?"#));
    // A shell joins quoted and bare pieces that touch.
    static JOINED: LazyLock<String> = LazyLock::new(|| {
        format!(
            r#"(?:(?:{QUOTED})(?:{QUOTED}|[^\s"',\]}}])*|[^\s"']+(?:"[^\s"]*"|'[^\s']*'|[^\s"'])*)"#
        )
    });
    // A list that is never closed goes whole. Looking for its end again from each name would be
    // quadratic.
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"^(\s*[=:]\s*|[\s,]+["']?value["']?\s*[=:]\s*)(?:\[[^\]]*\]?|{})"#,
            *JOINED
        ))
    });
    // Some flags take several values, so everything up to the next flag or shell operator goes.
    static ARGUMENTS: LazyLock<Regex> = LazyLock::new(|| {
        let gap = r"(?:[ \t]|\\\r?\n)+";
        let word = format!(r#"(?:(?:{QUOTED})(?:{QUOTED}|[^\s"',\]}}])*|[^\s"'\\|;&<>-]\S*)"#);
        pattern(&format!(
            r#"^(\s*\n\s*- +|{gap}|,\s*)(?:{word}|-[^\s-]\S{{7,}})(?:{gap}{word})*"#
        ))
    });

    // Each shape captures what stands before the secret, and what after.
    let keep_ends = |found: &Captures| format!("{}{MARK}{}", &found[1], &found[2]);
    let mut text = text.to_owned();
    for shape in SHAPES.iter() {
        text = shape.replace_all(&text, keep_ends).into_owned();
    }

    // Then the value after each name of a secret.
    let mut done = String::new();
    let mut rest = text.as_str();
    while let Some(found) = NAME.captures(rest) {
        let (whole, [dashes, name]) = found.extract();
        let (before, after) = rest.split_at(found.get(0).map_or(0, |whole| whole.end()));
        done.push_str(before);
        rest = after;
        if !is_secret_name(name) {
            continue;
        }
        let follows_env = done[..done.len() - whole.len()].trim_end().ends_with("ENV");
        let mut value = ASSIGNED.captures(rest);
        if value.is_none() && (!dashes.is_empty() || follows_env) {
            value = ARGUMENTS.captures(rest);
        }
        if let Some(value) = value {
            let separator = &value[1];
            done.push_str(separator);
            done.push_str(MARK);
            rest = &rest[value[0].len()..];
        }
    }
    done + rest
}

/// Redacts all that stands under a secret's name, at any depth, and the secrets within any other
/// text.
pub fn json(value: &Value) -> Value {
    hide(value, Place::Ordinary, &mut Vec::new())
}

/// What [`json`] takes out, as far as it is long enough to be known again in a server's echo.
pub fn secrets_in(value: &Value) -> Vec<String> {
    let mut secrets = Vec::new();
    hide(value, Place::Ordinary, &mut secrets);
    // Of a login, a server may quote only the password.
    let passwords: Vec<_> = secrets
        .iter()
        .filter_map(|secret| Some(secret.split_once(':')?.1.to_owned()))
        .collect();
    secrets.extend(passwords);
    secrets.retain(|secret| secret.len() >= SHORTEST_ECHO);
    secrets
}

/// Where in some JSON a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Ordinary,
    /// Among HTTP headers, where any long text may be a key.
    Headers,
    Secret,
}

impl Place {
    fn under(self, name: &str) -> Self {
        if self == Self::Secret || is_secret_name(name) {
            Self::Secret
        } else if name
            .to_lowercase()
            .trim_end_matches('s')
            .ends_with("header")
        {
            Self::Headers
        } else {
            self
        }
    }
}

fn hide(value: &Value, place: Place, found: &mut Vec<String>) -> Value {
    match value {
        Value::Array(items) => {
            // As in a pair of a name and its value, or in a command's words.
            let mut shown = Vec::new();
            let mut follows_a_name = false;
            for item in items {
                let is_name =
                    place != Place::Secret && item.as_str().is_some_and(is_name_of_a_secret);
                if follows_a_name {
                    shown.push(hide(item, Place::Secret, found));
                } else if is_name {
                    shown.push(item.clone());
                } else {
                    shown.push(hide(item, place, found));
                }
                let is_flag = item.as_str().is_some_and(|word| word.starts_with('-'));
                follows_a_name = is_name && !follows_a_name && (is_flag || items.len() == 2);
            }
            shown.into()
        }
        Value::Object(fields) => {
            let names_a_secret = fields.iter().any(|(name, field)| {
                ["name", "key"].contains(&name.to_lowercase().as_str())
                    && field.as_str().is_some_and(is_name_of_a_secret)
            });
            let mut shown = serde_json::Map::new();
            for (name, field) in fields {
                let place = if names_a_secret && name.eq_ignore_ascii_case("value") {
                    Place::Secret
                } else {
                    place.under(name)
                };
                let shown_name = command(name);
                found.extend(taken_out(name, &shown_name));
                shown.insert(shown_name, hide(field, place, found));
            }
            shown.into()
        }
        Value::String(text)
            if place == Place::Secret
                || place == Place::Headers && text.len() >= SHORTEST_UNNAMED_SECRET =>
        {
            found.push(text.clone());
            MARK.into()
        }
        Value::String(text) => {
            let shown = command(text);
            found.extend(taken_out(text, &shown));
            shown.into()
        }
        // A smaller number is a token's id or a count.
        Value::Number(number)
            if place == Place::Secret && number.to_string().len() >= SHORTEST_ECHO =>
        {
            found.push(number.to_string());
            MARK.into()
        }
        other => other.clone(),
    }
}

/// A text that is only such a name, and holds no secret itself.
fn is_name_of_a_secret(text: &str) -> bool {
    is_secret_name(text) && !text.contains([' ', ':', '=']) && command(text) == text
}

/// The parts of `text` for which `shown` has marks.
fn taken_out(text: &str, shown: &str) -> Vec<String> {
    let mut kept = shown.split(MARK);
    let mut rest = text
        .strip_prefix(kept.next().unwrap_or_default())
        .unwrap_or(text);
    let mut parts = Vec::new();
    for after in kept {
        let (part, later) = match after {
            "" => (rest, ""),
            _ => rest.split_once(after).unwrap_or((rest, "")),
        };
        parts.push(part.into());
        rest = later;
    }
    parts
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants, and the tests use each")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_however_it_is_spelt() {
        for text in [
            "vllm serve m --api-key CANARY --port 8000",
            "vllm serve m --api_key=CANARY --port 8000",
            "vllm serve m --api-key first CANARY --port 8000",
            "vllm serve m --api-key 'two CANARY' --port 8000",
            "vllm serve m --api-key \\\n  \"CANARY\" \\\n --port 8000",
            "llama-server --apiKey -CANARY-123 --port 8000",
            "llama-server --hf-token CANARY --port 8000",
            "HF_TOKEN=CANARY vllm --port 8000",
            "docker run -e \"HUGGING_FACE_HUB_TOKEN=CANARY\" --port 8000",
            "docker run --env=AWS_SECRET_ACCESS_KEY=a/CANARY+ --port 8000",
            "serve --config '{\"api_key\": \"CANARY\"}' --port 8000",
            "serve --config \"{\\\"password\\\":\\\"CANARY\\\"}\" --port 8000",
            "serve --config '{\"api_keys\": [\"a\", \"CANARY\"]}' --port 8000",
            "[\"serve\", \"--api-key\", \"CANARY\"] --port 8000",
            "serve -H 'Authorization: Bearer CANARY' --port 8000",
            "serve -H 'x-api-key: CANARY' --port 8000",
            "serve https://me:CANARY@hub/model --port 8000",
            "serve https://hub/model?a=1&token=CANARY --port 8000",
            "serve hf_CANARY0123456789 --port 8000",
            "llama-server -hft CANARY --port 8000",
            "HF_TOKEN_READ=CANARY vllm --port 8000",
            "args:\n  - --api-key\n  - CANARY\n  - --port 8000",
            "- name: HF_TOKEN\n  value: CANARY\n--port 8000",
            "{\"name\": \"HF_TOKEN\", \"value\": \"CANARY\"} --port 8000",
            "ENV HF_TOKEN CANARY\nCMD vllm --port 8000",
            "serve --api-key=\"a\"'b'CANARY --port 8000",
            "serve --api-key a\"CANARY\" --port 8000",
            "KEY=a'CANARY' serve --port 8000",
            "curl -u me:CANARY --port 8000",
            "serve -H 'Authorization: Token CANARY' --port 8000",
        ] {
            let shown = command(text);
            assert!(
                !shown.contains("CANARY") && shown.ends_with("--port 8000"),
                "{shown}"
            );
            assert_eq!(command(&shown).matches("--port 8000").count(), 1);
        }
    }

    #[test]
    fn ordinary_flags_stay() {
        let text = "env MAX_JOBS=2 \"$HOME/bin/vllm\" serve a/b --max-num-batched-tokens 8192 \
                    --tokenizer_mode mistral --ssl-keyfile k.pem --api-key-file k -u 1000:1000 \
                    --speculative-config '{\"num_speculative_tokens\":3}' --api-key <redacted> \
                    -tp 2";
        assert_eq!(command(text), text);
    }

    #[test]
    fn an_echo_loses_the_key_with_or_without_its_scheme() {
        assert_eq!(
            known("bad key abcd1 in Bearer abcd1", ["Bearer abcd1"]),
            "bad key <redacted> in <redacted>"
        );
    }

    #[test]
    fn a_secret_goes_wherever_it_stands_in_json_and_is_known_in_an_echo() {
        use serde_json::json;
        for body in [
            json!({"api_keys": ["CANARY123", "other"]}),
            json!({"credentials": {"aws": {"id": "CANARY123"}}}),
            json!({"api_base": "https://me:CANARY123@host/v1"}),
            json!({"callback": "https://host/v1?a=1&token=CANARY123"}),
            json!({"user": "sk-CANARY123"}),
            json!({"forward": ["Authorization: Bearer CANARY123"]}),
            json!({"forward": [["x-api-key", "CANARY123"]]}),
            json!({"env": [{"name": "HF_TOKEN", "value": "CANARY123"}]}),
            json!({"extra_headers": {"x-tenant": "long-CANARY123"}}),
        ] {
            assert!(
                !json(&body).to_string().contains("CANARY"),
                "{}",
                json(&body)
            );
            let secrets = secrets_in(&body);
            let echo = known(
                &format!("can't use {body}"),
                secrets.iter().map(String::as_str),
            );
            assert!(
                !echo.contains("CANARY") && echo.starts_with("can't use {"),
                "{echo}"
            );
        }
        let plain = json!({
            "top_k": 20,
            "stop": ["\n", "END"],
            "stop_token_ids": [1, 2],
            "chat_template_kwargs": {"enable_thinking": false},
        });
        assert_eq!(json(&plain), plain);
    }

    #[test]
    fn a_secret_is_found_by_the_name_beside_it_or_by_its_shape() {
        for body in [
            r#"{"args":["--api-key","CANARY77777","--x"]}"#,
            r#"{"f":{"key":"api_key","value":"CANARY3333"}}"#,
            r#"{"e":[{"Name":"HF_TOKEN","Value":"CANARY2"}]}"#,
            r#"{"header":["X-K: CANARY123456"]}"#,
            r#"{"sk-CANARY123456abcdef":1}"#,
        ] {
            let shown = json(&serde_json::from_str(body).unwrap()).to_string();
            assert!(!shown.contains("CANARY"), "{shown}");
        }
        let stops = serde_json::json!({"stop": ["key", "door", "lock"]});
        assert_eq!(json(&stops), stops);
    }
}
