//! Checks a line's draw from what is public.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use url::Url;

use super::service::{SAFE_TO_REPEAT, send};
use crate::domain::Receipt;
use crate::domain::draw::{self, Draw, Ranking};

/// Twice the longest list that a line can have.
const MAX_LIST_BYTES: usize = 132_000_000;

#[derive(clap::Subcommand)]
pub enum DrawAction {
    /// Recompute a draw, with no key. Exits with 0 if it is right, 1 if not, and 2 if it could not tell
    Verify {
        /// Such as https://shop.example/api/v1/vouchers/7/draw, or the voucher's own
        url: Url,
        /// Also print this receipt's rank
        #[arg(long)]
        receipt: Option<Receipt>,
        /// The commitment that you noted before the start
        #[arg(long, value_name = "HASH")]
        commitment: Option<String>,
    },
}

pub async fn run(
    DrawAction::Verify { mut url, receipt, commitment }: DrawAction,
) -> anyhow::Result<ExitCode> {
    let http = reqwest::Client::builder().timeout(std::time::Duration::from_secs(300)).build()?;
    let voucher = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/receipts")
        .trim_end_matches("/draw")
        .to_owned();
    url.set_path(&format!("{voucher}/draw"));
    let shown = send(http.get(url.clone()), SAFE_TO_REPEAT).await?;
    let shown: Draw = serde_json::from_value(shown).context("that is not the address of a draw")?;
    let randomness = shown.randomness.as_deref().context("the line has not been drawn yet")?;

    url.set_path(&format!("{voucher}/draw/receipts"));
    let (mut answer, mut list) = (http.get(url).send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = answer.chunk().await? {
        list.extend(chunk);
        ensure!(list.len() <= MAX_LIST_BYTES, "the list is longer than any line");
    }
    let (text, code) =
        match verify(&shown, randomness, &String::from_utf8_lossy(&list), receipt, commitment) {
            Ok(text) => (text, ExitCode::SUCCESS),
            Err(wrong) => (format!("The draw is wrong: {wrong}."), ExitCode::FAILURE),
        };
    let _ = writeln!(std::io::stdout(), "{text}");
    Ok(code)
}

fn verify(
    shown: &Draw,
    randomness: &str,
    list: &str,
    own: Option<Receipt>,
    noted: Option<String>,
) -> anyhow::Result<String> {
    let commitment = draw::hash(randomness);
    let noted = noted.map(|noted| noted.trim().to_lowercase());
    ensure!(
        noted.iter().chain([&shown.commitment]).all(|promised| *promised == commitment),
        "its randomness is not the one that was committed to"
    );
    let receipts: Vec<Receipt> = list
        .lines()
        .map(str::parse)
        .collect::<Result<_, _>>()
        .context("its list has a line that is no receipt")?;
    ensure!(
        receipts.is_sorted_by(|a, b| a < b),
        "its list is out of order, or has a receipt twice"
    );
    let ranking = Ranking::draw(receipts, randomness);
    let seed = draw::seed(&draw::hash(list), randomness);
    ensure!(
        ranking.list_hash == draw::hash(list)
            && shown.seed.as_ref().is_none_or(|shown| *shown == seed),
        "its seed does not follow from its list"
    );
    let mut text = format!("The draw is right. Entries: {}. Seed: {seed}", ranking.size());
    if let Some(own) = own {
        let rank = ranking.rank(own, 0).context(
            "its list lacks this receipt, as it does any that came late or left before the start",
        )?;
        text += &format!("\nReceipt {own} has rank {rank}.");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draw_that_was_tampered_with_is_wrong() {
        let (a, b) = (Receipt([1; 16]), Receipt([2; 16]));
        let list = format!("{a}\n{b}\n");
        let shown = serde_json::json!({
            "voucher_id": "1", "status": "drawn", "commitment": draw::hash("luck"),
            "seed": draw::seed(&draw::hash(&list), "luck"), "late_entries": 0, "served_through": 0,
        });
        let shown = serde_json::from_value(shown).unwrap();
        assert!(verify(&shown, "luck", &list, Some(a), None).is_ok());
        assert!(verify(&shown, "other", &list, None, None).is_err());
        assert!(verify(&shown, "luck", &list, None, Some(draw::hash("other"))).is_err());
        assert!(verify(&shown, "luck", &list, Some(Receipt([3; 16])), None).is_err());
        for list in [format!("{a}\n"), format!("{b}\n{a}\n"), format!("{a}\n{a}\n{b}\n")] {
            assert!(verify(&shown, "luck", &list, None, None).is_err());
        }
    }
}
