//! What each row of a sheet asks for, as the API would take it.

use std::collections::HashMap;

use chrono_tz::Tz;
use serde_json::{Map, Value, json};

use super::cells::decimals_of;
use super::columns::{Column, Kind};
use super::table::{Cell, Row, Table};
use crate::domain::fields::Fields;
use crate::domain::{CampaignId, FieldError, Invalid, Label, Reason, Terms, TermsChange};

/// A blank cell leaves these as they are, and clears any other term.
const KEPT_IF_BLANK: [&str; 7] =
    ["title", "stock", "price", "currency", "starts_at", "max_quantity", "shop_id"];

#[derive(sqlx::FromRow)]
pub struct KnownCampaign {
    pub id: CampaignId,
    pub name: String,
    pub shop_id: Option<Label>,
}

pub struct Sheet {
    pub table: Table,
    /// Each with its place in a row.
    columns: Vec<(usize, &'static Column)>,
    zone: Option<Tz>,
}

impl Sheet {
    /// Adds what is wrong with the header to `errors`, and goes on without those columns.
    pub fn new(table: Table, zone: Option<Tz>, errors: &mut Vec<FieldError>) -> Self {
        let (mut columns, header) = (Vec::<(usize, &Column)>::new(), &table.header);
        for place in
            0..table.rows.iter().chain([header]).map(|row| row.cells.len()).max().unwrap_or(0)
        {
            let cell = header.cells.get(place).unwrap_or(&Cell::Blank);
            let is_used =
                |row: &&Row| row.cells.get(place).is_some_and(|cell| *cell != Cell::Blank);
            let (row, invalid) = match (cell.column(), table.rows.iter().find(is_used)) {
                (Some(new), _) if columns.iter().all(|(_, old)| old.term() != new.term()) => {
                    columns.push((place, new));
                    continue;
                }
                (Some(_), _) => {
                    (header, Reason::Duplicate.because("sets a term that another column sets too"))
                }
                (None, _) if *cell != Cell::Blank => (
                    header,
                    Reason::UnknownField.because("is not a known column; see the template"),
                ),
                (None, Some(row)) => {
                    (row, Reason::UnknownField.because("is in a column that has no name"))
                }
                (None, None) => continue,
            };
            let name = cell.text().ok().filter(|name| !name.is_empty()).unwrap_or("a cell".into());
            errors.push(row.error(
                Some(place),
                &name.chars().take(60).collect::<String>(),
                invalid,
            ));
        }
        Self { table, columns, zone }
    }

    fn place(&self, term: &str) -> Option<usize> {
        self.columns.iter().find(|(_, column)| column.term() == term).map(|(place, _)| *place)
    }

    /// `None` if it is blank, or is read as wrong later.
    pub fn text(&self, row: &Row, term: &str) -> Option<String> {
        row.cells
            .get(self.place(term)?)?
            .id()
            .ok()
            .filter(|text| !text.is_empty() && !text.contains('\0'))
    }

    /// Says where an error about a term is.
    pub fn locate(
        &self,
        row: &Row,
        FieldError { field, code, detail, .. }: FieldError,
    ) -> FieldError {
        row.error(self.place(&field), &field, code.because(detail))
    }

    /// Adds what is wrong with the row to `errors`, and leaves those terms out.
    pub fn change(
        &self,
        row: &Row,
        old: Option<&Terms>,
        campaigns: &[KnownCampaign],
        errors: &mut Vec<FieldError>,
    ) -> TermsChange {
        let currency = self
            .text(row, "currency")
            .or_else(|| Some(old?.currency.as_ref()?.to_string()))
            .map(|code| code.to_uppercase());
        let (mut given, mut line) = (Map::new(), HashMap::new());
        // One shop's key does not know the names of the platform's campaigns.
        let same_campaign =
            old.and_then(|old| old.campaign_id).map(|id| Cell::Text(format!("#{id}")));
        for &(place, column) in &self.columns {
            if column.kind == Kind::Campaign && row.cells.get(place) == same_campaign.as_ref() {
                continue;
            }
            match (
                self.value(
                    row.cells.get(place).unwrap_or(&Cell::Blank),
                    column,
                    currency.as_deref(),
                    campaigns,
                ),
                column.field.strip_prefix("line."),
            ) {
                (Ok(None), _) => {}
                (Ok(Some(value)), Some(field)) => _ = line.insert(field, value),
                (Ok(Some(value)), None) => _ = given.insert(column.term().into(), value),
                (Err(invalid), _) => errors.push(row.error(Some(place), column.field, invalid)),
            }
        }
        given.remove("id");
        let was = old.and_then(|old| Some((old, decimals_of(&old.currency.as_ref()?.to_string()))));
        if let Some((old, _)) =
            was.filter(|(_, decimals)| currency.as_deref().map(decimals_of) != Some(*decimals))
        {
            let amounts = [("price", Some(old.price)), ("face_value", old.face_value)];
            for (term, _) in amounts
                .iter()
                .filter(|(term, amount)| amount.is_some() && !given.contains_key(*term))
            {
                errors.push(
                    row.error(
                        self.place(term),
                        term,
                        Reason::Required.because(
                            "must be given again, since the new currency has other decimals",
                        ),
                    ),
                );
            }
        }

        let (old_line, sets_line) =
            (old.and_then(|old| old.line), line.values().any(|value| !value.is_null()));
        match given.remove("line").and_then(|has_line| has_line.as_bool()) {
            Some(false) if sets_line => errors.push(row.error(
                self.place("line"),
                "line",
                Reason::Ambiguous.because("is no, but the line has terms"),
            )),
            Some(false) => _ = given.insert("line".into(), Value::Null),
            None if !sets_line && old_line.is_none() => {}
            _ => {
                let mut terms = old_line.map_or(json!({}), |old| json!(old));
                for (field, value) in line
                    .into_iter()
                    .filter(|(field, value)| !value.is_null() || *field == "opens_at")
                {
                    terms[field] = value;
                }
                given.insert("line".into(), terms);
            }
        }

        let mut fields = Fields::new(given.into_iter().collect());
        let change = TermsChange::read(&mut fields);
        errors.extend(
            fields.finish().err().into_iter().flatten().map(|error| self.locate(row, error)),
        );
        change
    }

    /// `None` leaves the term as it is, or at its default.
    fn value(
        &self,
        cell: &Cell,
        column: &Column,
        currency: Option<&str>,
        campaigns: &[KnownCampaign],
    ) -> Result<Option<Value>, Invalid> {
        let commas = self.table.has_decimal_commas;
        if *cell == Cell::Blank {
            let is_kept = matches!(column.kind, Kind::YesOrNo | Kind::Period(_))
                || KEPT_IF_BLANK.contains(&column.field);
            return Ok((!is_kept).then_some(Value::Null));
        }
        Ok(Some(match column.kind {
            Kind::Id => json!(cell.id()?),
            Kind::Text => json!(cell.text()?),
            Kind::Count => json!(cell.count(commas)?),
            Kind::Money => json!(cell.money(currency, commas)?),
            Kind::Start | Kind::End => json!(cell.time(self.zone, column.kind == Kind::End)?),
            Kind::YesOrNo => json!(cell.yes_or_no()?),
            Kind::Period(_) if cell.says_none() => Value::Null,
            Kind::Period(seconds) => json!(cell.count(commas)?.saturating_mul(seconds)),
            Kind::Campaign => json!(campaign(&cell.text()?, campaigns)?),
            Kind::Requires => cell.requirements()?,
            Kind::Json => cell.json()?,
        }))
    }
}

/// By its name, or as `#7`.
fn campaign(name: &str, campaigns: &[KnownCampaign]) -> Result<CampaignId, Invalid> {
    let (id, name) = (name.strip_prefix('#').and_then(|id| id.parse().ok()), name.to_lowercase());
    let mut named =
        campaigns.iter().filter(|known| Some(known.id) == id || known.name.to_lowercase() == name);
    match (named.next(), named.next()) {
        (Some(only), None) => Ok(only.id),
        (Some(one), Some(other)) => Err(Reason::Ambiguous
            .because(format!("is the name of two campaigns; write #{} or #{}", one.id, other.id))),
        (None, _) => Err(Reason::OutOfRange.because("names no campaign; create it first")),
    }
}
