//! A data directory on a small file system of its own.

use std::{fs, io::Write, process::Command};

use serde_json::json;

use crate::{
    rig::*,
    support::{git::*, process::*, server::*, *},
};

fn confine(command: &mut Command) {
    let mut confined = isolated("unshare");
    confined.args(["-rm", "sh", "-c", r#"mkdir data && mount -t tmpfs -o size=48m small data && exec "$@""#, "sh"]);
    confined.current_dir(command.get_current_dir().unwrap()).arg(command.get_program()).args(command.get_args());
    *command = confined;
}

/// Leaves `room` bytes, and returns the file that takes the rest.
fn fill(server: &Server, room: u64) -> String {
    let filler = format!("/proc/{}/cwd/data/filler", server.process.id());
    let mut file = fs::File::create(&filler).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
    file.set_len(file.metadata().unwrap().len() - room).unwrap();
    filler
}

#[test]
fn a_replica_with_a_full_disk_serves_from_the_artifact_store() {
    let rig = Rig::start(1, None, &[]);
    let full = Server::start_with(|command| {
        confine(command);
        rig.configure(command);
    });
    fill(&full, 0);
    let built = full.build(bundle("b", json!([rig.git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    assert_eq!(content(&full, &built), "1");
}

#[test]
fn on_a_full_disk_builds_fail_by_name_old_artifacts_are_served_and_room_mends_it() {
    let (git, server) = (GitServer::start(), Server::start_with(confine));
    let (big, small) = (git.repo("big", &[("f", "0")]), git.repo("small", &[("f", "0")]));
    let polled = json!({"spec": {"interval": "200ms"}});
    server.build(with(bundle("small", json!([small.include("i", json!({}))])), polled.clone()));
    let mut built = server.build(with(bundle("big", json!([big.include("i", json!({}))])), polled));

    // With no room, the fetch and the database fail. With a little, the archive does.
    for (round, room) in [(1, 0), (2, 3 << 20)] {
        let filler = fill(&server, room);
        big.write("noise", noise(round, 2 << 20));
        big.commit(&[("f", &round.to_string())]);
        if room == 0 {
            // The room that the database gives up must not let the build through.
            for part in 0..5 {
                big.write(&format!("more/{part}"), noise(10 + part, 1 << 20));
            }
            big.commit(&[]);
        }
        let failed = server.until("bundle", "big", |bundle| ready_message(bundle).contains("No space left"));
        assert_eq!(condition(&failed, "Ready")["reason"], "StorageFailed");
        assert!(files(&failed).contains_key("f"));
        assert_eq!(server.send("GET", "/readyz", "").status, 200);

        fs::remove_file(&filler).unwrap();
        built =
            server.until("bundle", "big", |bundle| is_true(bundle, "Ready") && revision(bundle) != revision(&built));
        assert_eq!(files(&built)["f"], round.to_string());
    }
    assert!(is_true(&server.get("bundle", "small"), "Ready"));
}
