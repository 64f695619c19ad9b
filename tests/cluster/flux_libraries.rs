//! Runs the Go tests that check Sheaf with Flux's own libraries.

use std::process::Command;

use crate::support::{process::run, server::Server};

#[test]
fn flux_unpacks_our_artifacts_and_ignores_the_same_files() {
    let server = Server::start(&["--allow-local"]);
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flux-libraries"))
        .args(["test", "-count=1", "-v", "./..."]);
    let output = run(go.env("SHEAF", env!("CARGO_BIN_EXE_sheaf")).env("SHEAF_SERVER", &server.url)).ok();
    assert_eq!(output.matches("\n--- PASS").count(), 2, "{output}");
}
