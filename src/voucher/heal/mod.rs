//! Keeps each gate true to Postgres: notices when it is not, and has it rebuilt.

mod archive;
mod campaigns;
mod check;
pub mod compare;
pub mod holders;
mod line;
mod orders;
pub mod rebuild;
pub mod renaming;
pub mod restore;

pub use self::check::BackgroundCheck;
pub use self::holders::HolderCheck;
use crate::domain::VoucherId;
use crate::gate::{Closing, GateId, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, METRICS, sql};

/// Stops the sale and asks for a rebuild, unless the gate is open in another generation than the
/// one that was found wrong.
pub async fn close(
    stores: &Stores,
    id: GateId,
    wrong_generation: i64,
    cause: &str,
) -> Result<(), Fault> {
    if stores.gates.close(id, wrong_generation).await? == Closing::Closed {
        METRICS.drifts.inc();
        tracing::warn!(voucher = %id, cause, "gate closed for a rebuild");
        if let Some(voucher) = id.voucher() {
            stores.gates.close_campaign_of(voucher).await?;
        }
    }
    Ok(())
}

pub async fn close_missing(stores: &Stores, id: GateId) -> Result<(), Fault> {
    close(stores, id, 0, "Redis does not have its state").await
}

/// Archiving and deleting drop the gate before they commit, so this waits for the voucher's row.
async fn close_missing_unless_gone(stores: &Stores, id: VoucherId) -> Result<(), Fault> {
    let on_sale =
        sqlx::query(sql!("SELECT FROM vouchers WHERE id = $1 AND NOT archived FOR SHARE"));
    match timely(on_sale.bind(id).fetch_optional(&stores.db)).await? {
        Some(_) => close_missing(stores, id.into()).await,
        None => Ok(()),
    }
}
