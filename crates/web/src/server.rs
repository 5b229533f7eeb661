//! Accepting connections, plain or TLS, so that no idle or slow one holds up another.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also ends an idle kept-alive connection, so it is longer than clients keep theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// The wait after `accept` fails, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The requests in progress, and when the last one ended. It tells a local node when nobody needs it any more.
#[derive(Clone)]
pub struct Traffic(Arc<Mutex<(usize, Instant)>>);

/// A request in progress.
struct Visit(Traffic);

impl Default for Traffic {
    fn default() -> Self {
        Self(Arc::new(Mutex::new((0, Instant::now()))))
    }
}

impl Traffic {
    /// How long there has been no request.
    pub fn quiet_for(&self) -> Duration {
        match *self.0.lock() {
            (0, last) => last.elapsed(),
            _ => Duration::ZERO,
        }
    }

    fn visit(&self) -> Visit {
        self.0.lock().0 += 1;
        Visit(self.clone())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut traffic = self.0.0.lock();
        *traffic = (traffic.0 - 1, Instant::now());
    }
}

/// Serves until dropped.
pub async fn serve(router: Router, listener: TcpListener, tls: Option<rustls::ServerConfig>, traffic: Traffic) {
    let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let (router, tls, traffic) = (router.clone(), tls.clone(), traffic.clone());
        tokio::spawn(async move {
            match tls {
                None => converse(stream, router, traffic).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        converse(stream, router, traffic).await;
                    }
                }
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, traffic: Traffic) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        let (visit, response) = (traffic.visit(), router.call(request));
        async move {
            let hold = move |error: axum::Error| {
                let _held_with_the_body = &visit;
                error
            };
            response.await.map(|response| response.map(|body| http_body_util::BodyExt::map_err(body, hold)))
        }
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    // A client that goes away is no news.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_never_finishes_its_headers_is_closed() {
        let (mut client, stream) = tokio::io::duplex(1_024);
        client.write_all(b"POST /mcp HTTP/1.1\r\nHost: a").await.unwrap();
        let served = converse(stream, Router::new(), Traffic::default());
        timeout(2 * HEADER_TIMEOUT, served).await.expect("it is still open");
    }
}
