//! Many small Bundles, each with a Consumer, in one process.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::{
    Options,
    fleet::Fleet,
    report::{Samples, Target::*, judge, show},
    sheaf::{self, put_all, until_ready},
    support::{server::Server, *},
    usage,
};

/// A server that has it all Ready, and how long that took from the first request.
fn deploy(fleet: &Fleet, interval: &str) -> (Server, Duration) {
    let consumers = fleet.each(|name, _| consumer(name, name, json!({"target": {"directory": {"path": name}}})));
    let (server, bundles) = (sheaf::start(&["--agent"]), fleet.bundles(interval));
    rustix::fs::sync();
    let time = until_ready(&server, fleet.size, || {
        put_all(&server, &bundles);
        put_all(&server, &consumers);
    });
    (server, time)
}

/// These also show the writes that the count of transactions leaves out.
fn database_times(server: &Server) -> [SystemTime; 2] {
    ["sheaf.db", "sheaf.db-wal"].map(|file| fs::metadata(server.data(file)).unwrap().modified().unwrap())
}

pub fn while_polling(options: &Options) {
    let fleet = Fleet::new(options.size(1000, 20));
    println!("{} Bundles and as many Consumers, from {} repositories", fleet.size, fleet.repos.len());
    let (server, time) = deploy(&fleet, &format!("{}s", options.size(5, 1)));
    show("until all are Ready", Samples::from_iter([time]));

    let polls = || server.metric(r#"git_polls_total{result="ok"}"#);
    let await_polls = || {
        let wanted = polls() + fleet.repos.len() as f64;
        eventually(|| if polls() >= wanted { Ok(()) } else { Err("too few polls".into()) });
    };
    // The agent is still giving up its last leases when the last Consumer turns Ready.
    await_polls();
    let (polled, committed, modified) = (polls(), server.metric("store_transactions_total"), database_times(&server));
    assert!(committed > 0.0, "the server does not count its transactions");
    (0..2).for_each(|_| await_polls());
    let transactions = server.metric("store_transactions_total") - committed;
    let files = database_times(&server).iter().zip(modified).filter(|(now, before)| *now != before).count();
    show("polls that found nothing", polls() - polled);
    judge("transactions during them", transactions, "", AtMost(0.0));
    judge("database files written during them", files as f64, "", AtMost(0.0));
    let memory = usage::now(&server.process);
    show("idle", &memory);
    judge("idle resident memory", memory.resident, " MiB", Under(64.0));
}

pub fn at_ten_times_the_size(options: &Options) {
    let size = options.size(1000, 10);
    println!("{} Bundles and as many Consumers, beside {size}", size * 10);
    let [few, many] = [(size, options.rounds(3)), (size * 10, 1)].map(|(size, rounds)| {
        let (fleet, mut times, mut memory) = (Fleet::new(size), Samples::times(), Samples::of("MiB"));
        for _ in 0..rounds {
            // Polls would time the Git server, which shares the processors.
            let (server, time) = deploy(&fleet, "24h");
            usage::await_rest(&[&server.process]);
            times.add_time(time);
            memory.add(usage::now(&server.process).resident);
        }
        show(&format!("{size}, until all are Ready"), &times);
        show(&format!("{size}, resident once at rest"), &memory);
        (times, memory)
    });
    judge("time at ten times the size", many.0.over(&few.0), "×", AtMost(12.0));
    judge("memory at ten times the size", many.1.over(&few.1), "×", AtMost(12.0));
}
