//! A CSV or xlsx file as rows of cells, under its header.

use std::io::{self, Cursor, Read};

use calamine::{DataRef, Dimensions, Reader, SheetVisible, Xlsx};
use chrono::{NaiveDateTime, SubsecRound};
use encoding_rs::Encoding;

use super::columns::Column;
use crate::domain::{FieldError, Invalid, Reason};

pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_UNPACKED_BYTES: u64 = 32 << 20;
const MAX_ROWS: usize = 10_000;
const MAX_COLUMNS: usize = 64;
/// How far down the header may be.
const TITLE_ROWS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Blank,
    Text(String),
    Number(f64),
    Time(NaiveDateTime),
    /// Such as `#REF!`.
    Error(String),
}

impl Cell {
    fn of(text: &str) -> Self {
        let is_space =
            |letter: char| letter.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(&letter);
        match text.trim_matches(is_space) {
            "" => Self::Blank,
            // A CSV file has a failed formula as text.
            error if error.starts_with('#') && error.parse::<calamine::CellErrorType>().is_ok() => {
                Self::Error(error.into())
            }
            text => Self::Text(text.replace("\r\n", "\n")),
        }
    }

    pub fn column(&self) -> Option<&'static Column> {
        if let Self::Text(text) = self { Column::named(text) } else { None }
    }
}

pub struct Row {
    /// As a spreadsheet counts.
    pub number: u32,
    pub cells: Vec<Cell>,
}

pub struct Table {
    pub header: Row,
    pub rows: Vec<Row>,
    /// Where semicolons part the cells, a comma is the decimal mark.
    pub has_decimal_commas: bool,
}

impl Table {
    /// Only the first of some merged cells has their value. Returns the room for text that is left.
    fn copy_down(
        &mut self,
        Dimensions { start: (top, place), end: (bottom, _) }: Dimensions,
        mut room: usize,
    ) -> Option<usize> {
        let Ok(first) = self.rows.binary_search_by_key(&top.saturating_add(1), |row| row.number)
        else {
            return Some(room);
        };
        let Some(cell) = self.rows[first].cells.get(place as usize).cloned() else {
            return Some(room);
        };
        for row in self.rows[first + 1..]
            .iter_mut()
            .take_while(|row| row.number <= bottom.saturating_add(1))
        {
            room = room.checked_sub(16 + cell.text().map_or(0, |text| text.len()))?;
            row.set(place as usize, cell.clone());
        }
        Some(room)
    }
}

impl Row {
    fn set(&mut self, place: usize, cell: Cell) {
        self.cells.resize(self.cells.len().max(place + 1), Cell::Blank);
        self.cells[place] = cell;
    }

    pub fn error(&self, place: Option<usize>, field: &str, invalid: Invalid) -> FieldError {
        let letter = |number: usize| char::from(b'A' + (number % 26) as u8);
        let letters = |place: usize| {
            place
                .checked_sub(26)
                .map(|rest| letter(rest / 26))
                .into_iter()
                .chain([letter(place)])
                .collect()
        };
        FieldError { row: Some(self.number), column: place.map(letters), ..invalid.at(field) }
    }

    fn known_columns(&self) -> usize {
        self.cells.iter().filter_map(Cell::column).count()
    }
}

fn of_file(reason: Reason, detail: impl Into<String>) -> FieldError {
    reason.because(detail).at("file")
}

fn too_large() -> FieldError {
    let megabytes = MAX_UNPACKED_BYTES >> 20;
    of_file(
        Reason::TooLong,
        format!(
            "must have at most {MAX_ROWS} rows of {MAX_COLUMNS} columns, and {megabytes} MiB unpacked"
        ),
    )
}

pub fn read(bytes: &[u8], encoding: &'static Encoding) -> Result<Table, FieldError> {
    let table = if bytes.starts_with(b"PK\x03\x04") {
        // A parser of other people's files that panics must not take more than this request with it.
        std::panic::catch_unwind(|| workbook(bytes))
            .unwrap_or_else(|_| Err(of_file(Reason::InvalidFormat, "cannot be read")))?
    } else if bytes.starts_with(b"\xD0\xCF\x11\xE0") {
        return Err(of_file(
            Reason::InvalidFormat,
            "is an xls file, or has a password; save it as xlsx or CSV without one",
        ));
    } else {
        separated(bytes, encoding)?
    };
    let no_header = "has no row that names its columns, such as title, stock and price";
    let table = table.ok_or_else(|| of_file(Reason::Required, no_header))?;
    if table.rows.len() > MAX_ROWS { Err(too_large()) } else { Ok(table) }
}

/// The header is the first of the rows that name the most columns.
fn under_header(mut rows: Vec<Row>, has_decimal_commas: bool) -> Option<Table> {
    let (place, _) = rows
        .iter()
        .take(TITLE_ROWS)
        .map(Row::known_columns)
        .enumerate()
        .rev()
        .max_by_key(|(_, known)| *known)
        .filter(|(_, known)| *known > 1)?;
    let header = rows.drain(..=place).next_back()?;
    Some(Table { header, rows, has_decimal_commas })
}

fn separated(bytes: &[u8], encoding: &'static Encoding) -> Result<Option<Table>, FieldError> {
    let (text, encoding, has_errors) = encoding.decode(bytes);
    let named_by = |delimiter: &u8| {
        let top = records(&text, *delimiter).take(TITLE_ROWS).map_while(Result::ok);
        top.map(|row| row.known_columns()).max()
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
        Some(last) if last.cells == [Cell::of(END)] => Ok(under_header(rows, delimiter == b';')),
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
        let cells: Vec<_> =
            record.iter().take(MAX_COLUMNS).map(|text| Cell::of(&unguarded(text))).collect();
        if cells.iter().any(|cell| *cell != Cell::Blank) {
            return Some(Ok(Row { number, cells }));
        }
    };
    std::iter::from_fn(next)
}

/// Takes out the apostrophes with which an export keeps text from being run as a formula.
fn unguarded(text: &str) -> String {
    let is_guarded = |rest: &&str| {
        rest.starts_with(['\t', '\r', '\n'])
            || rest.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    text.split_inclusive([';', '\n', '\r', '\t'])
        .map(|part| part.strip_prefix('\'').filter(is_guarded).unwrap_or(part))
        .collect()
}

fn workbook(bytes: &[u8]) -> Result<Option<Table>, FieldError> {
    let unreadable = |error: &dyn std::fmt::Display| {
        of_file(Reason::InvalidFormat, format!("cannot be read as xlsx: {error}"))
    };
    // The sizes that an archive states may be lies.
    let (mut archive, mut room) = (
        zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| unreadable(&error))?,
        MAX_UNPACKED_BYTES,
    );
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(|error| unreadable(&error))?;
        let size = io::copy(&mut part.take(room + 1), &mut io::sink())
            .map_err(|error| unreadable(&error))?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }

    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(|error| unreadable(&error))?;
    let visible = book.sheets_metadata().iter().filter(|sheet| {
        sheet.visible == SheetVisible::Visible && sheet.typ == calamine::SheetType::WorkSheet
    });
    let (names, mut found, mut room): (Vec<_>, _, _) =
        (visible.map(|sheet| sheet.name.clone()).collect(), None, MAX_UNPACKED_BYTES as usize);
    for name in names {
        // A whole range would have room for every cell between two far corners.
        let mut reader = book.worksheet_cells_reader(&name).map_err(|error| unreadable(&error))?;
        let mut rows = Vec::<Row>::new();
        while let Some(read) = reader.next_cell().map_err(|error| unreadable(&error))? {
            let ((row, place), cell) = (read.get_position(), cell_of(read.get_value()));
            if cell == Cell::Blank {
                continue;
            }
            if rows.last().is_none_or(|last| last.number != row.saturating_add(1)) {
                rows.push(Row { number: row.saturating_add(1), cells: Vec::new() });
            }
            // One long string can be shared by any number of cells.
            room = room
                .checked_sub(if let Cell::Text(text) = &cell { text.len() } else { 0 })
                .ok_or_else(too_large)?;
            let fits = rows.len() <= MAX_ROWS + TITLE_ROWS && (place as usize) < MAX_COLUMNS;
            rows.last_mut().filter(|_| fits).ok_or_else(too_large)?.set(place as usize, cell);
        }
        drop(reader);
        let Some(mut table) = under_header(rows, false) else { continue };
        for merged in book.merge_cells_by_sheet_name(&name).map_err(|error| unreadable(&error))? {
            room = table.copy_down(merged, room).ok_or_else(too_large)?;
        }
        if let Some((first, _)) = found.replace((name.clone(), table)) {
            return Err(of_file(
                Reason::Ambiguous,
                format!("has vouchers in both {first:?} and {name:?}; hide or remove one sheet"),
            ));
        }
    }
    Ok(found.map(|(_, table)| table))
}

fn cell_of(value: &DataRef<'_>) -> Cell {
    match value {
        DataRef::Empty => Cell::Blank,
        DataRef::Int(number) => Cell::Number(*number as f64),
        DataRef::Float(number) => Cell::Number(*number),
        DataRef::Bool(is) => Cell::Text(is.to_string()),
        DataRef::SharedString(text) => Cell::of(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            Cell::of(text)
        }
        // It is a fraction of a day, and so a hair off the second that was typed.
        DataRef::DateTime(time) => Some(time)
            .filter(|time| (1.0..3e6).contains(&time.as_f64()))
            .and_then(|time| time.as_datetime())
            .map_or(Cell::Error("a time without a day".into()), |time| {
                Cell::Time(time.round_subsecs(0))
            }),
        DataRef::Error(error) => Cell::Error(error.to_string()),
    }
}
