//! Creates and changes a sheet's vouchers in one transaction, or none of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use chrono_tz::Tz;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::rows::{KnownCampaign, Sheet};
use super::table;
use crate::domain::{FieldError, JsonText, Label, Reason, Shard, Terms, Time, VoucherId};
use crate::gate::Stores;
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};
use crate::sync::rows::{VOUCHER_ROW, VoucherRow};
use crate::voucher::campaign;
use crate::voucher::edit::{self, Edit, Rejection, Saved};

pub struct Import {
    pub encoding: &'static Encoding,
    pub zone: Option<Tz>,
    pub is_dry_run: bool,
    pub actor: Arc<str>,
    /// The only shop whose vouchers it may touch.
    pub shop: Option<Label>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// Nothing was changed, and this is what would be.
    pub dry_run: bool,
    pub created: usize,
    pub updated: usize,
    pub unchanged: usize,
    pub rows: Vec<ImportedRow>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImportedRow {
    pub row: u32,
    pub action: RowAction,
    /// `null` for a voucher that a dry run has not created.
    pub id: Option<VoucherId>,
    pub terms: Terms,
    /// For a voucher that is updated, the value that each changed term had.
    #[schema(value_type = Object)]
    pub before: BTreeMap<String, JsonText>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RowAction {
    Create,
    Update,
    Unchanged,
}

struct Planned<'a> {
    row: &'a table::Row,
    old: Option<&'a VoucherRow>,
    terms: Terms,
}

/// It keeps a core busy for seconds at a time, so it needs a thread to itself.
pub async fn import(
    stores: &Stores,
    file: &[u8],
    how: &Import,
) -> Result<Result<Imported, Vec<FieldError>>, Fault> {
    let table = match table::read(file, how.encoding) {
        Ok(table) => table,
        Err(error) => return Ok(Err(vec![error])),
    };
    let mut errors = Vec::new();
    let sheet = Sheet::new(table, how.zone, &mut errors);
    // Another import of the same sheet may get in first, and its vouchers are then found.
    let mut is_duplicate = false;
    for _ in 0..3 {
        match Box::pin(attempt(stores, &sheet, how, errors.clone())).await? {
            Ending::Over(outcome) => return Ok(outcome),
            Ending::Clashed { on_external_id } => is_duplicate = on_external_id,
        }
    }
    let duplicate =
        Reason::Duplicate.because("is given to two vouchers of one shop").at("external_id");
    if is_duplicate { Ok(Err(vec![duplicate])) } else { Err(Fault::Locked) }
}

enum Ending {
    Over(Result<Imported, Vec<FieldError>>),
    Clashed { on_external_id: bool },
}

async fn attempt(
    stores: &Stores,
    sheet: &Sheet,
    how: &Import,
    mut errors: Vec<FieldError>,
) -> Result<Ending, Fault> {
    let now = stores.gates.now(Shard::of(0)).await?;
    let (existing, campaigns) = read_known(&stores.db, sheet, how).await?;
    let plan = plan(sheet, &existing, &campaigns, how.shop.as_ref(), now, &mut errors);
    let rows_by_id: HashMap<_, _> =
        plan.iter().filter_map(|one| Some((one.old?.id, one.row))).collect();
    let refuse = |mut errors: Vec<FieldError>, rejections: Vec<(VoucherId, Rejection)>| {
        for (row, rejection) in
            rejections.into_iter().filter_map(|(id, why)| Some((rows_by_id.get(&id)?, why)))
        {
            errors.extend(errors_of(rejection).into_iter().map(|error| sheet.locate(row, error)));
        }
        errors.sort_by_key(|error| error.row);
        Ok(Ending::Over(Err(errors)))
    };

    let (mut edits, mut rejections) = (Vec::new(), Vec::new());
    for one in &plan {
        let Some(old) = one.old.filter(|old| old.terms != one.terms) else { continue };
        let edit = Edit::new(old.id, Some(old), Some(&one.terms));
        rejections.extend(edit.objection(&stores.db).await?.map(|why| (old.id, why)));
        edits.push(edit);
    }
    if !errors.is_empty() || !rejections.is_empty() {
        return refuse(errors, rejections);
    }
    if how.is_dry_run {
        return Ok(Ending::Over(Ok(report(plan, Vec::new(), true))));
    }

    let new: Vec<_> = plan.iter().filter(|one| one.old.is_none()).map(|one| &one.terms).collect();
    let ids = edit::new_ids(&stores.db, &new).await?;
    edits.extend(ids.iter().zip(new).map(|(id, terms)| Edit::new(*id, None, Some(terms))));
    match edit::save(stores, &how.actor, &edits).await? {
        Saved::Done(_, updates) => {
            // It is imported even if Redis is down now, and the worker applies what is left.
            updates.try_to_finish(stores).await?.0.wait_out().await;
            Ok(Ending::Over(Ok(report(plan, ids, false))))
        }
        Saved::Refused(rejections) => refuse(errors, rejections),
        Saved::Duplicate => Ok(Ending::Clashed { on_external_id: true }),
        Saved::Overtaken => Ok(Ending::Clashed { on_external_id: false }),
    }
}

/// The vouchers that the sheet may name, and the campaigns.
async fn read_known(
    db: &Db,
    sheet: &Sheet,
    how: &Import,
) -> Result<(Vec<VoucherRow>, Vec<KnownCampaign>), Fault> {
    let texts = |term| sheet.table.rows.iter().filter_map(move |row| sheet.text(row, term));
    let ids: Vec<VoucherId> = texts("id").filter_map(|id| id.parse().ok()).collect();
    let query = sqlx::query_as(sql!(
        "SELECT {VOUCHER_ROW} FROM vouchers WHERE (id = ANY($1) OR external_id = ANY($2)) AND ($3::text IS NULL OR shop_id = $3)"
    ));
    let query = query.bind(ids).bind(Vec::from_iter(texts("external_id"))).bind(&how.shop);
    let vouchers = query.fetch_all(db).await?;
    let campaigns = sqlx::query_as(sql!(
        "SELECT id, name, shop_id FROM campaigns WHERE $1::text IS NULL OR shop_id = $1"
    ));
    Ok((vouchers, campaigns.bind(&how.shop).fetch_all(db).await?))
}

fn plan<'a>(
    sheet: &'a Sheet,
    existing: &'a [VoucherRow],
    campaigns: &[KnownCampaign],
    own_shop: Option<&Label>,
    now: Time,
    errors: &mut Vec<FieldError>,
) -> Vec<Planned<'a>> {
    let key = |terms: &Terms| {
        Some((
            terms.shop_id.as_ref().map(ToString::to_string),
            terms.external_id.as_ref()?.to_string(),
        ))
    };
    let by_id: HashMap<_, _> = existing.iter().map(|old| (old.id.to_string(), old)).collect();
    let by_key: HashMap<_, _> =
        existing.iter().filter_map(|old| Some((key(&old.terms)?, old))).collect();
    let of_shops: HashSet<_> =
        by_key.keys().filter_map(|(shop, external)| shop.as_ref().and(Some(external))).collect();
    let (mut plan, mut rows_of_ids, mut rows_of_keys) =
        (Vec::new(), HashMap::new(), HashMap::new());

    for row in &sheet.table.rows {
        let (mut own, id) = (Vec::new(), sheet.text(row, "id"));
        let shop_before = id.as_ref().and_then(|id| by_id.get(id)?.terms.shop_id.as_ref());
        let shop = sheet.text(row, "shop_id").or(own_shop.or(shop_before).map(ToString::to_string));
        let named = sheet.text(row, "external_id").map(|external| (shop, external));
        let holder = named.as_ref().and_then(|named| by_key.get(named).copied());
        let old = id.as_ref().map_or(holder, |id| by_id.get(id).copied());
        let mut change = sheet.change(row, old.map(|old| &old.terms), campaigns, &mut own);
        let mut refuse = |term, reason: Reason, detail: String| {
            own.push(sheet.locate(row, reason.because(detail).at(term)))
        };

        if id.is_some() && old.is_none() {
            refuse(
                "id",
                Reason::OutOfRange,
                "names no voucher; leave it blank for a new one".into(),
            );
        }
        if old.is_none()
            && named
                .as_ref()
                .is_some_and(|(shop, external)| shop.is_none() && of_shops.contains(external))
        {
            refuse(
                "shop_id",
                Reason::Ambiguous,
                "is blank, but a shop has a voucher with this external_id; name the shop".into(),
            );
        }
        if let Some(holder) = holder.filter(|holder| old.is_some_and(|old| old.id != holder.id)) {
            refuse("external_id", Reason::Duplicate, format!("belongs to voucher {}", holder.id));
        }
        let same_voucher = old.and_then(|old| rows_of_ids.insert(old.id, row.number));
        if let Some(other) =
            named.and_then(|named| rows_of_keys.insert(named, row.number)).or(same_voucher)
        {
            refuse(
                "external_id",
                Reason::Duplicate,
                format!("names the same voucher as row {other}"),
            );
        }
        if own_shop.is_some_and(|shop| {
            *change.shop_id.get_or_insert(Some(shop.clone())) != Some(shop.clone())
        }) {
            refuse("shop_id", Reason::OutOfRange, "must be the shop that this key is for".into());
        }
        match old.map_or_else(
            || Terms::new(change.clone(), now),
            |old| old.terms.changed(change.clone()),
        ) {
            Ok(terms) => {
                let fits = |known: &KnownCampaign| {
                    Some(known.id) == terms.campaign_id
                        && (known.shop_id.is_none() || known.shop_id == terms.shop_id)
                };
                if old.is_none() && terms.campaign_id.is_some() && !campaigns.iter().any(fits) {
                    own.push(sheet.locate(row, campaign::no_such_campaign()));
                }
                plan.push(Planned { row, old, terms });
            }
            // A cell that could not be read is not missing too.
            Err(more) => {
                let more: Vec<_> = more
                    .into_iter()
                    .filter(|error| own.iter().all(|own| own.field != error.field))
                    .collect();
                own.extend(more.into_iter().map(|error| sheet.locate(row, error)));
            }
        }
        errors.append(&mut own);
    }
    plan
}

fn errors_of(rejection: Rejection) -> Vec<FieldError> {
    match rejection {
        Rejection::Invalid(errors) => errors,
        Rejection::StockBelowTaken { taken } => vec![
            Reason::OutOfRange
                .because(format!("is below the {taken} units that are taken"))
                .at("stock"),
        ],
        Rejection::ExternalIdTaken => {
            vec![Reason::Duplicate.because("belongs to another voucher").at("external_id")]
        }
        _ => vec![Reason::Immutable.because("cannot be changed").at("id")],
    }
}

fn report(plan: Vec<Planned<'_>>, new_ids: Vec<VoucherId>, dry_run: bool) -> Imported {
    let mut new_ids = new_ids.into_iter();
    let describe = |Planned { row, old, terms }: Planned<'_>| {
        let changes = old.map(|old| Terms::differences(Some(&old.terms), &terms));
        let action = match &changes {
            None => RowAction::Create,
            Some(changes) if changes.is_empty() => RowAction::Unchanged,
            Some(_) => RowAction::Update,
        };
        let before =
            changes.into_iter().flatten().map(|(term, before, _)| (term.into(), before)).collect();
        ImportedRow {
            row: row.number,
            action,
            id: old.map(|old| old.id).or_else(|| new_ids.next()),
            terms,
            before,
        }
    };
    let rows: Vec<_> = plan.into_iter().map(describe).collect();
    let count = |action| rows.iter().filter(|row| row.action == action).count();
    Imported {
        dry_run,
        created: count(RowAction::Create),
        updated: count(RowAction::Update),
        unchanged: count(RowAction::Unchanged),
        rows,
    }
}
