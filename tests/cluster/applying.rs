//! The dry run, the order of writes, and objects that must be made anew.

use serde_json::{Value, json};

use crate::{cases::*, support::*};

#[test]
fn a_render_is_tried_first_and_written_in_an_order_that_can_succeed() {
    run_all(&[
        ("typo", a_fault_in_one_object_applies_nothing),
        ("unchanged", what_is_unchanged_is_not_written),
        ("rights", what_a_dry_run_needs_is_written_before_it),
        ("operator", a_kind_may_come_from_a_sibling),
        ("namesake", a_custom_kind_with_a_built_in_name_is_not_a_definition),
        ("webhook", a_webhook_that_is_down_holds_back_only_its_own_objects),
    ]);
}

#[test]
fn objects_get_past_placeholders_new_versions_immutable_fields_and_deletions() {
    run_all(&[
        ("placeholder", a_placeholder_for_a_ca_is_left_out),
        ("version", an_object_moves_to_a_version_with_a_new_default),
        ("force", only_a_marked_object_is_replaced_and_only_by_a_valid_one),
        ("terminating", what_is_being_deleted_is_made_anew),
        ("port", a_node_port_moves_between_services),
        ("aggregated", an_aggregated_role_keeps_its_rules),
    ]);
}

fn inventory(case: &Case) -> Vec<String> {
    let consumer = case.server.get("consumer", case.name);
    consumer["status"]["inventory"].as_array().into_iter().flatten().map(|entry| text(&entry["name"])).collect()
}

fn a_fault_in_one_object_applies_nothing(case: &Case) {
    let policy = json!({
        "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["serviceaccounts"]}]},
        "validations": [{"expression": "object.metadata.name != 'banned'", "message": "that name is banned"}],
    });
    let binding = json!({"spec": {"policyName": "ban", "validationActions": ["Deny"]}});
    case.cluster.apply(&[
        global("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "ban", json!({"spec": policy})),
        global("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "ban", binding),
    ]);
    eventually_eq(|| case.cluster.kubectl("create serviceaccount banned --dry-run=server").code, Some(1));
    case.deploy(&[&map("settings", json!({"value": "1"}))]).unwrap();

    let (changed, namespace) = (map("settings", json!({"value": "2"})), global("v1", "Namespace", "new", json!({})));
    let web = workload("Deployment", "web", json!({}));
    for (faulty, expected) in [
        (workload("Deployment", "web", json!({"imag": "x"})), "imag: field not declared"),
        (workload("Deployment", "new/web", json!({"ports": 80})), "Deployment new/web"),
        (workload("Deployment", "web", json!({"name": "Not_Valid"})), "Not_Valid"),
        (workload("Deployment", "web", json!({"resources": {"limits": {"memory": "1GB"}}})), "quantities must"),
        (object("Secret", "plain", json!({"data": {"a": "not base64"}})), "illegal base64"),
        (workload("Deployment", "nowhere/web", json!({})), "\"nowhere\" not found"),
        (with(web.clone(), json!({"kind": "Deploymnet"})), "no such kind in apps/v1"),
        (with(web, json!({"apiVersion": "apps/v2"})), "no such kind in apps/v2"),
        (object("ServiceAccount", "banned", json!({})), "that name is banned"),
    ] {
        assert_contains(case.deploy(&[&namespace, &changed, &faulty]).unwrap_err(), expected);
        assert_eq!(case.cluster.get("configmap", "settings")["data"]["value"], "1", "{expected}");
        assert!(case.cluster.get("namespace", "new").is_null(), "{expected}");
        assert_eq!(inventory(case), ["settings"]);
    }
}

/// How many real applies of this resource the API server has answered.
fn writes(case: &Case, resource: &str) -> f64 {
    let metrics = case.cluster.kubectl("get --raw /metrics").ok();
    let labels = ["apiserver_request_total{", "dry_run=\"\"", "verb=\"APPLY\"", &format!("resource=\"{resource}\"")];
    let lines = metrics.lines().filter(|line| labels.iter().all(|label| line.contains(label)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn what_is_unchanged_is_not_written(case: &Case) {
    let service = object("Service", "steady", json!({"spec": {"ports": [{"port": 80}]}}));
    let secret = object("Secret", "steady", json!({"stringData": {"a": "1"}}));
    let deployment = workload("Deployment", "steady", json!({"resources": {"limits": {"cpu": 0.5}}}));
    case.deploy(&[&service, &secret, &deployment]).unwrap();
    let count = || ["services", "secrets", "deployments"].map(|resource| writes(case, resource));
    let before = count();
    assert!(before.iter().all(|count| *count > 0.0), "{before:?}");
    case.rerun().unwrap();
    assert_eq!(count(), before);
}

fn what_a_dry_run_needs_is_written_before_it(case: &Case) {
    case.cluster.kubectl("create serviceaccount limited").ok();
    case.cluster.kubectl("create role limited --verb get,create,patch --resource roles,rolebindings,sa,pods").ok();
    case.cluster.kubectl("create rolebinding limited --role limited --serviceaccount default:limited").ok();
    let rbac =
        |kind, fields| with(object(kind, "reader", fields), json!({"apiVersion": "rbac.authorization.k8s.io/v1"}));
    let role = rbac("Role", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}));
    let reference = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    let binding =
        rbac("RoleBinding", json!({"roleRef": reference, "subjects": [{"kind": "ServiceAccount", "name": "reader"}]}));
    let spec = json!({"serviceAccountName": "reader", "containers": [{"name": "main", "image": "main:1"}]});
    let (account, pod) =
        (object("ServiceAccount", "reader", json!({})), object("Pod", "reader", json!({"spec": spec})));
    case.start(&[&role, &binding, &account, &pod], json!({"serviceAccountName": "limited"}), json!({}));
    case.outcome().unwrap();
    assert_eq!(inventory(case), ["reader"; 4]);
}

fn a_kind_may_come_from_a_sibling(case: &Case) {
    let (order, made) = (map("order", json!({"kind": "Gadget"})), custom("Gadget", "v1", "g", json!({})));
    case.start(&[&order, &made], json!({}), json!({"retryInterval": "200ms"}));
    assert_contains(case.outcome().unwrap_err(), "no such kind in example.com/v1");
    assert_eq!(inventory(case), ["order"]);
    assert!(!case.cluster.get("configmap", "order").is_null());
    case.cluster.apply(&[crd("Gadget", &[("v1", json!({}))])]);
    case.server.reason("consumer", case.name, "Succeeded");
    assert!(!case.cluster.get("gadget", "g").is_null());
}

fn a_custom_kind_with_a_built_in_name_is_not_a_definition(case: &Case) {
    let definition = |properties| crd("ClusterRole", &[("v1", properties)]);
    case.deploy(&[&definition(json!({})), &custom("ClusterRole", "v1", "r", json!({}))]).unwrap();
    // The object uses a field in the commit that adds it to the schema.
    let sized = custom("ClusterRole", "v1", "r", json!({"size": 1}));
    case.deploy(&[&definition(json!({"size": {"type": "integer"}})), &sized]).unwrap();
    assert_eq!(case.cluster.get("clusterroles.example.com", "r")["spec"]["size"], 1);
}

fn a_webhook_that_is_down_holds_back_only_its_own_objects(case: &Case) {
    let webhook = json!({
        "name": "down.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}],
        "objectSelector": {"matchLabels": {"guarded": "yes"}},
    });
    let (kind, fields) = ("ValidatingWebhookConfiguration", json!({"webhooks": [webhook]}));
    case.cluster.apply(&[global("admissionregistration.k8s.io/v1", kind, "down", fields)]);
    let guarded = |name: &str| with(map(name, json!({})), json!({"metadata": {"labels": {"guarded": "yes"}}}));
    eventually_eq(|| case.cluster.try_apply(&[guarded(&format!("probe-{}", fastrand::u32(..)))]).code, Some(1));
    let backend = workload("Deployment", "backend", json!({}));
    assert_contains(case.deploy(&[&guarded("guarded"), &backend]).unwrap_err(), "failed calling webhook");
    assert_eq!(inventory(case), ["backend"]);
}

fn a_placeholder_for_a_ca_is_left_out(case: &Case) {
    let with_placeholder = |kind| {
        let client = json!({"caBundle": "Cg==", "service": {"namespace": "default", "name": "absent"}});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
        with(
            crd(kind, &[("v1", json!({}))]),
            json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
        )
    };
    // An earlier release has applied this one as it is.
    case.apply_as("sheaf", &with_placeholder("Bolt"));
    case.cluster.until("crd", "bolts.example.com", |crd| condition(crd, "Established")["reason"] == "InvalidCABundle");
    let (nut, bolt) = (custom("Nut", "v1", "n", json!({})), custom("Bolt", "v1", "b", json!({})));
    case.deploy(&[&with_placeholder("Nut"), &with_placeholder("Bolt"), &nut, &bolt]).unwrap();
    assert!(!case.cluster.get("nut", "n").is_null() && !case.cluster.get("bolt", "b").is_null());

    let clash = with(crd("Screw", &[("v1", json!({}))]), json!({"spec": {"names": {"singular": "nut"}}}));
    let failure = case.deploy(&[&with_placeholder("Nut"), &clash, &custom("Screw", "v1", "s", json!({}))]);
    assert_contains(failure.unwrap_err(), "screws.example.com has failed: \"nut\" is already in use");
}

fn a_node_port_moves_between_services(case: &Case) {
    let service = |name, port| {
        object("Service", name, json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}}))
    };
    case.deploy(&[&service("giver", 30080)]).unwrap();
    case.deploy(&[&service("giver", 30081), &service("taker", 30080)]).unwrap();
    assert_eq!(case.cluster.get("service", "taker")["spec"]["ports"][0]["nodePort"], 30080);
    let clash = case.deploy(&[&service("giver", 30081), &service("taker", 30081)]);
    assert_contains(clash.unwrap_err(), "already allocated");
}

fn an_aggregated_role_keeps_its_rules(case: &Case) {
    let role = |fields| global("rbac.authorization.k8s.io/v1", "ClusterRole", "aggregated", fields);
    let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]});
    case.deploy(&[&role(json!({"aggregationRule": selectors, "rules": []}))]).unwrap();
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let mut filled = case.cluster.command("kubectl");
    filled.args(["patch", "clusterrole", "aggregated", "--type=merge", "--field-manager=aggregation-controller", "-p"]);
    process::run(filled.arg(json!({"rules": rules}).to_string())).ok();
    case.rerun().unwrap();
    assert_eq!(case.cluster.get("clusterrole", "aggregated")["rules"], rules);
}

fn an_object_moves_to_a_version_with_a_new_default(case: &Case) {
    let v1 = ("v1", json!({"size": {"type": "integer"}}));
    let v2 = ("v2", with(v1.1.clone(), json!({"colour": {"type": "string", "default": "red"}})));
    let gear = |version, size| custom("Gear", version, "g", json!({"size": size}));
    case.deploy(&[&crd("Gear", std::slice::from_ref(&v1)), &gear("v1", 1)]).unwrap();
    let uid = case.uid("gear", "g");
    case.cluster.patch("gears.v1.example.com", "g", json!({"status": {"phase": "Turning"}}));
    let both = crd("Gear", &[v1, v2]);
    for size in [2, 3] {
        case.deploy(&[&both, &gear("v2", size)]).unwrap();
        let live = case.cluster.get("gears.v2.example.com", "g");
        assert_eq!(live["spec"], json!({"size": size, "colour": "red"}));
        assert_eq!((text(&live["metadata"]["uid"]), &live["status"]["phase"]), (uid.clone(), &json!("Turning")));
    }
}

fn only_a_marked_object_is_replaced_and_only_by_a_valid_one(case: &Case) {
    let forced = |manifest: Value| mark(&manifest, "force", "enabled");
    let migrate = |image| job("migrate", image, json!({}));
    let definition = forced(crd("Cog", &[("v1", json!({}))]));
    case.deploy(&[&forced(migrate("v1")), &definition]).unwrap();
    let first = case.uid("job", "migrate");
    case.deploy(&[&forced(migrate("v2")), &definition]).unwrap();
    let (second, of_definition) = (case.uid("job", "migrate"), case.uid("crd", "cogs.example.com"));
    assert_ne!(first, second);

    let rescoped = with(definition.clone(), json!({"spec": {"scope": "Cluster"}}));
    let typo = workload("Deployment", "web", json!({"imag": "x"}));
    for (manifests, expected) in [
        (vec![&forced(job("migrate", "v3", json!({"parallelism": -1}))), &definition], "nor made anew"),
        (vec![&forced(migrate("v3")), &definition, &typo], "imag"),
        (vec![&migrate("v3"), &definition], "immutable"),
        (vec![&forced(migrate("v2")), &rescoped], "immutable"),
    ] {
        assert_contains(case.deploy(&manifests).unwrap_err(), expected);
        assert_eq!([case.uid("job", "migrate"), case.uid("crd", "cogs.example.com")], [&*second, &*of_definition]);
    }
}

fn what_is_being_deleted_is_made_anew(case: &Case) {
    let (namespace, definition) = (global("v1", "Namespace", "shop", json!({})), crd("Pin", &[("v1", json!({}))]));
    let (inside, pin) = (map("shop/inside", json!({})), custom("Pin", "v1", "p", json!({})));
    let render = |value| [&namespace, &definition, &inside, &pin, value];
    let (one, two) = (map("outside", json!({"value": "1"})), map("outside", json!({"value": "2"})));
    case.deploy(&render(&one)).unwrap();
    let objects = [("namespace", "shop"), ("crd", "pins.example.com"), ("configmap", "shop/inside"), ("pin", "p")];
    let before = objects.map(|(kind, name)| case.uid(kind, name));

    let hold = |finalizers: Value| {
        for (kind, name) in &objects[2..] {
            case.cluster.patch(kind, name, json!({"metadata": {"finalizers": finalizers}}));
        }
    };
    hold(json!(["example.com/hold"]));
    case.cluster.kubectl("delete namespace/shop crd/pins.example.com --wait=false").ok();
    case.push(&render(&two));
    case.cluster.until_value("outside", "2");
    hold(Value::Null);
    case.outcome().unwrap();
    for ((kind, name), before) in objects.into_iter().zip(before) {
        let metadata = &case.cluster.get(kind, name)["metadata"];
        assert!(metadata["uid"].is_string() && metadata["uid"] != before, "{kind}: {metadata}");
    }
}
