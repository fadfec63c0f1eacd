//! Rows for a spreadsheet.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use chrono::SecondsFormat;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::domain::Time;
use crate::infra::Fault;

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames, utoipa::ToSchema)]
#[strum(serialize_all = "snake_case")]
#[schema(rename_all = "snake_case")]
pub enum Audience {
    Excel,
}

pub enum CsvCell {
    /// What only this program writes, such as a number or a status.
    Plain(String),
    /// Somebody's text, or an id that is too long for a spreadsheet's numbers.
    Text(String),
}

pub fn plain(value: Option<impl ToString>) -> CsvCell {
    CsvCell::Plain(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn text(value: Option<impl ToString>) -> CsvCell {
    CsvCell::Text(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn time(time: Option<Time>) -> CsvCell {
    plain(time.map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true)))
}

/// Streams pages of rows. If one fails the connection is broken off, so a file that arrives whole is whole.
pub fn download<Row: IntoIterator<Item = CsvCell>>(
    name: &str,
    header: &str,
    audience: Option<Audience>,
    pages: impl Stream<Item = Result<Vec<Row>, Fault>> + Send + 'static,
) -> Response {
    // Without a byte order mark, Excel reads the file in the machine's legacy encoding.
    let header = format!("{}{header}\r\n", if audience.is_some() { "\u{feff}" } else { "" });
    let rows = pages
        .err_into::<axum::BoxError>()
        .map(move |rows| Ok::<_, axum::BoxError>(write(rows?, audience)?));
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    (headers, Body::from_stream(stream::iter([Ok(header.into_bytes())]).chain(rows)))
        .into_response()
}

/// Each page after the last row of the one before, until one is empty. A slow download so holds no connection.
/// The first is read at once, so that its failure is an ordinary answer.
pub async fn pages<T, Next>(
    after: impl Fn(Option<&T>) -> Next,
) -> Result<impl Stream<Item = Result<Vec<T>, Fault>>, Fault>
where
    Next: Future<Output = Result<Vec<T>, Fault>>,
{
    let first = in_turn(after(None)).await?;
    Ok(stream::try_unfold(first, move |page| {
        let next = page.last().map(|last| in_turn(after(Some(last))));
        async move {
            let Some(next) = next else { return Ok(None) };
            Ok(Some((page, next.await?)))
        }
    }))
}

/// However many download at once, they leave the connections and the cores to payments.
async fn in_turn<T>(page: impl Future<Output = T>) -> T {
    static TURNS: Semaphore = Semaphore::const_new(1);
    let _turn = TURNS.acquire().await;
    page.await
}

fn write(
    rows: Vec<impl IntoIterator<Item = CsvCell>>,
    audience: Option<Audience>,
) -> std::io::Result<Vec<u8>> {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| match cell {
            CsvCell::Plain(plain) => plain,
            CsvCell::Text(text) => as_text(&text, audience),
        }))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// A leading apostrophe stops a formula. A trailing tab stops Excel from reading a number or a
/// date, which would round an id to 15 digits.
fn as_text(text: &str, audience: Option<Audience>) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let starts_formula =
        |cell: &str| cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(FORMULA);
    let mut safe = String::with_capacity(text.len() + 2);
    // In many locales a spreadsheet starts a new cell at a semicolon, and then misses the quotes too.
    for part in text.split_inclusive([';', '\n', '\r', '\t']) {
        if starts_formula(part) {
            safe.push('\'');
        }
        safe.push_str(part);
    }
    if audience.is_some() && text.contains(|c: char| c.is_ascii_digit()) {
        safe.push('\t');
    }
    safe
}
