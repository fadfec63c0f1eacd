//! Lets requests that arrive while a call is in flight share the next call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::{Fault, Pace, supervisor};

/// No caller waits longer, whatever is queued ahead of it.
const PATIENCE: Duration = Duration::from_secs(4);
/// A long queue serves nobody sooner, so a caller who would wait longer is turned away at once.
const MAX_EXPECTED_WAIT_MS: usize = 1000;

pub trait Handler: Send + 'static {
    type Question: Send + 'static;
    type Answer: Send + 'static;

    const MAX_BATCH: usize;
    /// Past this many waiting, a request is shed before anything is done for it.
    const MAX_QUEUED: usize;

    /// Gives one answer for each question, in order.
    fn answer(
        &mut self,
        questions: &[Self::Question],
    ) -> impl Future<Output = Result<Vec<Self::Answer>, Fault>> + Send;
}

type Asker<H> = oneshot::Sender<Result<<H as Handler>::Answer, Fault>>;

/// The handler runs in a task of its own, so a caller that hangs up cannot interrupt a call.
/// The task ends when the batcher is dropped.
pub struct Batcher<H: Handler> {
    queue: mpsc::Sender<(H::Question, Asker<H>)>,
    last_call_ms: Arc<AtomicUsize>,
}

impl<H: Handler> Batcher<H> {
    pub fn spawn(handler: H, pace: Pace) -> Self {
        let ((queue, waiting), last_call_ms) =
            (mpsc::channel(H::MAX_QUEUED), Arc::<AtomicUsize>::default());
        supervisor::spawn(
            std::any::type_name::<H>(),
            serve(handler, pace, waiting, last_call_ms.clone()),
        );
        Self { queue, last_call_ms }
    }

    pub async fn ask(&self, question: H::Question) -> Result<H::Answer, Fault> {
        let batches_ahead = (H::MAX_QUEUED - self.queue.capacity()) / H::MAX_BATCH;
        if batches_ahead * self.last_call_ms.load(Ordering::Relaxed) > MAX_EXPECTED_WAIT_MS {
            return Err(Fault::Overloaded);
        }
        let (reply, answer) = oneshot::channel();
        self.queue.try_send((question, reply)).map_err(|_| Fault::Overloaded)?;
        match tokio::time::timeout(PATIENCE, answer).await {
            Ok(Ok(answer)) => answer,
            _ => Err(Fault::Late),
        }
    }
}

async fn serve<H: Handler>(
    mut handler: H,
    pace: Pace,
    mut queue: mpsc::Receiver<(H::Question, Asker<H>)>,
    last_call_ms: Arc<AtomicUsize>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, H::MAX_BATCH).await > 0 {
        let began = Instant::now();
        let (questions, replies): (Vec<_>, Vec<_>) =
            batch.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
        if questions.is_empty() {
            continue;
        }
        // A failed send means that the caller has left.
        match handler.answer(&questions).await {
            Ok(answers) => {
                replies.into_iter().zip(answers).for_each(|(to, answer)| drop(to.send(Ok(answer))));
            }
            Err(fault) => replies.into_iter().for_each(|to| drop(to.send(Err(fault.clone())))),
        }
        last_call_ms.store(began.elapsed().as_millis() as usize, Ordering::Relaxed);
        if queue.len() < H::MAX_BATCH {
            pace.rest_after(began).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Stuck {
        crashes: bool,
    }

    impl Handler for Stuck {
        type Question = ();
        type Answer = ();

        const MAX_BATCH: usize = 1;
        const MAX_QUEUED: usize = 1;

        async fn answer(&mut self, _: &[()]) -> Result<Vec<()>, Fault> {
            assert!(!self.crashes);
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn only_a_question_that_was_never_taken_counts_as_shed() {
        let batcher = Batcher::spawn(Stuck { crashes: false }, Pace::new(Duration::ZERO));
        let answers = tokio::join!(batcher.ask(()), batcher.ask(()));
        assert!(matches!(answers, (Err(Fault::Late), Err(Fault::Overloaded))), "{answers:?}");
    }

    #[tokio::test]
    async fn a_batcher_that_crashes_is_reported() {
        let batcher = Batcher::spawn(Stuck { crashes: true }, Pace::new(Duration::ZERO));
        assert!(batcher.ask(()).await.is_err());
        assert!(supervisor::crash().await.ends_with("Stuck"));
    }
}
