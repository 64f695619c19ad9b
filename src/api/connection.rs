//! One connection from its handshake to its close, with a deadline on each wait for the client.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, response::Response};
use futures_util::TryFutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_util::sync::CancellationToken;

use super::{problem::Problem, tls::Tls};
use crate::model::ProblemCode;

/// Longer than clients and load balancers keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LINGER: Duration = Duration::from_secs(2);
const MAX_HEADER_SIZE: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Io = BufReader<Box<dyn Stream>>;

/// Marks a response whose reader loses nothing if it is cut off, and so is not waited for at shutdown.
#[derive(Clone)]
pub struct Resumable;

/// What the connections of one listener share.
pub struct Connections {
    pub tls: Option<Tls>,
    pub header_timeout: Duration,
    pub stopping: CancellationToken,
}

impl Connections {
    /// Answers requests with `routes`, or the first one with a refusal.
    pub async fn serve(&self, stream: TcpStream, routes: Result<Router, Problem>) {
        let Some(Some((stream, mistake))) = self.within(self.header_timeout, self.handshake(stream)).await else {
            return;
        };
        let mut io = BufReader::with_capacity(1024, stream);
        let has_begun = self.within(self.header_timeout, io.fill_buf()).await.is_some();
        let (mut io, refusal) = match mistake.map_or(routes, Err) {
            _ if self.stopping.is_cancelled() && !has_begun => return,
            Err(refusal) => (io, Some(refusal)),
            Ok(_) if !has_begun => (io, Some(self.too_slow())),
            Ok(routes) => self.answer(io, routes).await,
        };
        let close = async {
            if let Some(refusal) = refusal {
                io.write_all(refusal.to_last_response().as_bytes()).await?;
            }
            io.shutdown().await?;
            // Closing with bytes unread resets the connection, and the client loses the answer.
            tokio::io::copy(&mut io, &mut tokio::io::sink()).await
        };
        self.within(LINGER, close).await;
    }

    /// Also tells if the client has taken a TLS port for a plain one.
    async fn handshake(&self, stream: TcpStream) -> Option<(Box<dyn Stream>, Option<Problem>)> {
        let Some(tls) = &self.tls else { return Some((Box::new(stream), None)) };
        let mut first = [0];
        stream.peek(&mut first).await.ok()?;
        if first != [TLS_HANDSHAKE] {
            return Some((Box::new(stream), Some(Problem::bad_request("this port speaks TLS; use https://"))));
        }
        let secured = tls.accept(stream).await.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"));
        Some((Box::new(secured.ok()?), None))
    }

    /// Serves requests until the connection is to be closed, perhaps with a last word.
    async fn answer(&self, mut io: Io, routes: Router) -> (Io, Option<Problem>) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.header_timeout).max_header_size(MAX_HEADER_SIZE);
        // Each wake locks the token, so connections must not share one.
        let stopping = self.stopping.child_token();
        let (routes, is_resumable) = (TowerToHyperService::new(routes), AtomicBool::new(false));
        let note = |response: &Response| {
            is_resumable.store(response.extensions().get::<Resumable>().is_some(), Ordering::Relaxed);
        };
        loop {
            let service = service_fn(|request| routes.call(request).inspect_ok(note));
            let mut connection = http.serve_connection(TokioIo::new(io), service);
            let ended = tokio::select! {
                biased;
                ended = &mut connection => ended,
                () = stopping.cancelled() => {
                    std::pin::Pin::new(&mut connection).graceful_shutdown();
                    let patience = if is_resumable.load(Ordering::Relaxed) { LINGER } else { Duration::MAX };
                    tokio::time::timeout(patience, &mut connection).await.unwrap_or(Ok(()))
                }
            };
            let parts = connection.into_parts();
            io = parts.io.into_inner();
            if !ended.is_err_and(|error| error.is_timeout()) {
                return (io, None);
            }
            if !parts.read_buf.is_empty() {
                return (io, Some(self.too_slow()));
            }
            // hyper's timer also runs between requests, where a longer silence is fine.
            if !matches!(self.within(IDLE_TIMEOUT, io.fill_buf()).await, Some(Ok([_, ..]))) {
                return (io, None);
            }
        }
    }

    fn too_slow(&self) -> Problem {
        let detail =
            format!("the headers took over {:?}; send them at once, or raise --header-timeout", self.header_timeout);
        Problem::new(ProblemCode::RequestTimeout, detail).counted("header_time")
    }

    /// Gives up after `limit`, or at shutdown.
    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = tokio::time::timeout(limit, work) => done.ok(),
            () = self.stopping.cancelled() => None,
        }
    }
}
