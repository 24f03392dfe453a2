//! Numbers, with either decimal mark and with marks between thousands.

use serde_json::Value;

/// Digits without the blanks and apostrophes that group them.
fn bare(text: &str) -> String {
    text.chars()
        .filter(|c| !c.is_whitespace() && !matches!(c, '\'' | '’' | '_'))
        .collect()
}

/// Whether the comma is this number's decimal mark, if the number tells.
pub(crate) fn shows_decimal_comma(text: &str) -> Option<bool> {
    let text = bare(text);
    let last = text.rfind(['.', ','])?;
    let whole = text[..last].trim_start_matches(['-', '+']);
    let is_comma = text[last..].starts_with(',');
    if whole.contains(if is_comma { ',' } else { '.' }) {
        return Some(!is_comma);
    }
    let could_be_thousands =
        text.len() - last == 4 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    (!could_be_thousands).then_some(is_comma)
}

/// Whether it reads differently by the decimal mark.
pub(crate) fn is_ambiguous(text: &str) -> bool {
    text.contains(['.', ',']) && shows_decimal_comma(text).is_none()
}

/// `decimal_comma` counts only where the number is ambiguous.
pub(crate) fn parse(text: &str, decimal_comma: bool) -> Option<f64> {
    let (decimal, thousands) = if shows_decimal_comma(text).unwrap_or(decimal_comma) {
        (',', '.')
    } else {
        ('.', ',')
    };
    let text = bare(text);
    let whole = text.split(decimal).next()?;
    let is_grouped = whole.split(thousands).skip(1).all(|group| group.len() == 3);
    text.replace(thousands, "")
        .replace(decimal, ".")
        .parse()
        .ok()
        .filter(|value: &f64| is_grouped && value.is_finite())
}

/// A whole number of tokens. None has a fraction, so a mark before three digits other than 000
/// groups thousands.
pub(crate) fn count(
    text: &str,
    decimal_comma: impl FnOnce() -> Result<bool, String>,
) -> Result<u32, String> {
    let value = match text.parse::<u32>() {
        Ok(count) => Some(count.into()),
        Err(_) if is_ambiguous(text) && text.ends_with("000") => parse(text, decimal_comma()?),
        Err(_) => parse(text, text.contains('.')),
    };
    value
        .and_then(whole)
        .ok_or_else(|| format!("\"{text:.40}\" is not a count of tokens"))
}

pub(crate) fn count_in(value: &Value) -> Result<u32, String> {
    match value {
        Value::String(text) => count(text.trim(), || Ok(false)),
        other => other
            .as_f64()
            .and_then(whole)
            .ok_or_else(|| format!("{:.40} is not a count of tokens", other.to_string())),
    }
}

pub(crate) fn whole(value: f64) -> Option<u32> {
    (value.fract() == 0.0 && (0.0..=1e9).contains(&value)).then_some(value as u32)
}
