//! Writes events, in the transaction of the change that they tell of.

use super::Tx;
use crate::domain::{Family, Label, Time};
use crate::infra::{Fault, rows};

/// Those of one type and one shop share a row, so a batch of orders costs one more.
#[derive(Default)]
pub struct NewEvents(Vec<EventBatch>);

struct EventBatch {
    family: Family,
    what: &'static str,
    shop: Option<Label>,
    at: Option<Time>,
    subjects: Vec<i64>,
}

impl NewEvents {
    /// `src/event/subjects.rs` says what each family's subjects are the ids of.
    pub fn add(&mut self, family: Family, what: &'static str, shop: Option<&Label>, subject: i64) {
        self.add_at(None, family, what, shop, subject);
    }

    /// With no time, it has the transaction's.
    pub fn add_at(
        &mut self,
        at: Option<Time>,
        family: Family,
        what: &'static str,
        shop: Option<&Label>,
        subject: i64,
    ) {
        let is_alike = |batch: &&mut EventBatch| {
            (batch.at, batch.family, batch.what, batch.shop.as_ref()) == (at, family, what, shop)
        };
        match self.0.iter_mut().rfind(is_alike) {
            Some(batch) => batch.subjects.push(subject),
            None => self.0.push(EventBatch {
                family,
                what,
                shop: shop.cloned(),
                at,
                subjects: vec![subject],
            }),
        }
    }

    pub async fn write(mut self, tx: &mut Tx) -> Result<(), Fault> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.iter_mut().for_each(|batch| batch.subjects.sort_unstable());
        let insert = rows!(
            sqlx::query,
            "INSERT INTO event_batches ({COLUMNS}) SELECT type, shop_id, coalesce(happened_at, now()), translate(subjects, '[]', '{{}}')::bigint[] FROM {ROWS}",
            batch in self.0 => {
                type: text = format!("{}.{}", <&str>::from(batch.family), batch.what),
                shop_id: text = batch.shop.as_ref().map(Label::as_str),
                happened_at: timestamptz = batch.at,
                subjects: text = format!("{:?}", batch.subjects),
            }
        );
        Ok(insert.execute(tx).await.map(drop)?)
    }
}
