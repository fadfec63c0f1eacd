use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use futures_util::future::try_join_all;

use super::{Home, Process, Readiness, programs};

pub struct RabbitMq {
    /// Erlang's name server. Left to start by itself, it would outlive the broker.
    pub epmd: Process,
    pub nodes: Vec<Process>,
    /// With every node's host.
    pub url: String,
    /// The first node's.
    pub config: PathBuf,
    pub data: PathBuf,
}

/// The first node has no number, so that a lone one finds its data under the same name.
fn numbered(name: &str, node: u16) -> String {
    if node == 1 { name.to_owned() } else { format!("{name}-{node}") }
}

fn node_name(node: u16) -> String {
    format!("{}@localhost", numbered("seckill", node))
}

impl RabbitMq {
    pub fn lay_out(home: &mut Home) -> anyhow::Result<Self> {
        Self::lay_out_cluster(home, 1)
    }

    pub fn lay_out_cluster(home: &mut Home, size: u16) -> anyhow::Result<Self> {
        let (password, epmd_port) = (home.secret("rabbitmq")?, home.port("epmd")?);
        let folder = home.folder("rabbitmq")?;
        home.write("rabbitmq/plugins", "[].")?;
        let mut shared = format!(
            "default_user = seckill\n\
             default_pass = p{password}\n\
             log.console = true\n\
             log.console.level = warning\n\
             log.file = false\n"
        );
        if size > 1 {
            // Nodes that start together would each make up a cookie.
            let cookie = home.secret("erlang")?;
            home.write("rabbitmq/.erlang.cookie", &cookie)?;
            shared +=
                "net_ticktime = 6\ncluster_formation.peer_discovery_backend = classic_config\n";
            for node in 1..=size {
                shared += &format!(
                    "cluster_formation.classic_config.nodes.{node} = {}\n",
                    node_name(node)
                );
            }
        }

        let credentials = format!("amqp://seckill:p{password}@");
        let (mut nodes, mut hosts) = (Vec::new(), Vec::new());
        for node in 1..=size {
            let name = numbered("rabbitmq", node);
            let host = format!("127.0.0.1:{}", home.port(&name)?);
            home.write(
                &format!("rabbitmq/{name}.conf"),
                &format!("listeners.tcp.1 = {host}\n{shared}"),
            )?;
            let server = server(&folder, node, home.port(&numbered("erlang", node))?, epmd_port)?;
            nodes.push(Process::new(
                home,
                &name,
                server,
                Readiness::Amqp(format!("{credentials}{host}")),
            )?);
            hosts.push(host);
        }

        let mut epmd = Command::new(programs::find("epmd")?);
        epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);
        Ok(Self {
            epmd: Process::new(home, "epmd", epmd, Readiness::Port(epmd_port))?,
            nodes,
            url: format!("{credentials}{}", hosts.join(",")),
            config: folder.join("rabbitmq.conf"),
            data: folder.join("data"),
        })
    }

    /// Nodes start together, since none serves before most of them are up.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.epmd.start().await?;
        let is_new_cluster = self.nodes.len() > 1 && !self.data.exists();
        try_join_all(self.nodes.iter_mut().map(Process::start)).await?;
        if is_new_cluster {
            self.control(&["await_online_nodes", &self.nodes.len().to_string()]).await?;
        }
        Ok(())
    }

    /// Runs `rabbitmqctl` against the first node.
    pub async fn control(&self, args: &[&str]) -> anyhow::Result<()> {
        let server = &self.nodes[0].command;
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

fn server(folder: &Path, node: u16, erlang_port: u16, epmd_port: u16) -> anyhow::Result<Command> {
    // RabbitMQ's scripts do not quote paths, so they get them relative to this folder.
    let mut server = Command::new(programs::rabbitmq_server()?);
    server.current_dir(folder).env("HOME", folder).envs([
        ("RABBITMQ_NODENAME", node_name(node).as_str()),
        ("RABBITMQ_CONF_ENV_FILE", "none"),
        ("RABBITMQ_ADVANCED_CONFIG_FILE", "none.config"),
        ("RABBITMQ_CONFIG_FILE", &format!("{}.conf", numbered("rabbitmq", node))),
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
    Ok(server)
}
