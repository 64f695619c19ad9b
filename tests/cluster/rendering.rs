//! What the `kubernetes` target makes of files and values.

use serde_json::{Value, json};

use crate::{
    rig::*,
    support::{cluster::*, *},
};

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: {value}\n")
}

#[test]
fn a_file_is_read_whole_or_refused_however_it_was_saved() {
    let both = |value: &str| format!("{}---\n{}", map("first", value), map("second", value));
    let rig = Rig::new(&[("a/maps.yaml", &both("clean"))], &[]);
    rig.consume("a", json!({}), json!({}));
    let uid = rig.cluster.until_value("second", "clean")["metadata"]["uid"].clone();
    let save = |path: &str, bytes: Vec<u8>| {
        rig.repo.write(path, bytes);
        rig.push(&[]);
    };
    let arrives = |value: &str| {
        rig.cluster.until_value("first", value);
        rig.settled("a");
        let second = rig.cluster.get("configmap", "second");
        assert_eq!((&second["data"]["value"], &second["metadata"]["uid"]), (&json!(value), &uid));
    };

    for (value, bytes) in [
        ("wide-é", utf16(&format!("\u{feff}{}", both("wide-é").replace('\n', "\r\n")))),
        ("mac", both("mac").replace('\n', "\r").into()),
        ("spaces", both("spaces").replace("---", "\t\n--- \t").into()),
        ("joined", format!("\u{feff}{}", both("joined").replace("---", "\u{feff}---")).into()),
    ] {
        save("a/maps.yaml", bytes);
        arrives(value);
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": (["first", "second"].map(|name| {
        object("ConfigMap", name, json!({"data": {"value": "😀\u{2028}!"}}))
    }))});
    save("a/maps.yaml", list.to_string().replace('😀', r"\ud83d\ude00").into());
    arrives("😀\u{2028}!");
    let json_lines = ["first", "second"].map(|name| config_map(name, "x")).join("\n");
    for (bytes, expected) in [
        (utf16(&both("x")), "a/maps.yaml:1:1: the text is neither UTF-8"),
        (both("~").bytes().map(|byte| if byte == b'~' { 0xe9 } else { byte }).collect(), "a/maps.yaml:6:1: the text"),
        (json_lines.into(), "a/maps.yaml:2:1: not valid"),
        (both("x").replace("---", "...").into(), "a/maps.yaml:8:1: not valid"),
        (both("x").replace("value: ", "value:\u{a0}").into(), "a/maps.yaml:6:9: a no-break space"),
    ] {
        save("a/maps.yaml", bytes);
        rig.fails_with("a", expected);
    }

    // The kustomization, a patch and an env file are text, and what a generator copies is not.
    let kustomization = "resources: [maps.yaml]\npatches: [{path: patch.yaml}]\n\
        configMapGenerator: [{name: made, envs: [env], files: [blob], options: {disableNameSuffixHash: true}}]\n";
    rig.repo.write("a/maps.yaml", both("base"));
    rig.repo.write("a/patch.yaml", utf16(&format!("\u{feff}{}", both("patched"))));
    rig.repo.write("a/env", "A=1\rB=2\r");
    rig.repo.write("a/blob", utf16("\u{feff}\r\n"));
    save("a/kustomization.yaml", utf16(&format!("\u{feff}{kustomization}")));
    arrives("patched");
    let made = rig.cluster.get("configmap", "made");
    assert_eq!((&made["data"], &made["binaryData"]), (&json!({"A": "1", "B": "2"}), &json!({"blob": "//4NAAoA"})));
}

#[test]
fn values_arrive_exactly_and_numbers_where_the_field_takes_one() {
    let texts = ["abc #def", "&abc def", "one\ntwo\n", "010", "1.10", "no", "123", "true", "{\"a\": 1}", ""];
    let mut values: Value = (0..).zip(texts).map(|(n, text)| (format!("v{n}"), text)).collect();
    let expected = values.clone();
    let data: Value = (0..texts.len()).map(|n| (format!("v{n}"), format!("${{v{n}}}"))).collect();
    values["replicas"] = "3".into();
    let container = "image: web:1, args: ['${replicas}'], env: [{name: N, value: '${v3}'}]";
    let rig = Rig::new(
        &[
            ("a/map.yaml", &object("ConfigMap", "m", json!({"data": data})).to_string()),
            ("a/secret.yaml", &object("Secret", "s", json!({"stringData": {"p": "${v0}"}})).to_string()),
            ("a/web.yaml", &DEPLOYMENT.replace("image: web:1", container).replace("name: N", "name: NAME")),
        ],
        &[],
    );
    let patch = "- {op: add, path: /spec/replicas, value: \"${replicas}\"}";
    let patches = json!([{"target": {"kind": "Deployment"}, "patch": patch}]);
    rig.consume("a", json!({"patches": patches}), json!({"values": values}));
    rig.settled("a");
    assert_eq!(rig.cluster.get("configmap", "m")["data"], expected);
    assert_eq!(rig.cluster.get("secret", "s")["data"]["p"], "YWJjICNkZWY=");
    let spec = &rig.cluster.get("deployment", "web")["spec"];
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(json!([spec["replicas"], container["args"], container["env"][0]["value"]]), json!([3, ["3"], "010"]));
}

#[test]
fn the_schema_of_any_other_kind_says_which_fields_are_text() {
    let definition = |kind: &str| {
        let spec = "properties: {spec: {type: object, properties: {text: {type: string}, size: {type: integer}}}}";
        let typed = WIDGETS.replace("x-kubernetes-preserve-unknown-fields: true", spec);
        typed.replace("Widget", kind).replace("widget", &kind.to_lowercase())
    };
    let custom = |kind: &str| {
        format!(
            "apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: o}}\nspec:\n  text: ${{v}}\n  size: ${{v}}\n"
        )
    };
    let lease = "apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: o}\n\
        spec: {holderIdentity: '${v}', leaseDurationSeconds: '${v}'}";
    let in_one_render = [definition("Gadget"), custom("Gadget"), custom("Widget"), lease.into()].join("---\n");
    let rig = Rig::new(&[("crds/crd.yaml", &definition("Widget")), ("a/all.yaml", &in_one_render)], &[]);
    rig.consume("crds", json!({}), json!({}));
    rig.consume("a", json!({}), json!({"values": {"v": "12"}, "dependsOn": [{"name": "crds"}], "retries": 0}));
    rig.settled("a");
    for kind in ["widget", "gadget"] {
        assert_eq!(rig.cluster.get(kind, "o")["spec"], json!({"text": "12", "size": 12}));
    }
    assert_eq!(rig.cluster.get("lease", "o")["spec"], json!({"holderIdentity": "12", "leaseDurationSeconds": 12}));
}

#[test]
fn every_form_expands_as_flux_envsubst_expands_it() {
    let forms = r"$a ${a} $${a} $$ $$${n} ${no:=pa$$word} ${no:=$${n}} ${no:=a\/b} ${empty:-y} ${no=a${n}b} ${a:+x}
        ${no:?x} ${a:4} ${a:0:3} ${a:${n}::2} ${a:99} ${#a} ${a:~-2} ${a:1:~2} ${a:-2} ${a/./-} ${a//./\/} ${a/#foo/b}
        ${a/%gz/xz} ${a/#foo/} ${a/%gz/} ${a/foo/} ${a//o//$$} ${w//\\/-} ${w//\//\\} ${a#*.} ${a##*.} ${a%.*}
        ${a%%.*} ${a#[e-g]} ${a%[x-z]} ${a^} ${u^^} ${u,} ${u,,}";
    let forms: Vec<String> = forms.split_whitespace().map(|form| form.replace('~', " ")).collect();
    let values = [("a", "foo.tar.gz"), ("n", "3"), ("empty", ""), ("w", r"C:\x/y"), ("u", "Straße")];
    let by_flux = |form: &String| {
        process::run_with_input(process::isolated("flux").args(["envsubst", "--strict"]).envs(values), form).ok()
    };
    let data = |texts: Vec<String>| Value::from_iter((0..).map(|n| format!("form{n}")).zip(texts));
    let expected = data(forms.iter().map(|form| by_flux(form).trim_end_matches('\n').to_owned()).collect());

    let rig = Rig::new(&[("a/m.yaml", &object("ConfigMap", "m", json!({"data": data(forms)})).to_string())], &[]);
    rig.consume("a", json!({}), json!({"values": Value::from_iter(values)}));
    rig.settled("a");
    assert_eq!(rig.cluster.get("configmap", "m")["data"], expected);
}

#[test]
fn a_tag_may_look_like_a_number_and_a_misspelled_api_version_is_named() {
    let tagged = |tag: &str| format!("resources: [web.yaml]\nimages: [{{name: web, newTag: {tag}}}]");
    let rig = Rig::new(&[("a/web.yaml", DEPLOYMENT), ("a/kustomization.yaml", &tagged("20240101"))], &[]);
    let image_becomes = |image: &str| {
        rig.cluster.until("deployment", "web", |web| web["spec"]["template"]["spec"]["containers"][0]["image"] == image)
    };
    rig.consume("a", json!({}), json!({}));
    image_becomes("web:20240101");
    rig.push(&[("a/kustomization.yaml", &tagged("1.10"))]);
    image_becomes("web:1.10");

    rig.push(&[("a/web.yaml", &DEPLOYMENT.replace("apiVersion", "apiversion"))]);
    rig.fails_with("a", "a/web.yaml:1:1: apiversion: unknown field; did you mean \"apiVersion\"?");
    rig.push(&[("a/web.yaml", &DEPLOYMENT.replace("apiVersion: apps/v1\n", ""))]);
    rig.fails_with("a", "Deployment web has no apiVersion");
}

#[test]
fn an_empty_list_of_resources_prunes_everything_and_an_emptied_file_nothing() {
    let rig = Rig::new(&[("a/m.yaml", &map("m", "x")), ("a/kustomization.yaml", "resources: [m.yaml]")], &[]);
    rig.consume("a", json!({}), json!({}));
    rig.cluster.until_value("m", "x");
    rig.push(&[("a/m.yaml", "")]);
    rig.fails_with("a", "the render is empty");
    assert!(!rig.cluster.get("configmap", "m").is_null());

    rig.push(&[("a/kustomization.yaml", "resources: []")]);
    rig.cluster.until("configmap", "m", Value::is_null);
    rig.settled("a");
}

#[test]
fn retries_are_counted_though_kustomizes_error_holds_an_address() {
    let rig = Rig::new(&[("a/kustomization.yaml", "configMapGenerator: [{name: absent, behavior: merge}]")], &[]);
    rig.consume("a", json!({}), json!({"retryInterval": "200ms"}));
    let failing = rig.server.until("consumer", "a", |consumer| consumer["status"]["failures"].as_u64() >= Some(3));
    assert_contains(ready_message(&failing), "merging from generator &{0x <nil>}");
}
