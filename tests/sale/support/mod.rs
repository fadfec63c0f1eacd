mod app;
mod browser;
mod client;
mod receiver;
mod shared;

use std::time::Duration;

pub use anyhow::ensure;
pub use seckill::stack::proxy::{Link, Links};
pub use serde_json::{Value, json};

pub use self::app::{SECKILL, TestApp};
pub use self::browser::Browser;
pub use self::client::{Answer, Send, users};
pub use self::receiver::Receiver;

/// Waits for a condition. The limit is generous, since it is there only to end a failing test.
pub async fn until<T>(condition: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    seckill::stack::eventually(Duration::from_secs(60), condition).await.unwrap()
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
