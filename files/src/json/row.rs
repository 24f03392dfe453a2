//! From one JSON object to a request.

use serde_json::{Map, Value};

use super::dialogue::Dialogue;
use crate::clock::Clock;
use crate::column::{Columns, Options, REMEDY, Role, Turns};
use crate::format::Format;
use crate::record::{Record, TimeUnit, joined};
use crate::{date, images, number, parameters};

/// Fields of a batch's request that the run decides.
const OURS: [&str; 6] = [
    "model",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
];

pub(super) struct Row<'a> {
    /// In the order of the columns' names.
    pub(super) values: Vec<Value>,
    pub(super) columns: &'a Columns,
    /// For each column, the request's field that it is.
    pub(super) parameters: &'a [Option<&'static str>],
    pub(super) options: &'a Options,
    pub(super) clock: &'a Clock,
}

impl Row<'_> {
    pub(super) fn record(&self) -> Result<(Format, Record), String> {
        if let Some(name) = self.columns.lacks(self.options) {
            return Err(format!("the row has no \"{name}\", which --column names"));
        }
        let (format, mut record) = self.prompt()?;
        record.state_length(self.of(Role::InputTokens).map(count).transpose()?)?;
        if let Some(output) = self.of(Role::OutputTokens) {
            record.output_tokens = Some(count(output)?);
            for turn in &mut record.later_turns {
                turn.output_tokens = record.output_tokens;
            }
        }
        if let Some(ids) = self.of(Role::Blocks) {
            record.blocks = block_ids(ids).ok_or("hash_ids must be a list of whole numbers")?;
        }
        if let Some(time) = self.of(Role::Time) {
            record.at_ns = Some(self.time(&as_text(time))?);
        }
        if let Some(folder) = &self.options.image_folder
            && let Some(named) = self.named("images").or(self.named("image"))
            && !record.fields.is_empty()
        {
            let urls = images::urls(named, folder)?;
            if !urls.is_empty() {
                record.fields = images::attach(&record.fields, urls);
            }
        }
        record.model = self.of(Role::Model).map(as_text).unwrap_or_default();

        Ok((format, record))
    }

    fn at(&self, place: Option<usize>) -> Option<&Value> {
        let value = &self.values[place?];
        (!value.is_null()).then_some(value)
    }

    fn of(&self, role: Role) -> Option<&Value> {
        self.at(self.columns.of(role))
    }

    /// A key that is part of a real prompt.
    fn named(&self, name: &str) -> Option<&Value> {
        if self.options.leaves_out(Role::Prompt) {
            return None;
        }
        self.at(self.columns.place_of(name))
    }

    /// The row's kind, and its text if it has any.
    fn prompt(&self) -> Result<(Format, Record), String> {
        if let Some(Value::Object(body)) = self.named("body") {
            let url = self.named("url").and_then(Value::as_str);
            return Ok((Format::OpenaiBatch, of_body(body, url)?));
        }

        let messages = self.named("messages");
        let dialogue = self
            .named("conversations")
            .or(self.named("conversation"))
            .or(messages.filter(|turns| turns[0].get("from").is_some()));
        if let Some(turns) = dialogue {
            let turns = turns.as_array().ok_or("the conversation must be a list")?;
            let dialogue = Dialogue::of_turns(turns, self.options.turns.unwrap_or(Turns::First));
            let fields = Map::from_iter([("messages".into(), dialogue.messages.clone())]);
            return Ok((
                Format::Sharegpt,
                with_dialogue(Record::of_fields(fields), dialogue),
            ));
        }
        let prompt = self.of(Role::Prompt);
        if let Some(Value::Array(texts)) = self.named("turns")
            && self.options.name_of(Role::Prompt).is_none()
        {
            let dialogue = Dialogue::of_texts(texts, self.options.turns.unwrap_or(Turns::All));
            return Ok((
                Format::Conversations,
                self.of_dialogue(self.columns.place_of("turns"), dialogue),
            ));
        }
        if let Some(list) = messages.or(prompt.filter(|prompt| prompt.is_array())) {
            let place = if messages.is_some() {
                self.columns.place_of("messages")
            } else {
                self.columns.of(Role::Prompt)
            };
            let list = list.as_array().ok_or("the messages must be a list")?;
            if list.first().is_some_and(Value::is_string) {
                let dialogue = Dialogue::of_texts(list, self.options.turns.unwrap_or(Turns::All));
                return Ok((Format::Conversations, self.of_dialogue(place, dialogue)));
            }
            if !list.iter().all(Value::is_object) {
                return Err("the prompt must be a string, or a list of messages".into());
            }
            let continues_reply = self.named("continuefinalmessage") == Some(&Value::Bool(true));
            let dialogue = match self.options.turns {
                Some(turns) => Dialogue::of_turns(list, turns),
                None => Dialogue::of_messages(list, continues_reply),
            };
            return Ok((Format::JsonPrompts, self.of_dialogue(place, dialogue)));
        }
        if let Some(prompt) = prompt {
            let prompt = prompt.as_str().ok_or("the prompt must be a string")?;
            let part = |place| self.at(place).and_then(Value::as_str);
            let text = joined(
                part(self.columns.context),
                prompt,
                part(self.columns.rest_of_prompt),
            );
            let record = self.with_parameters(self.columns.of(Role::Prompt), "prompt", text.into());
            return Ok((Format::JsonPrompts, record));
        }

        let has_lengths =
            self.of(Role::InputTokens).is_some() && self.of(Role::OutputTokens).is_some();
        let format = if has_lengths && self.columns.has("inputlength") {
            Format::Mooncake
        } else if has_lengths {
            Format::JsonTrace
        } else if self.columns.of(Role::Prompt).is_some() {
            Format::JsonPrompts
        } else {
            return Err(format!("the row is not a request. {REMEDY}"));
        };
        Ok((format, Record::default()))
    }

    fn of_dialogue(&self, place: Option<usize>, mut dialogue: Dialogue) -> Record {
        let messages = std::mem::take(&mut dialogue.messages);
        with_dialogue(self.with_parameters(place, "messages", messages), dialogue)
    }

    /// The request's fields in the row's order, with the prompt at its place.
    fn with_parameters(&self, place: Option<usize>, name: &str, prompt: Value) -> Record {
        let mut prompt = Some(prompt);
        let mut fields = Map::new();
        for (at, (parameter, value)) in self.parameters.iter().zip(&self.values).enumerate() {
            if Some(at) == place {
                fields.insert(name.into(), prompt.take().unwrap_or_default());
            } else if *parameter == Some("tools") && name == "messages" && value.is_array() {
                fields.insert("tools".into(), value.clone());
            } else if let Some(parameter) = parameter
                && let Some(value) = parameters::value(parameter, value)
            {
                fields.insert((*parameter).into(), value);
            }
        }
        Record::of_fields(fields)
    }

    fn time(&self, text: &str) -> Result<i64, String> {
        let day = self.of(Role::Date).map(as_text);
        let value = match text.parse::<f64>() {
            Ok(value) if value.is_finite() && !date::is_compact(text) => value,
            _ => {
                let unknown = "the day or the month may come first; pass --date-order dmy or mdy";
                let day_first = |_: &str| self.options.day_first.ok_or(unknown.into());
                return self.clock.of_text(day.as_deref(), text, day_first);
            }
        };
        let is_mooncake = self.columns.has("inputlength") || self.columns.has("outputlength");
        let unit = match self.columns.unit.or(TimeUnit::of_epoch(value)) {
            Some(unit) => unit,
            None if is_mooncake => self.clock.mooncake_unit(value, self.columns, self.options),
            None => TimeUnit::SECOND,
        };
        let at = unit.nanos(value)?;
        if day.is_some() {
            self.clock.within_a_day(at, text)
        } else {
            Ok(at)
        }
    }
}

fn with_dialogue(record: Record, dialogue: Dialogue) -> Record {
    Record {
        output_tokens: dialogue.output_tokens,
        later_turns: dialogue.later_turns,

        ..record
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        other => other.to_string(),
    }
}

fn count(value: &Value) -> Result<u32, String> {
    match value {
        Value::String(text) => number::count(text.trim(), || Ok(false)),
        other => other
            .as_f64()
            .and_then(number::whole)
            .ok_or_else(|| format!("{:.40} is not a count of tokens", other.to_string())),
    }
}

fn block_ids(ids: &Value) -> Option<Vec<u64>> {
    let id = |id: &Value| match id {
        Value::String(text) => text.parse().ok(),
        other if other.is_u64() => other.as_u64(),
        other => number::whole(other.as_f64()?).map(u64::from),
    };
    ids.as_array()?.iter().map(id).collect()
}

/// One request of an OpenAI batch.
fn of_body(body: &Map<String, Value>, url: Option<&str>) -> Result<Record, String> {
    let cap = ["max_completion_tokens", "max_tokens"]
        .into_iter()
        .find_map(|name| body.get(name).filter(|cap| !cap.is_null()));
    let mut fields = body.clone();
    fields.retain(|name, _| !OURS.contains(&name.as_str()));
    Ok(Record {
        output_tokens: cap.map(count).transpose()?,
        is_no_completion: url
            .is_some_and(|url| !url.trim_end_matches('/').ends_with("completions")),
        ..Record::of_fields(fields)
    })
}
