//! Which of an outbox's items a message carries.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::domain::{Time, serde_as_string};

/// A Redis stream's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId {
    ms: u64,
    count: u32,
}

impl StreamId {
    pub const START: Self = Self { ms: 1, count: 0 };

    /// Before every item that was added after this time.
    pub fn at(time: Time) -> Self {
        Self { ms: time.timestamp_millis().max(1).unsigned_abs(), count: 0 }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.count)
    }
}

impl FromStr for StreamId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(ms, count): (&str, &str)| {
            Some(Self { ms: ms.parse().ok()?, count: count.parse().ok()? })
        };
        // Redis refuses a range that ends before 0-0.
        text.split_once('-').and_then(read).filter(|id| id.ms > 0).ok_or("not an item's id")
    }
}

serde_as_string!(StreamId);

/// It travels as the message's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    round: u32,
    first: StreamId,
    last: StreamId,
}

impl Span {
    pub fn read(label: &str) -> Option<Self> {
        let [round, first, last] = label.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            round: round.parse().ok()?,
            first: first.parse().ok()?,
            last: last.parse().ok()?,
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.round, self.first, self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_reads_back_and_one_that_redis_would_refuse_is_no_span() {
        assert_eq!(Span::read("3 17-0 18-2").unwrap().to_string(), "3 17-0 18-2");
        for label in ["", "a uuid of sorts", "3 0-0 1-1", "3 17-0 +", "-1 17-0 17-0", "3 17-0"] {
            assert_eq!(Span::read(label), None, "{label}");
        }
    }
}
