//! Small inputs that expand hugely, against the default limits and under a memory cap.

use std::io::Write;

use flate2::{Compression, write::ZlibEncoder};
use serde_json::{Value, json};

use crate::support::{cap::cap_memory, git::*, process::*, server::*, *};

const CAP_MIB: u32 = 128;

fn capped_server() -> Server {
    Server::start_with(|command| {
        cap_memory(command, CAP_MIB);
    })
}

/// The Bundle fails for this reason and with these words, and another is then built and served.
#[track_caller]
fn assert_refused(server: &Server, includes: Value, reason: &str, words: &str) {
    let name = format!("bomb-{}", fastrand::u32(..));
    server.put(bundle(&name, includes));
    assert_contains(ready_message(&server.reason("bundle", &name, reason)), words);
    let git = GitServer::start();
    let include = git.repo("sound", &[("f", "served")]).include("i", json!({}));
    assert_eq!(files(&server.build(bundle(&format!("after-{name}"), json!([include]))))["f"], "served");
}

/// Commits `levels` trees that each hold the next ten times, under names of `name_length`, above the files in `repo`.
fn multiply(repo: &Repo, levels: usize, name_length: usize) {
    let mut tree = repo.git(&["rev-parse", "HEAD^{tree}"]);
    for _ in 0..levels {
        let entries: String =
            (0..10).map(|name| format!("040000 tree {tree}\t{}\n", name.to_string().repeat(name_length))).collect();
        tree = run_with_input(isolated("git").current_dir(&repo.dir).arg("mktree"), entries).ok().trim().to_owned();
    }
    repo.git(&["update-ref", "HEAD", &repo.git(&["commit-tree", "-m", "multiply", &tree])]);
}

#[test]
fn a_few_trees_that_hold_a_billion_files_are_refused() {
    let (git, server) = (GitServer::start(), capped_server());
    let repo = git.repo("r", &[("f", "x")]);
    multiply(&repo, 9, 1);
    assert_refused(&server, json!([repo.include("i", json!({}))]), "LimitExceeded", "more than 500000 files");
}

#[test]
fn fewer_files_are_refused_for_their_paths_their_links_or_their_rules() {
    let (git, server) = (GitServer::start(), capped_server());
    let paths = git.repo("paths", &[("f", "x")]);
    multiply(&paths, 5, 100_000);
    let links = git.repo("links", &[("f", "x")]);
    links.link("link", &("./".repeat(2000) + "f"));
    links.commit(&[]);
    multiply(&links, 5, 1);
    let rules = git.repo("rules", &[(".sourceignore", &"a\n".repeat(100_000))]);
    multiply(&rules, 5, 1);
    for (repo, words) in [(paths, "of paths and links"), (rules, ".sourceignore files past 1 MiB")] {
        assert_refused(&server, json!([repo.include("i", json!({}))]), "LimitExceeded", words);
    }
    // Unoptimised, the default limit takes long to reach by links.
    let server = Server::start_with(|command| {
        cap_memory(command.arg("--max-files=50000"), CAP_MIB);
    });
    assert_refused(
        &server,
        json!([links.include("i", json!({"fromPath": "0"}))]),
        "LimitExceeded",
        "of paths and links",
    );
}

/// Seven bits a byte, the lowest first.
fn number(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], number(value >> 7)].concat() }
}

/// A pack of 64 KiB of zeros and a chain of deltas, each of which makes `size` of them from the one before.
fn pack_of_zeros(sizes: &[u64]) -> Vec<u8> {
    let entry = |code: u8, distance: &[u8], data: &[u8]| {
        let header = [&[0x80 | code << 4 | data.len() as u8 & 0x0f], &number(data.len() as u64 >> 4)[..], distance];
        let mut encoder = ZlibEncoder::new(header.concat(), Compression::best());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap()
    };
    let (mut entries, mut base_size) = (vec![entry(3, &[], &[0; 1 << 16])], 1 << 16);
    for size in sizes {
        let delta = [number(base_size), number(*size), vec![0x80; (size >> 16) as usize]].concat();
        let distance = entries.last().unwrap().len();
        let bytes = [((distance >> 7) as u8).wrapping_sub(1) | 0x80, distance as u8 & 0x7f];
        entries.push(entry(6, &bytes[usize::from(distance < 0x80)..], &delta));
        base_size = *size;
    }
    let pack = [b"PACK\0\0\0\x02", &(entries.len() as u32).to_be_bytes()[..], &entries.concat()].concat();
    let mut hasher = sha1dc::Hasher::new();
    hasher.update(&pack);
    [&pack[..], hasher.finalize().unwrap().as_ref()].concat()
}

/// An include of a repository whose server answers every fetch with `pack`.
fn served(git: &GitServer, pack: Vec<u8>) -> Value {
    let root = git.root.path().to_owned();
    let url = http::serve(move |request| {
        if !String::from_utf8_lossy(&request.body).contains("want ") {
            return backend(&root, &request);
        }
        let body = [format!("000dpackfile\n{:04x}\x01", pack.len() + 5).as_bytes(), &pack, b"0000"].concat();
        http::response("200 OK", "Content-Type: application/x-git-upload-pack-result\r\n", &body)
    });
    json!([{"name": "i", "git": {"url": format!("{url}/r")}}])
}

#[test]
fn a_pack_whose_small_deltas_expand_hugely_is_refused() {
    let (git, server) = (GitServer::start(), capped_server());
    git.repo("r", &[("f", "x")]);
    for sizes in [&[1 << 37][..], &[400 << 20; 100]] {
        let includes = served(&git, pack_of_zeros(sizes));
        assert_refused(&server, includes, "LimitExceeded", "unpacks to more than 4.0 GiB; raise --max-fetch-size");
    }
}

#[test]
fn a_base_of_deltas_that_is_larger_than_the_cap_is_not_held_in_memory() {
    let (git, server) = (GitServer::start(), capped_server());
    git.repo("r", &[("f", "x")]);
    // The pack is indexed to its end, and only then found to lack the commit.
    let includes = served(&git, pack_of_zeros(&[u64::from(CAP_MIB + 1) << 20, 1 << 16]));
    server.put(bundle("b", includes));
    server.reason("bundle", "b", "RefNotFound");
}

/// Nine to the power of `levels` scalars.
fn aliases(levels: usize, scalar: &str) -> String {
    let level = |level: usize| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    format!("a0: &a0 {scalar}\n{}", (1..=levels).map(level).collect::<String>())
}

#[test]
fn an_alias_explosion_is_refused_wherever_yaml_is_read() {
    let (git, server) = (GitServer::start(), capped_server());
    let bombs = [
        ("lists", aliases(12, "x"), "aliases expand to more than 16 MiB"),
        ("tags", aliases(5, &format!("!{} x", "t".repeat(500_000))), "a tag is longer than 256 bytes"),
    ];
    for (name, bomb, words) in bombs {
        let answer = server.send("PUT", &route("configmap", "c"), &bomb);
        assert!(answer.status / 100 == 4, "{}", answer.status);
        assert_contains(answer.text(), words);

        assert_contains(
            run_with_input(cap_memory(sheaf().args(["validate", "-f", "-"]), CAP_MIB), &bomb).fails(2),
            words,
        );

        let repo = git.repo(name, &[("base/values.yaml", "a: 1"), ("bomb/values.yaml", &bomb)]);
        assert_refused(&server, merging(&repo, "base", "bomb"), "BuildFailed", words);
    }
}

fn merging(repo: &Repo, earlier: &str, later: &str) -> Value {
    json!([
        repo.include("earlier", json!({"fromPath": earlier})),
        repo.include("later", json!({"fromPath": later, "onConflict": "Merge"})),
    ])
}

#[test]
fn many_merges_that_each_expand_within_the_limit_are_refused_together() {
    let (git, server) = (GitServer::start(), capped_server());
    let bomb = aliases(2, &"x".repeat(20_000));
    let repos = [("earlier", "a: 1"), ("later", &bomb)].map(|(name, text)| git.repo(name, &[("values.yaml", text)]));
    repos.iter().for_each(|repo| multiply(repo, 3, 1));
    let includes = [repos[0].include("earlier", json!({})), repos[1].include("later", json!({"onConflict": "Merge"}))];
    assert_refused(&server, json!(includes), "LimitExceeded", "merged files past 64 MiB");
}
