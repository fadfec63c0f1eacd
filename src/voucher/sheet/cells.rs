//! Numbers, money and times, as people and spreadsheets write them. What can be read in two ways is refused.

use chrono::{Datelike, FixedOffset, LocalResult, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};
use chrono_tz::Tz;
use serde_json::{Map, Value, json};
use unicode_normalization::UnicodeNormalization;

use super::table::Cell;
use crate::domain::{Invalid, Reason, Time};

/// By ISO 4217. A code that is not in it, such as RMB, has two, as in the console.
pub fn decimals_of(currency: &str) -> usize {
    iso_currency::Currency::from_code(currency)
        .and_then(|known| known.exponent())
        .unwrap_or(2)
        .into()
}

impl Cell {
    /// A spreadsheet keeps 15 digits of a number.
    pub fn text(&self) -> Result<String, Invalid> {
        match self {
            Self::Blank => Ok(String::new()),
            Self::Text(text) => Ok(text.clone()),
            Self::Number(number) => {
                Ok(format!("{number:.14e}").parse().unwrap_or(*number).to_string())
            }
            Self::Time(time) => Err(Reason::WrongType.because(format!(
                "has become the date {time}; format the cell as text, and type it again"
            ))),
            Self::Error(error) => Err(Reason::InvalidFormat.because(format!("is {error}"))),
        }
    }

    pub fn id(&self) -> Result<String, Invalid> {
        let text = self.text()?;
        let is_rounded = match self {
            Self::Number(number) => number.abs() >= 1e15,
            _ => text.contains("E+") && text.parse::<f64>().is_ok(),
        };
        let detail =
            "has been rounded by the spreadsheet; format the cell as text, and type it again";
        if is_rounded { Err(Reason::Ambiguous.because(detail)) } else { Ok(text) }
    }

    /// With full-width characters as plain ones.
    fn plain(&self) -> Result<String, Invalid> {
        Ok(self.text()?.nfkc().collect::<String>().replace('。', ".").to_lowercase())
    }

    pub fn yes_or_no(&self) -> Result<bool, Invalid> {
        match self.plain()?.as_str() {
            "true" | "yes" | "y" | "1" | "是" | "✓" | "√" => Ok(true),
            "false" | "no" | "n" | "0" | "否" => Ok(false),
            _ => Err(Reason::InvalidFormat.because("must be yes or no")),
        }
    }

    pub fn says_none(&self) -> bool {
        self.plain().is_ok_and(|text| ["none", "never", "无", "不限"].contains(&text.as_str()))
    }

    pub fn count(&self, has_decimal_commas: bool) -> Result<i64, Invalid> {
        let whole = |invalid: Invalid| match invalid.code {
            Reason::TooPrecise => Reason::WrongType.because("must be a whole number"),
            _ => invalid,
        };
        self.scaled(&self.plain()?, 0, has_decimal_commas).map_err(whole)
    }

    /// In minor units. Nothing but 0 can be read without a currency.
    pub fn money(&self, currency: Option<&str>, has_decimal_commas: bool) -> Result<i64, Invalid> {
        let text = self.plain()?;
        let is_mark = |letter: char| !letter.is_ascii_digit() && !".,-−()".contains(letter);
        let number = text.trim_matches(is_mark);
        // Any other word beside a 0 may be a note or a mistake, and must not make a voucher free.
        let unsigned = text.trim_matches(['¥', '$', '€', '£', '元', ' ']);
        if ["free", "免费"].contains(&text.as_str()) || self.scaled(unsigned, 4, false) == Ok(0) {
            return Ok(0);
        }
        let currency = currency.ok_or_else(|| {
            Reason::Required.because("needs a currency beside it, such as CNY, for its decimals")
        })?;
        let (code, known) = (currency.to_lowercase(), iso_currency::Currency::from_code(currency));
        let symbol = known
            .map(|known| known.symbol().to_string())
            .unwrap_or_default()
            .nfkc()
            .collect::<String>()
            .to_lowercase();
        // As in `$`, `A$` and `AU$` for AUD.
        let is_its_sign = |mark: &str| {
            let country = symbol.chars().last().and_then(|sign| mark.strip_suffix(sign));
            mark == symbol || country.is_some_and(|country| code.starts_with(country))
        };
        let is_its_mark = |mark: &str| {
            mark.is_empty()
                || mark == code
                || is_its_sign(mark)
                || (["cny", "rmb"].contains(&code.as_str()) && ["元", "rmb", "¥"].contains(&mark))
        };
        let (before, after) =
            text.split_once(number).filter(|_| !number.is_empty()).unwrap_or_default();
        if let Some(mark) =
            [before.trim(), after.trim()].into_iter().find(|mark| !is_its_mark(mark))
        {
            return Err(Reason::InvalidFormat
                .because(format!("has {mark:?}, which is no mark of {currency}")));
        }
        if !before.is_empty() && number.starts_with('.') {
            return Err(Reason::Ambiguous
                .because("has a full stop that may belong to its sign; leave the sign out"));
        }
        self.scaled(number, decimals_of(currency), has_decimal_commas)
    }

    /// The number times ten to the `decimals`, by its digits: 19.99 * 100 is not 1999.
    fn scaled(
        &self,
        text: &str,
        decimals: usize,
        has_decimal_commas: bool,
    ) -> Result<i64, Invalid> {
        let not_a_number = || {
            Reason::InvalidFormat
                .because(format!("must be a number of 0 or more, such as {:.decimals$}", 1250.0))
        };
        let is_grouped = |whole: &str| {
            let mut groups = whole.split([',', '.', ' ', '\'', '’']);
            let first = groups
                .next()
                .filter(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
            first.is_some() && groups.all(|group| group.len() == 3)
        };
        let (whole, fraction) = match text
            .rfind([',', '.'])
            .map(|at| (&text[..at], &text[at..=at], &text[at + 1..]))
        {
            None => (text, ""),
            Some((whole, mark, _)) if whole.contains(mark) => (text, ""),
            // One mark before three digits may part thousands or decimals.
            Some((whole, mark, fraction))
                if is_grouped(text) && whole.len() <= 3 && matches!(self, Self::Text(_)) =>
            {
                match (mark, has_decimal_commas, decimals) {
                    (",", false, ..3) => (text, ""),
                    (".", false, 3..) | (",", true, 3..) => (whole, fraction),
                    _ => {
                        let detail = format!(
                            "is {text}, which is either {whole}{fraction} or has more decimals than it may; write it without a thousands separator"
                        );
                        return Err(Reason::Ambiguous.because(detail));
                    }
                }
            }
            Some((whole, _, fraction)) => (whole, fraction),
        };
        let digits = if is_grouped(whole) {
            whole.replace([',', '.', ' ', '\'', '’'], "")
        } else {
            whole.to_owned()
        };
        let (all, fraction) = (format!("{digits}{fraction}"), fraction.trim_end_matches('0'));
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(not_a_number());
        }
        if fraction.len() > decimals {
            return Err(Reason::TooPrecise
                .because(format!("is {text}, but its currency has {decimals} decimals")));
        }
        format!("0{digits}{fraction:0<decimals$}")
            .parse()
            .map_err(|_| Reason::OutOfRange.because("is too large"))
    }

    pub fn time(&self, zone: Option<Tz>, needs_time_of_day: bool) -> Result<Time, Invalid> {
        let (local, offset) = match self {
            // A spreadsheet keeps a day by itself as its midnight.
            Self::Time(local) if needs_time_of_day && local.time() == NaiveTime::MIN => {
                return Err(start_or_end_of(local.date()));
            }
            Self::Time(local) => (*local, None),
            _ => written_time(&self.plain()?, needs_time_of_day)?,
        };
        if let Some(time) = offset.and_then(|offset| offset.from_local_datetime(&local).single()) {
            return Ok(time.to_utc());
        }
        let no_zone = "has no UTC offset, so it could be in any time zone; name one, as in --time-zone Asia/Shanghai";
        let zone = zone.ok_or_else(|| Reason::MissingOffset.because(no_zone))?;
        match zone.from_local_datetime(&local) {
            LocalResult::Single(time) => Ok(time.to_utc()),
            LocalResult::None => {
                Err(Reason::Ambiguous
                    .because(format!("is {local}, which the clocks skip in {zone}")))
            }
            LocalResult::Ambiguous(..) => Err(Reason::Ambiguous
                .because(format!("is {local}, which comes twice in {zone}; add its UTC offset"))),
        }
    }

    /// JSON, or as in `tier=gold|platinum; new_user=true`.
    pub fn requirements(&self) -> Result<Value, Invalid> {
        let text = self.text()?;
        if text.starts_with('{') {
            return self.json();
        }
        let mut claims = Map::new();
        for claim in text.split([';', '；', '\n']).filter(|claim| !claim.trim().is_empty()) {
            let form = "must look like tier=gold|platinum; new_user=true";
            let (name, values) =
                claim.split_once(['=', '＝']).ok_or_else(|| Reason::InvalidFormat.because(form))?;
            let values = values
                .split(['|', '｜'])
                .map(|value| value.trim().parse().unwrap_or_else(|_| json!(value)));
            if claims.insert(name.trim().to_owned(), values.collect()).is_some() {
                return Err(
                    Reason::Duplicate.because(format!("names {:?} twice; {form}", name.trim()))
                );
            }
        }
        Ok(claims.into())
    }

    pub fn json(&self) -> Result<Value, Invalid> {
        self.text()?
            .parse()
            .map_err(|error| Reason::InvalidFormat.because(format!("must be JSON: {error}")))
    }
}

fn start_or_end_of(day: NaiveDate) -> Invalid {
    Reason::Ambiguous
        .because(format!("could be the start or the end of {day}; add a time, such as 23:59"))
}

fn written_time(
    text: &str,
    needs_time_of_day: bool,
) -> Result<(NaiveDateTime, Option<FixedOffset>), Invalid> {
    const DAYS: [&str; 10] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y年%m月%d日",
        "%B %d, %Y",
        "%d %B %Y",
        "%d-%B-%Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
    ];
    const TIMES: [&str; 8] = [
        "%I:%M:%S %p",
        "%I:%M %p",
        "%p %I:%M:%S",
        "%p %I:%M",
        "%H:%M:%S%.f",
        "%H:%M",
        "%H时%M分",
        "%H点",
    ];
    let unreadable =
        || Reason::InvalidFormat.because("must be a date and a time, such as 2027-01-31 10:00");
    let text = text.replace("上午", " am ").replace("下午", " pm ");

    let read = |form| {
        NaiveDate::parse_and_remainder(&text, form)
            .ok()
            .filter(|(day, _)| (1970..=9999).contains(&day.year()))
    };
    let mut readings = DAYS.into_iter().filter_map(read);
    let (day, rest) = readings.next().ok_or_else(unreadable)?;
    if let Some((other, _)) = readings.find(|(other, _)| *other != day) {
        return Err(
            Reason::Ambiguous.because(format!("could be {day} or {other}; write the year first"))
        );
    }
    let is_iso = rest.starts_with('t');
    let rest = rest.trim_start_matches(['t', ',', ' ']);
    if rest.is_empty() && needs_time_of_day {
        return Err(start_or_end_of(day));
    }
    let time = TIMES.iter().find_map(|form| NaiveTime::parse_and_remainder(rest, form).ok());
    let (time, rest) =
        time.or(rest.is_empty().then_some((NaiveTime::MIN, ""))).ok_or_else(unreadable)?;
    let offset = match rest.trim() {
        "" => None,
        "z" | "utc" => FixedOffset::east_opt(0),
        offset if offset.starts_with('-') && !is_iso => {
            return Err(Reason::Ambiguous.because("could have a span of time or a UTC offset; write one time, or as in 2027-01-31T10:00-05:00"));
        }
        offset if offset.len() <= 6 => Some(offset.parse().map_err(|_| unreadable())?),
        _ => return Err(unreadable()),
    };
    Ok((day.and_time(time), offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(text: &str) -> Cell {
        Cell::Text(text.into())
    }

    #[test]
    fn money_is_read_by_its_digits_or_refused_with_the_cause() {
        for (text, currency, expected) in [
            ("79.90", "CNY", Ok(7990)),
            ("79,9", "CNY", Ok(7990)),
            ("￥1,288.00", "CNY", Ok(128_800)),
            ("１９．９９元", "CNY", Ok(1999)),
            ("1,000", "CNY", Ok(100_000)),
            ("1.234,50 €", "EUR", Ok(123_450)),
            ("1\u{202f}288", "JPY", Ok(1288)),
            ("US$ 5", "USD", Ok(500)),
            ("1.250", "KWD", Ok(1250)),
            ("¥0.00", "RMB", Ok(0)),
            ("0 CHF", "CHF", Ok(0)),
            ("#DIV/0!", "CNY", Err(Reason::InvalidFormat)),
            ("ask, not 0", "CNY", Err(Reason::InvalidFormat)),
            ("TBC 0", "CNY", Err(Reason::InvalidFormat)),
            ("1,250", "KWD", Err(Reason::Ambiguous)),
            ("1.000", "CNY", Err(Reason::Ambiguous)),
            ("9.9999", "CNY", Err(Reason::TooPrecise)),
            ("9.5", "JPY", Err(Reason::TooPrecise)),
            ("€5", "CNY", Err(Reason::InvalidFormat)),
            ("5万", "CNY", Err(Reason::InvalidFormat)),
            ("-5", "CNY", Err(Reason::InvalidFormat)),
            ("1,2,3", "CNY", Err(Reason::InvalidFormat)),
            ("¥79.90", "RMB", Ok(7990)),
            ("HK$100", "USD", Err(Reason::InvalidFormat)),
            ("Rs.500", "PKR", Err(Reason::Ambiguous)),
        ] {
            assert_eq!(
                cell(text).money(Some(currency), false).map_err(|invalid| invalid.code),
                expected,
                "{text}"
            );
        }
        assert_eq!(Cell::Number(0.1 + 0.2).money(Some("CNY"), false), Ok(30));
        assert_eq!(cell("1,000").count(true).unwrap_err().code, Reason::Ambiguous);
    }

    #[test]
    fn a_time_is_read_in_its_zone_or_refused_with_the_cause() {
        let read = |text, zone| {
            cell(text)
                .time(zone, true)
                .map(|time| time.to_rfc3339())
                .map_err(|invalid| invalid.code)
        };
        for text in [
            "2027/1/15 20:30",
            "2027年1月15日 下午8:30",
            "15/01/2027 20:30",
            "1/15/2027 8:30 PM",
            "Jan 15, 2027 20:30:00",
            "2027-01-15T12:30:00Z",
            "2027-01-15 13:30 +01:00",
        ] {
            assert_eq!(
                read(text, Some(Tz::Asia__Shanghai)),
                Ok("2027-01-15T12:30:00+00:00".into()),
                "{text}"
            );
        }
        for text in [
            "01/02/2027 10:00",
            "2027-03-28 02:30",
            "2027-10-31 02:30",
            "2027-01-31",
            "2027/1/1 10:00-12:00",
        ] {
            assert_eq!(read(text, Some(Tz::Europe__Berlin)), Err(Reason::Ambiguous), "{text}");
        }
        assert_eq!(read("2027-01-15 20:30", None), Err(Reason::MissingOffset));
        assert!(
            Cell::Time("2027-01-31T00:00:00".parse().unwrap()).time(Some(Tz::UTC), true).is_err()
        );
        assert_eq!(read("27/1/15 20:30", None), Err(Reason::InvalidFormat));
    }
}
