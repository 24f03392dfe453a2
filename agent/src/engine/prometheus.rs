//! Prometheus's text format. Lines that aren't samples are passed over, so a page of HTML holds
//! none.

/// One series and its value.
#[derive(Debug, PartialEq)]
pub(crate) struct Sample {
    /// With `_` for each `:`, since collectors write both, and without the prefix that Ray adds.
    name: String,
    labels: Vec<(String, String)>,
    pub(crate) value: f64,
}

impl Sample {
    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(label, _)| label == name)?;
        Some(value)
    }

    pub(crate) fn labels(&self) -> &[(String, String)] {
        &self.labels
    }

    /// Dynamo's front end has the second label.
    fn model(&self) -> Option<&str> {
        self.label("model_name").or(self
            .label("model")
            .filter(|_| self.name.starts_with("dynamo_frontend")))
    }

    pub(crate) fn number(&self, label: &str) -> Option<f64> {
        self.label(label)?
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite() && *value > 0.0)
    }
}

/// The finite samples of one page, without histogram buckets.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Page(Vec<Sample>);

impl Page {
    pub(crate) fn parse(text: &str) -> Self {
        let mut samples: Vec<_> = text.lines().filter_map(sample).collect();
        // NIM has vLLM's names without their prefix.
        if samples
            .iter()
            .any(|sample| sample.name == "num_requests_running")
        {
            let bare = samples
                .iter_mut()
                .filter(|sample| !sample.name.starts_with("process_"));
            bare.for_each(|sample| sample.name.insert_str(0, "vllm_"));
        }
        Self(samples)
    }

    pub(crate) fn has_several_models(&self) -> bool {
        let mut models = self.0.iter().filter_map(|sample| sample.model());
        let first = models.next();
        models.any(|model| Some(model) != first)
    }

    /// Drops the series of other models, if the page has any of this one.
    pub(crate) fn of_model(mut self, model: &str) -> Self {
        if self.0.iter().any(|sample| sample.model() == Some(model)) {
            self.0
                .retain(|sample| sample.model().is_none_or(|name| name == model));
        }
        self
    }

    pub(crate) fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Sample> {
        self.0.iter().filter(move |sample| sample.name == name)
    }

    pub(crate) fn sum(&self, name: &str) -> Option<f64> {
        self.series(name)
            .map(|sample| sample.value)
            .reduce(|sum, value| sum + value)
    }

    pub(crate) fn mean(&self, name: &str) -> Option<f64> {
        tokenswarm_stats::mean(self.series(name).map(|sample| sample.value))
    }
}

fn sample(line: &str) -> Option<Sample> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
    let line = line.trim_start();
    let (name, rest) = line.split_at(line.find(|c| !is_name(c))?);
    if name.is_empty() || name.ends_with("_bucket") {
        return None;
    }
    let mut labels = Vec::new();
    let mut rest = rest.trim_start();
    if let Some(mut inside) = rest.strip_prefix('{') {
        rest = loop {
            inside = inside.trim_start_matches([',', ' ', '\t']);
            if let Some(after) = inside.strip_prefix('}') {
                break after;
            }
            let (label, quoted) = inside.split_once('=')?;
            let (value, after) = unquote(quoted.trim_start().strip_prefix('"')?)?;
            labels.push((label.trim().to_owned(), value));
            inside = after;
        };
    }
    let value = rest
        .split_whitespace()
        .next()?
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite())?;
    Some(Sample {
        name: name.strip_prefix("ray_").unwrap_or(name).replace(':', "_"),
        labels,
        value,
    })
}

/// The text up to the closing quote, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next().map(|c| if c == 'n' { '\n' } else { c })?),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_match_exactly_and_only_finite_values_count() {
        let page = Page::parse(
            "# TYPE a:b counter\na:b{x=\"1\",} 2 1700000\r\na_b 1e1\na:b_created 99\na:b \
             NaN\n<p>a:b 5</p>",
        );
        assert_eq!(
            (page.sum("a_b"), page.mean("a_b"), page.sum("a")),
            (Some(12.0), Some(6.0), None)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn any_label_and_value_read_back(label in "[a-z\"\\\\\n{}=,é #]{0,12}", value in -1e15..1e15f64, noise in ".{0,40}") {
            let escaped = label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let page = Page::parse(&format!("{noise}\nvllm:m{{a=\"{escaped}\",b=\"2\"}} {value}\n"));
            let sample = page.series("vllm_m").next().unwrap();
            prop_assert_eq!((sample.label("a"), sample.number("b"), sample.value), (Some(label.as_str()), Some(2.0), value));
        }
    }
}
