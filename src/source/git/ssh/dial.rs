//! A TCP connection to an SSH server, directly or through a proxy.

use std::error::Error;

use hyper::{Uri, header::HeaderValue};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::SocksV5},
    proxy::matcher::Matcher,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tower_service::Service;
use url::Url;

use crate::model::git_url::Address;

type Dialed = Result<TcpStream, Box<dyn Error + Send + Sync>>;

pub async fn dial(address: &Address, proxy: Option<&Url>) -> Dialed {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).unwrap_or_default();
    // As in Flux, HTTPS_PROXY is not meant for SSH.
    let proxies = match proxy {
        Some(proxy) => Matcher::builder().all(proxy.to_string()),
        None => Matcher::builder().all(variable("ALL_PROXY")).no(variable("NO_PROXY")),
    };
    let target: Uri = format!("https://{address}").parse()?;
    let Some(proxy) = proxies.build().intercept(&target) else {
        return Ok(TcpStream::connect((address.bare_host(), address.port)).await?);
    };
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    let stream = match proxy.uri().scheme_str() {
        Some("http") => {
            let stream = connector.call(proxy.uri().clone()).await?.into_inner();
            return tunnel(stream, address, proxy.basic_auth()).await;
        }
        Some("socks5" | "socks5h") => {
            let at = Address::of(&Url::parse(&proxy.uri().to_string())?);
            let mut socks = SocksV5::new(format!("socks5://{at}").parse()?, connector);
            if let Some((username, password)) = proxy.raw_auth() {
                socks = socks.with_auth(username.to_owned(), password.to_owned());
            }
            socks.call(target).await?
        }
        _ => return Err("SSH needs an http:// or socks5:// proxy".into()),
    };
    Ok(stream.into_inner())
}

/// Reads the answer byte by byte: an SSH server speaks first, and hyper's tunnel would swallow that.
async fn tunnel(mut stream: TcpStream, address: &Address, authorization: Option<&HeaderValue>) -> Dialed {
    let mut request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n");
    if let Some(authorization) = authorization {
        request += &format!("Proxy-Authorization: {}\r\n", authorization.to_str()?);
    }
    stream.write_all((request + "\r\n").as_bytes()).await?;
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < 8192 {
        answer.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&answer).split_whitespace().nth(1).and_then(|code| code.parse().ok()) {
        Some(200u16) => Ok(stream),
        Some(code) => Err(format!("the proxy answered {code}").into()),
        None => Err("the proxy does not speak HTTP".into()),
    }
}
