//! Rows for a spreadsheet.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use chrono::SecondsFormat;
use chrono_tz::Tz;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::domain::{Currency, Time, cell_text, in_major_units};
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
    Money(i64, Option<Currency>),
    Time(Time),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// For programs, with values as the API has them.
    Plain,
    /// For people, with money in major units and times in this zone.
    Excel(Tz),
}

impl Style {
    pub fn of(audience: Option<Audience>, zone: Tz) -> Self {
        audience.map_or(Self::Plain, |Audience::Excel| Self::Excel(zone))
    }

    fn write(self, cell: CsvCell) -> String {
        match (cell, self) {
            (CsvCell::Plain(plain), _) => plain,
            (CsvCell::Text(text), Self::Plain) => cell_text::without_formulas(&text),
            (CsvCell::Text(text), Self::Excel(_)) => cell_text::guarded(&text),
            (CsvCell::Money(units, _), Self::Plain) => units.to_string(),
            (CsvCell::Money(units, currency), Self::Excel(_)) => {
                in_major_units(units, currency.as_ref())
            }
            (CsvCell::Time(time), Self::Plain) => time.to_rfc3339_opts(SecondsFormat::Millis, true),
            (CsvCell::Time(time), Self::Excel(zone)) => {
                time.with_timezone(&zone).format("%F %T").to_string()
            }
        }
    }
}

pub fn money(minor_units: Option<i64>, currency: &Option<Currency>) -> CsvCell {
    minor_units
        .map_or(CsvCell::Plain(String::new()), |units| CsvCell::Money(units, currency.clone()))
}

pub fn plain(value: Option<impl ToString>) -> CsvCell {
    CsvCell::Plain(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn text(value: Option<impl ToString>) -> CsvCell {
    CsvCell::Text(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn time(time: Option<Time>) -> CsvCell {
    time.map_or(CsvCell::Plain(String::new()), CsvCell::Time)
}

/// Streams pages of rows. If one fails the connection is broken off, so a file that arrives whole is whole.
pub fn download<Row: IntoIterator<Item = CsvCell>>(
    name: &str,
    header: &str,
    style: Style,
    pages: impl Stream<Item = Result<Vec<Row>, Fault>> + Send + 'static,
) -> Response {
    // Without a byte order mark, Excel reads the file in the machine's legacy encoding.
    let header = format!("{}{header}\r\n", if style == Style::Plain { "" } else { "\u{feff}" });
    let rows = pages
        .err_into::<axum::BoxError>()
        .map(move |rows| Ok::<_, axum::BoxError>(write(rows?, style)?));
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

fn write(rows: Vec<impl IntoIterator<Item = CsvCell>>, style: Style) -> std::io::Result<Vec<u8>> {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| style.write(cell)))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}
