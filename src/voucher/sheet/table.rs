//! A file as rows of cells, under its header.

use encoding_rs::Encoding;

use super::cells::Cell;
use super::header::{ColumnChoice, fitness};
use super::{separated, workbook};
use crate::domain::{FieldError, Invalid, Reason};

pub const MAX_FILE_BYTES: usize = 8 << 20;
pub const MAX_UNPACKED_BYTES: u64 = 32 << 20;
pub const MAX_ROWS: usize = 10_000;
pub const MAX_COLUMNS: usize = 64;
/// How far down the header may be.
pub const TITLE_ROWS: usize = 20;

pub struct Row {
    /// As a spreadsheet counts.
    pub number: u32,
    pub cells: Vec<Cell>,
    pub is_hidden: bool,
}

pub struct Table {
    pub header: Row,
    pub rows: Vec<Row>,
    /// Where semicolons part the cells, a comma is the decimal mark.
    pub has_decimal_commas: bool,
}

/// As a spreadsheet names the column.
pub fn letters(place: usize) -> String {
    let letter = |number: usize| char::from(b'A' + (number % 26) as u8);
    place.checked_sub(26).map(|rest| letter(rest / 26)).into_iter().chain([letter(place)]).collect()
}

impl Row {
    pub fn cell(&self, place: usize) -> &Cell {
        self.cells.get(place).unwrap_or(&Cell::Blank)
    }

    pub fn error(&self, place: Option<usize>, field: &str, invalid: Invalid) -> FieldError {
        FieldError { row: Some(self.number), column: place.map(letters), ..invalid.at(field) }
    }
}

pub fn of_file(reason: Reason, detail: impl Into<String>) -> FieldError {
    reason.because(detail).at("file")
}

pub fn too_large() -> FieldError {
    let megabytes = MAX_UNPACKED_BYTES >> 20;
    of_file(
        Reason::TooLong,
        format!(
            "must have at most {MAX_ROWS} rows of {MAX_COLUMNS} columns, and {megabytes} MiB unpacked"
        ),
    )
}

pub fn read(
    bytes: &[u8],
    encoding: &'static Encoding,
    choices: &[ColumnChoice],
) -> Result<Table, FieldError> {
    let table = if bytes.starts_with(b"PK\x03\x04") {
        // A parser of other people's files that panics must not take more than this request with it.
        std::panic::catch_unwind(|| workbook::read(bytes, choices))
            .unwrap_or_else(|_| Err(workbook::unreadable("it is damaged")))?
    } else if bytes.starts_with(b"\xD0\xCF\x11\xE0") {
        return Err(of_file(
            Reason::InvalidFormat,
            "is an xls file, or has a password; save it as xlsx or CSV without one",
        ));
    } else {
        separated::read(bytes, encoding, choices)?
    };
    let no_header = "has no row that names its columns, such as title, stock and price";
    let table = table.ok_or_else(|| of_file(Reason::Required, no_header))?;
    if table.rows.len() > MAX_ROWS { Err(too_large()) } else { Ok(table) }
}

/// The header is the first of the rows that are most like one.
pub fn under_header(
    mut rows: Vec<Row>,
    choices: &[ColumnChoice],
    has_decimal_commas: bool,
) -> Option<Table> {
    let top = rows.iter().take(TITLE_ROWS).map(|row| fitness(row, choices)).enumerate();
    let (place, _) =
        top.rev().max_by_key(|(_, fitness)| *fitness).filter(|(_, fitness)| fitness.is_some())?;
    let header = rows.drain(..=place).next_back()?;
    Some(Table { header, rows, has_decimal_commas })
}
