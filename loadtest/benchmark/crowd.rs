//! People who come when they like, each on a connection of their own, and do as the guide says. Unlike wrk's,
//! they do not wait for each other. One process can open too few files for all, so each plays a part.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::bench::Bench;

const PEOPLE_A_PART: usize = 15_000;
/// Well within the ports of one address.
const PEOPLE_AN_ADDRESS: usize = 4000;
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// For all parts to read their tokens.
pub const BEGINS_IN: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Crowd {
    pub server: SocketAddr,
    pub voucher: i64,
    pub people: usize,
    pub arrive_within: Duration,
    /// They enter its line and wait there, rather than buy.
    pub is_for_line: bool,
    pub leave_after: Duration,
}

#[derive(clap::Args)]
pub struct Part {
    crowd: String,
    tokens: PathBuf,
    first: usize,
    begins_at_ms: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Experience {
    /// Those who have won, lost or entered.
    pub answered: usize,
    pub won: usize,
    /// Whoever had none counts with the time at which they left.
    pub last_answer: Duration,
    /// Requests that timed out, were cut off, or got `429` or `502` to `504`.
    pub retries: usize,
}

impl Experience {
    fn and(self, other: Self) -> Self {
        Self {
            answered: self.answered + other.answered,
            won: self.won + other.won,
            last_answer: self.last_answer.max(other.last_answer),
            retries: self.retries + other.retries,
        }
    }
}

impl Bench {
    pub async fn crowd(&self, crowd: Crowd) -> anyhow::Result<Experience> {
        let begins_at = SystemTime::now().duration_since(UNIX_EPOCH)? + BEGINS_IN;
        let part = async |first: usize| {
            let mut part = tokio::process::Command::new(std::env::current_exe()?);
            part.arg("crowd").arg(serde_json::to_string(&crowd)?).arg(&self.tokens);
            part.args([first.to_string(), begins_at.as_millis().to_string()]);
            let output = part.env("TOKIO_WORKER_THREADS", "1").kill_on_drop(true).output().await?;
            serde_json::from_slice(&output.stdout)
                .with_context(|| format!("a crowd failed: {output:?}"))
        };
        let parts = try_join_all((0..crowd.people).step_by(PEOPLE_A_PART).map(part)).await?;
        Ok(parts.into_iter().fold(Experience::default(), Experience::and))
    }
}

pub async fn play(Part { crowd, tokens, first, begins_at_ms }: Part) -> anyhow::Result<()> {
    let (crowd, tokens): (Crowd, _) =
        (serde_json::from_str(&crowd)?, std::fs::read_to_string(tokens)?);
    let begins_in = Duration::from_millis(begins_at_ms)
        .saturating_sub(SystemTime::now().duration_since(UNIX_EPOCH)?);
    let (begins, mut people) = (Instant::now() + begins_in, JoinSet::new());
    let own = PEOPLE_A_PART.min(crowd.people - first);
    for (place, token) in tokens.lines().skip(first).take(own).enumerate() {
        let address = Ipv4Addr::new(127, 1, 0, 1 + ((first + place) / PEOPLE_AN_ADDRESS) as u8);
        let person = Person {
            crowd: crowd.clone(),
            address,
            token: token.into(),
            connection: None,
            seen: Experience::default(),
        };
        people.spawn(person.visit(begins, crowd.arrive_within.mul_f64(place as f64 / own as f64)));
    }
    // As in a browser, a connection stays open after its answer.
    let people = people.join_all().await;
    ensure!(people.len() == own, "there are too few tokens");
    let seen =
        people.into_iter().map(|person| person.seen).fold(Experience::default(), Experience::and);
    println!("{}", serde_json::to_string(&seen)?);
    Ok(())
}

struct Person {
    crowd: Crowd,
    address: Ipv4Addr,
    token: String,
    connection: Option<TcpStream>,
    seen: Experience,
}

impl Person {
    async fn visit(mut self, begins: Instant, delay: Duration) -> Self {
        sleep_until(begins + delay).await;
        let Crowd { voucher, is_for_line, leave_after, .. } = self.crowd;
        let (entry, orders) =
            (format!("vouchers/{voucher}/entries/mine"), format!("vouchers/{voucher}/orders"));
        self.seen.last_answer = leave_after;
        let visit = async {
            let (status, _) = if is_for_line {
                self.ask("PUT", &entry, "").await
            } else {
                self.ask("POST", &orders, "").await
            };
            self.seen.answered = matches!(status, 200..=202 | 409).into();
            self.seen.won = matches!(status, 200..=202).into();
            self.seen.last_answer = begins.elapsed();
            if is_for_line {
                loop {
                    let (_, retry_after) = self.ask("GET", &entry, "Prefer: wait=9\r\n").await;
                    sleep(retry_after.unwrap_or_default()).await;
                }
            }
        };
        let _ = timeout_at(begins + leave_after, visit).await;
        self
    }

    /// Until the answer is definite. Returns its status and `Retry-After`.
    async fn ask(&mut self, method: &str, path: &str, headers: &str) -> (u16, Option<Duration>) {
        let request = format!(
            "{method} /api/v1/{path} HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer {}\r\n{headers}Content-Length: 0\r\n\r\n",
            self.token
        );
        loop {
            let wait = match timeout(ANSWER_WITHIN, self.exchange(&request)).await {
                Ok(Ok((429 | 502..=504, retry_after))) => retry_after,
                Ok(Ok(answer)) => return answer,
                _ => None,
            };
            self.seen.retries += 1;
            sleep(wait.unwrap_or(Duration::from_secs(1))).await;
        }
    }

    async fn exchange(&mut self, request: &str) -> anyhow::Result<(u16, Option<Duration>)> {
        let mut connection = match self.connection.take() {
            Some(open) => open,
            None => {
                let socket = TcpSocket::new_v4()?;
                // Or its port would be taken for a minute after the run.
                socket.set_zero_linger()?;
                socket.bind((self.address, 0).into())?;
                socket.connect(self.crowd.server).await?
            }
        };
        connection.write_all(request.as_bytes()).await?;
        let mut answer = Vec::new();
        // Every answer is one JSON object.
        while !answer.ends_with(b"}") {
            connection.readable().await?;
            answer.reserve(2048);
            ensure!(connection.read_buf(&mut answer).await? > 0, "it was closed");
        }
        self.connection = Some(connection);
        let answer = String::from_utf8(answer)?.to_ascii_lowercase();
        let seconds =
            answer.lines().find_map(|line| line.strip_prefix("retry-after: ")?.parse().ok());
        Ok((answer.get(9..12).context("it is no HTTP")?.parse()?, seconds.map(Duration::from_secs)))
    }
}
