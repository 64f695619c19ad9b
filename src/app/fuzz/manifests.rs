use crate::{
    agent,
    api::access::Tokens,
    content::compose,
    model::manifest,
    support::{fuzz::parts, yaml::Node},
    tools::import,
};

/// Reads the first part as manifests, tokens, Flux's objects and a kustomization, and merges the second into it.
pub fn yaml(input: &[u8]) {
    let mut parts = parts(input);
    let (first, second) = (parts.next().unwrap_or_default(), parts.next().unwrap_or(b"{}"));
    let Ok(nodes) = manifest::nodes(first) else { return };
    let objects: Vec<_> = nodes.iter().map(Node::to_json).collect();
    let inputs: Vec<_> =
        objects.iter().map(|object| import::Input { object: object.clone(), place: String::new() }).collect();
    import::import(&inputs, "default");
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
