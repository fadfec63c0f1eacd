use super::Gates;
use crate::infra::postgres::Db;

/// Where a sale's state lives: the truth in Postgres, and the gates in Redis.
#[derive(Clone)]
pub struct Stores {
    pub db: Db,
    pub gates: Gates,
}
