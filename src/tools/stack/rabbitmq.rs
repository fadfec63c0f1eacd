use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;

use super::{Home, Process, Readiness, programs};

pub struct RabbitMq {
    /// Erlang's name server. Left to start by itself, it would outlive the broker.
    pub epmd: Process,
    pub process: Process,
    pub url: String,
    pub config: PathBuf,
}

impl RabbitMq {
    pub fn lay_out(home: &mut Home) -> anyhow::Result<Self> {
        let (port, password) = (home.port("rabbitmq")?, home.secret("rabbitmq")?);
        let (epmd_port, erlang_port) = (home.port("epmd")?, home.port("erlang")?);
        let folder = home.folder("rabbitmq")?;
        home.write("rabbitmq/plugins", "[].")?;
        let config = home.write(
            "rabbitmq/rabbitmq.conf",
            &format!(
                "listeners.tcp.1 = 127.0.0.1:{port}\n\
                 default_user = seckill\n\
                 default_pass = p{password}\n\
                 log.console = true\n\
                 log.console.level = warning\n\
                 log.file = false\n"
            ),
        )?;

        let mut epmd = Command::new(programs::find("epmd")?);
        epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);

        // RabbitMQ's scripts do not quote paths, so they get them relative to this folder.
        let mut server = Command::new(programs::rabbitmq_server()?);
        server.current_dir(&folder).env("HOME", &folder).envs([
            ("RABBITMQ_NODENAME", "seckill@localhost"),
            ("RABBITMQ_CONF_ENV_FILE", "none"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "none.config"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONFIG_FILES", "none"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
            ("RABBITMQ_DIST_PORT", &erlang_port.to_string()),
            ("ERL_EPMD_PORT", &epmd_port.to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            // The script then becomes the server, rather than stay as its parent.
            ("RUNNING_UNDER_SYSTEMD", "true"),
            (
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
            ),
        ]);

        let url = format!("amqp://seckill:p{password}@127.0.0.1:{port}");
        Ok(Self {
            epmd: Process::new(home, "epmd", epmd, Readiness::Port(epmd_port))?,
            process: Process::new(home, "rabbitmq", server, Readiness::Amqp(url.clone()))?,
            url,
            config,
        })
    }

    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.epmd.start().await?;
        self.process.start().await
    }

    /// Runs `rabbitmqctl` against this broker.
    pub async fn control(&self, args: &[&str]) -> anyhow::Result<()> {
        let server = &self.process.command;
        let mut control = tokio::process::Command::new(
            PathBuf::from(server.get_program()).with_file_name("rabbitmqctl"),
        );
        control.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = control.args(args).kill_on_drop(true).output().await?;
        ensure!(
            output.status.success(),
            "rabbitmqctl: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }
}
