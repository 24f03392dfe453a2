//! Names the cause of a failed request.

use std::io;

use nix::errno::Errno;
use serde_json::Value;
use tokenswarm_proto::v1::{Cause, Failure};

/// The most of an error's body that is read.
pub(crate) const BODY_LIMIT: usize = 64 * 1024;

pub(crate) fn failure(cause: Cause, message: impl Into<String>) -> Failure {
    Failure {
        cause: cause.into(),
        message: message.into(),
    }
}

/// A status other than 200.
pub(crate) fn of_status(status: u16, body: &[u8]) -> Failure {
    let message = explain(body).1;
    failure(
        by_code(status.into(), &message).unwrap_or(Cause::HttpError),
        format!("HTTP {status}: {message}"),
    )
}

/// An error object inside a 200.
pub(super) fn of_event(data: &[u8]) -> Failure {
    let (code, message) = explain(data);
    failure(
        by_code(code.unwrap_or_default(), &message).unwrap_or(Cause::StreamError),
        message,
    )
}

/// A failed system call, which is `otherwise` unless the fault is this machine's.
pub(crate) fn of_io(error: &io::Error, otherwise: Cause, doing: &str) -> Failure {
    let ours = [
        Errno::EMFILE,
        Errno::ENFILE,
        Errno::EADDRNOTAVAIL,
        Errno::EADDRINUSE,
        Errno::ENOBUFS,
        Errno::ENOMEM,
    ];
    let is_ours = error
        .raw_os_error()
        .is_some_and(|code| ours.contains(&Errno::from_raw(code)));
    failure(
        if is_ours {
            Cause::ClientResources
        } else {
            otherwise
        },
        format!("{doing}: {error}"),
    )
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

/// The code and message of an error body, whether nested, flat, a bare string or no JSON at all.
pub(crate) fn explain(body: &[u8]) -> (Option<u64>, String) {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = json.get("error").unwrap_or(&json);
    let message = [error, &error["message"], &error["detail"]]
        .into_iter()
        .find_map(Value::as_str);
    let code = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok());
    (
        code,
        message.map_or_else(
            || String::from_utf8_lossy(&body[..body.len().min(BODY_LIMIT)]).into(),
            str::to_owned,
        ),
    )
}
