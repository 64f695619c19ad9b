use fastrand::Rng;
use serde_json::json;

use super::*;

fn values(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn expand(text: &str) -> Result<String, Failure> {
    let all = values(&[("a", "foo.tar.gz"), ("n", "3"), ("empty", ""), ("w", "C:\\x/y"), ("u", "Straße")]);
    Values::new(&all, &[]).expand(text)
}

fn object(api_version: &str, kind: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"], fields["metadata"]["name"]) = (api_version.into(), kind.into(), "o".into());
    fields
}

fn with_v(object: &Value, value: &str) -> Result<Value, String> {
    Values::new(&values(&[("v", value), ("q", "\"")]), &[]).substitute(object)
}

/// What `template` becomes in a field of unknown type.
fn untyped(template: &str, value: &str) -> Value {
    with_v(&object("example.com/v1", "Widget", json!({"spec": template})), value).unwrap()["spec"].take()
}

fn pod(fields: Value) -> Value {
    object("apps/v1", "Deployment", json!({"spec": {"template": {"spec": fields}}}))
}

#[test]
fn each_form_expands_as_in_flux() {
    for (text, expected) in [
        ("$a ${a} $${a} $$ $$${n} \\/", "$a foo.tar.gz ${a} $ $3 \\/"),
        ("${no:=x} ${empty:-y} ${n:=z} ${no:=${n}} ${no=a${n}b} ${no:=}.", "x y 3 3 a3b ."),
        ("${no:=pa$$word} ${no:=$${n}} ${no:=a\\/b}", "pa$$word $3 a\\/b"),
        ("${a:4} ${a:0:3} ${a:${n}::2} ${a:99} ${#a}", "tar.gz foo .t  10"),
        ("${a: -2} ${a:1: 2} ${a:-2}", "foo.tar.gz foo.tar.gz foo.tar.gz"),
        ("${a/./-} ${a//./\\/} ${a/#foo/b} ${a/%gz/xz}", "foo-tar.gz foo/tar/gz b.tar.gz foo.tar.xz"),
        ("${a/#foo/} ${a/%gz/} ${a/foo/} ${a//o//$$}", "foo.tar.gz foo.tar.gz .tar.gz f$$.tar.gz"),
        ("${w//\\\\/-} ${w//\\//\\\\}", "C:-x/y C:\\x\\y"),
        ("${a#*.} ${a##*.} ${a%.*} ${a%%.*} ${a#[e-g]} ${a%[x-z]}", "tar.gz gz foo.tar foo oo.tar.gz foo.tar.gz"),
        ("${a^} ${u^^} ${u,} ${u,^}", "Foo.tar.gz STRAßE straße Straße"),
    ] {
        assert_eq!(expand(text).unwrap(), expected, "{text}");
    }
    let malformed = ["${", "${a", "${a b}", "${}", "${a/o}", "${a#}", "${a:}", "${#a^}", "${a/o/x${n}}", "${a-x}"];
    for text in malformed.into_iter().chain(["${no}", "${n:=${no}}", "${a:2:-1}", "${u:5}", &"${no:=".repeat(100)]) {
        assert!(expand(text).is_err(), "{text}");
    }
}

#[test]
fn any_value_arrives_exactly_where_the_field_is_text() {
    let objects = |v: &str| {
        let container = json!({"args": [v], "image": v, "env": [{"name": "V", "value": v}]});
        [
            object("v1", "Secret", json!({"stringData": {"p": v}, "data": {"p": v}})),
            object("v1", "ConfigMap", json!({"metadata": {"namespace": v, "labels": {"l": v}}, "data": {"k": v}})),
            object("v1", "Service", json!({"spec": {"selector": {"version": v}, "ports": [{"name": v}]}})),
            object("storage.k8s.io/v1", "StorageClass", json!({"parameters": {"iops": v}})),
            pod(json!({"containers": [container], "tolerations": [{"value": v}]})),
            object("example.com/v1", "Widget", json!({"metadata": {"namespace": v, "annotations": {"a": v}}})),
            object("example.com/v1", "Widget", json!({"spec": {"args": [v], "env": [{"value": v}]}})),
            object("example.com/v1", "Chart", json!({"extra": [object("v1", "ConfigMap", json!({"data": {"k": v}}))]})),
        ]
    };
    let mut random = Rng::with_seed(2);
    let signs = [" ", "\n", "#", "&", "*", ": ", "\"", "'", "[", "]", "{", "}", "${v}", "$$", "1", "0", "true", "é"];
    let generated = (0..300).map(|_| (0..random.u8(..5)).map(|_| signs[random.usize(..signs.len())]).collect());
    let listed = ["abc #def", "&abc def", "one\ntwo\n", "010", "1.10", "no", "123", "true", "[a]", "{\"a\": 1}", "~"];
    for value in listed.map(String::from).into_iter().chain(generated) {
        for (template, expected) in objects("${v}").iter().zip(objects(&value)) {
            assert_eq!(with_v(template, &value), Ok(expected));
        }
    }
}

#[test]
fn elsewhere_only_integers_booleans_and_flow_collections_are_retyped() {
    for (value, expected) in [
        ("3", json!(3)),
        ("-3", json!(-3)),
        ("false", json!(false)),
        ("[a, 1, '2', 010, 1.10, 0.5, no, null]\n", json!(["a", 1, "2", "010", "1.10", 0.5, "no", null])),
        ("{\"a\": {labels: {b: 1}, c: true}}", json!({"a": {"labels": {"b": "1"}, "c": true}})),
    ] {
        assert_eq!(untyped("${v}", value), expected);
    }
    let scalars = ["", "010", "+3", "-0", "3\n", " 3", "1.10", "0.5", "1e3", "1_0", "no", "True", "null", "~", "'3'"];
    let others = ["99999999999999999999", "abc #def", "&abc def", "a: b", "[a] #b]", "[a], [b]", "[::1]", "{{ .X }}"];
    for value in scalars.into_iter().chain(others) {
        assert_eq!(untyped("${v}", value), json!(value));
    }
    assert_eq!(untyped("80${v}", "80"), 8080);
    for (template, expected) in [("${q}${v}${q}", "3"), ("${v}\n", "3\n"), ("[${v}]", "[3]"), ("${q}${v}", "\"3")] {
        assert_eq!(untyped(template, "3"), expected);
    }
}

#[test]
fn a_known_kind_gets_the_type_of_each_field() {
    let deployment = |replicas: Value| object("apps/v1", "Deployment", json!({"spec": {"replicas": replicas}}));
    assert_eq!(with_v(&deployment("${v}".into()), "3"), Ok(deployment(3.into())));
    let service = |port: Value| object("v1", "Service", json!({"spec": {"ports": [{"targetPort": port}]}}));
    assert_eq!(with_v(&service("${v}".into()), "80"), Ok(service(80.into())));
    assert_eq!(
        with_v(&pod(json!({"tolerations": "${v}"})), "[{value: 1, tolerationSeconds: 1}]"),
        Ok(pod(json!({"tolerations": [{"value": "1", "tolerationSeconds": 1}]})))
    );
}

#[test]
fn a_custom_kind_gets_the_types_of_its_schema() {
    let types = json!({
        "text": {"type": "string"},
        "port": {"x-kubernetes-int-or-string": true},
        "labels": {"type": "object", "additionalProperties": {"type": "integer"}},
        "list": {"type": "array", "items": {"type": "string"}},
        "open": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": {"properties": types}}}]);
    let spec = json!({"spec": {"group": "example.com", "names": {"kind": "Widget"}, "versions": versions}});
    let widget = |text: Value, number: Value, list: Value| {
        let open = json!({"n": number, "args": [text]});
        let fields = json!({"text": text, "port": number, "labels": {"a": number}, "list": list, "open": open});
        object("example.com/v1", "Widget", fields)
    };
    let all = values(&[("v", "1"), ("list", "[1, true]")]);
    let mut values = Values::new(&all, &[]);
    values.schemas.add_definition(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec));
    assert_eq!(
        values.substitute(&widget("${v}".into(), "${v}".into(), "${list}".into())),
        Ok(widget("1".into(), 1.into(), json!(["1", "true"])))
    );
}

#[test]
fn nothing_is_substituted_without_values() {
    let object = json!({"data": "${v} $$"});
    assert_eq!(Values::new(&BTreeMap::new(), &[]).substitute(&object), Ok(object));
}

#[test]
fn an_error_names_the_field_and_nothing_from_inside_a_secret() {
    let error = |kind, data| with_v(&object("v1", kind, json!({"data": data})), "k").unwrap_err();
    assert!(error("ConfigMap", json!({"k": "a${no}"})).starts_with("ConfigMap o: data.k: ${no} has no value"));
    assert!(error("ConfigMap", json!({"k": "", "${v}": ""})).contains("the same as another key"));
    assert!(error("Secret", json!({"k": "${PASSWORD}"})).contains("${PASSWORD} has no value"));
    for password in ["x${hunter2", "${hunter2", "x${hunter2}y"] {
        let message = error("Secret", json!({"k": password}));
        assert!(message.starts_with("Secret o: data.k: ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn what_is_made_of_a_secret_is_reported_and_cannot_name_an_object() {
    let (all, secret) = (values(&[("list", "[one, 22]"), ("pw", "hunter")]), ["list".into(), "pw".into()]);
    let mut values = Values::new(&all, &secret);
    values.substitute(&json!({"data": ["${list}", "${pw^^}", "${pw:1:4}"]})).unwrap();
    assert!(["one", "22", "HUNTER", "unte"].iter().all(|form| values.derived_secrets.contains(&(*form).to_owned())));
    assert!(values.substitute(&json!({"metadata": {"name": "db-${pw:=x}"}})).unwrap_err().contains("part of a name"));
}

#[test]
fn the_work_of_all_substitutions_is_bounded() {
    let all = values(&[("big", &"a".repeat(1 << 20))]);
    assert_eq!(Values::new(&all, &[]).expand("${big#*b*}"), Err(Failure::TooMuchWork));
    let mut values = Values { work: MAX_WORK - (3 << 20), ..Values::new(&all, &[]) };
    assert!(values.substitute(&json!({"data": vec!["${big:0:1}"; 4]})).unwrap_err().contains("256 MiB"));
}
