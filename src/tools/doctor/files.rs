//! The surveys of a checkout, one for each cluster in it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Manifest, Survey, dump};
use crate::{
    model::{FluxTargetKind, Id, Key, flux::Applier},
    tools::checkout::{self, Certainty, Deployed, Gap, Object, Tree, is_unresolved},
};

/// With notes on the checkout as a whole. The error says why there is nothing to examine.
pub fn survey(tree: &Tree, namespaces: &[String]) -> Result<(Vec<Survey>, Vec<String>), String> {
    let dump = dump::survey(tree, namespaces);
    tree.check_work()?;
    let (surveys, notes) = dump.map_or_else(|| of_checkout(tree, namespaces), |it| Ok((vec![it], Vec::new())))?;
    if surveys.iter().any(|survey| survey.covered().next().is_some()) {
        return Ok((surveys, notes));
    }
    Err(match surveys.iter().find_map(|survey| survey.appliers.first()) {
        Some(other) => format!(
            "the files hold no Kustomization or HelmRelease in {}; leave out -n, or name one such as {}",
            namespaces.join(", "),
            other.key.namespace
        ),
        None => surveys.into_iter().flat_map(|survey| survey.notes).take(3).collect::<Vec<_>>().join("\n"),
    })
}

fn of_checkout(tree: &Tree, namespaces: &[String]) -> Result<(Vec<Survey>, Vec<String>), String> {
    let checkout = checkout::read(tree, namespaces.first().map_or("default", String::as_str))?;
    if checkout.clusters.is_empty() {
        let none = "the files hold none of Flux's Kustomizations or HelmReleases; name a checkout that Flux reads";
        return Err(checkout.faults.into_iter().next().unwrap_or(none.to_owned()));
    }
    let unapplied = checkout.unapplied.first().map(|first| {
        let ordered = checkout.unapplied.iter().filter(|it| it.spec()["dependsOn"].get(0).is_some()).count();
        format!(
            "No cluster was seen to apply {} more, {ordered} of them with dependsOn, such as {}. To examine one, name its file with -f.",
            checkout.unapplied.len(),
            first.place
        )
    });
    Ok((checkout.clusters.into_iter().map(|it| of_cluster(it, namespaces)).collect(), Vec::from_iter(unapplied)))
}

fn of_cluster(cluster: Deployed, namespaces: &[String]) -> Survey {
    let Deployed { name, appliers, others, mut gaps, unread, requeues, elsewhere, certainty, is_flat, .. } = cluster;
    let mut survey = Survey { name, namespaces: namespaces.to_vec(), elsewhere, ..Survey::default() };
    let mut unsure = Vec::new();
    for (id, object) in appliers {
        let anywhere = Id::new(id.kind, Key::new("", &id.key.name));
        match Applier::parse(id.kind, &as_stored(&object)) {
            Ok(applier) => survey.add(applier),
            Err(why) => {
                gaps.push(Gap::named(format!("{}: {id} cannot be read: {why}", object.place), [anywhere]));
                continue;
            }
        }
        let looseness = match certainty {
            _ if object.is_unplaced => Some("nothing gives it a namespace"),
            Certainty::Guessed => Some("it is not known which files are applied together"),
            _ => None,
        };
        if is_unresolved(&id.key.to_string()) {
            unsure.push(Gap::named(format!("{}: {id} has a variable in its name", object.place), [id.clone()]));
        }
        let unplaced = object.is_unplaced.then(|| format!("{}: nothing gives {id} a namespace", object.place));
        unsure.extend(object.doubt.clone().or(unplaced).map(|why| Gap::named(why, [anywhere])));
        let edge_places = survey.dependencies(&id).into_iter().zip(object.edge_places).collect();
        survey.manifests.insert(id, Manifest { edge_places, doubt: object.doubt, looseness });
    }
    others.iter().filter(|it| it.kind() == "Consumer").for_each(|it| survey.add_consumer(&it.value));
    gaps.into_iter().for_each(|gap| survey.add_gap(gap));
    survey.gaps.extend(unsure.into_iter().map(|gap| (None, gap)));
    if !is_flat {
        survey.notes.extend(unread.iter().map(|(_, gap)| gap.why.clone()));
        survey.gaps.extend(unread.into_iter().map(|(id, gap)| (Some(id), gap)));
    } else if !unread.is_empty() {
        survey.notes.push("no Kustomization's path is in these files, so they are taken to be all there is".into());
    }
    // The patch that sets the flag is not matched to a controller, so only one value tells anything.
    if let Some((interval, place)) = requeues.first()
        && BTreeSet::from_iter(requeues.iter().map(|(interval, _)| interval)).len() == 1
    {
        survey.requeues = FluxTargetKind::ALL.map(|kind| (kind.into(), (*interval, format!("set at {place}")))).into();
    }
    survey.fleet.settle();
    survey
}

/// Without what the API server would drop, or Flux would turn into another type.
fn as_stored(object: &Object) -> Value {
    fn tidy(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(tidy),
            Value::Object(fields) => fields.retain(|field, value| {
                tidy(value);
                if value.is_string() && ["suspend", "wait", "optional"].contains(&field.as_str()) {
                    *value = (value == "true").into();
                }
                !value.is_null()
            }),
            _ => {}
        }
    }
    let mut value = object.value.clone();
    tidy(&mut value);
    if let Some(annotations) = value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.retain(|_, value| value.is_string());
    }
    value
}
