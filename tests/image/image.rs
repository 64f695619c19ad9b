//! The archive that `deploy/image/build` writes, unpacked.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::{process::*, *};

pub const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/image/build");

pub struct Image {
    pub root: PathBuf,
    /// Its entry point, arguments, environment, user and volumes.
    pub config: Value,
}

impl Image {
    /// Of the binary under test. It trusts the authorities in `certificates`.
    pub fn build(directory: &Path, certificates: &Path) -> Self {
        let (archive, layout, root) = (directory.join("sheaf.tar"), directory.join("layout"), directory.join("root"));
        let mut build = isolated(BUILD);
        build.arg(sheaf().get_program()).arg(&archive).env("CA_CERTIFICATES", certificates).env("HOME", directory);
        assert_contains(run(&mut build).ok(), "MB compressed, ");

        extract(&archive, &layout);
        let blob = |entry: &Value| layout.join("blobs").join(text(&entry["digest"]).replace(':', "/"));
        let manifest = read(&blob(&read(&layout.join("index.json"))["manifests"][0]));
        for layer in manifest["layers"].as_array().unwrap() {
            extract(&blob(layer), &root);
        }
        Self { root, config: read(&blob(&manifest["config"]))["config"].take() }
    }
}

fn extract(archive: &Path, directory: &Path) {
    fs::create_dir_all(directory).unwrap();
    run(isolated("tar").args(["--numeric-owner", "-xf"]).arg(archive).current_dir(directory)).ok();
}

pub fn read(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}
