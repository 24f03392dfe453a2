//! A recorded request's counts of tokens, by any API's or tracer's names.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::name::plain;

/// So many models' ways of counting are kept.
const MOST_MODELS: usize = 1000;
/// A total may hold so many tokens that a gateway added to the prompt.
const TEMPLATE_TOKENS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Count {
    Input,
    Output,
    CacheRead,
    CacheWritten,
    /// Of those written, the ones that are kept for so long.
    WrittenForMinutes,
    WrittenForAnHour,
    Reasoning,
    /// Gemini's reasoning, which is never part of its output.
    Thoughts,
    Total,
}

/// In plain letters, with the names of the objects that they are nested in.
const NAMES: [(Count, &str); 9] = [
    (
        Count::Input,
        "inputtokens prompttokens input prompt prompttokencount inputtokencount",
    ),
    (
        Count::Output,
        "outputtokens completiontokens output completion candidatestokencount outputtokencount",
    ),
    (
        Count::CacheRead,
        "cachereadinputtokens cachereadtokens cached cacheread cachedtokens cachedinputtokens \
         inputcachedtokens inputtokenscached inputcacheread cachedcontenttokencount \
         cachereadinputtokencount prompttokensdetailscachedtokens inputtokensdetailscachedtokens \
         promptdetailscacheread inputtokendetailscacheread detailscachereadtokens \
         detailscachereadinputtokens",
    ),
    (
        Count::CacheWritten,
        "cachecreationinputtokens cachewriteinputtokens cachecreationtokens cachewritetokens \
         cachewrite cachecreation inputcachecreation cachewriteinputtokencount promptdetailscachewrite \
         inputtokendetailscachecreation detailscachewritetokens detailscachecreationinputtokens",
    ),
    (
        Count::WrittenForMinutes,
        "cachewrite5mtokens cachecreation5mtokens cachecreationephemeral5minputtokens",
    ),
    (
        Count::WrittenForAnHour,
        "cachewrite1htokens cachecreation1htokens cachecreationephemeral1hinputtokens",
    ),
    (
        Count::Thoughts,
        "thoughtstokencount thoughtstokens thoughts detailsthoughtstokens",
    ),
    (
        Count::Reasoning,
        "reasoningtokens thinkingtokens detailsreasoningtokens outputreasoningtokens outputreasoning \
         reasoningoutputtokens completiontokensdetailsreasoningtokens \
         outputtokensdetailsreasoningtokens completiondetailsreasoning",
    ),
    (Count::Total, "totaltokens total totaltokencount"),
];

impl Count {
    /// For a name in plain letters.
    pub(crate) fn named(name: &str) -> Option<Self> {
        // A flattened log has the path to each count.
        let name = name
            .rsplit_once("usage")
            .map_or(name, |(_, rest)| rest.trim_start_matches("metadata"));
        let has_it = |names: &str| names.split_whitespace().any(|known| known == name);
        let listed = NAMES.into_iter().find(|(_, names)| has_it(names));
        let says = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_cached = says(&["cache"])
            && (name.ends_with("tokens")
                || name.ends_with("tokencount")
                || name.starts_with("tokens")
                || name.ends_with("input"))
            && !says(&[
                "miss",
                "uncached",
                "noncached",
                "cost",
                "price",
                "free",
                "total",
                "kv",
            ]);
        listed.map(|(count, _)| count).or(is_cached.then(|| {
            if says(&["write", "creat"]) {
                Self::CacheWritten
            } else {
                Self::CacheRead
            }
        }))
    }
}

/// The counts in an API's `usage`, each with its name as a path.
pub(crate) fn counts_in(usage: &Value) -> Vec<(String, Count, &Value)> {
    let mut named = Vec::new();
    for (name, value) in usage.as_object().into_iter().flatten() {
        match value {
            Value::Object(details) => named.extend(
                details
                    .iter()
                    .map(|(detail, value)| (format!("{name}.{detail}"), value)),
            ),
            _ => named.push((name.clone(), value)),
        }
    }
    named
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .filter_map(|(name, value)| Count::named(&plain(&name)).map(|count| (name, count, value)))
        .collect()
}

/// Which of a prompt's cached tokens aren't in its count of input. OpenAI's are all in it, and none
/// of Anthropic's and Bedrock's. Gateways and tracers pass either on, under the same names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Apart {
    #[default]
    None,
    Written,
    All,
}

/// What one request shows holds for all those of its model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CachedApart(BTreeMap<String, Apart>);

impl CachedApart {
    pub(crate) fn learn(&mut self, model: &str, shown: Apart) {
        if shown > self.of(model) && self.0.len() < MOST_MODELS {
            self.0.insert(model.into(), shown);
        }
    }

    pub(crate) fn of(&self, model: &str) -> Apart {
        self.0.get(model).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage([Option<u32>; NAMES.len()]);

impl Usage {
    /// The first of each count stays. Cached tokens may be given in parts too, so their largest does.
    pub(crate) fn add(&mut self, count: Count, tokens: Option<u32>) {
        self.0[count as usize] = match count {
            Count::CacheRead | Count::CacheWritten => self.get(count).max(tokens),
            _ => self.get(count).or(tokens),
        };
    }

    /// Fails if the total holds tokens that no other count does, and they are many beside all or beside the output.
    pub(crate) fn require_sound_total(&self) -> Result<(), String> {
        use Count::{CacheRead, CacheWritten, Input, Output, Reasoning, Total};
        let parts = self.sum(&[Input, Output, CacheRead, CacheWritten, Reasoning]);
        match (self.get(Total), self.get(Input), self.get(Output)) {
            (Some(total), Some(_), Some(output))
                if total.saturating_sub(parts) > (parts / 10).min(output.max(TEMPLATE_TOKENS)) =>
            {
                Err(format!(
                    "its total is {total} tokens, and its other counts add up to {parts}. Give the rest as cached_tokens or reasoning_tokens, or take the total out"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Takes from another what this lacks.
    pub(crate) fn complete(&mut self, other: Self) {
        for (count, _) in NAMES {
            self.add(count, other.get(count));
        }
    }

    pub(crate) fn get(&self, count: Count) -> Option<u32> {
        let stated = |count| self.0[count as usize];
        let of_parts = || {
            let parts = [Count::WrittenForMinutes, Count::WrittenForAnHour].map(stated);
            parts.into_iter().flatten().reduce(u32::saturating_add)
        };
        match count {
            Count::CacheWritten => stated(count).max(of_parts()),
            Count::Reasoning => stated(count).or(stated(Count::Thoughts)),
            _ => stated(count),
        }
    }

    fn sum(&self, counts: &[Count]) -> u32 {
        let tokens = counts.iter().filter_map(|count| self.get(*count));
        tokens.fold(0, u32::saturating_add)
    }

    /// Whether the total is of the input, the output and these.
    pub(crate) fn totals_with(&self, others: &[Count]) -> bool {
        let both = self.sum(&[Count::Input, Count::Output]);
        self.get(Count::Total) == Some(both.saturating_add(self.sum(others)))
    }

    /// What must be apart, since the counts wouldn't fit otherwise.
    pub(crate) fn shown_apart(&self) -> Apart {
        use Count::{CacheRead, CacheWritten, Reasoning};
        let Some(input) = self.get(Count::Input) else {
            return Apart::None;
        };
        let cached = self.sum(&[CacheRead, CacheWritten]);
        let is_in_total = self.totals_with(&[CacheRead, CacheWritten])
            || self.totals_with(&[CacheRead, CacheWritten, Reasoning]);
        let read = self.sum(&[CacheRead]);
        if read > input || read > 0 && is_in_total {
            Apart::All
        } else if cached > input || cached > 0 && is_in_total {
            Apart::Written
        } else {
            Apart::None
        }
    }

    /// The whole prompt. `known` is what the file's names or its other requests show.
    pub(crate) fn prompt_tokens(&self, known: Apart) -> Option<u32> {
        self.get(Count::Input)?;
        Some(self.sum(match known.max(self.shown_apart()) {
            Apart::None => &[Count::Input],
            Apart::Written => &[Count::Input, Count::CacheWritten],
            Apart::All => &[Count::Input, Count::CacheWritten, Count::CacheRead],
        }))
    }

    /// With the reasoning, which Gemini and Langfuse count apart.
    pub(crate) fn output_tokens(&self) -> Option<u32> {
        use Count::{CacheRead, CacheWritten, Output, Reasoning};
        let output = self.get(Output)?;
        let is_apart = self.sum(&[Reasoning]) > output
            || self.get(Count::Thoughts).is_some() && !self.totals_with(&[])
            || self.totals_with(&[Reasoning])
            || self.totals_with(&[CacheRead, CacheWritten, Reasoning]);
        Some(if is_apart {
            self.sum(&[Output, Reasoning])
        } else {
            output
        })
    }
}
