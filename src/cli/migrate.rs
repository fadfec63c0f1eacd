use crate::infra::postgres::{self, schema};
use crate::service::settings::Database;

pub async fn run(database: Database) -> anyhow::Result<()> {
    schema::migrate(&mut postgres::find_in_session_mode(&database.url()?).await?.db).await?;
    println!("The schema is up to date.");
    Ok(())
}
