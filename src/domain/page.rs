use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which part of a list is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Paging<Id> {
    pub starting_after: Option<Id>,
    pub limit: u16,
}

impl<Id> Paging<Id> {
    /// One row past the page tells whether there are more.
    pub fn rows_to_fetch(&self) -> i64 {
        i64::from(self.limit) + 1
    }

    pub fn page<T>(&self, mut rows: Vec<T>) -> Page<T> {
        let has_more = rows.len() > self.limit.into();
        rows.truncate(self.limit.into());
        Page { data: rows, has_more }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub data: Vec<T>,
    pub has_more: bool,
}
