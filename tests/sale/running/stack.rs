use std::process::Command;

use seckill::tools::stack::{Home, Process, Readiness};

use crate::support::*;

/// Postgres's children do this. The server's death races with finding them, hence the rounds.
#[tokio::test]
async fn killing_a_server_takes_the_children_that_left_its_group() {
    let folder = scratch();
    let home = Home::open(folder.path()).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "setsid sleep 600 & wait"]).current_dir(folder.path());
    let mut server = Process::new(&home, "server", command, Readiness::Port(0)).unwrap();
    let until_sleepers = |count| {
        let folder = folder.path();
        until(async move || {
            let names = processes_of(folder);
            ensure!(names.iter().filter(|(_, name)| name == "sleep").count() == count, "{names:?}");
            Ok(())
        })
    };

    for _ in 0..50 {
        server.spawn().unwrap();
        until_sleepers(1).await;
        server.kill();
        until_sleepers(0).await;
    }
}
