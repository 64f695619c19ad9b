//! The API's description, generated from the types.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{hooks::HookReceipt, problem::Problem};
use crate::model::{
    Bundle, Claim, ClaimRequest, ConfigMap, Consumer, Event, HistoryEntry, Hold, Kind, Leave, LeaveRequest, List,
    Resource, Revision, Secret, StatusWrite,
    contents::{Diff, FileContent, FileList},
    footprint::{PruneRequest, Verdict},
    overview::Graph,
    validate,
};

struct Api {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api { schemas: settings.into_generator(), paths: Map::new() };
    api.resource::<Bundle>();
    api.resource::<Consumer>();
    api.resource::<ConfigMap>();
    api.resource::<Secret>();
    api.bundle_routes();
    api.consumer_routes();
    api.hold_routes::<Bundle>();
    api.hold_routes::<Consumer>();
    api.content_routes();
    api.dashboard_routes();
    api.other_routes();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Sheaf", "version": "v1", "description": env!("CARGO_PKG_DESCRIPTION")},
        "paths": api.paths,
        "security": [{"token": []}],
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "securitySchemes": {"token": {
                "type": "http",
                "scheme": "bearer",
                "description": "From `--token-file`, or from Kubernetes with `--kubernetes`. A server with neither asks for none.",
            }},
        },
    })
}

fn query(name: &str, kind: &str, description: &str) -> Value {
    json!({"name": name, "in": "query", "description": description, "schema": {"type": kind}})
}

fn object_route(kind: Kind, suffix: &str) -> String {
    format!("/v1/namespaces/{{namespace}}/{}/{{name}}{suffix}", kind.plural())
}

impl Api {
    fn json<T: JsonSchema>(&mut self, description: &str) -> Value {
        json!({"description": description, "content": {"application/json": {"schema": self.schemas.subschema_for::<T>()}}})
    }

    fn add(&mut self, method: &str, path: &str, id: &str, summary: &str, mut operation: Value) {
        let problem = json!({"application/problem+json": {"schema": self.schemas.subschema_for::<Problem>()}});
        operation["operationId"] = id.into();
        operation["summary"] = summary.into();
        operation["responses"]["default"] = json!({"description": "The cause, and the fix.", "content": problem});
        let in_path =
            [("namespace", validate::NAMESPACE_PATTERN, 63), ("name", validate::NAME_PATTERN, 253)].into_iter();
        let parameters = in_path.filter(|(name, ..)| path.contains(&format!("{{{name}}}"))).map(|(name, pattern, length)| {
            json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "pattern": pattern, "maxLength": length}})
        });
        let item = self.paths.entry(path).or_insert_with(|| json!({"parameters": parameters.collect::<Value>()}));
        item[method] = operation;
    }

    fn resource<T: Resource + JsonSchema>(&mut self) {
        let (kind, plural, route) = (T::KIND, T::KIND.plural(), object_route(T::KIND, ""));
        let list = json!({"responses": {"200": self.json::<List<T>>("One consistent snapshot.")}});
        self.add(
            "get",
            &format!("/v1/{plural}"),
            &format!("listAll{kind}s"),
            &format!("List {kind}s in all namespaces"),
            list.clone(),
        );
        self.add(
            "get",
            &format!("/v1/namespaces/{{namespace}}/{plural}"),
            &format!("list{kind}s"),
            &format!("List {kind}s"),
            list,
        );

        let read = json!({"responses": {"200": self.json::<T>("The object.")}});
        self.add("get", &route, &format!("get{kind}"), &format!("Read a {kind}"), read);

        let schema = json!({"schema": self.schemas.subschema_for::<T>()});
        let put = json!({
            "parameters": [
                query("dryRun", "boolean", "Check the object and store nothing."),
                query("ifGeneration", "integer", "Fail with 412 unless the object is at this generation; 0 if it must not exist."),
            ],
            "requestBody": {"required": true, "content": {"application/json": schema, "application/yaml": schema}},
            "responses": {
                "200": self.json::<T>("Replaced or unchanged; the Sheaf-Result header says which."),
                "201": self.json::<T>("Created."),
            },
        });
        self.add("put", &route, &format!("put{kind}"), &format!("Create or replace a {kind}"), put);

        let mut delete = json!({"responses": {"200": self.json::<T>("Deleted.")}});
        if kind == Kind::Consumer {
            delete["parameters"] = json!([query("force", "boolean", "Delete at once, and leave what it applied.")]);
            delete["responses"]["202"] = self.json::<T>("Marked; its agent cleans up and then releases it.");
        }
        self.add("delete", &route, &format!("delete{kind}"), &format!("Delete a {kind}"), delete);
    }

    fn bundle_routes(&mut self) {
        let reconcile = json!({
            "parameters": [query("wait", "boolean", "Answer only when the outcome is published.")],
            "responses": {"200": self.json::<Bundle>("The outcome, with `wait`."), "202": self.json::<Bundle>("Accepted.")},
        });
        self.add(
            "post",
            &object_route(Kind::Bundle, "/reconcile"),
            "reconcileBundle",
            "Poll every remote under a Bundle",
            reconcile,
        );
        let revisions = json!({"responses": {"200": self.json::<List<Revision>>("Newest first.")}});
        self.add(
            "get",
            &object_route(Kind::Bundle, "/revisions"),
            "listRevisions",
            "List the retained revisions",
            revisions,
        );
        let history = json!({"responses": {"200": self.json::<List<HistoryEntry>>("Newest first.")}});
        let summary = "List what was served, and what was only built";
        self.add("get", &object_route(Kind::Bundle, "/history"), "listHistory", summary, history);
    }

    fn hold_routes<T: Resource + JsonSchema>(&mut self) {
        let mut hold = json!({
            "requestBody": self.json::<Hold>("It stays through each write that does not set the field."),
            "responses": {"200": self.json::<T>("The object.")},
        });
        hold["requestBody"]["required"] = true.into();
        let (route, id) = (object_route(T::KIND, "/hold"), format!("hold{}", T::KIND));
        self.add("post", &route, &id, "Place or lift a hold", hold);
    }

    fn content_routes(&mut self) {
        let route = |suffix| object_route(Kind::Bundle, suffix);
        let revision = query("revision", "string", "A retained revision, or its start. Default: the served one.");
        let after = query("after", "string", "The `next` of the page before.");
        let files = json!({
            "parameters": [revision, query("contains", "string", "Only paths that hold this text."), after],
            "responses": {"200": self.json::<FileList>("Up to 1,000 files.")},
        });
        self.add("get", &route("/files"), "listFiles", "List the files of a revision", files);
        let mut file = json!({
            "parameters": [query("path", "string", "Its path in the artifact."), revision],
            "responses": {"200": self.json::<FileContent>("The file.")},
        });
        file["parameters"][0]["required"] = true.into();
        self.add("get", &route("/file"), "getFile", "Read a file of a revision", file);
        let diff = json!({
            "parameters": [
                query("from", "string", "A retained revision, or its start. Default: what `to` replaced, or would replace."),
                query("to", "string", "Likewise. Default: that of `entry`."),
                query("entry", "integer", "The number of an entry in the history. Default: the newest."),
                after,
            ],
            "responses": {"200": self.json::<Diff>("Up to 200 files.")},
        });
        self.add("get", &route("/diff"), "diffRevisions", "Compare two revisions", diff);
        let archive = json!({
            "parameters": [revision],
            "responses": {"200": {"description": "The artifact.", "content": {"application/gzip": {}}}},
        });
        self.add("get", &route("/archive"), "getArchive", "Download a revision through the API", archive);
    }

    fn dashboard_routes(&mut self) {
        let graph = json!({
            "parameters": [
                query("namespace", "string", "Only this namespace's objects, and all that they name."),
                query("layout", "boolean", "Also say where to draw it."),
            ],
            "responses": {"200": self.json::<Graph>("What the caller may list, and the names in those specs.")},
        });
        self.add("get", "/v1/graph", "getGraph", "Read the graph of sources, Bundles and Consumers", graph);
        let page = json!({
            "security": [],
            "responses": {"200": {"description": "A page that holds no data.", "content": {"text/html": {}}}},
        });
        self.add("get", "/", "dashboard", "The dashboard", page);
        let content = json!({"text/javascript": {}, "text/css": {}, "image/svg+xml": {}});
        let asset = json!({
            "security": [],
            "parameters": [{"name": "file", "in": "path", "required": true, "schema": {"type": "string"}}],
            "responses": {"200": {"description": "The file.", "content": content}},
        });
        self.add("get", "/dashboard/{file}", "dashboardFile", "A file that the dashboard loads", asset);
    }

    fn consumer_routes(&mut self) {
        let route = |suffix| object_route(Kind::Consumer, suffix);
        let reconcile = json!({"responses": {"202": self.json::<Consumer>("Accepted.")}});
        self.add("post", &route("/reconcile"), "reconcileConsumer", "Run a Consumer's target", reconcile);
        let mut claim = json!({
            "requestBody": self.json::<ClaimRequest>("Refused with 423 while another holder has the lease."),
            "responses": {"200": self.json::<Claim>("The lease, and what to run on.")},
        });
        claim["requestBody"]["required"] = true.into();
        self.add("post", &route("/claim"), "claimConsumer", "Take a Consumer's lease (for agents)", claim);
        let mut status = json!({
            "requestBody": self.json::<StatusWrite>("Refused with 409 without the lease, and with 412 for an old generation."),
            "responses": {"204": {"description": "Stored."}},
        });
        status["requestBody"]["required"] = true.into();
        self.add("put", &route("/status"), "writeConsumerStatus", "Write a Consumer's status (for agents)", status);
        let mut prune = json!({
            "requestBody": self.json::<PruneRequest>("The objects that the Consumer no longer renders."),
            "responses": {"200": self.json::<Vec<Verdict>>("A verdict on each, in order.")},
        });
        prune["requestBody"]["required"] = true.into();
        self.add("post", &route("/prune"), "judgePruning", "Ask which objects may be deleted (for agents)", prune);
        let mut leave = json!({
            "requestBody": self.json::<LeaveRequest>("Refused with 409 if the Consumer names that agent."),
            "responses": {"200": self.json::<Leave>("What becomes of its directory.")},
        });
        leave["requestBody"]["required"] = true.into();
        self.add("post", &route("/leave"), "leaveConsumer", "Let go of a Consumer that has moved (for agents)", leave);
    }

    fn other_routes(&mut self) {
        let manifests =
            json!({"schema": {"description": "YAML documents, or a `kind: List`, of up to `--max-body-size`."}});
        let apply = json!({
            "parameters": [query("dryRun", "boolean", "Check the objects and store nothing.")],
            "requestBody": {"required": true, "content": {"application/json": manifests, "application/yaml": manifests}},
            "responses": {"200": self.json::<Vec<crate::model::Applied>>("What became of each object, in order.")},
        });
        self.add("post", "/v1/apply", "apply", "Create or replace objects in one transaction", apply);
        let events = json!({
            "parameters": [
                query("after", "string", "A cursor; `0` for the first event ever. Default: from now. 410 if it is no longer known."),
                query("namespace", "string", "Only objects in this namespace."),
                query("name", "string", "Only objects of this name."),
                query("type", "string", "Only these types, separated by commas. A trailing `*` matches any ending."),
                {"name": "Last-Event-ID", "in": "header", "description": "Wins over `after`.", "schema": {"type": "string"}},
            ],
            "responses": {"200": {
                "description": "Server-Sent Events. The data of each is one Event.",
                "content": {"text/event-stream": {"schema": {"type": "string"}, "x-data": self.schemas.subschema_for::<Event>()}},
            }},
        });
        self.add("get", "/v1/events", "followEvents", "Follow changes", events);
        let hook = json!({
            "security": [],
            "description": "Signed with the secret in `--webhook-secret-file`, as GitHub, GitLab, Gitea or Bitbucket do, or with `X-Signature: sha256=<hex HMAC of the body>`.",
            "requestBody": {
                "description": "A push event, or the repository's address as `url`.",
                "required": true,
                "content": {"application/json": {"schema": {"type": "object"}}},
            },
            "responses": {"202": self.json::<HookReceipt>("Accepted.")},
        });
        self.add("post", "/v1/hooks/git", "receivePush", "Poll a repository that was pushed to", hook);
        for (path, id, summary, media_type) in [
            ("/healthz", "health", "The process is alive", "text/plain"),
            ("/readyz", "readiness", "The store answers", "text/plain"),
            ("/metrics", "metrics", "Metrics for Prometheus", "application/openmetrics-text"),
            ("/openapi.json", "openapi", "This document", "application/json"),
        ] {
            let mut operation = json!({"responses": {"200": {"description": summary, "content": {media_type: {}}}}});
            if path != "/metrics" {
                operation["security"] = json!([]);
            }
            self.add("get", path, id, summary, operation);
        }
    }
}
