//! Rows that are an API's own requests: an OpenAI batch, texts to embed, and a query with documents.

use serde_json::{Map, Value};
use tokenswarm_common::api::{Api, Task};
use tokenswarm_common::bounds::MOST_INPUTS;

use super::{Row, texts_in};
use crate::column::Role;
use crate::format::Format;
use crate::number;
use crate::record::{Record, guess_tokens, text_bytes};

/// Fields of a batch's request that the run decides.
const OURS: [&str; 6] = [
    "model",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
];
const INPUTS: [&str; 4] = ["input", "inputs", "texts", "sentences"];
const QUERY: [&str; 2] = ["query", "question"];
const DOCUMENTS: [&str; 4] = ["documents", "passages", "docs", "texts"];
/// MTEB's, which together are a query's documents.
const JUDGED: [&str; 4] = ["positive", "negative", "pos", "neg"];

pub(super) fn require_one_reply(n: Option<&Value>) -> Result<(), String> {
    match n.and_then(Value::as_u64).filter(|replies| *replies > 1) {
        Some(replies) => Err(format!(
            "its n asks for {replies} replies, and only one can be measured. Take it out, or repeat the row"
        )),
        None => Ok(()),
    }
}

impl Row<'_> {
    /// None for any other row.
    pub(super) fn batch_or_inputs(&self) -> Result<Option<(Format, Record)>, String> {
        let api = self.options.api;
        let body = self
            .find(&["body"])
            .filter(|place| self.values[*place].is_object());
        if let Some(Value::Object(body)) = self.take(body) {
            let url = self.peek(self.find(&["url"])).and_then(Value::as_str);
            return of_body(body, url, api).map(Some);
        }
        if api.is_none_or(|api| api == Api::Rerank)
            && let Some((query, documents)) = self.query_and_documents()?
        {
            return Ok(Some((Format::Rerank, of_inputs(Some(query), documents)?)));
        }
        if api == Some(Api::Rerank) && self.peek(self.columns.of(Role::Prompt)).is_some() {
            return Err("to be ranked, a row needs a query and a list of documents".into());
        }
        self.inputs()
    }

    fn query_and_documents(&self) -> Result<Option<(&str, Vec<Value>)>, String> {
        // AIPerf has both among its `texts`, by their names.
        let texts = self.find(&["texts"]);
        let named = |name: &str| {
            let texts = self.peek(texts)?.as_array()?;
            texts.iter().find(|text| text["name"] == name)?["contents"].as_array()
        };
        if let Some(query) = named("query").and_then(|query| query.first()?.as_str())
            && let Some(documents) = named("passages")
        {
            self.take(texts);
            return Ok(Some((query, documents.clone())));
        }

        let own = self
            .options
            .name_of(Role::Prompt)
            .and(self.columns.of(Role::Prompt));
        let query = own.or(self.find(&QUERY));
        let lists: Vec<_> = match self.find(&DOCUMENTS) {
            Some(place) => vec![place],
            None => JUDGED
                .iter()
                .filter_map(|name| self.find(&[name]))
                .collect(),
        };
        let is_asked = self.options.api.is_some();
        let are_lists = lists.iter().all(|place| self.values[*place].is_array());
        let Some(Value::String(text)) = self
            .peek(query)
            .filter(|_| !lists.is_empty() && (is_asked || are_lists))
        else {
            return Ok(None);
        };
        self.take(query);
        let mut documents = Vec::new();
        for place in lists {
            documents.extend(self.list(place)?.iter().cloned());
        }
        Ok(Some((text, documents)))
    }

    /// Several texts in one request. A model that generates gets them as one prompt.
    fn inputs(&self) -> Result<Option<(Format, Record)>, String> {
        let is_embedded = self.options.api == Some(Api::Embeddings);
        let own = self.columns.of(Role::Prompt);
        let is_list = |place: &usize| self.values[*place].is_array();
        let place = if is_embedded {
            own.or(self.find(&INPUTS)).filter(is_list)
        } else {
            let has_no_message = |place: &usize| !self.values[*place][0].is_object();
            let named = self.find(&["input", "inputs", "sentences"]);
            named
                .filter(is_list)
                .filter(has_no_message)
                .filter(|place| self.options.api.is_none() && own.is_none_or(|own| own == *place))
        };
        let Some(place) = place else {
            return Ok(None);
        };
        let mut inputs = Vec::new();
        for input in self.list(place)?.iter() {
            match input["contents"].as_array() {
                Some(contents) => inputs.extend(contents.iter().cloned()),
                None => inputs.push(input.clone()),
            }
        }
        Ok(Some((Format::Embeddings, of_inputs(None, inputs)?)))
    }
}

/// One request of an OpenAI batch. `wanted` is the run's API.
fn of_body(
    body: &Map<String, Value>,
    url: Option<&str>,
    wanted: Option<Api>,
) -> Result<(Format, Record), String> {
    let route = url.map(|url| {
        url.trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
    });
    let listed = |name: &str| match body.get(name) {
        Some(Value::Array(items)) => items.clone(),
        other => other.into_iter().cloned().collect(),
    };
    let is_for = |api| wanted.is_none_or(|wanted| wanted == api);
    let query = body.get("query").and_then(Value::as_str);
    let has_no_prompt = !body.contains_key("messages") && !body.contains_key("prompt");
    let record = match route {
        Some("rerank") | None if query.is_some() && is_for(Api::Rerank) => {
            return Ok((Format::Rerank, of_inputs(query, listed("documents"))?));
        }
        Some("embeddings") | None if has_no_prompt && is_for(Api::Embeddings) => {
            return Ok((Format::Embeddings, of_inputs(None, listed("input"))?));
        }
        _ => {
            let cap = ["max_completion_tokens", "max_tokens"]
                .into_iter()
                .find_map(|name| body.get(name).filter(|cap| !cap.is_null()));
            require_one_reply(body.get("n"))?;
            let mut fields = body.clone();
            fields.retain(|name, _| !OURS.contains(&name.as_str()));
            Record {
                output_tokens: cap.map(number::count_in).transpose()?,
                is_for_another_route: route.is_some_and(|route| route != "completions")
                    || wanted.is_some_and(|api| {
                        api.task() == Task::Pool && has_no_prompt || api == Api::Rerank
                    }),
                ..Record::of_fields(fields)
            }
        }
    };
    Ok((Format::OpenaiBatch, record))
}

/// Each input is a text, a document with its text, or tokens' ids. A model reads the query again
/// with each.
fn of_inputs(query: Option<&str>, mut inputs: Vec<Value>) -> Result<Record, String> {
    if inputs.first().is_some_and(Value::is_number) {
        inputs = vec![inputs.into()];
    }
    if inputs.len() > MOST_INPUTS as usize {
        return Err(format!(
            "it has {} inputs, and a request may have {MOST_INPUTS}",
            inputs.len()
        ));
    }
    for document in inputs.iter_mut().filter(|input| input.is_object()) {
        *document = texts_in(document.get("text").unwrap_or(document)).into();
    }
    let query_bytes = query.map_or(0, str::len);
    let sizes = inputs
        .iter()
        .map(|input| guess_tokens(query_bytes + text_bytes(input)));
    let tokens = sizes.clone().fold(0, u32::saturating_add);
    let (count, longest) = (inputs.len() as u32, sizes.max().unwrap_or(0));

    let mut fields = Map::from_iter(query.map(|query| ("query".into(), query.into())));
    fields.insert("prompt".into(), inputs.into());
    Ok(Record {
        prompt_tokens: tokens,
        text_tokens: tokens,
        inputs: count,
        longest_input_tokens: longest,
        ..Record::of_fields(fields)
    })
}
