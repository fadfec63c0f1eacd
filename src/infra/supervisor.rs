//! Every background task is started here. An instance that has lost one would go on accepting orders
//! that nothing stores, so a crash of any of them ends the instance, to be restarted.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;

static FIRST_CRASH: SetOnce<&str> = SetOnce::const_new();

pub fn spawn(name: &'static str, task: impl Future + Send + 'static) -> JoinHandle<()> {
    let note =
        move |outcome: Result<_, _>| outcome.map_or_else(|_| _ = FIRST_CRASH.set(name), drop);
    tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(note))
}

/// Returns once a task has crashed, with its name.
pub async fn crash() -> &'static str {
    FIRST_CRASH.wait().await
}
