//! A small HTTP client, and a small server for tests to script.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
};

use serde_json::Value;

use super::PATIENCE;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

/// A response whose body is still to be read.
pub type Opened = ureq::http::Response<ureq::Body>;

impl Answer {
    pub fn read(response: Opened) -> Result<Self, String> {
        let ((parts, reply), mut body) = (response.into_parts(), Vec::new());
        reply.into_reader().read_to_end(&mut body).map_err(|error| error.to_string())?;
        Ok(Self { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{} {}", self.status, self.text()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Sends a request, and returns as soon as the headers have come.
pub fn open(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Opened, String> {
    let config =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE * 2));
    let request =
        headers.iter().fold(ureq::http::Request::builder().method(method).uri(url), |r, (k, v)| r.header(*k, *v));
    let agent = config.build().new_agent();
    let sent = match method {
        "GET" | "HEAD" | "DELETE" => agent.run(request.body(()).unwrap()),
        _ => agent.run(request.body(body).unwrap()),
    };
    sent.map_err(|error| error.to_string())
}

pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Answer, String> {
    Answer::read(open(method, url, headers, body)?)
}

#[track_caller]
pub fn get(url: &str) -> Answer {
    send("GET", url, &[], b"").unwrap()
}

/// A bare connection to the server at `url`.
pub fn connect(url: &str) -> TcpStream {
    let stream = TcpStream::connect(url.split_once("://").unwrap().1).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The bytes that the server has written to a connection and that have not arrived.
pub fn backlog(socket: &TcpStream) -> u64 {
    let [from, to] = [socket.peer_addr(), socket.local_addr()].map(|end| format!(":{:04X}", end.unwrap().port()));
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row[1].ends_with(&from) && row[2].ends_with(&to)).expect("the server hung up");
    u64::from_str_radix(row[4].split_once(':').unwrap().0, 16).unwrap()
}

/// Sends bytes as they are, and returns all that comes until the server closes the connection.
#[track_caller]
pub fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut lines = from.by_ref().lines().map_while(Result::ok);
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let fields = lines.take_while(|line| !line.is_empty());
        let headers: BTreeMap<String, String> = fields
            .filter_map(|line| line.split_once(':').map(|(k, v)| (k.to_lowercase(), v.trim().to_owned())))
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        from.read_exact(&mut body).ok()?;
        Some(Self { method: words.next()?, target: words.next()?, headers, body })
    }
}

/// A whole response. `headers` are lines that each end in CRLF.
pub fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// Serves kept-alive connections until the test binary ends, and returns the URL.
pub fn serve(answer: impl Fn(Request) -> Vec<u8> + Send + Sync + 'static) -> String {
    serve_connections(move |stream| {
        let mut reader = BufReader::new(&stream);
        while let Some(request) = Request::read(&mut reader) {
            if (&stream).write_all(&answer(request)).is_err() {
                return;
            }
        }
    })
}

pub fn serve_connections(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> String {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (handle, _) = (handle.clone(), stream.set_nodelay(true));
            std::thread::spawn(move || handle(stream));
        }
    });
    url
}
