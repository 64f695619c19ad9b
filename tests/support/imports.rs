//! GitRepositories with the files that source-controller gives for them. The `flux` suite confirms those.

use serde_json::{Value, json};

use super::{cluster::flux_object, git::*, with};

/// One that is included comes before those that include it.
pub fn cases(git: &GitServer) -> Vec<(Value, Vec<&'static str>)> {
    let repo = |name: &str, paths: &[&str], sourceignore: &[(&str, &str)]| {
        git.repo(name, &paths.iter().map(|path| (*path, "")).chain(sourceignore.iter().copied()).collect::<Vec<_>>())
    };
    let plain = repo("plain", &["a.yaml", "a.md", "logo.png", "dep.tar.gz", ".github/ci.yaml"], &[]);
    plain.write("large.bin", lfs_pointer("large"));
    plain.link("link.yaml", "a.yaml");
    plain.link("dangling", "nowhere");
    let parent = repo("parent", &["p.yaml"], &[]);
    let strict = repo("strict", &["p.yaml"], &[(".sourceignore", "/vendor/*.yaml\n")]);
    let sparse =
        repo("sparse", &["apps/a.md", "apps/a.yaml", "apps/a.png", "other/b.yaml"], &[(".sourceignore", "*.md\n")]);
    plain.mount("lib", &parent.url, &parent);

    let include = json!([{"repository": {"name": "ignoring"}, "toPath": "vendor"}]);
    let cases = [
        ("plain", &plain, json!({}), vec!["a.md", "a.yaml", "large.bin"]),
        (
            "ignoring",
            &plain,
            json!({"ignore": "*.md\n*.bin"}),
            vec![".github/ci.yaml", "a.yaml", "dep.tar.gz", "logo.png"],
        ),
        ("recursive", &plain, json!({"recurseSubmodules": true}), vec!["a.md", "a.yaml", "large.bin", "lib/p.yaml"]),
        ("parent", &parent, json!({"include": include}), vec!["p.yaml", "vendor/a.yaml"]),
        (
            "strict",
            &strict,
            json!({"include": include}),
            vec![".sourceignore", "p.yaml", "vendor/.github/ci.yaml", "vendor/dep.tar.gz", "vendor/logo.png"],
        ),
        ("sparse", &sparse, json!({"sparseCheckout": ["./apps"]}), vec!["apps/a.md", "apps/a.yaml"]),
    ];
    let case = |(name, repo, spec, paths): (&str, &Repo, Value, _)| {
        let common = json!({"url": repo.url, "interval": "24h", "ref": {"branch": "main"}});
        (flux_object("GitRepository", name, with(common, spec)), paths)
    };
    cases.into_iter().map(case).collect()
}
