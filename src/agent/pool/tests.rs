use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// Plays a script, and returns the tickets that then have a turn. `a1` takes a ticket in the namespace `a`,
/// `-a1` drops it, and `!a1` hurries it.
fn granted_after(limit: usize, script: &str) -> String {
    let (pool, mut tickets) = (Pool::new(limit), BTreeMap::<&str, Ticket>::new());
    for step in script.split(' ') {
        match step.split_at(1) {
            ("-", name) => drop(tickets.remove(name).unwrap()),
            ("!", name) => tickets[name].hurry(),
            (namespace, _) => drop(tickets.insert(step, pool.ticket(namespace))),
        }
    }
    let granted = tickets.iter().filter(|(_, ticket)| ticket.is_granted());
    granted.map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

#[test]
fn who_goes_next() {
    for (rule, limit, script, granted) in [
        ("one namespace gets the whole limit", 3, "a1 a2 a3 a4", "a1 a2 a3"),
        ("a namespace is served in order", 1, "a1 a2 a3 -a1", "a2"),
        ("a full pool lets another namespace start one", 3, "a1 a2 a3 a4 b1 b2", "a1 a2 a3 b1"),
        ("and then its next", 3, "a1 a2 a3 a4 b1 b2 -b1", "a1 a2 a3 b2"),
        ("the extra turn is paid back", 3, "a1 a2 a3 a4 b1 -a1", "a2 a3 b1"),
        ("no more namespaces run than the limit", 3, "a1 a2 a3 b1 c1 d1", "a1 a2 a3 b1 c1"),
        ("namespaces with one turn each get no extra", 2, "a1 b1 c1", "a1 b1"),
        ("a limit of one is strict", 1, "a1 a2 b1", "a1"),
        ("another namespace goes before a backlog", 1, "a1 a2 a3 b1 -a1", "b1"),
        ("namespaces take turns", 1, "a1 a2 b1 b2 c1 -a1 -b1 -c1", "a2"),
        ("the one with the fewest goes first", 4, "a1 a2 a3 a4 a5 b1 b2 -a1 -a2", "a3 a4 b1 b2"),
        ("a wait that is given up frees nothing", 1, "a1 a2 a3 -a2", "a1"),
        ("and is passed over", 1, "a1 a2 a3 -a2 -a1", "a3"),
        ("a hurried ticket passes its own namespace", 1, "a1 a2 a3 !a3 -a1", "a3"),
        ("but no other", 1, "a1 a2 b1 !a2 -a1", "b1"),
        ("hurrying a turn changes nothing", 1, "a1 a2 !a1 -a1", "a2"),
    ] {
        assert_eq!(granted_after(limit, script), granted, "{rule}");
    }
}

fn turns_by_namespace(tickets: &[Ticket]) -> BTreeMap<&str, usize> {
    let mut turns = BTreeMap::new();
    for ticket in tickets.iter().filter(|ticket| ticket.is_granted()) {
        *turns.entry(&*ticket.namespace).or_default() += 1;
    }
    turns
}

#[test]
fn random_histories_stay_bounded_waste_no_turn_and_starve_no_namespace() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, namespaces) = (random.usize(1..=5), random.usize(1..=7));
        let (pool, mut tickets) = (Pool::new(limit), Vec::<Ticket>::new());
        // For each namespace that waits with no turn under way: those that have started a turn meanwhile.
        let mut passed_by = BTreeMap::<String, Vec<String>>::new();
        for _ in 0..200 {
            let before: BTreeSet<_> = tickets.iter().filter(|it| it.is_granted()).map(|it| it.id).collect();
            match random.usize(..10) {
                _ if tickets.is_empty() => tickets.push(pool.ticket("0")),
                // The lower numbers are the busier namespaces.
                0..5 => {
                    tickets.push(pool.ticket(&random.usize(..namespaces).min(random.usize(..namespaces)).to_string()))
                }
                5 => tickets[random.usize(..tickets.len())].hurry(),
                _ => drop(tickets.remove(random.usize(..tickets.len()))),
            }

            let turns = turns_by_namespace(&tickets);
            let total: usize = turns.values().sum();
            assert!(total < 2 * limit && turns.len() <= limit, "seed {seed}: {turns:?}");
            assert!(turns.values().all(|count| *count <= limit), "seed {seed}: {turns:?}");

            let waiting = || tickets.iter().filter(|it| !it.is_granted()).map(|it| &*it.namespace);
            let unserved: BTreeSet<&str> = waiting().filter(|namespace| !turns.contains_key(namespace)).collect();
            assert!(waiting().next().is_none() || total >= limit, "seed {seed}: a turn is lost");
            assert!(unserved.is_empty() || turns.len() == limit, "seed {seed}: {turns:?} shut out {unserved:?}");

            passed_by.retain(|namespace, _| unserved.contains(&**namespace));
            for started in tickets.iter().filter(|it| it.is_granted() && !before.contains(&it.id)) {
                for (namespace, others) in &mut passed_by {
                    assert!(!others.contains(&started.namespace), "seed {seed}: {namespace} was passed twice");
                    others.push(started.namespace.clone());
                }
            }
            for namespace in unserved {
                passed_by.entry(namespace.to_owned()).or_default();
            }
        }
        // Once nothing more arrives, every ticket gets its turn.
        while !tickets.is_empty() {
            let granted = tickets.iter().position(Ticket::is_granted);
            tickets.remove(granted.unwrap_or_else(|| panic!("seed {seed}: tickets wait and nothing runs")));
        }
        let state = pool.0.lock();
        assert!(state.queue.is_empty() && state.waiting.is_empty(), "seed {seed}");
    }
}

#[tokio::test]
async fn a_task_that_is_cancelled_just_as_its_turn_comes_passes_it_on() {
    let pool = Pool::new(1);
    let [first, second, third] = ["a"; 3].map(|namespace| pool.ticket(namespace));
    let task = tokio::spawn(async move {
        second.until_granted().await;
        std::future::pending::<()>().await;
    });
    tokio::task::yield_now().await;
    drop(first);
    assert!(!third.is_granted());
    task.abort();
    assert!(task.await.is_err() && third.is_granted());
}
