//! The shared artifact store.

use std::{fs, path::PathBuf};

use serde_json::json;

use crate::{
    rig::*,
    s3::S3,
    support::{process::*, *},
};

const BRIEF: [&str; 6] = ["--retention-count", "1", "--retention-age", "300ms", "--wave-timeout", "2s"];

fn stored(rig: &Rig) -> Vec<PathBuf> {
    let found = run(isolated("find").arg(rig.dir.path().join("volume")).args(["-name", "*.tar.gz"]));
    found.out.lines().map(PathBuf::from).collect()
}

#[test]
fn what_is_lost_or_damaged_in_it_is_made_good_and_what_has_expired_is_removed() {
    let rig = Rig::start(2, None, &BRIEF);
    let (repo, [leader, follower]) = (rig.git.repo("r", &[("f", "1")]), &rig.replicas[..]) else { unreachable!() };
    let first = leader.build(bundle("b", json!([repo.include("i", json!({}))])));
    let path = stored(&rig).remove(0);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, "damaged").unwrap();
    let url = format!("{}/artifacts/{}", follower.artifact_url, text(&first["status"]["artifact"]["path"]));
    assert_eq!(http::get(&url).status, 404);
    eventually_eq(|| fs::read(&path).ok(), Some(whole.clone()));

    fs::remove_dir_all(leader.data("artifacts")).unwrap();
    fs::remove_file(&path).unwrap();
    eventually_eq(|| fs::read(&path).ok(), Some(whole));
    assert_eq!(content(follower, &first), "1");

    repo.commit(&[("f", "2")]);
    assert_eq!(content(follower, &leader.reconcile("b")), "2");
    eventually_eq(|| (stored(&rig).len(), path.exists()), (1, false));
    eventually_eq(|| fs::read_dir(follower.data("artifacts/default/b")).unwrap().count(), 1);
}

#[test]
fn nothing_is_announced_that_s3_did_not_take_and_what_has_expired_leaves_it() {
    let mut rig = Rig::start(1, Some(S3::start()), &BRIEF);
    let (repo, server) = (rig.git.repo("r", &[("f", "1")]), &rig.replicas[0]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    repo.commit(&[("f", "2")]);
    server.reconcile("b");
    let built = server.reason("bundle", "b", "Succeeded");
    eventually_eq(|| rig.s3.as_ref().unwrap().request("/artifacts", &[]).unwrap().matches(".tar.gz").count(), 1);

    let mut mistaken = server.client();
    rig.configure(
        mistaken.args("serve --data-dir other --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0".split(' ')),
    );
    assert_contains(run(mistaken.env("AWS_SECRET_ACCESS_KEY", "wrong")).fails(1), "cannot use the artifact store");

    rig.s3.as_mut().unwrap().process.kill();
    repo.commit(&[("f", "3")]);
    server.reconcile("b");
    let failed = server.reason("bundle", "b", "StorageFailed");
    assert_contains(ready_message(&failed), "--artifact-store");
    assert_eq!((revision(&failed), content(server, &failed)), (revision(&built), "2".into()));
}
