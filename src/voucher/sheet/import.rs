//! Creates and changes a sheet's vouchers in one transaction, or none of them.
//!
//! As for one voucher, cuts reach Redis before the commit and all else after it, and the background check
//! finishes or undoes whatever a crash leaves.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use chrono_tz::Tz;
use encoding_rs::Encoding;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::rows::{KnownCampaign, Sheet};
use super::table;
use crate::domain::{FieldError, Label, Reason, Shard, Terms, Time, VoucherId};
use crate::gate::{Leased, Stores};
use crate::infra::postgres::{column, is_refused_by, timely};
use crate::infra::{Fault, Server, sql};
use crate::voucher::change::{self, Rejection};
use crate::voucher::history::{self, Edit};
use crate::voucher::{ROW, Row, TERMS, campaign};

const CALLS_AT_ONCE: usize = 16;

pub struct Import<'a> {
    pub encoding: &'static Encoding,
    pub zone: Option<Tz>,
    pub is_dry_run: bool,
    pub actor: &'a str,
    /// The only shop whose vouchers it may touch.
    pub shop: Option<&'a Label>,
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
    pub before: BTreeMap<String, Value>,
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
    old: Option<&'a Row>,
    terms: Terms,
}

type Refusable<T> = Result<Result<T, Vec<FieldError>>, Fault>;

pub async fn import(
    stores: &Stores,
    file: impl AsRef<[u8]> + Send + 'static,
    how: &Import<'_>,
) -> Refusable<Imported> {
    let encoding = how.encoding;
    // A parser of other people's files that panics must not take more than this request with it.
    let table = tokio::task::spawn_blocking(move || table::read(file.as_ref(), encoding)).await;
    let table = match table
        .unwrap_or_else(|_| Err(Reason::InvalidFormat.because("cannot be read").at("file")))
    {
        Ok(table) => table,
        Err(error) => return Ok(Err(vec![error])),
    };
    let mut errors = Vec::new();
    let sheet = Sheet::new(table, how.zone, &mut errors);
    let stored = Server::Postgres
        .within(Duration::from_secs(120), Box::pin(store(stores, &sheet, how, errors)));
    let (imported, new, changed) = match stored.await {
        Ok(Ok(stored)) => stored,
        Ok(Err(errors)) => return Ok(Err(errors)),
        Err(fault) if is_refused_by(change::EXTERNAL_IDS, &fault) => {
            return Ok(Err(vec![
                Reason::Duplicate.because("is given to two vouchers of one shop").at("external_id"),
            ]));
        }
        Err(fault) => return Err(fault),
    };

    // It is imported whatever happens now, and the background check does what is left undone.
    let (created, ids) = (new.len(), column(&new, |row| row.id));
    let tell_redis = |(index, row): (usize, Row)| async move {
        match index < created {
            true => stores.gates.open(&row.filling()).await.map(|_| Leased(false)),
            false => stores.gates.set_terms(row.id.into(), &row.gate_terms()).await,
        }
    };
    let calls = stream::iter(new.into_iter().chain(changed).enumerate()).map(tell_redis);
    let leased: Vec<_> =
        calls.buffer_unordered(CALLS_AT_ONCE).try_collect().await.unwrap_or_default();
    let done = sqlx::query(sql!("UPDATE vouchers SET opening_until = NULL WHERE id = ANY($1)"));
    let _ = timely(done.bind(ids).execute(&stores.db)).await;
    leased.into_iter().max().unwrap_or_default().wait_out().await;
    Ok(Ok(imported))
}

/// Also returns the vouchers that are new, and those that have changed.
async fn store(
    stores: &Stores,
    sheet: &Sheet,
    how: &Import<'_>,
    mut errors: Vec<FieldError>,
) -> Refusable<(Imported, Vec<Row>, Vec<Row>)> {
    let now = stores.gates.now(Shard::of(0)).await?;
    let mut transaction = stores.db.begin().await?;
    let patience = "SET LOCAL statement_timeout = '60s'; SET LOCAL idle_in_transaction_session_timeout = '30s'";
    sqlx::raw_sql(patience).execute(&mut *transaction).await?;
    let (existing, campaigns) = read_known(&mut transaction, sheet, how).await?;
    let plan = plan(sheet, &existing, &campaigns, how.shop, now, &mut errors);

    let updates: Vec<_> = plan
        .iter()
        .filter_map(|one| {
            Some((one.row, one.old.filter(|old| old.terms != one.terms)?, &one.terms))
        })
        .collect();
    if !how.is_dry_run {
        lock_as_read(&mut transaction, &column(&updates, |(_, old, _)| *old)).await?;
    }
    for &(row, old, terms) in &updates {
        let objection = change::objection_of_postgres(&mut transaction, old, terms).await?;
        errors.extend(
            objection.into_iter().flat_map(errors_of).map(|error| sheet.locate(row, error)),
        );
    }
    if errors.is_empty() && !how.is_dry_run {
        let mut asked: Vec<&(_, &Row, _)> = Vec::new();
        for chunk in updates.chunks(CALLS_AT_ONCE) {
            let objections = try_join_all(column(chunk, |(_, old, terms)| {
                change::objection_of_redis(stores, old, terms)
            }))
            .await?;
            asked.extend(chunk.iter().filter(|(_, old, terms)| {
                terms.stock < old.terms.stock || old.terms.needs_unused(terms).is_some()
            }));
            for ((row, ..), objection) in chunk.iter().zip(objections) {
                errors.extend(
                    objection.into_iter().flat_map(errors_of).map(|error| sheet.locate(row, error)),
                );
            }
            if !errors.is_empty() {
                // Or buyers would meet its cuts and holds until the background check came round.
                transaction.rollback().await?;
                for &(_, old, _) in asked {
                    change::reassert(stores, old.id, old.version).await?;
                }
                return Ok(Err(errors));
            }
        }
    }
    if !errors.is_empty() {
        errors.sort_by_key(|error| error.row);
        return Ok(Err(errors));
    }

    let (mut new, mut changed) = (Vec::new(), Vec::new());
    if !how.is_dry_run {
        changed = change::update(
            &mut transaction,
            how.actor,
            &column(&updates, |(_, old, terms)| (*old, *terms)),
        )
        .await?;
        let terms: Vec<_> =
            plan.iter().filter(|one| one.old.is_none()).map(|one| &one.terms).collect();
        new = insert(&mut transaction, how.actor, &terms).await?;
    }
    transaction.commit().await?;
    Ok(Ok((report(plan, &new, how.is_dry_run), new, changed)))
}

/// Only those that change are locked, since a voucher's orders wait for its row.
async fn lock_as_read(db: &mut PgConnection, rows: &[&Row]) -> Result<(), Fault> {
    let lock = sqlx::query_as(sql!(
        "SELECT id, version FROM vouchers WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"
    ));
    let versions: HashMap<VoucherId, i64> =
        lock.bind(column(rows, |row| row.id)).fetch_all(db).await?.into_iter().collect();
    if rows.iter().all(|row| versions.get(&row.id) == Some(&row.version)) {
        Ok(())
    } else {
        Err(Fault::Locked)
    }
}

/// The vouchers that the sheet may name, and the campaigns.
async fn read_known(
    db: &mut PgConnection,
    sheet: &Sheet,
    how: &Import<'_>,
) -> Result<(Vec<Row>, Vec<KnownCampaign>), Fault> {
    let texts = |term| sheet.table.rows.iter().filter_map(move |row| sheet.text(row, term));
    let ids: Vec<VoucherId> = texts("id").filter_map(|id| id.parse().ok()).collect();
    if !how.is_dry_run {
        // Or two imports of one sheet would each find its vouchers missing.
        sqlx::query(sql!("SELECT pg_advisory_xact_lock(hashtext('seckill import'))"))
            .execute(&mut *db)
            .await?;
    }
    let query = sqlx::query_as(sql!(
        "SELECT {ROW} FROM vouchers WHERE (id = ANY($1) OR external_id = ANY($2)) AND ($3::text IS NULL OR shop_id = $3)"
    ));
    let query = query.bind(ids).bind(Vec::from_iter(texts("external_id"))).bind(how.shop);
    let vouchers = query.fetch_all(&mut *db).await?;
    let campaigns = sqlx::query_as(sql!(
        "SELECT id, name, shop_id FROM campaigns WHERE $1::text IS NULL OR shop_id = $1"
    ));
    Ok((vouchers, campaigns.bind(how.shop).fetch_all(db).await?))
}

fn plan<'a>(
    sheet: &'a Sheet,
    existing: &'a [Row],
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
        _ => vec![Reason::Immutable.because("cannot be changed").at("id")],
    }
}

/// They come back in the same order.
async fn insert(db: &mut PgConnection, actor: &str, terms: &[&Terms]) -> Result<Vec<Row>, Fault> {
    let insert = sqlx::query_as(sql!(
        "INSERT INTO vouchers (id, {TERMS}, opening_until) OVERRIDING SYSTEM VALUE
         SELECT next_voucher_id(campaign_id), {TERMS}, now() + interval '30 seconds'
         FROM jsonb_populate_recordset(NULL::vouchers, $1) RETURNING {ROW}"
    ));
    let mut rows: Vec<Row> = insert.bind(Json(terms)).fetch_all(&mut *db).await?;
    rows.sort_by_key(|row| row.id);
    history::note(
        db,
        actor,
        &column(&rows, |row| Edit { id: row.id, before: None, after: Some(&row.terms) }),
    )
    .await?;
    Ok(rows)
}

fn report(plan: Vec<Planned<'_>>, new: &[Row], dry_run: bool) -> Imported {
    let mut new_ids = new.iter().map(|row| row.id);
    let describe = |Planned { row, old, terms }: Planned<'_>| {
        let changes = old.map(|old| Terms::differences(Some(&old.terms), Some(&terms)));
        let action = match &changes {
            None => RowAction::Create,
            Some(changes) if changes.is_empty() => RowAction::Unchanged,
            Some(_) => RowAction::Update,
        };
        let before =
            changes.into_iter().flatten().map(|(term, before, _)| (term, before)).collect();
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
