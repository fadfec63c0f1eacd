//! Which term each column of a sheet sets.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cells::Cell;
use super::columns::{Column, plain};
use super::table::{Row, Table, letters};
use crate::domain::{FieldError, Invalid, Reason};

/// Columns for the sheet's own readers, as [`plain`] makes their names. The empty one is `#`.
const NOTES: [&str; 16] = [
    "remark", "remarks", "note", "notes", "comment", "comments", "memo", "备注", "備註", "", "no",
    "row", "sn", "unnamed0", "序号", "行号",
];

/// What the user says that a column is: `HEADER=field`, or `HEADER=skip`.
pub struct ColumnChoice {
    header: String,
    column: Option<&'static Column>,
}

impl FromStr for ColumnChoice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (header, field) = text.rsplit_once('=').ok_or_else(|| {
            Reason::InvalidFormat.because("must look like HEADER=field, or HEADER=skip")
        })?;
        let unknown = || {
            Reason::UnknownField
                .because(format!("names {field:?}, which is no field; see the template"))
        };
        let column = (plain(field) != "skip").then(|| Column::named(field).ok_or_else(unknown));
        Ok(Self { header: header.trim().into(), column: column.transpose()? })
    }
}

impl ColumnChoice {
    fn is_for(&self, place: usize, header: &str) -> bool {
        self.header.strip_prefix('$').is_some_and(|name| name.eq_ignore_ascii_case(&letters(place)))
            || self.names(header)
    }

    fn names(&self, header: &str) -> bool {
        self.header == header
            || !self.header.starts_with('$')
                && !plain(header).is_empty()
                && plain(&self.header) == plain(header)
    }
}

/// How much a row is like a header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// It has nothing but so many words, of which the user has yet to say what they mean.
    Words(usize),
    Terms(usize),
}

pub fn fitness(row: &Row, choices: &[ColumnChoice]) -> Option<Fitness> {
    let is_word = |text: &String| {
        text.len() <= 255 && !text.starts_with(|first: char| first.is_ascii_digit())
    };
    let words = Vec::from_iter(row.cells.iter().filter_map(|cell| match cell {
        Cell::Text(text) if is_word(text) => Some(text),
        _ => None,
    }));
    let is_known = |word: &str| {
        Column::named(word).is_some() || choices.iter().any(|choice| choice.names(word))
    };
    match words.iter().filter(|word| is_known(word)).count() {
        // Or a later row with more of them would hide the vouchers above it.
        terms @ 2.. => Some(Fitness::Terms(terms.min(3))),
        _ if words.len() > 1
            && row.cells.iter().filter(|cell| **cell != Cell::Blank).count() == words.len() =>
        {
            Some(Fitness::Words(words.len()))
        }
        _ => None,
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SkippedColumn {
    /// As a spreadsheet letters it.
    pub column: String,
    pub header: String,
}

#[derive(Default)]
pub struct Header {
    /// Each with its place in a row.
    pub columns: Vec<(usize, &'static Column)>,
    pub skipped: Vec<SkippedColumn>,
}

impl Header {
    /// Adds what is wrong with it to `errors`, and goes on without those columns.
    pub fn read(table: &Table, choices: &[ColumnChoice], errors: &mut Vec<FieldError>) -> Self {
        let (mut read, header) = (Self::default(), &table.header);
        let width = table.rows.iter().chain([header]).map(|row| row.cells.len()).max().unwrap_or(0);
        let names =
            Vec::from_iter((0..width).map(|place| header.cell(place).text().unwrap_or_default()));
        for (place, name) in names.iter().enumerate() {
            let first_used = table.rows.iter().find(|row| *row.cell(place) != Cell::Blank);
            let choice = choices.iter().rfind(|choice| choice.is_for(place, name));
            let is_note = if name.is_empty() {
                counts_rows(table, place)
            } else {
                NOTES.contains(&plain(name).as_str())
            };
            let shown = String::from_iter(name.chars().take(60));
            let (row, invalid) = match (
                choice.map_or_else(|| Column::named(name), |choice| choice.column),
                first_used,
            ) {
                (Some(new), _) if read.place(new.term()).is_none() => {
                    read.columns.push((place, new));
                    continue;
                }
                (Some(_), _) => {
                    (header, Reason::Duplicate.because("sets a term that another column sets too"))
                }
                (None, None) if name.is_empty() => continue,
                // An empty column has nothing to lose.
                (None, _) if choice.is_some() || is_note || first_used.is_none() => {
                    read.skipped.push(SkippedColumn { column: letters(place), header: shown });
                    continue;
                }
                (None, row) => {
                    let own = if name.is_empty() {
                        format!("${}", letters(place))
                    } else {
                        shown.clone()
                    };
                    let detail = format!(
                        "is not a known column; say what it is, as in --column '{own}=title', or skip it with --column '{own}=skip'"
                    );
                    (
                        row.filter(|_| name.is_empty()).unwrap_or(header),
                        Reason::UnknownField.because(detail),
                    )
                }
            };
            errors.push(row.error(
                Some(place),
                if name.is_empty() { "column" } else { &shown },
                invalid,
            ));
        }
        for choice in choices.iter().filter(|choice| {
            !names.iter().enumerate().any(|(place, name)| choice.is_for(place, name))
        }) {
            let detail = format!("names {:?}, which is not in the sheet's header", choice.header);
            errors.push(Reason::OutOfRange.because(detail).at("column"));
        }
        read
    }

    pub fn place(&self, term: &str) -> Option<usize> {
        self.columns.iter().find(|(_, column)| column.term() == term).map(|(place, _)| *place)
    }
}

/// Programs write such a column first, and give it no name.
fn counts_rows(table: &Table, place: usize) -> bool {
    let numbers =
        || table.rows.iter().map(|row| row.cell(place).text().ok()?.parse::<usize>().ok());
    place == 0
        && [0, 1]
            .into_iter()
            .any(|first| numbers().zip(first..).all(|(number, count)| number == Some(count)))
}
