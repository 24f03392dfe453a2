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
        && !words.concat().ends_with("cachekey")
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
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"^(\s*[=:]\s*|[\s,]+["']?value["']?\s*[=:]\s*)(?:\[[^\]]*\]|{})"#,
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
        let follows_env = done.trim_end_matches(whole).trim_end().ends_with("ENV");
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

/// Redacts the text fields with a secret's name, at any depth.
pub fn json(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(json).collect(),
        Value::Object(fields) => {
            let mut shown = serde_json::Map::new();
            for (name, field) in fields {
                let is_secret = field.is_string() && is_secret_name(name);
                shown.insert(
                    name.clone(),
                    if is_secret { MARK.into() } else { json(field) },
                );
            }
            shown.into()
        }
        other => other.clone(),
    }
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
}
