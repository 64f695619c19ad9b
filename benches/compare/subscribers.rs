//! One event to many open streams.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Barrier,
    thread,
    time::Instant,
};

use serde_json::{Value, json};

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    sheaf::{self, put_all},
    support::{server::*, *},
    usage,
};

/// A bare socket, since an HTTP client for each would cost more than the server does.
struct Subscriber {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Subscriber {
    fn connect(server: &Server) -> Self {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /v1/events HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
        let mut subscriber = Self { stream: BufReader::new(stream), line: Vec::new() };
        subscriber.read_up_to(b": connected");
        subscriber
    }

    fn read_up_to(&mut self, prefix: &[u8]) {
        self.line.clear();
        while !self.line.starts_with(prefix) {
            self.line.clear();
            assert_ne!(self.stream.read_until(b'\n', &mut self.line).unwrap(), 0, "the stream ended");
        }
    }

    fn backlog(&self) -> u64 {
        http::backlog(self.stream.get_ref())
    }
}

fn new_object() -> Value {
    object("ConfigMap", &format!("m{}", fastrand::u64(..)), json!({}))
}

/// A subscriber that has stopped reading, and whose socket takes no more.
fn stall(server: &Server) -> Subscriber {
    let (subscriber, mut before) = (Subscriber::connect(server), 0);
    loop {
        put_all(server, &(0..500).map(|_| new_object()).collect::<Vec<_>>());
        let backlog = subscriber.backlog();
        if backlog > 0 && backlog == before {
            return subscriber;
        }
        before = backlog;
    }
}

/// Times a write until all of `count` subscribers have its event. They are read in turn from one
/// thread: a read waits only if its event has not come, so the last one ends when all have it.
fn deliver(server: &Server, count: usize, rounds: usize) -> Samples {
    let mut subscribers: Vec<Subscriber> = (0..count).map(|_| Subscriber::connect(server)).collect();
    let client = sheaf::client();
    usage::await_rest(&[&server.process]);
    let round = |_| {
        let object = new_object();
        let (url, body) = (format!("{}{}", server.url, route_of(&object)), object.to_string());
        let started = Instant::now();
        let mut answer = client.put(url).send(body).unwrap();
        subscribers.iter_mut().for_each(|subscriber| subscriber.read_up_to(b"data: "));
        let time = started.elapsed();
        answer.body_mut().read_to_vec().unwrap();
        assert_contains(String::from_utf8_lossy(&subscribers[0].line), &text(&object["metadata"]["name"]));
        assert!(subscribers.iter().all(|subscriber| subscriber.line == subscribers[0].line));
        time
    };
    // The first round opens the writer's connection.
    (0..=rounds).map(round).skip(1).collect()
}

/// What the kernel alone takes: each core writes an event's bytes to its share of `count` sockets.
fn bare_sockets(count: usize, rounds: usize) -> Samples {
    const EVENT: [u8; 400] = [0; 400];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = |_| (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    let (mut readers, writers): (Vec<_>, Vec<_>) = (0..count).map(pair).unzip();
    writers.iter().for_each(|writer| writer.set_nodelay(true).unwrap());
    let shares = writers.chunks(count.div_ceil(thread::available_parallelism().unwrap().get()));
    let start = &Barrier::new(shares.len() + 1);
    thread::scope(|scope| {
        for share in shares {
            scope.spawn(move || {
                for _ in 0..rounds {
                    start.wait();
                    share.iter().for_each(|mut writer| writer.write_all(&EVENT).unwrap());
                }
            });
        }
        let round = |_| {
            let started = Instant::now();
            start.wait();
            readers.iter_mut().for_each(|reader| reader.read_exact(&mut [0; EVENT.len()]).unwrap());
            started.elapsed()
        };
        (0..rounds).map(round).collect()
    })
}

pub fn one_event_to_many(options: &Options) {
    let (count, rounds) = (options.size(1000, 20), options.size(101, 3));
    println!("from a write until {count} subscribers all have its event");
    let server = sheaf::start(&[]);
    let stalled = stall(&server);
    rustix::fs::sync();
    let beside_stalled = deliver(&server, count, rounds);
    assert!(stalled.backlog() > 0);
    drop(stalled);
    let [one, many] = [1, count].map(|count| deliver(&server, count, rounds));
    show("one", &one);
    show("all", &many);
    show("all, beside one that is stalled", &beside_stalled);
    let bare = bare_sockets(count, rounds);
    show("as many bare sockets, with no server", &bare);
    show("time for all over that of bare sockets", format!("{:.2}×", many.over(&bare)));
    // The target is no slowing at all; a fifth is left for noise.
    judge("time with the stalled one over without", beside_stalled.over(&many), "×", AtMost(1.2));
}
