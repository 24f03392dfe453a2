//! Why a request failed.

use tokenswarm_proto::v1;

/// Each is described in `tally.proto`, whose numbers it has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::FromRepr, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Cause {
    Refused = v1::Cause::Refused as i32,
    Quota = v1::Cause::Quota as i32,
    FirstTokenTimeout = v1::Cause::FirstTokenTimeout as i32,
    NextTokenTimeout = v1::Cause::NextTokenTimeout as i32,
    HttpError = v1::Cause::HttpError as i32,
    StreamError = v1::Cause::StreamError as i32,
    Cut = v1::Cause::Cut as i32,
    Malformed = v1::Cause::Malformed as i32,
    Connect = v1::Cause::Connect as i32,
    ClientResources = v1::Cause::ClientResources as i32,
    /// A number or a name that stands for none of those.
    Unspecified = v1::Cause::Unspecified as i32,
}

impl Cause {
    /// Those are `queue`, `quota` and `client_resources`.
    pub const WITH_OWN_CHECKS: [Self; 3] = [Self::Refused, Self::Quota, Self::ClientResources];

    /// From its number in a tally.
    pub fn from_code(code: i32) -> Self {
        Self::from_repr(code).unwrap_or(Self::Unspecified)
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    /// As in results and metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_timeout(self) -> bool {
        matches!(self, Self::FirstTokenTimeout | Self::NextTokenTimeout)
    }
}

/// One failed request.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
        }
    }
}

impl From<&Failure> for v1::Failure {
    fn from(failure: &Failure) -> Self {
        Self {
            cause: failure.cause.code(),
            message: failure.message.clone(),
        }
    }
}

impl From<&v1::Failure> for Failure {
    fn from(failure: &v1::Failure) -> Self {
        Self::new(Cause::from_code(failure.cause), &failure.message)
    }
}
