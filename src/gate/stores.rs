use sqlx::PgPool;

use super::Gates;

/// Where a sale's state lives: the truth in Postgres, and the gates in Redis.
#[derive(Clone)]
pub struct Stores {
    pub db: PgPool,
    pub gates: Gates,
}
