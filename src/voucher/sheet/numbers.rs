//! Counts and money as people and spreadsheets write them. What can be read in two ways is refused.

use unicode_normalization::UnicodeNormalization;

use super::cells::{Cell, rounded};
use crate::domain::{Invalid, Reason, decimals_of};

/// Those that ISO 4217 does not give.
const OWN_MARKS: [(&str, &[&str]); 6] = [
    ("cny", &["元", "块", "rmb", "¥"]),
    ("rmb", &["元", "块", "cny", "¥"]),
    ("twd", &["元"]),
    ("hkd", &["元"]),
    ("jpy", &["円", "日元"]),
    ("krw", &["원"]),
];
const GROUP_MARKS: [char; 5] = [',', '.', ' ', '\'', '’'];

/// In threes, or as in India in twos but for the last.
fn is_grouped(whole: &str) -> bool {
    let sizes = Vec::from_iter(whole.split(GROUP_MARKS).map(str::len));
    !whole.starts_with('0')
        && match &sizes[..] {
            [1..=3, rest @ ..] if rest.iter().all(|size| *size == 3) => true,
            [1..=2, middle @ .., 3] => middle.iter().all(|size| *size == 2) && !whole.contains('.'),
            _ => false,
        }
}

/// `1.5e3` as `1500`. A spreadsheet writes a number so from twelve digits on, and leaves some of them out.
fn without_exponent(text: &str) -> Result<Option<String>, Invalid> {
    let Some((digits, exponent)) = text.split_once('e') else { return Ok(None) };
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    match exponent.parse::<usize>() {
        Ok(11..) => Err(rounded()),
        Ok(places) if !whole.is_empty() && fraction.is_ascii() => {
            let fraction = format!("{fraction:0<places$}");
            // With a leading zero, the point cannot be one between thousands.
            Ok(Some(format!("0{whole}{}.{}", &fraction[..places], &fraction[places..])))
        }
        _ => Ok(None),
    }
}

/// A whole number in a format that gives it leading zeros or letters, such as `00000` or `"SKU-"000`.
pub fn as_shown(value: f64, format: &str) -> Option<Box<str>> {
    let format =
        format.split(';').next().filter(|format| format.len() <= 255)?.replace("General", "0");
    let (mut letters, mut is_quoted) = (format.chars(), false);
    // `None` is the place of a digit, with whether that is filled with a zero.
    let mut parts = Vec::new();
    while let Some(letter) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => parts.push((Some(letter), false)),
            '\\' => parts.push((Some(letters.next()?), false)),
            '_' => _ = letters.next(),
            // A language or a colour.
            '[' => _ = letters.find(|letter| *letter == ']'),
            '0' | '#' => parts.push((None, letter == '0')),
            '-' | ' ' | '(' | ')' => parts.push((Some(letter), false)),
            _ => return None,
        }
    }
    let first = parts
        .iter()
        .position(|(letter, _)| letter.is_none())
        .filter(|_| value >= 0.0 && value.fract() == 0.0)?;
    let (mut digits, mut shown) = (format!("{value:.0}"), Vec::new());
    for (place, (letter, is_filled)) in parts.into_iter().enumerate().rev() {
        shown.extend(letter.or_else(|| digits.pop()).or(is_filled.then_some('0')));
        if place == first {
            shown.extend(digits.chars().rev());
        }
    }
    Some(String::from_iter(shown.into_iter().rev()).trim().into())
}

impl Cell {
    pub fn count(&self, has_decimal_commas: bool) -> Result<i64, Invalid> {
        let whole = |invalid: Invalid| match invalid.code {
            Reason::TooPrecise => Reason::WrongType.because("must be a whole number"),
            _ => invalid,
        };
        self.scaled(
            self.plain()?.trim_end_matches(['份', '张', '件', '个', ' ']),
            0,
            has_decimal_commas,
        )
        .map_err(whole)
    }

    /// In minor units. Nothing but 0 can be read without a currency.
    pub fn money(&self, currency: Option<&str>, has_decimal_commas: bool) -> Result<i64, Invalid> {
        let text = self.plain()?;
        let is_mark = |letter: char| !letter.is_ascii_digit() && !".,-−()".contains(letter);
        let number = text.trim_matches(is_mark);
        // Any other word beside a 0 may be a note or a mistake, and must not make a voucher free.
        let unsigned = text.trim_matches(['¥', '$', '€', '£', '元', '円', '원', ' ']);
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
                || OWN_MARKS.iter().any(|(own, marks)| *own == code && marks.contains(&mark))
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
        // A script writes a computed number with all the noise of its last digits.
        let is_computed =
            text.split_once(['.', ',']).is_some_and(|(_, fraction)| fraction.len() > 9);
        let computed = text.replace(',', ".").parse().ok().filter(|_| is_computed);
        let written_out = match computed {
            Some(number) => Some(format!("0{}", Self::number(number).plain()?)),
            None => without_exponent(text)?,
        };
        let text = written_out.as_deref().unwrap_or(text);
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
        let digits =
            if is_grouped(whole) { whole.replace(GROUP_MARKS, "") } else { whole.to_owned() };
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_read_by_its_digits_or_refused_with_the_cause() {
        for (text, currency, expected) in [
            ("79.90", "CNY", Ok(7990)),
            ("79,9", "CNY", Ok(7990)),
            ("₹1,23,456.78", "INR", Ok(12_345_678)),
            ("12,34,567", "INR", Ok(123_456_700)),
            ("1200円", "JPY", Ok(1200)),
            ("79.90000000000001", "CNY", Ok(7990)),
            ("79.8999999999", "CNY", Err(Reason::TooPrecise)),
            ("1E3", "CNY", Ok(100_000)),
            ("7.99E+01", "CNY", Ok(7990)),
            ("1.23457E+11", "IDR", Err(Reason::Ambiguous)),
            ("1200円", "CNY", Err(Reason::InvalidFormat)),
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
                Cell::of(text).money(Some(currency), false).map_err(|invalid| invalid.code),
                expected,
                "{text}"
            );
        }
        assert_eq!(Cell::number(0.1 + 0.2).money(Some("CNY"), false), Ok(30));
        assert_eq!(Cell::of("1,000").count(true).unwrap_err().code, Reason::Ambiguous);
    }

    #[test]
    fn an_id_is_read_as_its_format_shows_it() {
        for (value, format, shown) in [
            (123.0, "00000", Some("00123")),
            (123_456.0, "0000", Some("123456")),
            (7.0, r#""SKU-"000"#, Some("SKU-007")),
            (12_345.0, r"\A000\-000", Some("A012-345")),
            (123.0, "0_ ;[Red]0", Some("123")),
            (123.0, "[$-804]00000", Some("00123")),
            (123.0, r#""SKU-"General"#, Some("SKU-123")),
            (1234.0, "#,##0", None),
            (1.5, "000", None),
        ] {
            assert_eq!(as_shown(value, format).as_deref(), shown, "{format}");
        }
    }
}
