//! Every background task is started here. An instance that has lost one would go on accepting orders
//! that nothing stores, so a crash of any of them ends the instance, to be restarted.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;

static CAUSE: SetOnce<String> = SetOnce::const_new();

pub fn spawn(name: &'static str, task: impl Future + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
        if outcome.is_err() {
            end_instance(format!("a background task has crashed: {name}"));
        }
    }))
}

pub fn end_instance(cause: String) {
    let _ = CAUSE.set(cause);
}

/// Returns once the instance must end, with the cause.
pub async fn crash() -> &'static str {
    CAUSE.wait().await
}
