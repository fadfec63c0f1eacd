//! A CSV file, with commas, semicolons or tabs.

use encoding_rs::Encoding;

use super::cells::Cell;
use super::header::{ColumnChoice, fitness};
use super::table::{MAX_COLUMNS, MAX_ROWS, Row, TITLE_ROWS, Table, too_large, under_header};
use crate::domain::{FieldError, Reason};

pub fn read(
    bytes: &[u8],
    encoding: &'static Encoding,
    choices: &[ColumnChoice],
) -> Result<Option<Table>, FieldError> {
    let (text, encoding, has_errors) = encoding.decode(bytes);
    let named_by = |delimiter: &u8| {
        let top = records(&text, *delimiter).take(TITLE_ROWS).map_while(Result::ok);
        top.map(|row| fitness(&row, choices)).max()
    };
    let delimiter = *b"\t;,".iter().max_by_key(|delimiter| named_by(delimiter)).unwrap_or(&b',');

    // A quote that is never closed would swallow the rest of the file, and this with it.
    const END: &str = "\u{1}";
    let text = format!("{text}\n{END}");
    let mut rows: Vec<_> =
        records(&text, delimiter).take(MAX_ROWS + TITLE_ROWS + 2).collect::<Result<_, _>>()?;
    let is_garbled = |cell: &Cell| matches!(cell, Cell::Text(text) if text.contains(char::REPLACEMENT_CHARACTER));
    if let Some((row, place)) = rows
        .iter()
        .find_map(|row| Some((row, row.cells.iter().position(is_garbled)?)))
        .filter(|_| has_errors)
    {
        let detail = format!(
            "is not {}; name its encoding, as in --encoding gb18030 for a CSV from Chinese Excel, or save it as CSV UTF-8",
            encoding.name()
        );
        return Err(row.error(Some(place), "file", Reason::WrongEncoding.because(detail)));
    }
    match rows.pop() {
        Some(last) if last.cells == [Cell::of(END)] => {
            Ok(under_header(rows, choices, delimiter == b';'))
        }
        Some(last) if rows.len() <= MAX_ROWS => Err(last.error(
            None,
            "file",
            Reason::InvalidFormat.because("has a quote that is never closed"),
        )),
        _ => Err(too_large()),
    }
}

/// Those that are not empty.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Row, FieldError>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let (mut record, mut number) = (csv::StringRecord::new(), 0);
    let next = move || loop {
        let start = reader.position().byte() as usize;
        reader.read_record(&mut record).ok().filter(|has_one| *has_one)?;
        // The reader skips empty lines, which a spreadsheet counts. It may have stopped inside a line end.
        let rest = text.get(start..).unwrap_or_default();
        let rest = if text.get(..start).is_some_and(|read| read.ends_with('\r')) {
            rest.strip_prefix('\n').unwrap_or(rest)
        } else {
            rest
        };
        number += 1 + rest
            .bytes()
            .take_while(|byte| b"\r\n".contains(byte))
            .filter(|byte| *byte == b'\n')
            .count() as u32;
        if record.iter().skip(MAX_COLUMNS).any(|text| !text.trim().is_empty()) {
            return Some(Err(too_large()));
        }
        let cells: Vec<_> = record.iter().take(MAX_COLUMNS).map(Cell::of).collect();
        if cells.iter().any(|cell| *cell != Cell::Blank) {
            return Some(Ok(Row { number, cells, is_hidden: false }));
        }
    };
    std::iter::from_fn(next)
}
