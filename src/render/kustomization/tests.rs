use super::*;
use crate::{
    content::compose::testing::{file, listing},
    support::yaml::encoding::testing::utf16,
};

fn planned(files: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let artifact = listing(files.iter().map(|(path, text)| file(path, text)));
    let files = plan(&artifact, "app", &serde_json::from_str("{}").unwrap()).map_err(|it| it.message)?.files;
    Ok(files.iter().map(|file| file.path.to_string()).collect())
}

#[test]
fn only_what_is_reached_is_copied() {
    let overlay =
        "resources: [../base]\npatches: [{path: ../p.yaml}]\nconfigMapGenerator: [{name: a, files: [k=data.txt]}]";
    let files = [
        ("app/kustomization.yaml", overlay),
        ("app/data.txt", ""),
        ("base/Kustomization", "resources: [a.yaml]"),
        ("base/a.yaml", ""),
        ("base/b.yaml", ""),
        ("p.yaml", ""),
    ];
    assert_eq!(
        planned(&files).unwrap(),
        ["app/data.txt", "app/kustomization.yaml", "base/Kustomization", "base/a.yaml", "p.yaml"]
    );
}

#[test]
fn a_file_may_have_a_colon_in_its_name() {
    assert_eq!(
        planned(&[("app/kustomization.yaml", "resources: ['system:a.yaml']"), ("app/system:a.yaml", "")])
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn no_field_leads_out_of_the_artifact() {
    for reference in [
        "/etc/hostname",
        "../../outside",
        "https://git.example.com/a.yaml",
        "git@git.example.com:a/b",
        "github.com/a/b",
    ] {
        for template in [
            "resources: ['@']",
            "Bases: ['@']",
            "reſources: ['@']",
            "components: ['@']",
            "crds: ['@']",
            "configurations: ['@']",
            "openapi: {path: '@'}",
            "patches: [{path: '@'}]",
            "patchesJson6902: [{path: '@'}]",
            "patchesStrategicMerge: ['@']",
            "replacements: [{path: '@'}]",
            "configMapGenerator: [{files: ['key=@']}]",
            "secretGenerator: [{envs: ['@']}]",
            "transformers: ['@']",
            "generators: [plugin.yaml]",
        ] {
            let plugin = format!("apiVersion: builtin\nkind: ConfigMapGenerator\nfiles: ['{reference}']");
            let error =
                planned(&[("app/kustomization.yaml", &template.replace('@', reference)), ("app/plugin.yaml", &plugin)])
                    .unwrap_err();
            assert!(error.contains("outside the artifact") || error.contains("remote base"), "{template}: {error}");
        }
    }
}

#[test]
fn plugins_tags_and_sops_are_refused_by_name() {
    for (kustomization, other, expected) in [
        ("transformers: [other]", "apiVersion: example.com/v1\nkind: Exec", "plugin"),
        ("resources: [!!binary b3RoZXI=]", "", "YAML tag"),
        ("resources: [other]", "sops:\n  mac: ENC[AES256_GCM,data:x]", "\"app/other\" is encrypted with SOPS"),
        (
            "secretGenerator: [{envs: [other]}]",
            "sops_mac=ENC[AES256_GCM,data:x]",
            "\"app/other\" is encrypted with SOPS",
        ),
        ("secretGenerator: [{files: [other]}]", "{\"sops\": {\"mac\": \"ENC[AES256_GCM,data:x]\"}}", "SOPS"),
    ] {
        let error = planned(&[("app/kustomization.yaml", kustomization), ("app/other", other)]).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

fn plan_of(files: &[(&str, &[u8])], target: serde_json::Value) -> Result<Plan, String> {
    let artifact = listing(files.iter().map(|(path, bytes)| file(path, bytes)));
    plan(&artifact, "", &serde_json::from_value(target).unwrap()).map_err(|it| it.message)
}

/// What kustomize gets of the file `f`.
fn handed_over(kustomization: &str, saved: &[u8]) -> Result<Vec<u8>, String> {
    let plan = plan_of(&[("f", saved), ("kustomization.yaml", kustomization.as_bytes())], json!({}))?;
    Ok(plan.files[0].blob.read().unwrap())
}

const READERS: [&str; 9] = [
    "resources: [f]",
    "patches: [{path: f}]",
    "patchesStrategicMerge: [f]",
    "patchesJson6902: [{path: f}]",
    "replacements: [{path: f}]",
    "configurations: [f]",
    "openapi: {path: f}",
    "transformers: [f]",
    "secretGenerator: [{envs: [f]}]",
];

#[test]
fn every_text_file_is_handed_over_as_plain_utf8_or_refused_by_name() {
    let clean = "apiVersion: builtin\nkind: é\n";
    for kustomization in READERS {
        for saved in [
            utf16(&format!("\u{feff}{}", clean.replace('\n', "\r\n")), u16::to_le_bytes),
            clean.replace('\n', "\r").into(),
            clean.replace("kind", "\u{feff}kind").into(),
        ] {
            assert_eq!(handed_over(kustomization, &saved).unwrap(), clean.as_bytes(), "{kustomization}");
        }
        for saved in [utf16(clean, u16::to_be_bytes), b"kind: \xe9".to_vec()] {
            assert!(handed_over(kustomization, &saved).unwrap_err().contains("f:1:1: the text is neither UTF-8"));
        }
    }
}

#[test]
fn what_a_generator_copies_stays_bytes() {
    let (copied, both) = ("secretGenerator: [{files: [f]}]", "secretGenerator: [{files: [f]}]\nresources: [f]");
    let wide = utf16("\u{feff}a: b\r\n", u16::to_le_bytes);
    for bytes in [&wide[..], b"\xff\0\r"] {
        assert_eq!(handed_over(copied, bytes).unwrap(), bytes);
    }
    assert_eq!(handed_over(both, b"a: b\r\n").unwrap(), b"a: b\r\n");
    assert!(handed_over(both, &wide).unwrap_err().contains("both read as text and copied"));
}

#[test]
fn what_kustomize_would_drop_is_refused_by_name() {
    let long_line = format!("A=1\nB={}\nC=3\n", "x".repeat(70_000));
    for (kustomization, saved, expected) in [
        ("resources: [f]", "{\"kind\": \"A\"}\n{\"kind\": \"B\"}\n", "f:2:1: not valid YAML"),
        ("resources: [f]", "kind: A\n...\nkind: B\n", "f:3:1: not valid YAML"),
        ("resources: [f]", " kind: A\nspec: {}\n", "f:2:1: not valid YAML"),
        ("resources: [f]", "kind: A\u{85}---\u{85}kind: B\n", "f:1:8: a Unicode line break"),
        ("resources: [f]", "kind: A\n--- {kind: B}", "f:2:1: a document starts"),
        ("resources: [f]", "apiversion: v1\nkind: A\n", "f:1:1: apiversion: unknown field; did you mean"),
        ("patches: [{path: f}]", "kind: A\nkind: B\n", "f:2:1: kind: is given twice"),
        ("patches: [{path: f}]", "- op: add\n---\n- op: add\n", "f:3:1: only the first document"),
        ("patches: [{patch: \"- op: add\\n---\\n- op: add\"}]", "", "inline YAML at 3:1: only the first document"),
        ("configurations: [f]", "a: []\n---\nb: []\n", "f:3:1: only the first document"),
        ("configMapGenerator: [{envs: [f]}]", &long_line, "f:2:1: the line is 64 KiB or longer"),
        ("configMapGenerator: [{envs: [f]}]", "A=1\n=2\n", "f:2:1: the line has no name"),
        ("resources: []\n---\nresources: [f]", "", "kustomization.yaml:3:1: only the first document"),
        ("resources: [f]\nresources: []", "", "kustomization.yaml:2:1: resources: is given twice"),
        ("resources: [f]\nResources: []", "", "kustomization.yaml:2:1: Resources: is given twice"),
    ] {
        let error = handed_over(kustomization, saved.as_bytes()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn empty_documents_do_not_hide_a_patch() {
    let patch = handed_over("patches: [{path: f}]", b"---\n# note\n---\n- op: add\n").unwrap();
    assert_eq!(patch, b"#--\n# note\n---\n- op: add\n");
}

#[test]
fn a_kustomization_keeps_its_text_as_written() {
    let saved = "namespace: a\nnamespace: 2024\nimages: [{name: a, newTag: 1.10}]\ncommonLabels: {count: 010, b: no}\n\
        replicas: [{name: 1, count: 2}]\ngeneratorOptions: {immutable: yes}\nnamePrefix: \"\\u2028\"\nPatches: [{patch: 'a: b'}]";
    let plan = plan_of(&[("Kustomization", saved.as_bytes())], json!({"patches": [{"patch": "c: d"}]})).unwrap();
    let written = plan.files[0].blob.read().unwrap();
    assert!(written.is_ascii());
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&written).unwrap(),
        json!({
            "namespace": "2024",
            "images": [{"name": "a", "newTag": "1.10"}],
            "commonlabels": {"count": "010", "b": "no"},
            "replicas": [{"name": "1", "count": 2}],
            "generatoroptions": {"immutable": true},
            "nameprefix": "\u{2028}",
            "patches": [{"patch": "a: b"}, {"patch": "c: d"}],
        })
    );
}

#[test]
fn only_an_empty_list_of_resources_allows_an_empty_render() {
    for (files, expected) in [
        (&[("kustomization.yaml", "resources: []")][..], true),
        (&[("kustomization.yaml", "resources: [a]"), ("a/kustomization.yaml", "resources: []")], true),
        (&[("a/kustomization.yaml", "resources: []")], true),
        (&[("kustomization.yaml", "resources:\n# - a.yaml\nnamespace: a")], false),
        (&[("kustomization.yaml", "resources: [a]"), ("a/kustomization.yaml", "namespace: a")], false),
        (&[("kustomization.yaml", "resources: [a.yaml]"), ("a.yaml", "")], false),
        (&[("a.yaml", "# nothing")], false),
        (&[("README.md", "")], false),
    ] {
        let saved: Vec<_> = files.iter().map(|(path, text)| (*path, text.as_bytes())).collect();
        assert_eq!(plan_of(&saved, json!({})).unwrap().may_be_empty, expected, "{files:?}");
    }
}
