//! Where an object is in the API, and which names may become part of a path.

use kube::core::{ApiResource, GroupVersion, GroupVersionKind};

use super::Error;
use crate::model::{FluxKind, Key, Kind};

/// One object. An empty namespace is the cluster's scope.
#[derive(Clone, Debug)]
pub struct Address {
    pub resource: ApiResource,
    pub key: Key,
}

impl Address {
    pub fn new(resource: impl Into<ApiResource>, key: Key) -> Self {
        Self { resource: resource.into(), key }
    }
}

/// A kind that Kubernetes itself defines.
pub fn built_in<K: kube::Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

impl From<Kind> for ApiResource {
    fn from(kind: Kind) -> Self {
        let version = kind.api_version().rsplit('/').next().unwrap_or_default();
        Self::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group(), version, &kind.to_string()), kind.plural())
    }
}

impl From<FluxKind> for ApiResource {
    fn from(kind: FluxKind) -> Self {
        let (kind, plural) = kind.names();
        Self::from_gvk_with_plural(&GroupVersionKind::gvk("source.toolkit.fluxcd.io", "v1", kind), plural)
    }
}

/// Refuses a name that would not stay one segment of a path. Escaping is no help, since the API server
/// splits the path after it has decoded it. kube checks an object's name, but not its namespace.
pub(super) fn check_segment(field: &'static str, name: &str) -> Result<(), Error> {
    let is_unusable = matches!(name, "" | "." | "..") || name.contains(['/', '%']);
    if is_unusable { Err(Error::BadName { field, name: name.into() }) } else { Ok(()) }
}

/// `None` if no cluster could serve it. kube puts an `apiVersion` into the path as it is.
pub(super) fn group_version(api_version: &str) -> Option<GroupVersion> {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
    };
    api_version.splitn(2, '/').all(is_plain).then(|| api_version.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_manifest_names_cannot_lead_to_another_path() {
        for name in ["", ".", "..", "a/b", "a%2Fb", "../secrets"] {
            assert!(check_segment("name", name).is_err(), "{name}");
        }
        for name in ["web", "system:controller:job", "a.b", "..a", "a?b c"] {
            assert!(check_segment("name", name).is_ok(), "{name}");
        }
        for api_version in ["", "/v1", "apps/", "../v1", "apps/..", "v1/namespaces/a", "apps/v1?a", "a b/v1", "v1#"] {
            assert!(group_version(api_version).is_none(), "{api_version}");
        }
        for api_version in ["v1", "apps/v1", "cert-manager.io/v1alpha2"] {
            assert_eq!(group_version(api_version).unwrap().api_version(), api_version);
        }
    }
}
