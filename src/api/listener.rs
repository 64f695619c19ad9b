//! Accepts connections up to a limit, and drains them at shutdown.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::Connections, problem::Problem, tls::Tls};
use crate::model::{ProblemCode, limits::RequestLimits};

const BACKLOG: u32 = 4096;
/// How many connections past the limit are being told so at once. Further ones are only closed.
const MAX_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A client that takes nothing for this long, or has vanished, loses its place.
#[cfg(target_os = "linux")]
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    /// How a client on this machine reaches it.
    pub url: String,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &str, tls: Option<Tls>) -> anyhow::Result<Self> {
        let socket = listen(address)
            .with_context(|| format!("cannot listen on {address} (choose another address with {flag})"))?;
        let mut address = socket.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Ok(Self { url: format!("{}://{address}", if tls.is_some() { "https" } else { "http" }), socket, tls })
    }

    pub async fn serve(self, routes: Router, limits: RequestLimits, stopping: CancellationToken) {
        let connections = Connections { tls: self.tls, header_timeout: limits.header_timeout, stopping };
        let (connections, tasks) = (Arc::new(connections), TaskTracker::new());
        let [room, refusals] = [limits.max_connections as usize, MAX_REFUSALS].map(Semaphore::new).map(Arc::new);
        let full = format!("{} connections are open; try again, or raise --max-connections", limits.max_connections);
        while let Some(accepted) = connections.stopping.run_until_cancelled(self.socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                // Usually too many open files, which a pause may mend.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIMEOUT));
            let connections = connections.clone();
            if let Ok(place) = room.clone().try_acquire_owned() {
                let routes = routes.clone();
                tasks.spawn(async move { (connections.serve(stream, Ok(routes)).await, drop(place)) });
                continue;
            }
            let refusal = Problem::new(ProblemCode::Unavailable, &full).counted("connections");
            if let Ok(place) = refusals.clone().try_acquire_owned() {
                let refuse = async move { (connections.serve(stream, Err(refusal)).await, drop(place)) };
                tasks.spawn(tokio::time::timeout(REFUSAL_TIMEOUT, refuse));
            }
        }
        drop(self.socket);
        tasks.close();
        tasks.wait().await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
