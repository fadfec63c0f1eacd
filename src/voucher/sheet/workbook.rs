//! An xlsx file. calamine reads its cells, and tells nothing of hidden rows, or of whether its formulas were computed.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::{self, BufReader, Cursor, Read};

use calamine::{DataRef, DataType, Dimensions, Reader, SheetType, SheetVisible, Xlsx};
use chrono::SubsecRound;
use quick_xml::XmlVersion;
use quick_xml::events::Event;
use zip::ZipArchive;

use super::cells::{Cell, Failure};
use super::header::{ColumnChoice, Fitness, fitness};
use super::numbers::as_shown;
use super::table::{
    MAX_COLUMNS, MAX_ROWS, MAX_UNPACKED_BYTES, Row, TITLE_ROWS, Table, of_file, too_large,
    under_header,
};
use crate::domain::{FieldError, Reason};

/// A part that only that kind of file has.
const OTHER_KINDS: [(&str, &str); 3] =
    [("content.xml", "ods"), ("xl/workbook.bin", "xlsb"), ("Index/Document.iwa", "Numbers")];
const MAX_SHEETS: usize = 32;

pub fn unreadable(error: impl Display) -> FieldError {
    of_file(Reason::InvalidFormat, format!("cannot be read as xlsx: {error}"))
}

struct Workbook<'a> {
    parts: ZipArchive<Cursor<&'a [u8]>>,
    cells: Xlsx<Cursor<&'a [u8]>>,
    /// The program that wrote it could not compute formulas, and may have stored 0 for each.
    is_uncomputed: bool,
    /// For text. One long string can be shared by any number of cells.
    room: usize,
}

pub fn read(bytes: &[u8], choices: &[ColumnChoice]) -> Result<Option<Table>, FieldError> {
    let mut book = Workbook::open(bytes)?;
    let is_shown = |sheet: &&calamine::Sheet| {
        sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet
    };
    let names = Vec::from_iter(
        book.cells.sheets_metadata().iter().filter(is_shown).map(|sheet| sheet.name.clone()),
    );
    if names.len() > MAX_SHEETS {
        return Err(of_file(Reason::TooLong, format!("must show at most {MAX_SHEETS} sheets")));
    }
    let mut found: Option<(String, Table)> = None;
    for name in names {
        let Some(table) = under_header(book.rows(&name)?, choices, false) else { continue };
        let is_known =
            |table: &Table| matches!(fitness(&table.header, choices), Some(Fitness::Terms(_)));
        match &found {
            Some((first, other)) if is_known(other) && is_known(&table) => {
                let detail = format!(
                    "has vouchers in both {first:?} and {name:?}; hide or remove one sheet"
                );
                return Err(of_file(Reason::Ambiguous, detail));
            }
            Some(_) if !is_known(&table) => {}
            _ => found = Some((name, table)),
        }
    }
    let Some((name, mut table)) = found else { return Ok(None) };
    for merged in book.cells.merge_cells_by_sheet_name(&name).map_err(unreadable)? {
        book.copy_down(&mut table.rows, merged)?;
    }
    let hidden = book.hidden_rows(&name)?;
    table.rows.iter_mut().for_each(|row| row.is_hidden = hidden.contains(&row.number));
    Ok(Some(table))
}

type Attributes = HashMap<String, String>;

fn is_set(attributes: &Attributes, name: &str) -> bool {
    attributes.get(name).is_some_and(|value| value == "1" || value == "true")
}

impl<'a> Workbook<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self, FieldError> {
        let mut parts = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        if let Some((_, kind)) =
            OTHER_KINDS.iter().find(|(part, _)| parts.index_for_name(part).is_some())
        {
            return Err(of_file(
                Reason::InvalidFormat,
                format!("is in the {kind} format; save it as xlsx or CSV"),
            ));
        }
        // The sizes that an archive states may be lies.
        let mut room = MAX_UNPACKED_BYTES;
        for index in 0..parts.len() {
            let part = parts.by_index(index).map_err(unreadable)?;
            let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(unreadable)?;
            room = room.checked_sub(size).ok_or_else(too_large)?;
        }
        let cells = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
        let (mut book, mut is_uncomputed) =
            (Self { parts, cells, is_uncomputed: false, room: MAX_UNPACKED_BYTES as usize }, false);
        book.visit("workbook.xml", "calcPr", |settings| {
            is_uncomputed = is_set(&settings, "fullCalcOnLoad")
        })?;
        Ok(Self { is_uncomputed, ..book })
    }

    /// Goes through the elements of one name, in the part whose path ends so.
    fn visit(
        &mut self,
        path: &str,
        element: &str,
        mut visit: impl FnMut(Attributes),
    ) -> Result<(), FieldError> {
        let ending = format!("/{}", path.trim_start_matches(['.', '/'])).to_lowercase();
        let is_it =
            |name: &str| format!("/{name}").replace('\\', "/").to_lowercase().ends_with(&ending);
        let index = (0..self.parts.len()).find(
            |index| matches!(self.parts.name_for_index(*index), Some(Ok(name)) if is_it(&name)),
        );
        let part = self
            .parts
            .by_index(index.ok_or_else(|| unreadable(format!("it lacks {path}")))?)
            .map_err(unreadable)?;
        let (mut xml, mut buffer) =
            (quick_xml::Reader::from_reader(BufReader::new(part)), Vec::new());
        loop {
            buffer.clear();
            match xml.read_event_into(&mut buffer).map_err(unreadable)? {
                Event::Start(found) | Event::Empty(found)
                    if found.local_name().as_ref() == element =>
                {
                    let all = found.attributes().flatten().filter_map(|attribute| {
                        let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
                        Some((attribute.key.local_name().as_ref().to_owned(), value.into()))
                    });
                    visit(all.collect());
                }
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    /// A filter hides its rows in the same way.
    fn hidden_rows(&mut self, sheet: &str) -> Result<HashSet<u32>, FieldError> {
        let mut look_up = |part, element, (key, wanted): (&str, &str), value| {
            let mut found = None;
            self.visit(part, element, |mut one| {
                if one.get(key).is_some_and(|name| name == wanted) {
                    found = one.remove(value);
                }
            })?;
            found.ok_or_else(|| unreadable(format!("it lacks {sheet}")))
        };
        let id = look_up("workbook.xml", "sheet", ("name", sheet), "id")?;
        let path = look_up("workbook.xml.rels", "Relationship", ("Id", &id), "Target")?;
        let (mut number, mut hidden) = (0_u32, HashSet::new());
        self.visit(&path, "row", |row| {
            number = row
                .get("r")
                .and_then(|number| number.parse().ok())
                .unwrap_or(number.saturating_add(1));
            if is_set(&row, "hidden")
                || row.get("ht").is_some_and(|height| height.parse() == Ok(0.0))
            {
                hidden.insert(number);
            }
        })?;
        Ok(hidden)
    }

    /// Those that are not empty. A whole range would have room for every cell between two far corners.
    fn rows(&mut self, sheet: &str) -> Result<Vec<Row>, FieldError> {
        let mut reader = self.cells.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let mut rows = Vec::<Row>::new();
        while let Some(read) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
            spend(&mut self.room, read.value.get_string().map_or(0, str::len))?;
            let ((row, place), cell) = (read.pos, cell_of(&read.value));
            let is_no_result = read.value == DataRef::Empty
                || self.is_uncomputed
                    && [Cell::Blank, Cell::number(0.0), Cell::Failed(Failure::NoDay)]
                        .contains(&cell);
            let cell = if read.formula.is_some() && is_no_result {
                Cell::Failed(Failure::Uncomputed)
            } else {
                cell
            };
            if cell == Cell::Blank {
                continue;
            }
            if rows.last().is_none_or(|last| last.number != row.saturating_add(1)) {
                rows.push(Row {
                    number: row.saturating_add(1),
                    cells: Vec::new(),
                    is_hidden: false,
                });
            }
            let fits = rows.len() <= MAX_ROWS + TITLE_ROWS && (place as usize) < MAX_COLUMNS;
            put(cell, rows.last_mut().filter(|_| fits).ok_or_else(too_large)?, place);
        }
        drop(reader);

        let mut reader = self.cells.worksheet_cells_reader(sheet).map_err(unreadable)?;
        while let Some((row, place, style)) = reader.next_style_id().map_err(unreadable)? {
            let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
            if let Ok(index) = rows.binary_search_by_key(&row.saturating_add(1), |row| row.number)
                && let Some(Cell::Number { value, shown }) =
                    rows[index].cells.get_mut(place as usize)
            {
                *shown = format.and_then(|format| as_shown(*value, &format.format_code));
            }
        }
        Ok(rows)
    }

    /// Only the first of some merged cells has their value.
    fn copy_down(
        &mut self,
        rows: &mut [Row],
        Dimensions { start: (top, place), end: (bottom, _) }: Dimensions,
    ) -> Result<(), FieldError> {
        let Ok(first) = rows.binary_search_by_key(&top.saturating_add(1), |row| row.number) else {
            return Ok(());
        };
        let Some(cell) = rows[first].cells.get(place as usize).cloned() else { return Ok(()) };
        let mut others =
            rows[first + 1..].iter_mut().take_while(|row| row.number <= bottom.saturating_add(1));
        let size = cell.text().map_or(0, |text| text.len());
        others
            .try_for_each(|row| spend(&mut self.room, size).map(|()| put(cell.clone(), row, place)))
    }
}

fn spend(room: &mut usize, text_bytes: usize) -> Result<(), FieldError> {
    *room = room.checked_sub(4 + text_bytes).ok_or_else(too_large)?;
    Ok(())
}

fn put(cell: Cell, row: &mut Row, place: u32) {
    row.cells.resize(row.cells.len().max(place as usize + 1), Cell::Blank);
    row.cells[place as usize] = cell;
}

fn cell_of(value: &DataRef<'_>) -> Cell {
    match value {
        DataRef::Empty => Cell::Blank,
        DataRef::Int(number) => Cell::number(*number as f64),
        DataRef::Float(number) => Cell::number(*number),
        DataRef::Bool(is) => Cell::Text(is.to_string()),
        DataRef::SharedString(text) => Cell::of(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            Cell::of(text)
        }
        // It is a fraction of a day, and so a hair off the second that was typed.
        DataRef::DateTime(time) => Some(time)
            .filter(|time| (1.0..3e6).contains(&time.as_f64()))
            .and_then(|time| time.as_datetime())
            .map_or(Cell::Failed(Failure::NoDay), |time| Cell::Time(time.round_subsecs(0))),
        DataRef::Error(error) => {
            Cell::Failed(Failure::Formula(format!("{:.20}", error.to_string())))
        }
    }
}
