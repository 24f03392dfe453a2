//! Workloads: the presets, and the mixes that users write.

use serde_json::Value;
use tokenswarm_proto::v1::{Class, Distribution};

use crate::distribution::{self, fixed};
use crate::text::one_line;
use crate::units::{parse_duration, parse_tokens};

const MOST_CLASSES: usize = 32;
const KEYS: &str = "name, weight, prompt, output, prefix, groups, turns, follow-up and think";

/// By name, each as a user would write it.
const PRESETS: [(&str, &str); 5] = [
    (
        "chat",
        r#"{"prompt": "lognormal:512,384", "output": "lognormal:256,160"}"#,
    ),
    (
        "conversation",
        r#"{"prompt": "lognormal:384,192", "output": "lognormal:256,160", "turns": "2..6", "follow-up": "lognormal:64,48", "think": "exponential:5s"}"#,
    ),
    (
        "rag",
        r#"{"prompt": "lognormal:4k,1.5k", "output": "lognormal:256,128", "prefix": 512}"#,
    ),
    (
        "coding-agent",
        r#"{"prompt": "10k..20k", "output": "lognormal:256,256", "prefix": "8k", "groups": 4, "turns": "4..12", "follow-up": "lognormal:1k,1k", "think": "exponential:1s"}"#,
    ),
    (
        "long-prompt",
        r#"[{"name": "decoding", "weight": 9, "prompt": 512, "output": 512}, {"name": "long prompt", "prompt": "32k", "output": 16}]"#,
    ),
];

/// A named mix of classes.
#[derive(Clone, Debug, PartialEq)]
pub struct Mix {
    pub name: String,
    /// Its classes as JSON, in one spelling.
    pub text: String,
    pub classes: Vec<Class>,
}

impl Mix {
    /// Reads a preset's name, or JSON: one class, or a list of them.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace('_', "-");
        let (name, json) = match PRESETS.iter().find(|preset| preset.0 == name) {
            Some(preset) => *preset,
            None if name.starts_with(['[', '{']) => ("mix", text),
            None => {
                return Err(format!(
                    "choose {}, or write a mix in the config file",
                    PRESETS.map(|preset| preset.0).join(", ")
                ));
            }
        };
        let items =
            match serde_json::from_str(json).map_err(|error| format!("it isn't JSON: {error}"))? {
                Value::Array(items) => items,
                one => vec![one],
            };
        if !(1..=MOST_CLASSES).contains(&items.len()) {
            return Err(format!("a mix has from 1 to {MOST_CLASSES} classes"));
        }
        let classes = (1..).zip(&items).map(|(number, item)| {
            class(number, item).map_err(|cause| format!("class {number}: {cause}"))
        });
        Ok(Self {
            name: name.into(),
            text: Value::from(items.clone()).to_string(),
            classes: classes.collect::<Result<_, _>>()?,
        })
    }
}

fn class(number: u32, item: &Value) -> Result<Class, String> {
    let mut class = Class {
        name: format!("class {number}"),
        weight: 1.0,
        groups: 1,
        turns: Some(fixed(1)),
        ..Class::default()
    };
    for (key, value) in item.as_object().ok_or(format!("write a table of {KEYS}"))? {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        set(&mut class, &key.to_lowercase().replace('_', "-"), &text)
            .map_err(|cause| format!("{}: {cause}", one_line(key, 40)))?;
    }
    class
        .prompt
        .and(class.output)
        .ok_or("it needs a prompt and an output")?;
    class.follow_up = class.follow_up.or(class.prompt);
    Ok(class)
}

fn set(class: &mut Class, key: &str, text: &str) -> Result<(), String> {
    let count = |most: u64| {
        move |text: &str| {
            parse_tokens(text, most)
                .map(|count| count as f64)
                .map_err(|_| format!("give whole numbers from 1 to {most}"))
        }
    };
    let counts = |most| -> Result<Option<Distribution>, String> {
        distribution::parse(text, count(most)).map(Some)
    };
    let number = |text: &str, most: f64| {
        text.trim()
            .parse()
            .ok()
            .filter(|value| *value > 0.0 && *value <= most)
            .ok_or(format!("give a number above 0, up to {most}"))
    };
    match key {
        "name" => class.name = one_line(text, 60),
        "weight" => class.weight = number(text, 1e9)?,
        "prompt" => class.prompt = counts(1 << 24)?,
        "output" => class.output = counts(1 << 24)?,
        "follow-up" => class.follow_up = counts(1 << 24)?,
        "turns" => class.turns = counts(crate::traffic::MOST_TURNS.into())?,
        "think" => {
            class.think = Some(distribution::parse(text, |time| {
                parse_duration(time).map(|time| time.as_secs_f64())
            })?)
        }
        "prefix" if let Some(percent) = text.strip_suffix('%') => {
            class.prefix_share = number(percent, 100.0)? / 100.0
        }
        "prefix" => class.prefix_tokens = count(1 << 24)(text)? as u32,
        "groups" => class.groups = count(1 << 24)(text)? as u32,
        _ => return Err(format!("a class has only {KEYS}")),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_reads_and_a_wrong_mix_names_its_fault() {
        assert_eq!(
            PRESETS.map(|preset| Mix::parse(preset.0).map(|mix| mix.classes.len())),
            [1, 1, 1, 1, 2].map(Ok)
        );
        for (text, words) in [
            ("chatt", "choose chat"),
            ("[]", "from 1 to 32"),
            (r#"{"prompt": 5}"#, "needs a prompt and an output"),
            (
                r#"[{"prompt": "9..3"}]"#,
                "class 1: prompt: write the lower",
            ),
            (r#"{"promt": 5}"#, "promt: a class has only"),
        ] {
            assert!(Mix::parse(text).unwrap_err().contains(words), "{text}");
        }
    }
}
