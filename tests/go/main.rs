//! Runs the tests of `clients/go`, which start the binary themselves. `tests/e2e go` installs Go.

use std::{env, path, process::Command};

#[test]
fn the_go_client_and_its_example_controller_work_with_this_server() {
    let sheaf = env::var_os("SHEAF").unwrap_or_else(|| env!("CARGO_BIN_EXE_sheaf").into());
    let output = Command::new("go")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/go"))
        .args(["test", "-race", "-count=1", "-v", "./..."])
        .env("SHEAF", path::absolute(sheaf).unwrap())
        // The race detector needs cgo, and conda-forge's Go comes without a C compiler.
        // Exporting CC in needs.sh instead would make Cargo rebuild every C library.
        .env("CGO_ENABLED", "1")
        .env("CC", env::var_os("CC").unwrap_or_else(|| "gcc".into()))
        .output()
        .expect("cannot start go");
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("--- SKIP"), "{report}");
    assert!(report.contains("--- PASS: TestController"), "the example was not tested:\n{report}");
}
