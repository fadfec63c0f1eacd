//! The faults. Injecting one succeeds only once it has been seen to take effect.

mod postgres;
mod rabbitmq;
mod redis;

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use rand::RngExt;
use rand::rngs::StdRng;

use super::Rig;
use crate::tools::stack::proxy::{Link, Proxy};
use crate::tools::stack::{Process, RedisSetup, eventually, http_client};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum InjectedFault {
    InstanceKill,
    InstanceFreeze,
    InstanceClock,
    RollingRestart,
    KillEverything,
    RedisKill,
    RedisFreeze,
    RedisCut,
    RedisBlackHole,
    RedisDelay,
    RedisDropReplies,
    RedisScriptsFlushed,
    RedisOutOfMemory,
    RedisWipe,
    RedisOldSnapshot,
    RedisFailover,
    RabbitmqKill,
    RabbitmqFreeze,
    RabbitmqCut,
    RabbitmqBlackHole,
    RabbitmqDelay,
    RabbitmqDropReplies,
    RabbitmqMemoryAlarm,
    RabbitmqDuplicates,
    RabbitmqMalformed,
    RabbitmqWipe,
    RabbitmqDroppingPolicy,
    RabbitmqNodeKill,
    RabbitmqNodeFreeze,
    PostgresKill,
    PostgresFreeze,
    PostgresCut,
    PostgresBlackHole,
    PostgresDelay,
    PostgresDropReplies,
    PostgresSwitchover,
    PostgresRollback,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Instance,
    Redis,
    RabbitMq,
    /// The one of three that an instance last connected to.
    RabbitMqNode,
    Postgres,
    Everything,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Means {
    Kill,
    Freeze,
    Disturb(Link),
    Special,
}

/// Which instance is hit. Links are broken for the other one, or for both.
#[derive(Clone, Copy)]
pub struct Aim {
    victim: usize,
    both_links: bool,
    clock_is_ahead: bool,
    rabbitmq_node: usize,
}

impl Aim {
    pub fn random(random: &mut StdRng, rig: &Rig) -> Self {
        Self {
            rabbitmq_node: rig.links[0].rabbitmq.latest_host(),
            victim: random.random_range(0..2),
            both_links: random.random(),
            clock_is_ahead: random.random(),
        }
    }
}

impl InjectedFault {
    fn anatomy(self) -> (Target, Means) {
        use {InjectedFault::*, Means::*, Target::*};
        const DELAY: Link = Link::Delay(Duration::from_millis(250));
        match self {
            InstanceKill => (Instance, Kill),
            InstanceFreeze => (Instance, Freeze),
            InstanceClock => (Instance, Special),
            RollingRestart | KillEverything => (Everything, Special),
            RedisKill => (Redis, Kill),
            RedisFreeze => (Redis, Freeze),
            RedisCut => (Redis, Disturb(Link::Cut)),
            RedisBlackHole => (Redis, Disturb(Link::BlackHole)),
            RedisDelay => (Redis, Disturb(DELAY)),
            RedisDropReplies => (Redis, Disturb(Link::DropReplies)),
            RedisScriptsFlushed | RedisOutOfMemory | RedisWipe | RedisOldSnapshot
            | RedisFailover => (Redis, Special),
            RabbitmqKill => (RabbitMq, Kill),
            RabbitmqFreeze => (RabbitMq, Freeze),
            RabbitmqCut => (RabbitMq, Disturb(Link::Cut)),
            RabbitmqBlackHole => (RabbitMq, Disturb(Link::BlackHole)),
            RabbitmqDelay => (RabbitMq, Disturb(DELAY)),
            RabbitmqDropReplies => (RabbitMq, Disturb(Link::DropReplies)),
            RabbitmqMemoryAlarm
            | RabbitmqDuplicates
            | RabbitmqMalformed
            | RabbitmqWipe
            | RabbitmqDroppingPolicy => (RabbitMq, Special),
            RabbitmqNodeKill => (RabbitMqNode, Kill),
            RabbitmqNodeFreeze => (RabbitMqNode, Freeze),
            PostgresSwitchover | PostgresRollback => (Postgres, Special),
            PostgresKill => (Postgres, Kill),
            PostgresFreeze => (Postgres, Freeze),
            PostgresCut => (Postgres, Disturb(Link::Cut)),
            PostgresBlackHole => (Postgres, Disturb(Link::BlackHole)),
            PostgresDelay => (Postgres, Disturb(DELAY)),
            PostgresDropReplies => (Postgres, Disturb(Link::DropReplies)),
        }
    }

    /// With replicas, Redis's fault is the failover: instances find its nodes by themselves, so
    /// no link can be put in between.
    pub fn applies_to(self, topology: RedisSetup) -> bool {
        self.anatomy().0 != Target::Redis
            || (self == Self::RedisFailover) != (topology == RedisSetup::Standalone)
    }

    /// The other nodes must take over, so sales have to go on before it is lifted.
    pub fn hits_one_of_three(self) -> bool {
        self.anatomy().0 == Target::RabbitMqNode
    }

    pub(super) fn destroys_redis_data(self) -> bool {
        matches!(self, Self::RedisWipe | Self::RedisOldSnapshot)
    }

    /// The promise is for one server's loss at a time.
    pub(super) fn destroys_data(self) -> bool {
        use InjectedFault::*;
        self.destroys_redis_data()
            || matches!(self, RabbitmqWipe | RabbitmqDroppingPolicy | PostgresRollback)
    }

    /// It is over as soon as it has struck.
    pub(super) fn is_momentary(self) -> bool {
        use InjectedFault::*;
        self.destroys_redis_data()
            || matches!(
                self,
                PostgresSwitchover
                    | PostgresRollback
                    | RabbitmqWipe
                    | RollingRestart
                    | RedisScriptsFlushed
                    | RedisFailover
                    | RabbitmqDuplicates
                    | RabbitmqMalformed
            )
    }

    fn targets(self) -> &'static [Target] {
        use {InjectedFault::*, Target::*};
        match (self, self.anatomy().0) {
            // The first reads from Postgres, and the others keep messages from reaching it.
            (RabbitmqDuplicates | RabbitmqWipe | RabbitmqDroppingPolicy, _) => {
                &[RabbitMq, Postgres]
            }
            (InstanceClock, _) => &[Instance, Postgres],
            // A cancellation is lost if neither store has it.
            (PostgresRollback, _) => &[Postgres, Redis],
            (_, Instance) => &[Instance],
            (_, Redis) => &[Redis],
            (_, RabbitMq | RabbitMqNode) => &[RabbitMq],
            (_, Postgres) => &[Postgres],
            (_, Everything) => &[Instance, Redis, RabbitMq, Postgres],
        }
    }

    pub(super) fn hits_redis(self) -> bool {
        self.targets().contains(&Target::Redis)
    }

    pub(super) fn hits_postgres(self) -> bool {
        self.targets().contains(&Target::Postgres)
    }

    /// Two faults on one target would hide each other.
    pub(super) fn goes_with(self, other: Self) -> bool {
        let pair = [self, other];
        // The frozen instance may have told a buyer of a cancellation that it has yet to tell Redis.
        let hides_from_redis =
            pair.contains(&Self::PostgresRollback) && pair.contains(&Self::InstanceFreeze);
        let shares_a_target = self.targets().iter().any(|target| other.targets().contains(target));
        !(shares_a_target || hides_from_redis || pair.iter().all(|fault| fault.destroys_data()))
    }

    pub(super) async fn inject(self, rig: &mut Rig, aim: Aim) -> anyhow::Result<()> {
        match (self, self.anatomy()) {
            (_, (target, Means::Kill)) => processes(rig, target, aim).iter_mut().try_for_each(kill),
            (_, (target, Means::Freeze)) => {
                try_join_all(processes(rig, target, aim).iter_mut().map(freeze)).await.map(drop)
            }
            (_, (target, Means::Disturb(link))) => {
                let disturbances = || links(rig, target, aim).map(Proxy::disturbances).sum::<u64>();
                let before = disturbances();
                links(rig, target, aim).for_each(|proxy| proxy.set(link));
                eventually(PATIENCE, async || {
                    (disturbances() > before).then_some(()).context("no traffic met it")
                })
                .await
            }
            (Self::InstanceClock, _) => skew_clock(rig, aim).await,
            (Self::RollingRestart, _) => {
                for instance in &mut rig.stack.instances {
                    let status = instance.process.stop().await;
                    ensure!(
                        status.is_some_and(|status| status.success()),
                        "an instance did not stop cleanly"
                    );
                    instance.process.start().await?;
                }
                Ok(())
            }
            (Self::KillEverything, _) => {
                rig.stack.servers_mut().for_each(|server| server.freeze());
                rig.stack.servers_mut().try_for_each(kill)
            }
            (_, (Target::Redis, _)) => redis::inject(self, rig).await,
            (_, (Target::Postgres, _)) => postgres::inject(self, rig).await,
            _ => rabbitmq::inject(self, rig).await,
        }
    }

    pub(super) async fn lift(self, rig: &mut Rig, aim: Aim) -> anyhow::Result<()> {
        match (self, self.anatomy()) {
            // Postgres will not start while a killed process still has its shared memory.
            (_, (target, Means::Kill)) => {
                let start = async || {
                    try_join_all(processes(rig, target, aim).iter_mut().map(Process::start)).await
                };
                eventually(PATIENCE, start).await?;
            }
            (_, (target, Means::Freeze)) => {
                processes(rig, target, aim).iter().for_each(Process::thaw)
            }
            (_, (target, Means::Disturb(_))) => {
                links(rig, target, aim).for_each(|proxy| proxy.set(Link::Sound))
            }
            (Self::InstanceClock, _) => {
                let instance = &mut rig.stack.instances[aim.victim].process;
                instance.kill();
                instance.command.env_remove("LD_PRELOAD");
                instance.start().await?;
            }
            (Self::KillEverything, _) => {
                eventually(PATIENCE, async || rig.stack.start(|_| {}).await).await?
            }
            (_, (Target::Redis, _)) => redis::lift(self, rig).await?,
            (_, (Target::RabbitMq, _)) => rabbitmq::lift(self, rig).await?,
            _ => {}
        }
        Ok(())
    }
}

fn processes(rig: &mut Rig, target: Target, aim: Aim) -> &mut [Process] {
    std::slice::from_mut(match target {
        Target::RabbitMq => return &mut rig.stack.rabbitmq.nodes,
        Target::RabbitMqNode => &mut rig.stack.rabbitmq.nodes[aim.rabbitmq_node],
        Target::Redis => &mut rig.stack.redis.nodes[0].process,
        Target::Postgres => &mut rig.stack.postgres.process,
        Target::Instance | Target::Everything => &mut rig.stack.instances[aim.victim].process,
    })
}

fn links(rig: &Rig, target: Target, aim: Aim) -> impl Iterator<Item = &Proxy> {
    let chosen = rig
        .links
        .iter()
        .enumerate()
        .filter(move |(index, _)| aim.both_links || *index != aim.victim);
    chosen.map(move |(_, links)| match target {
        Target::Redis => &links.redis,
        Target::RabbitMq => &links.rabbitmq,
        _ => &links.postgres,
    })
}

fn kill(process: &mut Process) -> anyhow::Result<()> {
    ensure!(
        process.newly_exited().is_none() && process.pid().is_some(),
        "{} was dead already",
        process.name()
    );
    process.kill();
    Ok(())
}

async fn freeze(process: &mut Process) -> anyhow::Result<()> {
    process.freeze();
    let status = format!("/proc/{}/status", process.pid().context("it is not running")?);
    let is_stopped = async || {
        std::fs::read_to_string(&status)?
            .contains("T (stopped)")
            .then_some(())
            .context("it runs on")
    };
    eventually(PATIENCE, is_stopped).await
}

async fn skew_clock(rig: &mut Rig, aim: Aim) -> anyhow::Result<()> {
    // The `faketime` program would stand between the drill and the instance, so it only names its library.
    let faketime = which::which("faketime");
    let mut ask =
        tokio::process::Command::new(faketime.context("this fault needs `faketime` on the PATH")?);
    let library = ask.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().await?.stdout;

    let instance = &mut rig.stack.instances[aim.victim];
    instance.process.kill();
    instance.process.command.env("LD_PRELOAD", String::from_utf8(library)?.trim());
    instance.process.command.env("FAKETIME", if aim.clock_is_ahead { "+7m" } else { "-7m" });
    instance
        .process
        .command
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    instance.process.start().await?;

    let answer = http_client()?.get(format!("{}/livez", instance.url)).send().await?;
    let date = answer.headers().get("date").context("the answer has no date")?.to_str()?;
    let skew = chrono::DateTime::parse_from_rfc2822(date)?.to_utc() - chrono::Utc::now();
    ensure!(skew.num_minutes().abs() >= 6, "its clock is right");
    Ok(())
}
