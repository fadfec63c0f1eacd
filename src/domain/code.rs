use std::str::FromStr;

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use super::{Invalid, Reason};

/// What a buyer shows at the till: 16 characters that nobody can guess, and that are hard to mistake
/// for each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, sqlx::Type, ToSchema)]
#[sqlx(transparent)]
pub struct RedemptionCode(String);

impl RedemptionCode {
    /// Crockford's base 32.
    const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    const LENGTH: usize = 16;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Enough to tell codes apart on the phone, and of no use at a till.
    pub fn masked(&self) -> Self {
        Self(format!("************{}", self.0.get(12..).unwrap_or_default()))
    }
}

impl FromStr for RedemptionCode {
    type Err = Invalid;

    /// Reads a code as people type and paste it: in any case and width, with look-alikes for 0 and 1,
    /// and with anything at all between the letters.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let code: String = (text.nfkd().filter(char::is_ascii_alphanumeric))
            .map(|c| match c.to_ascii_uppercase() {
                'O' => '0',
                'I' | 'L' => '1',
                other => other,
            })
            .collect();
        if code.len() != Self::LENGTH || !code.bytes().all(|byte| Self::ALPHABET.contains(&byte)) {
            return Err(Reason::InvalidFormat.because("must be 16 letters and digits"));
        }
        Ok(Self(code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_read_as_people_type_and_paste_it() {
        for typed in [
            " oil4-abcd efgh-2345\n",
            "0114–ABCD—EFGH−2345",
            "0114_ABCD.EFGH/2345",
            "０１１４　ａｂｃｄ－ＥＦＧＨー２３４５",
            "\u{feff}0114\u{200b}ABCD\u{ad}EFGH\u{2060}\u{3164}2345\u{200e}",
            "券码：“0114ABCDEFGH2345”。",
        ] {
            assert_eq!(
                typed.parse::<RedemptionCode>().unwrap().as_str(),
                "0114ABCDEFGH2345",
                "{typed}"
            );
        }
        assert!("0114ABCDEFGH234".parse::<RedemptionCode>().is_err());
    }
}
