//! Exit codes. A signal's is 128 and its number.

use tokenswarm_coordinator::Error;
use tokenswarm_decide::verdict::Verdict;

pub(crate) const DONE: u8 = 0;
pub(crate) const COULD_NOT_RUN: u8 = 1;
const WRONG_INPUT: u8 = 2;
pub(crate) const UNTRUSTED: u8 = 3;
pub(crate) const MISSED: u8 = 4;

pub(crate) fn of_verdict(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Sound => DONE,
        Verdict::Untrusted => UNTRUSTED,
        Verdict::Missed => MISSED,
    }
}

/// An error that is the user's to mend.
pub(crate) fn wrong(message: impl Into<String>) -> anyhow::Error {
    Error::Input(message.into()).into()
}

pub(crate) fn code_of(error: &anyhow::Error) -> u8 {
    if matches!(error.downcast_ref(), Some(Error::Input(_))) {
        WRONG_INPUT
    } else {
        COULD_NOT_RUN
    }
}

pub(crate) fn is_of_a_signal(code: u8) -> bool {
    code > 128
}
