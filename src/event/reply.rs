//! What a receiver's answer to a webhook means.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;

/// A slip in a receiver's header must not silence it for good.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 3600);

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Taken,
    /// The receiver wants no more.
    Gone,
    Failed {
        error: String,
        retry_after: Option<Duration>,
    },
}

impl Reply {
    /// The error leaves out the URL, which may hold a secret.
    pub fn of(outcome: reqwest::Result<reqwest::Response>) -> Self {
        match outcome {
            Ok(response) if response.status().is_success() => Self::Taken,
            Ok(response) if response.status() == StatusCode::GONE => Self::Gone,
            Ok(response) => {
                let header =
                    response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
                let retry_after = header.and_then(|text| wait(text, SystemTime::now()));
                Self::Failed { error: format!("answered {}", response.status()), retry_after }
            }
            Err(error) => {
                let error = anyhow::Error::from(error.without_url()).root_cause().to_string();
                Self::Failed { error, retry_after: None }
            }
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Taken => None,
            Self::Gone => Some("answered 410 Gone"),
            Self::Failed { error, .. } => Some(error),
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Failed { retry_after, .. } => *retry_after,
            Self::Taken | Self::Gone => None,
        }
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn wait(header: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(header).ok()?.duration_since(now).ok();
    let wait = header.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (header, seconds) in [
            ("120", Some(120)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(30)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", None),
            ("18446744073709551615", Some(36_000)),
            ("soon", None),
        ] {
            assert_eq!(wait(header, now), seconds.map(Duration::from_secs), "{header}");
        }
    }
}
