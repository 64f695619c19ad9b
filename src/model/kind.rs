//! The one table of the kinds of object: their names, and what each can do.
//!
//! Routes, access rules, commands, the store and the bridge ask this table, and list no kinds of their own.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that only some kinds have. Every kind can be read and listed, and has events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ability {
    /// Users apply and delete it. The other kinds are summaries of Flux's objects.
    Manifest,
    /// Sheaf defines it in Kubernetes, and reads all of its objects there. Of Kubernetes' own kinds,
    /// it reads only the objects that a spec names.
    CustomResource,
    /// It has a status with a Ready condition, which can be waited for.
    Status,
    /// It can be asked to do its work now.
    Reconcile,
    /// It has `spec.suspend`.
    Suspend,
    /// It has `spec.pin` and a history, and so can be rolled back.
    Pin,
    /// It has revisions with files.
    Revisions,
    /// Agents claim it and write its status.
    Claim,
    /// Its deletion may wait for a clean-up.
    CleanUp,
    /// It can wait for `sheaf approve`.
    Approve,
    /// It is a node of the graph, which `tree` and `why` show.
    Graph,
    /// Its values are confidential: they are stored sealed or not at all, and no message quotes them.
    Confidential,
}

struct Description {
    singular: &'static str,
    plural: &'static str,
    /// What commands accept besides those two.
    short_names: &'static [&'static str],
    api_version: &'static str,
    abilities: &'static [Ability],
}

/// Makes [`Kind`], and hands the list of kinds to the macro that makes `Object`.
macro_rules! kinds {
    ($($kind:ident { $($field:ident: $value:expr,)* })*) => {
        /// The kinds of object that Sheaf stores.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $(
                #[doc = concat!("See [`", stringify!($kind), "`](super::", stringify!($kind), ").")]
                $kind,
            )*
        }

        impl Kind {
            pub(crate) const ALL: [Self; [$(Self::$kind),*].len()] = [$(Self::$kind),*];

            fn description(self) -> &'static Description {
                use Ability::*;
                match self {
                    $(Self::$kind => &Description { $($field: $value,)* },)*
                }
            }
        }

        /// Calls a macro with the name of each kind, which is also the name of its type.
        macro_rules! with_each_kind {
            ($receiver:ident) => {
                $receiver!($($kind),*);
            };
        }
        pub(super) use with_each_kind;
    };
}

kinds! {
    Bundle {
        singular: "bundle",
        plural: "bundles",
        short_names: &[],
        api_version: "sheaf.dev/v1",
        abilities: &[Manifest, CustomResource, Status, Reconcile, Suspend, Pin, Revisions, Graph],
    }
    Consumer {
        singular: "consumer",
        plural: "consumers",
        short_names: &[],
        api_version: "sheaf.dev/v1",
        abilities: &[Manifest, CustomResource, Status, Reconcile, Suspend, Pin, Approve, Claim, CleanUp, Graph],
    }
    BundleSet {
        singular: "bundleset",
        plural: "bundlesets",
        short_names: &[],
        api_version: "sheaf.dev/v1",
        abilities: &[Manifest, CustomResource, Status, Reconcile, Suspend, CleanUp, Approve, Graph],
    }
    ConfigMap {
        singular: "configmap",
        plural: "configmaps",
        short_names: &["cm"],
        api_version: "v1",
        abilities: &[Manifest],
    }
    Secret {
        singular: "secret",
        plural: "secrets",
        short_names: &[],
        api_version: "v1",
        abilities: &[Manifest, Confidential],
    }
    Kustomization {
        singular: "kustomization",
        plural: "kustomizations",
        short_names: &["ks"],
        api_version: "kustomize.toolkit.fluxcd.io/v1",
        abilities: &[Status, Graph],
    }
    HelmRelease {
        singular: "helmrelease",
        plural: "helmreleases",
        short_names: &["hr"],
        api_version: "helm.toolkit.fluxcd.io/v2",
        abilities: &[Status, Graph],
    }
}

impl Kind {
    pub(crate) fn has(self, ability: Ability) -> bool {
        self.description().abilities.contains(&ability)
    }

    /// The kinds that have `ability`, in the order of the table.
    pub(crate) fn with(ability: Ability) -> Vec<Self> {
        Self::ALL.into_iter().filter(|kind| kind.has(ability)).collect()
    }

    /// Whether it is Kustomization or HelmRelease.
    pub(crate) fn is_of_flux(self) -> bool {
        super::FluxTargetKind::of(self).is_some()
    }

    /// The name in commands and event types.
    pub(crate) fn singular(self) -> &'static str {
        self.description().singular
    }

    /// The name in routes.
    pub(crate) fn plural(self) -> &'static str {
        self.description().plural
    }

    pub(crate) fn api_version(self) -> &'static str {
        self.description().api_version
    }

    /// The API group in Kubernetes, which is empty for its core kinds.
    pub(crate) fn group(self) -> &'static str {
        super::group_of(self.api_version())
    }

    /// The kind that a word of a command line stands for, in any case.
    pub(crate) fn from_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| {
            let Description { singular, plural, short_names, .. } = kind.description();
            [singular, plural].into_iter().chain(*short_names).any(|name| name.eq_ignore_ascii_case(word))
        })
    }

    /// The kind in an event's type, such as `dev.sheaf.bundle.revised`.
    pub(crate) fn from_event_type(event_type: &str) -> Option<Self> {
        let singular = event_type.split('.').nth(2)?;
        Self::ALL.into_iter().find(|kind| kind.singular() == singular)
    }

    pub(crate) fn event_type(self, verb: &str) -> String {
        format!("dev.sheaf.{}.{verb}", self.singular())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_leads_back_to_its_kind() {
        for kind in Kind::ALL {
            let names = [kind.singular(), kind.plural(), &kind.to_string()].map(str::to_owned);
            for name in names.iter().map(String::as_str).chain(kind.description().short_names.iter().copied()) {
                assert_eq!(Kind::from_word(name), Some(kind), "{name}");
            }
            assert_eq!(Kind::from_event_type(&kind.event_type("created")), Some(kind));
        }
    }

    /// A row of the table must not promise a field that the kind's type lacks, nor leave one out.
    #[test]
    fn abilities_agree_with_the_schemas() {
        for kind in Kind::ALL {
            let settings = schemars::generate::SchemaSettings::default().with(|it| it.inline_subschemas = true);
            let schema = kind.schema(&mut settings.into_generator());
            for (ability, field) in [
                (Ability::Status, "/properties/status/properties/conditions"),
                (Ability::Suspend, "/properties/spec/properties/suspend"),
                (Ability::Pin, "/properties/spec/properties/pin"),
                (Ability::Claim, "/properties/spec/properties/agent"),
            ] {
                let has_field = schema.pointer(field).is_some();
                // A summary shows that Flux's object is suspended, and Sheaf cannot suspend that.
                assert!(kind.has(ability) == has_field || (has_field && kind.is_of_flux()), "{kind}: {ability:?}");
            }
            assert_eq!(kind.has(Ability::CustomResource), kind.group() == "sheaf.dev", "{kind}");
        }
    }
}
