//! Flux artifacts that are larger than the limits, and than the server's memory.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::support::{cap::cap_memory, cluster::*, server::*, *};

const CAP_MIB: u32 = 64;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Entries that hold so many MiB of zeros each. Gzip members may follow each other, so one MiB is deflated once.
fn zeros(kind: tar::EntryType, entries: usize, mebibytes: usize) -> Vec<u8> {
    let content = gzip(&vec![0; 1 << 20]).repeat(mebibytes);
    let entry = |index| {
        let mut header = tar::Header::new_gnu();
        header.set_path(format!("f{index}")).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size((mebibytes as u64) << 20);
        header.set_cksum();
        [gzip(header.as_bytes()), content.clone()].concat()
    };
    (0..entries).flat_map(entry).collect()
}

#[test]
fn an_oversized_flux_artifact_is_refused_under_a_memory_cap() {
    let cluster = Cluster::start();
    cluster.install_flux_crds();
    let _server = Server::start_with(|command| {
        command.env("KUBECONFIG", cluster.kubeconfig("sheaf")).env("SHEAF_TOKEN", "admin-token");
        cap_memory(command.args(["--kubernetes", "--max-bundle-size=128MiB", "--max-files=1000"]), CAP_MIB);
    });
    let include = |name: &str, url: &str, digest: String| {
        cluster.apply(&[
            flux_object("ExternalArtifact", &format!("{name}-source"), json!({})),
            bundle(
                name,
                json!([{"name": "i", "flux": {"kind": "ExternalArtifact", "name": format!("{name}-source")}}]),
            ),
        ]);
        let artifact = json!({"url": url, "path": "a", "lastUpdateTime": "2026-01-01T00:00:00Z", "revision": "1", "digest": digest});
        cluster.patch("externalartifact", &format!("{name}-source"), json!({"status": {"artifact": artifact}}));
    };
    let include_archive = |name: &str, archive: Vec<u8>| {
        let digest = digest(&archive);
        include(name, &http::serve(move |_| http::response("200 OK", "", &archive)), digest);
    };
    let refusal = |name: &str| ready_message(&cluster.reason("bundle", name, "LimitExceeded"));

    let endless = http::serve_connections(|mut stream| {
        http::Request::read(&mut std::io::BufReader::new(&stream));
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(&[0; 1 << 16]).is_ok() {}
    });
    include("endless", &endless, digest(b""));
    assert_contains(refusal("endless"), "is larger than 128 MiB; raise --max-bundle-size");

    for (name, archive, words) in [
        ("one-file", zeros(tar::EntryType::Regular, 1, 4096), "more than 128 MiB unpacked"),
        ("many-files", zeros(tar::EntryType::Regular, 40, 100), "more than 128 MiB unpacked"),
        ("skipped", zeros(tar::EntryType::Directory, 40, 100), "with its headers; raise --max-bundle-size"),
        ("long-name", zeros(tar::EntryType::GNULongName, 1, 4096), "a tar header of more than 1 MiB"),
    ] {
        include_archive(name, archive);
        assert_contains(refusal(name), words);
    }

    include_archive("sound", zeros(tar::EntryType::Regular, 1, 1));
    assert_eq!(paths(&cluster.reason("bundle", "sound", "Succeeded")), ["f0"]);
}
