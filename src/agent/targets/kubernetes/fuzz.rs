//! This target's parsers, for [`crate::app::fuzz`].

use serde_json::json;

use super::substitute::Values;
use crate::{
    content::compose::{Blob, File},
    render::kustomization,
};

pub fn substitute(text: &str, value: &str) {
    let (all, secret_keys) =
        (["a", "secret"].map(|name| (name.to_owned(), value.to_owned())).into(), ["secret".into()]);
    let mut values = Values::new(&all, &secret_keys);
    if let Ok(object) = values.substitute(&json!({"data": text})) {
        assert_eq!(object.as_object().unwrap().len(), 1, "a value reached past its own field");
    }
    // With a line break, a scalar stays text.
    let escaped = values.substitute(&json!({"data": text.replace('$', "$$") + "\n"}));
    assert!(escaped.ok().is_none_or(|object| object["data"] == format!("{text}\n")));
}

pub fn kustomization(bytes: &[u8]) {
    let files =
        [("a.yaml", bytes), ("base/kustomization.yaml", b"resources: [../a.yaml]"), ("kustomization.yaml", bytes)]
            .map(|(path, bytes)| File { path: path.into(), executable: false, blob: Blob::inline(bytes.to_vec()) });
    let target = serde_json::from_value(json!({"targetNamespace": "shop"})).unwrap();
    if let Ok(planned) = kustomization::plan(&files, "", &target) {
        assert!(planned.files.iter().all(|file| files.iter().any(|given| given.path == file.path)));
    }
}
