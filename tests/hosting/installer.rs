//! `tests/tools.sh`, on which every suite depends on a fresh machine.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{process::*, *};

#[test]
fn a_package_that_dpkg_has_never_seen_is_installed() {
    let stand_ins = tempfile::tempdir().unwrap();
    for (name, script) in [("apt-get", r#"echo "$@""#), ("sudo", r#"exec "$@""#)] {
        let path = stand_ins.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let asked_of_apt = |packages: &str| {
        let script = format!("set -euo pipefail; PATH=$0:$PATH; . tests/tools.sh; debian {packages}");
        run(isolated("bash").args(["-c", &script]).arg(stand_ins.path())).ok()
    };

    assert_eq!(asked_of_apt("bash dpkg"), "");
    assert_contains(asked_of_apt("bash never-seen"), "--no-install-recommends bash never-seen");
}
