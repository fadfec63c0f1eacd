use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::AppendHeaders;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub struct Received {
    pub headers: HeaderMap,
    pub body: String,
}

/// The shop's side of an HTTP exchange, which keeps what it was sent.
pub struct Receiver {
    pub url: String,
    requests: Arc<Mutex<Vec<Received>>>,
    _server: AbortOnDropHandle<()>,
}

impl Receiver {
    pub async fn start(
        reply: impl Fn(&Received) -> (u16, String) + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::with_headers(&[], reply).await
    }

    pub async fn with_headers(
        more: &'static [(&str, &str)],
        reply: impl Fn(&Received) -> (u16, String) + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let routes = axum::Router::new().fallback(async move |headers, body| {
            let request = Received { headers, body };
            let (status, text) = reply(&request);
            log.lock().unwrap().push(request);
            (StatusCode::from_u16(status).unwrap(), AppendHeaders(more.iter().copied()), text)
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, requests, _server: AbortOnDropHandle::new(server) }
    }

    pub fn requests(&self) -> Vec<Received> {
        self.requests.lock().unwrap().clone()
    }
}
