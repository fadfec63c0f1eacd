use crate::infra::broker::Broker;
use crate::infra::postgres;
use crate::service::deployment;
use crate::service::settings::ServerSettings;

pub async fn run(servers: &ServerSettings) -> anyhow::Result<()> {
    let mut found = postgres::find_in_session_mode(&servers.stores.database.url()?).await?;
    let broker = Broker::new(&servers.broker_url()?, "seckill adopt");
    deployment::adopt(&mut found.db, &servers.stores.redis.open()?, &broker).await?;
    println!(
        "Redis and RabbitMQ now belong to this database. Start an instance, which salvages what Redis knows."
    );
    Ok(())
}
