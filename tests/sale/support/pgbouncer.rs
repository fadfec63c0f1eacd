use seckill::tools::stack::{Process, Readiness, free_port, programs, unprivileged};

use super::TestApp;

/// A PgBouncer with its stock settings, but for the mode, in front of an app's database.
pub struct PgBouncer {
    pub url: String,
    _process: Process,
}

impl PgBouncer {
    pub async fn start(app: &TestApp, mode: &str) -> Self {
        let (mut url, port) =
            (url::Url::parse(&app.env["DATABASE_URL"]).unwrap(), free_port().unwrap());
        let users = format!("\"{}\" \"{}\"\n", url.username(), url.password().unwrap());
        let config = format!(
            "[databases]\n{} = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\npool_mode = {mode}\n",
            &url.path()[1..],
            url.port().unwrap(),
            app.home.write("pgbouncer.users", &users).unwrap().display(),
        );
        let mut command = unprivileged(&programs::find("pgbouncer").unwrap()).unwrap();
        command.arg(app.home.write(&format!("{mode}.ini"), &config).unwrap());
        let mut process = Process::new(&app.home, mode, command, Readiness::Port(port)).unwrap();
        process.start().await.unwrap();
        url.set_port(Some(port)).unwrap();
        Self { url: url.into(), _process: process }
    }
}
