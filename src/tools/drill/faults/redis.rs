use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::{InjectedFault, PATIENCE, Rig};
use crate::tools::stack::{RedisNode, eventually};

const CANARY: &str = "drill:canary";

pub async fn inject(fault: InjectedFault, rig: &mut Rig) -> anyhow::Result<()> {
    let node = &mut rig.stack.redis.nodes[0];
    match fault {
        InjectedFault::RedisScriptsFlushed => {
            let script: String = node.ask(&["SCRIPT", "LOAD", "return 1"]).await?;
            node.ask::<()>(&["SCRIPT", "FLUSH"]).await?;
            ensure!(node.ask::<Vec<bool>>(&["SCRIPT", "EXISTS", &script]).await? == [false]);
        }
        InjectedFault::RedisOutOfMemory => {
            node.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await?;
            ensure!(node.ask::<()>(&["SET", CANARY, "1"]).await.is_err());
        }
        InjectedFault::RedisWipe => {
            node.ask::<()>(&["SET", CANARY, "1"]).await?;
            node.ask::<()>(&["FLUSHALL"]).await?;
            ensure!(!node.ask::<bool>(&["EXISTS", CANARY]).await?);
        }
        InjectedFault::RedisOldSnapshot => restore_old_snapshot(node).await?,
        _ => fail_over(rig).await?,
    }
    Ok(())
}

pub async fn lift(fault: InjectedFault, rig: &mut Rig) -> anyhow::Result<()> {
    match fault {
        InjectedFault::RedisOutOfMemory => {
            rig.stack.redis.nodes[0].ask(&["CONFIG", "SET", "maxmemory", "0"]).await
        }
        // The old primary comes back late, still believing in itself.
        InjectedFault::RedisFailover => {
            rig.stack.redis.processes().try_for_each(|process| process.spawn())
        }
        _ => Ok(()),
    }
}

async fn restore_old_snapshot(node: &mut RedisNode) -> anyhow::Result<()> {
    let (live, snapshot) = (node.folder.join("appendonlydir"), node.folder.join("snapshot"));
    node.ask::<()>(&["DEL", CANARY]).await?;
    node.process.freeze();
    fs::create_dir(&snapshot)?;
    for file in fs::read_dir(&live)? {
        let file = file?;
        fs::copy(file.path(), snapshot.join(file.file_name()))?;
    }
    node.process.thaw();

    // The sale goes on for a while, and all of that is then forgotten.
    node.ask::<()>(&["SET", CANARY, "1"]).await?;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    node.process.kill();
    fs::remove_dir_all(&live)?;
    fs::rename(snapshot, live)?;
    node.process.start().await?;
    ensure!(!node.ask::<bool>(&["EXISTS", CANARY]).await?);
    Ok(())
}

async fn fail_over(rig: &mut Rig) -> anyhow::Result<()> {
    // One of two replicas survives one failure at a time, so the last must be mended first.
    rig.stack.redis.start().await?;
    let key = rig.keys.gate(rig.voucher_on_sale);
    let old = rig.stack.redis.primary_of(&key).await?;
    super::kill(&mut rig.stack.redis.nodes[old].process)?;
    let is_replaced = async || {
        (rig.stack.redis.primary_of(&key).await? != old).then_some(()).context("no promotion")
    };
    eventually(PATIENCE, is_replaced).await
}
