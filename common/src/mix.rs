//! Workloads: the presets, and the mixes that users write.

use crate::sessions;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::bounds::RATES;
use crate::distribution::{Distribution, MOST_TOKENS};
use crate::images::{self, ImageFlags, Images, Size};
use crate::slo::Slo;
use crate::tenant::{Additions, EXTRA_BODY, HEADER, KEY_FILE};
use crate::text::one_line;
use crate::units::{parse_duration, parse_tokens};

pub const MOST_CLASSES: usize = 32;
pub(crate) const MOST_TURNS: u32 = 1000;
/// In a mix or a file. Each is tried before the load begins.
pub const MOST_MODELS: usize = 1000;
pub const LONGEST_CLASS_NAME: usize = 60;
const HEAVIEST: f64 = 1e9;
const KEYS: &str = "name, weight, model, prompt, output, prefix, groups, turns, follow-up, think, images, \
     image-size, image-reuse, rate, slo, header, extra-body and api-key-file";

/// By name, each as a user would write it.
const PRESETS: [(&str, &str); 5] = [
    (
        "chat",
        r#"{"prompt": "lognormal:512,384", "output": "lognormal:256,160"}"#,
    ),
    (
        "conversation",
        r#"{"prompt": "lognormal:384,192", "output": "lognormal:256,160", "turns": "2..6",
            "follow-up": "lognormal:64,48", "think": "exponential:5s"}"#,
    ),
    (
        "rag",
        r#"{"prompt": "lognormal:4k,1.5k", "output": "lognormal:256,128", "prefix": 512}"#,
    ),
    (
        "coding-agent",
        r#"{"prompt": "10k..20k", "output": "lognormal:256,256", "prefix": "8k", "groups": 4,
            "turns": "4..12", "follow-up": "lognormal:1k,1k", "think": "exponential:1s"}"#,
    ),
    (
        "long-prompt",
        r#"[{"name": "decoding", "weight": 9, "prompt": 512, "output": 512},
            {"name": "long prompt", "prompt": "32k", "output": 16}]"#,
    ),
];

/// A named mix of classes.
#[derive(Clone, Debug, PartialEq)]
pub struct Mix {
    pub name: String,
    /// Its classes as JSON, in one spelling, without their secrets and their key files.
    pub text: String,
    /// The same with their key files, as a run's settings keep it.
    pub setting: String,
    pub classes: Vec<Class>,
    /// By class.
    pub additions: Vec<Additions>,
}

/// One kind of session in a mix.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    /// Each session asks for one of these, at random; without any, for the run's model.
    pub models: Vec<String>,
    /// Tokens of the first prompt.
    pub prompt: Distribution,
    /// Tokens of each reply.
    pub output: Distribution,
    /// Tokens of each later message.
    pub follow_up: Distribution,
    pub turns: Distribution,
    /// Seconds from a reply's end to the next message.
    pub think: Option<Distribution>,
    /// A group's first prompts begin alike, for this many tokens or for `prefix_share` of their
    /// length if that is more.
    pub prefix_tokens: u32,
    pub prefix_share: f64,
    pub groups: u32,
    /// In the first prompt, beside its tokens of text.
    pub images: Images,
    /// Requests a second. Without one, it has its weight's share of the cell's other requests.
    pub rate: Option<f64>,
    /// In place of the run's.
    pub slo: Option<Slo>,
}

impl Mix {
    /// A class has a setting of its own, so each is judged by itself.
    pub fn has_tenants(&self) -> bool {
        self.classes
            .iter()
            .any(|class| class.rate.is_some() || class.slo.is_some())
            || self
                .additions
                .iter()
                .any(|additions| *additions != Additions::default())
    }

    /// Of the classes that have a rate of their own.
    pub fn fixed_rate(&self) -> f64 {
        self.classes
            .iter()
            .filter_map(|class| class.rate)
            .fold(0.0, |sum, rate| sum + rate)
    }

    /// Those of every class's SLO, or else of the run's. None if no class has any.
    pub fn all_clauses(&self, of_run: Option<&Slo>) -> Option<Slo> {
        let slos = self
            .classes
            .iter()
            .filter_map(|class| class.slo.as_ref().or(of_run));
        let clauses = Vec::from_iter(slos.flat_map(|slo| slo.clauses.clone()));
        (!clauses.is_empty()).then_some(Slo { clauses })
    }

    /// It stands for drawn sessions of agents, and has no classes.
    pub fn is_agent_sessions(&self) -> bool {
        self.text == sessions::PRESET
    }

    /// Reads a preset's name, or JSON: one class, or a list of them.
    pub fn parse(text: &str) -> Result<Self, String> {
        let spelling = text.trim().to_lowercase().replace('_', "-");
        if spelling == sessions::PRESET {
            return Ok(Self {
                name: spelling.clone(),
                text: spelling.clone(),
                setting: spelling,
                classes: Vec::new(),
                additions: Vec::new(),
            });
        }

        let (name, json) = match PRESETS.iter().find(|(name, _)| *name == spelling) {
            Some(preset) => *preset,
            None if spelling.starts_with(['[', '{']) => ("mix", text),
            None => {
                let names = PRESETS.map(|(name, _)| name).join(", ");
                return Err(format!(
                    "choose {names}, {}, or write a mix in the config file",
                    sessions::PRESET
                ));
            }
        };
        let mut json: Value =
            serde_json::from_str(json).map_err(|error| format!("it isn't JSON: {error}"))?;
        json.sort_all_objects();
        let mut items = match json {
            Value::Array(items) => items,
            one => vec![one],
        };
        if !(1..=MOST_CLASSES).contains(&items.len()) {
            return Err(format!("a mix has from 1 to {MOST_CLASSES} classes"));
        }
        let parsed = (1..).zip(&mut items).map(|(number, item)| {
            parse_class(number, item).map_err(|cause| format!("class {number}: {cause}"))
        });
        let (classes, additions): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        if models_of(&classes).len() > MOST_MODELS {
            return Err(format!("a mix names at most {MOST_MODELS} models"));
        }
        let setting = Value::from(items.clone()).to_string();
        for fields in items.iter_mut().filter_map(Value::as_object_mut) {
            fields.retain(|key, _| spelt(key) != KEY_FILE);
        }
        let mix = Self {
            name: name.into(),
            text: Value::from(items).to_string(),
            setting,
            classes,
            additions,
        };
        let names = BTreeSet::from_iter(mix.classes.iter().map(|class| &class.name));
        if mix.has_tenants() && names.len() < mix.classes.len() {
            return Err("two classes have one name. Give each its own".into());
        }
        Ok(mix)
    }
}

/// Each model that these classes name, once.
pub fn models_of(classes: &[Class]) -> BTreeSet<&str> {
    classes
        .iter()
        .flat_map(|class| &class.models)
        .map(String::as_str)
        .collect()
}

/// A class's keys, as far as the user gave them.
#[derive(Default)]
struct Given {
    name: Option<String>,
    weight: Option<f64>,
    models: Vec<String>,
    prompt: Option<Distribution>,
    output: Option<Distribution>,
    follow_up: Option<Distribution>,
    turns: Option<Distribution>,
    think: Option<Distribution>,
    prefix_tokens: u32,
    prefix_share: f64,
    groups: Option<u32>,
    images: ImageFlags,
    rate: Option<f64>,
    slo: Option<Slo>,
}

/// A class's key, however it was written.
pub fn spelt(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

/// Takes the secrets out of `item`.
fn parse_class(number: u32, item: &mut Value) -> Result<(Class, Additions), String> {
    let mut given = Given::default();
    let mut additions = Additions::default();
    for (key, value) in item
        .as_object_mut()
        .ok_or(format!("write a table of {KEYS}"))?
    {
        let outcome = match spelt(key).as_str() {
            key @ (HEADER | EXTRA_BODY | KEY_FILE) => {
                additions.set(key, value).map(|saved| *value = saved)
            }
            key => given.set(key, value),
        };
        outcome.map_err(|cause| format!("{}: {cause}", one_line(key, 40)))?;
    }
    if given.rate.is_some() && given.weight.is_some() {
        return Err(
            "with a rate of its own it takes no share of --rate, so leave out its weight".into(),
        );
    }
    let (Some(prompt), Some(output)) = (given.prompt, given.output) else {
        return Err("it needs a prompt and an output".into());
    };
    let usual_name = match &given.models[..] {
        [model] => one_line(model, LONGEST_CLASS_NAME),
        _ => format!("class {number}"),
    };
    let class = Class {
        rate: given.rate,
        slo: given.slo,
        name: given.name.unwrap_or(usual_name),
        models: given.models,
        weight: given.weight.or(given.rate).unwrap_or(1.0),
        prompt,
        output,
        follow_up: given.follow_up.unwrap_or(prompt),
        turns: given.turns.unwrap_or(Distribution::Fixed(1.0)),
        think: given.think,
        prefix_tokens: given.prefix_tokens,
        prefix_share: given.prefix_share,
        groups: given.groups.unwrap_or(1),
        images: Images::default().with(given.images),
    };
    Ok((class, additions))
}

impl Given {
    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let text = &value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        let counts = |most| Distribution::parse(text, |part| count(part, most).map(f64::from));
        let seconds = |part: &str| parse_duration(part).map(|time| time.as_secs_f64());
        match key {
            "name" => self.name = Some(one_line(text, LONGEST_CLASS_NAME)),
            "model" => self.models = names(value).ok_or("give a name, or a list of names")?,
            "weight" => self.weight = Some(positive(text, HEAVIEST)?),
            "rate" => {
                let rate = text
                    .trim()
                    .trim_end_matches("/s")
                    .parse()
                    .ok()
                    .filter(|rate| RATES.contains(rate));
                self.rate = Some(rate.ok_or(format!(
                    "give requests a second, from {} to {}",
                    RATES.start(),
                    RATES.end()
                ))?);
            }
            "slo" => self.slo = Some(Slo::parse(&names(value).unwrap_or_default().join(","))?),
            "prompt" => self.prompt = Some(counts(MOST_TOKENS)?),
            "output" => self.output = Some(counts(MOST_TOKENS)?),
            "follow-up" => self.follow_up = Some(counts(MOST_TOKENS)?),
            "turns" => self.turns = Some(counts(MOST_TURNS)?),
            "think" => self.think = Some(Distribution::parse(text, seconds)?),
            "prefix" => match text.strip_suffix('%') {
                Some(percent) => self.prefix_share = positive(percent, 100.0)? / 100.0,
                None => self.prefix_tokens = count(text, MOST_TOKENS)?,
            },
            "images" => self.images.count = Some(images::parse_count(text)?),
            "image-size" => self.images.size = Some(Size::parse(text)?),
            "image-reuse" => self.images.reuse = Some(images::parse_reuse(text)?),
            "groups" => self.groups = Some(count(text, MOST_TOKENS)?),
            _ => return Err(format!("a class has only {KEYS}")),
        }
        Ok(())
    }
}

fn names(value: &Value) -> Option<Vec<String>> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let name = |item: &Value| {
        let name = item.as_str()?.trim();
        (!name.is_empty()).then(|| name.to_owned())
    };
    if items.is_empty() {
        return None;
    }
    items.iter().map(name).collect()
}

fn count(text: &str, most: u32) -> Result<u32, String> {
    match parse_tokens(text, most.into()) {
        Ok(count) => Ok(count as u32),
        Err(_) => Err(format!("give whole numbers from 1 to {most}")),
    }
}

fn positive(text: &str, most: f64) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(value) if value > 0.0 && value <= most => Ok(value),
        _ => Err(format!("give a number above 0, up to {most}")),
    }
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
