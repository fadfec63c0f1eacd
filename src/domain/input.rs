//! Why a value was refused, in words that say how to mend it.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, SubsecRound};
use serde::Serialize;
use utoipa::ToSchema;

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Required,
    UnknownField,
    Duplicate,
    WrongType,
    InvalidFormat,
    MissingOffset,
    OutOfRange,
    TooLong,
    Immutable,
    /// A cell of a sheet can be read in two ways.
    Ambiguous,
    /// An amount in a sheet has more decimals than its currency.
    TooPrecise,
    /// A sheet's bytes are not text in the encoding that was named.
    WrongEncoding,
    /// A row of a sheet is hidden, or filtered out.
    Hidden,
    /// A cell of a sheet changes what someone else has changed too since the export.
    Conflict,
}

impl Reason {
    pub fn because(self, detail: impl Into<String>) -> Invalid {
        Invalid { code: self, detail: detail.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Invalid {
    pub code: Reason,
    pub detail: String,
}

impl Invalid {
    pub fn at(self, field: &str) -> FieldError {
        FieldError {
            field: field.to_owned(),
            code: self.code,
            detail: self.detail,
            row: None,
            column: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct FieldError {
    pub field: String,
    pub code: Reason,
    pub detail: String,
    /// Where it is in a sheet, as a spreadsheet counts and letters them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

/// Reads an RFC 3339 time, to the millisecond at which Redis compares it.
pub fn parse_time(text: &str) -> Result<Time, Invalid> {
    const EXAMPLE: &str = "such as 2027-01-01T10:00:00+08:00 or 2027-01-01T02:00:00Z";
    let text = text.trim();
    let Ok(time) = text.parse::<DateTime<FixedOffset>>() else {
        let local = text.replacen(' ', "T", 1).parse::<NaiveDateTime>().is_ok();
        return Err(if local || text.parse::<NaiveDate>().is_ok() {
            Reason::MissingOffset.because(format!(
                "has no UTC offset, so it could be in any time zone; write a time {EXAMPLE}"
            ))
        } else {
            Reason::InvalidFormat.because(format!("must be an RFC 3339 time, {EXAMPLE}"))
        });
    };
    let time = time.to_utc().trunc_subsecs(3);
    if !(1970..=9999).contains(&time.year()) {
        return Err(Reason::OutOfRange.because("must be in the years 1970 to 9999"));
    }
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_moment_is_that_moment() {
        let moment = parse_time("2027-01-01T02:00:00Z").unwrap();
        for text in [
            "2027-01-01T10:00:00+08:00",
            "2027-01-01T10:00:00+0800",
            " 2027-01-01 02:00:00z ",
            "2027-01-01T02:00:00.000999Z",
        ] {
            assert_eq!(parse_time(text), Ok(moment), "{text}");
        }
    }

    #[test]
    fn a_refused_time_names_its_cause() {
        for (text, reason) in [
            ("2027-01-01T10:00:00", Reason::MissingOffset),
            ("2027-01-01 10:00:00", Reason::MissingOffset),
            ("2027-01-01", Reason::MissingOffset),
            ("01/02/2027", Reason::InvalidFormat),
            ("2027-02-30T00:00:00Z", Reason::InvalidFormat),
            ("0001-01-01T00:00:00Z", Reason::OutOfRange),
            ("9999-12-31T23:59:59-08:00", Reason::OutOfRange),
        ] {
            assert_eq!(parse_time(text).unwrap_err().code, reason, "{text}");
        }
    }
}
