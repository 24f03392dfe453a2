//! Names the cause of a failed request.

use std::io;

use nix::errno::Errno;
use serde_json::Value;
use tokenswarm_common::cause::{Cause, Failure};

/// The most of an error's body that is read.
pub(crate) const BODY_LIMIT: usize = 64 * 1024;
/// This machine has run out of files, ports or memory.
const OUR_ERRORS: [Errno; 6] = [
    Errno::EMFILE,
    Errno::ENFILE,
    Errno::EADDRNOTAVAIL,
    Errno::EADDRINUSE,
    Errno::ENOBUFS,
    Errno::ENOMEM,
];

/// A status other than 200.
pub(crate) fn of_status(status: u16, body: &[u8]) -> Failure {
    let message = message_in(body);
    let cause = by_code(status.into(), &message).unwrap_or(Cause::HttpError);
    Failure::new(cause, format!("HTTP {status}: {message}"))
}

/// An error object inside a 200.
pub(crate) fn of_event(data: &[u8]) -> Failure {
    let message = message_in(data);
    let error = error_in(data);
    let code = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok());
    let cause = code
        .and_then(|code| by_code(code, &message))
        .unwrap_or(Cause::StreamError);
    Failure::new(cause, message)
}

/// A failed try to connect.
pub(crate) fn of_connecting(error: &io::Error) -> Failure {
    let is_ours = error
        .raw_os_error()
        .is_some_and(|code| OUR_ERRORS.contains(&Errno::from_raw(code)));
    let cause = if is_ours {
        Cause::ClientResources
    } else {
        Cause::Connect
    };
    Failure::new(cause, format!("connecting: {error}"))
}

fn by_code(code: u64, message: &str) -> Option<Cause> {
    match code {
        429 => Some(Cause::Quota),
        503 | 529 => Some(Cause::Refused),
        // llama.cpp's words for a full pool of KV cache.
        500 if message.contains("Context size has been exceeded") => Some(Cause::Refused),
        _ => None,
    }
}

/// The error in a body, whether it is nested or flat.
fn error_in(body: &[u8]) -> Value {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    json.get("error").unwrap_or(&json).clone()
}

/// What an error's body says. It may be a bare string, or no JSON at all.
pub(crate) fn message_in(body: &[u8]) -> String {
    let error = error_in(body);
    match [&error, &error["message"], &error["detail"]]
        .into_iter()
        .find_map(Value::as_str)
    {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(&body[..body.len().min(BODY_LIMIT)]).into(),
    }
}
