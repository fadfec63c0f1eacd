//! From a click to a row, a file for each hop: `reserve`, `relay`, `consume`, `record`.

mod consume;
pub mod leases;
mod lines;
mod message;
pub mod parked;
mod record;
mod relay;
pub(crate) mod reserve;
mod spans;
mod tally;

pub use self::consume::Consumer;
pub use self::message::Record;
pub use self::record::{Received, Recorder, record};
pub use self::relay::{Relay, RelayWakers, Sweeper};
use crate::domain::Shard;
use crate::gate::Gates;
use crate::infra::Fault;
use crate::infra::broker::{Broker, Queue};

/// Fails if the queues are another deployment's than Redis is. Only a consumer claims them, since a relay starts
/// before Redis is known to be its database's.
async fn open_queue(
    broker: &Broker,
    gates: &Gates,
    shard: Shard,
    may_claim: bool,
) -> Result<Queue, Fault> {
    if let Some(deployment) = gates.deployment().await? {
        broker.claim(&gates.keys.claim(), &deployment, may_claim).await?;
    }
    broker.queue(&gates.keys.queue(shard)).await
}
