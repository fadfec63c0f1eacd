use std::process::Command;

use nix::unistd::{Group, User, geteuid};

use super::{Home, Process, Readiness, programs};

const CONFIG: &str = include_str!("../../../nginx/nginx.conf");

/// The shipped configuration, with fewer connections if a process may open fewer files than it asks for.
pub fn config_for(files: u64) -> String {
    match files {
        16_384.. => CONFIG.to_owned(),
        _ => CONFIG
            .replace(" 16384;", &format!(" {files};"))
            .replace(" 16000;", &format!(" {};", files * 9 / 10)),
    }
}

/// nginx with the shipped configuration, in front of these ports. `site` is more lines for its
/// `server` block.
pub fn lay_out(home: &Home, port: u16, instances: &[u16], site: &str) -> anyhow::Result<Process> {
    let folder = home.folder("nginx")?;
    let servers = |options: &str| -> String {
        instances.iter().map(|port| format!("server 127.0.0.1:{port} {options};\n")).collect()
    };
    home.write(
        "nginx/instances.conf",
        &(servers("fail_timeout=2s") + &servers("backup max_fails=0")),
    )?;
    home.write(
        "nginx/site.conf",
        &format!("listen 127.0.0.1:{port} reuseport backlog=65535;\n{site}"),
    )?;
    let config =
        home.write("nginx/nginx.conf", &config_for(rlimit::Resource::NOFILE.get_hard()?))?;

    let mut directives = String::from("daemon off; pid nginx.pid;");
    if geteuid().is_root()
        && let Some(nobody) = User::from_name("nobody")?
        && let Some(group) = Group::from_gid(nobody.gid)?
    {
        directives += &format!(" user nobody {};", group.name);
    }
    let mut command = Command::new(programs::find("nginx")?);
    command.arg("-p").arg(folder).arg("-c").arg(config).args(["-e", "stderr", "-g", &directives]);
    Process::new(home, "nginx", command, Readiness::Port(port))
}
