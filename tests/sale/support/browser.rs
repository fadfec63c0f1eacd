//! Headless Chromium, used as a person would: by the words on the page.

use std::process::Command;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use seckill::tools::stack::{Home, Process, Readiness, free_port};

use super::{ensure, json, until};

pub struct Browser {
    pub page: Client,
    _driver: Process,
}

impl Browser {
    pub async fn start(home: &Home, time_zone: &str) -> Self {
        let (port, mut command) = (free_port().unwrap(), Command::new("chromedriver"));
        command.arg(format!("--port={port}")).env("TZ", time_zone);
        let mut driver =
            Process::new(home, "chromedriver", command, Readiness::Port(port)).unwrap();
        driver.start().await.unwrap();

        // Chromium's sandbox does not run as root. No name resolves, so the pages must need no other site.
        let profile = format!("--user-data-dir={}", home.folder("chromium").unwrap().display());
        let offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
        let args = [
            "--headless=new",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--lang=en-US",
            "--window-size=1280,900",
            offline,
            &profile,
        ];
        let options = [("goog:chromeOptions".to_owned(), json!({"args": args}))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let page = builder
            .capabilities(options.into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Self { page: page.unwrap(), _driver: driver }
    }

    /// Tries until the element is there, and the action works on it.
    async fn with(&self, xpath: &str, action: impl AsyncFn(Element) -> anyhow::Result<()>) {
        until(async || {
            let Err(error) =
                async { action(self.page.find(Locator::XPath(xpath)).await?).await }.await
            else {
                return Ok(());
            };
            let shown = self.page.find(Locator::Css("body")).await?.text().await?;
            Err(error.context(format!("at {xpath}, on a page that says:\n{shown}")))
        })
        .await;
    }

    pub async fn press(&self, label: &str) {
        let control = format!("//*[self::button or self::a][.='{label}'][not(@aria-busy)]");
        self.with(&control, async |control| Ok(control.click().await?)).await;
    }

    pub async fn press_and_confirm(&self, label: &str) {
        self.press(label).await;
        until(async || Ok(self.page.accept_alert().await?)).await;
    }

    pub async fn fill(&self, label: &str, text: &str) {
        let type_in = async |input: Element| {
            // The keys that a date takes depend on the locale.
            if input.attr("type").await?.as_deref() == Some("datetime-local") {
                self.page
                    .execute("arguments[0].value = arguments[1]", vec![json!(input), json!(text)])
                    .await?;
                return Ok(());
            }
            input.clear().await?;
            Ok(input.send_keys(text).await?)
        };
        self.with(&format!("//label[starts-with(span, '{label}')]/input"), type_in).await;
    }

    pub async fn sees(&self, words: &str) {
        self.with("//body", async |body| {
            ensure!(body.text().await?.contains(words), "no {words:?}");
            Ok(())
        })
        .await;
    }

    pub async fn sees_at(&self, xpath: &str) {
        self.with(xpath, async |_| Ok(())).await;
    }
}
