use serde_json::{Value, json};

use super::{
    bad_input,
    options::{Format, Scope, Selector, label, selectors},
    terminal::{self, abbreviate},
};
use crate::{
    client::Client,
    model::{ConditionStatus, FluxObject, HOW_TO_FOLLOW, Id, Key, Kind, Object, ProblemCode},
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as bundles, bundle/shop, helmreleases, or all for Bundles, Consumers and BundleSets
    #[arg(value_name = "KIND[/NAME]", default_value = "all")]
    words: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Print the objects whole
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Then print each object again when it changes
    #[arg(short, long)]
    watch: bool,
}

/// What `words` select. Rights that predate BundleSets still do for `all`, which then leaves those out.
pub async fn selected(client: &Client, words: &[String], scope: &Scope) -> anyhow::Result<Vec<Selector>> {
    let mut selectors = selectors(words)?;
    if let [kinds, names @ ..] = words
        && kinds == "all"
        && (!names.is_empty()
            || client
                .list_as::<Value>(Kind::BundleSet, scope.get())
                .await
                .is_err_and(|it| it.is(ProblemCode::Forbidden)))
    {
        selectors.retain(|(kind, _)| *kind != Kind::BundleSet);
    }
    Ok(selectors)
}

/// The selected objects as the server sent them, so that printing loses no field.
pub async fn fetch(client: &Client, selectors: &[Selector], scope: &Scope) -> anyhow::Result<Vec<(Kind, Value)>> {
    let mut objects = Vec::new();
    for (kind, name) in selectors {
        let found: Vec<Value> = match (name, scope.get()) {
            (None, namespace) => client.list_as(*kind, namespace).await?.items,
            (Some(name), Some(namespace)) => vec![client.get_as(&Id::new(*kind, Key::new(namespace, name))).await?],
            (Some(_), None) => return Err(bad_input("an object is named within one namespace; use -n instead of -A")),
        };
        objects.extend(found.into_iter().map(|object| (*kind, object)));
    }
    if objects.is_empty() {
        let place = scope.get().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
        let asks_for_flux = selectors.iter().any(|(kind, _)| kind.is_of_flux());
        let advice = if asks_for_flux { format!("; to follow Flux's objects, {HOW_TO_FOLLOW}") } else { String::new() };
        terminal::note(format!("nothing found{place}{advice}"));
    }
    Ok(objects)
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let selectors = selected(client, &args.words, &args.scope).await?;
    if args.watch {
        return super::watch::run(client, &selectors, &args.scope, args.output).await;
    }
    let objects = fetch(client, &selectors, &args.scope).await?;
    if let Some(format) = args.output {
        let items: Vec<&Value> = objects.iter().map(|(_, object)| object).collect();
        return match (&selectors[..], &items[..]) {
            ([(_, Some(_))], [only]) => format.print(only),
            _ => format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items})),
        };
    }
    let groups: Vec<_> = objects.chunk_by(|(a, _), (b, _)| a == b).collect();
    let mut tables = Vec::new();
    for group in &groups {
        let typed =
            group.iter().map(|(kind, object)| Object::deserialize(*kind, object)).collect::<Result<Vec<_>, _>>()?;
        tables.push(table(&typed, args.scope.all_namespaces, groups.len() > 1));
    }
    if tables.is_empty() { Ok(()) } else { terminal::print(tables.join("\n\n")) }
}

pub fn table(objects: &[Object], with_namespace: bool, with_kind: bool) -> String {
    let columns = columns(objects.first().map_or(Kind::Bundle, Object::kind), with_namespace);
    terminal::table(columns, objects.iter().map(|object| row(object, with_namespace, with_kind)))
}

pub fn columns(kind: Kind, with_namespace: bool) -> &'static [&'static str] {
    let all: &[&str] = match kind {
        Kind::Bundle | Kind::Consumer | Kind::Kustomization | Kind::HelmRelease => {
            &["NAMESPACE", "NAME", "READY", "REVISION", "AGE", "STATUS"]
        }
        Kind::BundleSet => &["NAMESPACE", "NAME", "READY", "DIRECTORIES", "AGE", "STATUS"],
        _ => &["NAMESPACE", "NAME", "KEYS", "AGE"],
    };
    &all[usize::from(!with_namespace)..]
}

pub fn row(object: &Object, with_namespace: bool, with_kind: bool) -> Vec<String> {
    let (id, metadata) = (object.id(), object.metadata());
    let age = metadata.creation_timestamp.map(terminal::distance).unwrap_or_default();
    let state =
        |(ready, reason, message): (ConditionStatus, &str, &str), revision: Option<&String>, mark: Option<&str>| {
            let status = if ready == ConditionStatus::True {
                reason.to_owned()
            } else {
                format!("{reason}: {}", abbreviate(message))
            };
            vec![
                ready.to_string(),
                revision.map_or("-".into(), |revision| abbreviate(revision)),
                age.clone(),
                mark.map_or(status.clone(), |mark| format!("{status} ({mark})")),
            ]
        };
    let of_flux = |object: &FluxObject| {
        let ready = object.ready().map(|it| (it.status, it.reason.as_str(), &*it.message));
        let ready = ready.unwrap_or((ConditionStatus::Unknown, "Progressing", ""));
        state(ready, object.status.last_applied_revision.as_ref(), None)
    };
    let rest = match object {
        Object::Kustomization(object) => of_flux(object),
        Object::HelmRelease(object) => of_flux(object),
        Object::Bundle(bundle) => {
            let mark = bundle.spec.suspend.then_some("suspended").or((!bundle.spec.pin.is_empty()).then_some("pinned"));
            let ready = bundle.status.conditions.ready().map(|it| (it.status, it.reason.as_str(), &*it.message));
            let ready = ready.unwrap_or((ConditionStatus::Unknown, "Progressing", "waiting for the first build"));
            state(ready, bundle.status.artifact.as_ref().map(|artifact| &artifact.revision), mark)
        }
        Object::BundleSet(set) => {
            let skipped = (set.status.skipped_count > 0).then(|| format!("{} skipped", set.status.skipped_count));
            let mark = set.is_deleting().then_some("deleting").or(set.spec.suspend.then_some("suspended"));
            let ready = set.status.conditions.ready().map(|it| (it.status, it.reason.as_str(), &*it.message));
            let ready = ready.unwrap_or((ConditionStatus::Unknown, "Progressing", "looking for directories"));
            state(ready, set.status.directories.map(|count| count.to_string()).as_ref(), mark.or(skipped.as_deref()))
        }
        Object::Consumer(consumer) => {
            let mark = consumer.is_deleting().then_some("deleting").or(consumer.spec.suspend.then_some("suspended"));
            let mark = mark.or((!consumer.spec.pin.is_empty()).then_some("pinned"));
            let verdict = consumer.verdict();
            let reason = verdict.settled().map_or(verdict.reason(), |ready| ready.reason.as_str());
            state(
                (verdict.readiness(), reason, &verdict.message()),
                consumer.status.last_applied_revision.as_ref(),
                mark,
            )
        }
        Object::ConfigMap(map) => vec![map.data.len().to_string(), age.clone()],
        Object::Secret(secret) => vec![secret.keys.len().to_string(), age.clone()],
    };
    let name = if with_kind { label(&id) } else { id.key.name };
    [id.key.namespace, name].into_iter().chain(rest).skip(usize::from(!with_namespace)).collect()
}
