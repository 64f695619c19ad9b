use crate::{
    agent,
    api::access::Tokens,
    content::compose,
    model::{Timestamp, manifest},
    support::{fuzz::parts, yaml::Node},
    tools::{checkout::Tree, doctor, import},
};

/// Reads the first part as manifests, tokens, Flux's objects and a kustomization, and merges the second into it.
pub fn yaml(input: &[u8]) {
    let mut parts = parts(input);
    let (first, second) = (parts.next().unwrap_or_default(), parts.next().unwrap_or(b"{}"));
    let Ok(nodes) = manifest::nodes(first) else { return };
    let objects: Vec<_> = nodes.iter().map(Node::to_json).collect();
    let inputs: Vec<_> = objects
        .iter()
        .map(|object| import::Input { object: object.clone(), place: String::new(), file: None })
        .collect();
    for is_ordered in [false, true] {
        let _ = import::import(&inputs, &import::Options { default_namespace: Some("default"), is_ordered, keep: &[] });
    }
    examine(first, second);
    let _ = Tokens::parse(first);
    agent::fuzz::kustomization(first);
    compose::fuzz::merge(first, second);
    for node in nodes {
        manifest::is_foreign(&node);
        let Ok(document) = manifest::document(node, "default") else { continue };
        // What was accepted is stored and sent as JSON, and must be accepted again.
        let json = serde_json::to_vec(&document.object).unwrap();
        let again = manifest::parse(&json, "other").unwrap();
        assert_eq!(again[0].object, document.object);
    }
}

/// As a checkout of one file and its kustomization.
fn examine(manifests: &[u8], kustomization: &[u8]) {
    let (manifests, kustomization) = (manifests.to_vec(), kustomization.to_vec());
    let read = move |file: &str| Ok(if file == "a.yaml" { manifests.clone() } else { kustomization.clone() });
    let mut tree = Tree::new(["a.yaml", "kustomization.yaml"].map(String::from).into(), read);
    (tree.roots, tree.named) = (vec![String::new()], vec![String::new()]);
    let Ok((surveys, notes)) = doctor::files::survey(&tree, &[]) else { return };
    let reports = Vec::from_iter(surveys.iter().map(|survey| doctor::examine(survey, Timestamp::UNIX_EPOCH)));
    doctor::text::lines(&reports, &notes);
}
