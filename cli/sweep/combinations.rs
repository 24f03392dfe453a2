//! `--vary` and `--launch`: which values a sweep tries, and the command for each.

use std::collections::BTreeMap;

use tokenswarm_common::redact;
use tokenswarm_common::text::one_line;

const MOST_COMBINATIONS: usize = 1000;
const LONGEST_QUOTED: usize = 60;
/// A shell would act on these, and without one they would reach the server as arguments.
const OPERATORS: [&str; 8] = ["|", "||", "&", "&&", ";", ">", ">>", "2>&1"];

/// A value for each name.
pub(crate) type Values = BTreeMap<String, String>;

/// One `--vary`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Varied {
    name: String,
    values: Vec<String>,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Varied {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (name, list) = text
            .split_once('=')
            .filter(|(name, _)| is_name(name.trim()))
            .ok_or("write --vary as NAME=A,B,C, such as seqs=64,128,256.")?;
        let name = name.trim().to_owned();
        let values = split(list);
        if (1..values.len()).any(|place| values[..place].contains(&values[place])) {
            return Err(format!(
                "--vary {name} has a value twice. --repeat measures each more than once."
            ));
        }
        Ok(Self { name, values })
    }
}

/// At the commas outside brackets, so that a value may be JSON.
fn split(list: &str) -> Vec<String> {
    let mut depth = 0u32;
    let is_between_values = |c| {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    list.split(is_between_values)
        .map(|value| value.trim().to_owned())
        .collect()
}

/// The last `--vary` changes fastest.
pub(crate) fn combinations(varied: &[Varied]) -> Result<Vec<Values>, String> {
    let mut all = vec![Values::new()];
    for Varied { name, values } in varied {
        if all[0].contains_key(name) {
            return Err(format!("--vary names {name} twice. List its values once."));
        }
        if all.len() * values.len() > MOST_COMBINATIONS {
            return Err(format!(
                "--vary gives over {MOST_COMBINATIONS} combinations. Try fewer values."
            ));
        }
        let with_each = |earlier: &Values| {
            Vec::from_iter(values.iter().map(|value| {
                let mut values = earlier.clone();
                values.insert(name.clone(), value.clone());
                values
            }))
        };
        all = all.iter().flat_map(with_each).collect();
    }
    Ok(all)
}

/// A command, split into words once.
pub(crate) struct Launch {
    words: Vec<String>,
}

/// A word as the text before each `{name}`, with that name, and then the rest.
fn placeholders(word: &str) -> (Vec<(&str, &str)>, &str) {
    let mut found = Vec::new();
    let mut start = 0;
    for (open, _) in word.match_indices('{') {
        // `${NAME}` is for a shell that the command starts.
        if let Some((name, _)) = word[open + 1..].split_once('}')
            && is_name(name)
            && !word[..open].ends_with('$')
        {
            found.push((&word[start..open], name));
            start = open + name.len() + 2;
        }
    }
    (found, &word[start..])
}

impl Launch {
    /// `values` are any one combination's.
    pub(crate) fn parse(text: &str, values: &Values) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("--launch has a quote that isn't closed.")?;
        if words.first().ok_or("--launch is empty.")?.contains('=') {
            return Err("--launch runs without a shell. To set variables, begin it \
             with env, as in 'env NAME=VALUE vllm serve …'."
                .into());
        }
        if let Some(operator) = words.iter().find(|word| OPERATORS.contains(&word.as_str())) {
            return Err(format!(
                "--launch runs without a shell, so its {operator} would do nothing. Put the \
                 command in a script."
            ));
        }
        let used: Vec<_> = words
            .iter()
            .flat_map(|word| placeholders(word).0)
            .map(|(_, name)| name)
            .collect();
        if let Some(name) = used.iter().find(|name| !values.contains_key(**name)) {
            let name = one_line(name, LONGEST_QUOTED);
            return Err(format!(
                "--launch has {{{name}}}, which nothing fills. Add --vary {name}=A,B."
            ));
        }
        if let Some(name) = values.keys().find(|name| !used.contains(&name.as_str())) {
            return Err(format!(
                "--launch has no {{{name}}}, so its values would change nothing. Put it where \
                 they belong."
            ));
        }
        Ok(Self { words })
    }

    /// A word that is nothing but an empty value is left out, so that a switch can be varied.
    pub(crate) fn words(&self, values: &Values) -> Vec<String> {
        let filled = |word: &String| {
            let (found, rest) = placeholders(word);
            let start: String = found
                .iter()
                .flat_map(|(before, name)| [*before, values.get(*name).map_or("", String::as_str)])
                .collect();
            Some(start + rest).filter(|text| !text.is_empty() || word.is_empty())
        };
        self.words.iter().filter_map(filled).collect()
    }

    /// For a shell, without its secrets.
    pub(crate) fn shown(&self, values: &Values) -> String {
        let words = self.words(values);
        redact::command(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
    }

    /// Whether a value is a secret, by its name, its shape or its place in the command.
    pub(crate) fn varies_a_secret(&self, values: &Values) -> bool {
        const STAND_IN: &str = "varied";
        const LONGEST_SETTING: usize = 4;
        values.iter().any(|(name, value)| {
            let mut with_stand_in = values.clone();
            with_stand_in.insert(name.clone(), STAND_IN.into());
            let command = self.words(&with_stand_in).join(" ");
            let is_in_a_secrets_place = redact::command(&command).matches(STAND_IN).count()
                < command.matches(STAND_IN).count();
            // `--ms-per-token 0.1` and `key=f16` only look like one.
            let is_a_fraction = value.contains('.') && value.parse::<f64>().is_ok();
            let is_named_so = redact::is_secret_name(name) && value.len() > LONGEST_SETTING;
            redact::command(value) != *value
                || !is_a_fraction && (is_named_so || is_in_a_secrets_place)
        })
    }

    /// The parts of its words that [`Self::shown`] hides.
    pub(crate) fn secrets(&self, values: &Values) -> Vec<String> {
        let words = self.words(values);
        let redacted = redact::command(&words.join(" "));
        words
            .iter()
            .flat_map(|word| word.split(['=', ' ']))
            .filter(|part| !redacted.contains(part))
            .map(str::to_owned)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(launch: &str, varied: &[&str]) -> Result<Vec<Vec<String>>, String> {
        let all = combinations(
            &varied
                .iter()
                .map(|text| Varied::parse(text))
                .collect::<Result<Vec<_>, _>>()?,
        )?;
        let launch = Launch::parse(launch, &all[0])?;
        Ok(all.iter().map(|values| launch.words(values)).collect())
    }

    #[test]
    fn a_value_stays_one_word_and_is_never_filled_in_itself() {
        let found = commands(
            r#"serve '{"k": {a}}' {b} ${c}"#,
            &["a=1; rm {b},[2,3]", "b=,--on"],
        )
        .unwrap();
        assert_eq!(found[0], ["serve", r#"{"k": 1; rm {b}}"#, "${c}"]);
        assert_eq!(found[3], ["serve", r#"{"k": [2,3]}"#, "--on", "${c}"]);
    }

    #[test]
    fn a_command_that_would_not_do_what_it_says_is_refused() {
        for (launch, varied, words) in [
            ("serve {b}", "a=1,2", "nothing fills"),
            ("serve", "a=1,2", "has no {a}"),
            ("A=1 serve {a}", "a=1", "env"),
            ("serve {a} > log", "a=1", "without a shell"),
            ("serve {a}", "a=1,1", "twice"),
        ] {
            assert!(
                commands(launch, &[varied]).unwrap_err().contains(words),
                "{launch}"
            );
        }
    }
}
