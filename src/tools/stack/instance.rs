use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Home, Process, Readiness};
use crate::domain::Claims;
use crate::token::Signer;

/// Settings as an instance's environment takes them, without the `SECKILL_`.
pub type Env = std::collections::BTreeMap<&'static str, String>;

pub struct LocalInstance {
    pub process: Process,
    pub port: u16,
    pub url: String,
}

impl LocalInstance {
    pub fn lay_out(
        home: &Home,
        program: &Path,
        number: u16,
        port: u16,
        env: &Env,
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(program);
        command.arg("serve");
        let url = format!("http://127.0.0.1:{port}");
        let readiness = Readiness::Http(format!("{url}/readyz"));
        let process = Process::new(home, &format!("instance-{number}"), command, readiness)?;
        let mut instance = Self { process, port, url };
        instance
            .set("LISTEN", &format!("127.0.0.1:{port}"))
            .set("INSTANCE_NAME", &number.to_string());
        for (name, value) in env {
            instance.set(name, value);
        }
        Ok(instance)
    }

    /// Changes a setting for the next start.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.process.command.env(format!("SECKILL_{name}"), value);
        self
    }
}

#[derive(Clone)]
pub struct Credentials {
    pub admin_key: String,
    pub jwt_secret: String,
}

impl Credentials {
    pub fn of(home: &mut Home) -> anyhow::Result<Self> {
        Ok(Self { admin_key: home.secret("admin")?, jwt_secret: home.secret("jwt")? })
    }

    pub fn token(&self, user: &str) -> anyhow::Result<String> {
        self.token_with(user, Claims::new())
    }

    pub fn token_with(&self, user: &str, claims: Claims) -> anyhow::Result<String> {
        Signer::new(&self.jwt_secret, "sub")?.sign_with(
            user,
            Duration::from_secs(7 * 86_400),
            claims,
        )
    }

    pub fn env(&self) -> Env {
        let (key, secret) = (self.admin_key.clone(), self.jwt_secret.clone());
        Env::from([("ADMIN_KEY", key), ("JWT_SECRET", secret), ("JWT_USER_CLAIM", "sub".into())])
    }
}
