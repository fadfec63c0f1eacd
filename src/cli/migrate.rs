use anyhow::Context;
use secrecy::SecretString;

use crate::infra::postgres::{self, schema};
use crate::service::settings::{Database, RedisSettings};
use crate::service::upgrade;

#[derive(clap::Args)]
// Only finishing needs Redis, so a job that migrates may leave its URL out, or blank.
#[command(mut_arg("redis_url", |url| url.required(false).value_parser(clap::value_parser!(SecretString))))]
pub struct Args {
    /// End an upgrade: turn on what the release before would get wrong, and shut that release out
    #[arg(long, requires = "redis_url")]
    finish: bool,

    #[command(flatten)]
    database: Database,

    #[command(flatten)]
    redis: RedisSettings,
}

pub async fn run(Args { finish, database, redis }: Args) -> anyhow::Result<()> {
    let mut db = postgres::find_in_session_mode(&database.url()?).await?.db;
    schema::migrate(&mut db).await?;
    println!("The schema is up to date.");
    if finish {
        upgrade::finish(&mut db, &redis.open()?).await.context("could not finish the upgrade")?;
        println!("The upgrade is finished, and older releases can no longer start.");
    } else if !schema::is_finished(&mut db).await? {
        println!("Once every instance runs this release, run `seckill migrate --finish`.");
    }
    Ok(())
}
