use std::time::Duration;

use anyhow::ensure;

use super::{InjectedFault, Rig};
use crate::infra::unique_name;

pub async fn inject(fault: InjectedFault, rig: &mut Rig) -> anyhow::Result<()> {
    let (primary, spare) = (&mut rig.stack.postgres, &mut rig.spare);
    let canary = format!("canary_{}", unique_name());
    let write_canary = format!("CREATE TABLE {canary} (); SELECT true");
    if fault == InjectedFault::PostgresSwitchover {
        spare.follow(primary).await?;
        primary.holds(&write_canary).await?;
        primary.switch_over_to(spare).await?;
    } else {
        // The sale goes on for a while, and the standby hears nothing of it.
        spare.copy(primary).await?;
        primary.holds(&write_canary).await?;
        tokio::time::sleep(Duration::from_millis(3000)).await;
        super::kill(&mut primary.process)?;
        spare.promote().await?;
    }
    std::mem::swap(primary, spare);
    let has_canary = primary.holds(&format!("SELECT to_regclass('{canary}') IS NOT NULL")).await?;
    ensure!(has_canary == (fault == InjectedFault::PostgresSwitchover));
    Ok(())
}
