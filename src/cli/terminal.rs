//! Text and tables for a terminal.

use std::io::IsTerminal;

use serde_json::Value;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask before refunding, erasing, deleting or discarding. Only a terminal is asked
    #[arg(long, short, global = true)]
    yes: bool,
}

impl Consent {
    /// Fails unless the person at the terminal agrees to what `describe` says.
    pub async fn ask(
        &self,
        describe: impl Future<Output = anyhow::Result<String>>,
    ) -> anyhow::Result<()> {
        if self.yes || !std::io::stdin().is_terminal() {
            return Ok(());
        }
        eprint!("{}\nGo ahead? [y/N] ", describe.await?);
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        anyhow::ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was changed"
        );
        Ok(())
    }
}

/// Control characters are spelt out, so that nobody's text can drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A table of these fields, of an answer or of each item in its list.
pub fn fields<const N: usize>(names: [&'static str; N]) -> impl FnOnce(Value) -> String {
    move |answer| {
        let cell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Null => "-".into(),
            other => other.to_string(),
        };
        let items = answer["data"].as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
        let header = names.map(|name| name.replace('_', " ").to_uppercase());
        let text = table(
            header.each_ref().map(String::as_str),
            items.iter().map(|item| names.map(|name| cell(&item[name]))),
        );
        if answer["has_more"] == true { text + "\nThere are more than these." } else { text }
    }
}
