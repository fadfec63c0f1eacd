//! Finds the servers' programs.

use std::path::PathBuf;

use anyhow::Context;

/// Looks on the PATH, then where Debian and others keep servers out of it.
pub fn find(program: &str) -> anyhow::Result<PathBuf> {
    let postgres = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut elsewhere: Vec<_> = postgres.map(|version| version.path().join("bin")).collect();
    elsewhere.sort_by(|a, b| b.cmp(a));
    elsewhere.extend(["/usr/local/sbin".into(), "/usr/sbin".into()]);

    let found = which::which(program).ok().or_else(|| {
        elsewhere.into_iter().map(|folder| folder.join(program)).find(|path| path.exists())
    });
    found.with_context(|| {
        format!(
            "`{program}` is not on the PATH. Install the servers with one of\n  \
             micromamba create -n seckill -c conda-forge redis-server rabbitmq-server postgresql nginx\n  \
             apt-get install redis-server rabbitmq-server postgresql nginx"
        )
    })
}

/// The packaged `rabbitmq-server` is a wrapper that switches to the machine's own data and user.
pub fn rabbitmq_server() -> anyhow::Result<PathBuf> {
    let on_path = find("rabbitmq-server")?;
    let prefix = on_path.ancestors().nth(2).unwrap_or(&on_path);
    let unwrapped = ["sbin", "bin"]
        .map(|folder| prefix.join("lib/rabbitmq").join(folder).join("rabbitmq-server"));
    Ok(unwrapped.into_iter().find(|path| path.exists()).unwrap_or(on_path))
}
