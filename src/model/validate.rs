//! The rules that the types alone do not carry.

use std::collections::BTreeSet;

use super::{
    BundleSpec, ConsumerSpec, DependencyKind, Duration, Include, IncludeSource, Object, TargetKind, path,
    window::MAX_WINDOWS,
};

/// Completes a sentence about `git.url`.
pub const LOCAL_REFUSED: &str = "is a local path, which this server reads only when started with --allow-local";
/// The agent keeps the revisions of directory targets here, under its `--target-root`.
pub const RESERVED_DIRECTORY: &str = ".sheaf";

/// What [`name`] and [`namespace`] accept, for schemas.
pub const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const NAMESPACE_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The longest `includes`, `dependsOn` and `url`. Kubernetes runs a schema's rules only on what is bounded.
pub const MAX_ITEMS: usize = 1024;
pub const MAX_URL: usize = 1024;
/// The longest `kustomize`, `directories` and `exclude`.
pub const MAX_DIRECTORIES: usize = 256;

/// A field that breaks a rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Violation {
    /// Such as `spec.includes[0].name`.
    pub field: String,
    pub message: String,
}

pub type Checked = Result<(), Violation>;

pub(super) fn check<T>(field: impl Into<String>, result: Result<T, String>) -> Checked {
    result.map(drop).map_err(|message| Violation { field: field.into(), message })
}

pub(super) fn require(field: impl Into<String>, holds: bool, message: &str) -> Checked {
    check(field, if holds { Ok(()) } else { Err(message.to_owned()) })
}

pub(super) fn within(parent: &str, result: Checked) -> Checked {
    result.map_err(|violation| {
        let field = format!("{parent}.{}", violation.field).trim_end_matches('.').to_owned();
        Violation { field, ..violation }
    })
}

/// All rules for an object that is being written. A stored one is held only to those of its spec.
pub fn object(object: &Object) -> Checked {
    check("metadata.name", name(&object.metadata().name))?;
    check("metadata.namespace", namespace(&object.metadata().namespace))?;
    object.validate()
}

/// What the CRD asks beyond a spec that can be built, so that a manifest is good everywhere or nowhere.
pub(super) fn bundle_spelling(spec: &BundleSpec) -> Checked {
    require("spec.includes", spec.includes.len() <= MAX_ITEMS, "has more than 1,024 entries; split the Bundle")?;
    for (index, include) in spec.includes.iter().enumerate() {
        let field = |name: &str| format!("spec.includes[{index}].{name}");
        let url_fits = include.git.as_ref().is_none_or(|git| git.url.chars().count() <= MAX_URL);
        require(field("git.url"), url_fits, "is longer than 1,024 characters; shorten it")?;
        check(field("fromPath"), path::check_spelling(&include.from_path))?;
        check(field("toPath"), path::check_spelling(&include.to_path))?;
        for (index, pattern) in include.select.iter().enumerate() {
            check(field(&format!("select[{index}]")), pattern_spelling(pattern))?;
        }
        for (index, directory) in include.kustomize.iter().enumerate() {
            check(field(&format!("kustomize[{index}]")), path::check_spelling(directory))?;
        }
        let mut patterns = include.ignore.split('\n').filter(|line| !line.starts_with('#'));
        check(field("ignore"), patterns.try_for_each(pattern_spelling))?;
    }
    Ok(())
}

pub(super) fn pattern_spelling(pattern: &str) -> Result<(), String> {
    let body = pattern.strip_prefix('!').unwrap_or(pattern).trim_end_matches([' ', '\r']);
    if body.split('/').any(|step| step == "..") {
        return Err(format!("{pattern:?} has \"..\", which matches no file; write the path without it"));
    }
    Ok(())
}

pub(super) fn consumer_spelling(spec: &ConsumerSpec) -> Checked {
    require("spec.dependsOn", spec.depends_on.len() <= MAX_ITEMS, "has more than 1,024 entries; group them")?;
    check("spec.path", path::check_spelling(&spec.path))?;
    match spec.target.kind() {
        Some(TargetKind::Directory(target)) => check("spec.target.directory.path", path::check_spelling(&target.path)),
        _ => Ok(()),
    }
}

fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub fn name(text: &str) -> Result<(), String> {
    if text.len() <= 253 && text.split('.').all(is_dns_label) {
        return Ok(());
    }
    Err(format!(
        "{text:?} is not a valid name; use up to 253 lower-case letters, digits, \"-\" and \".\", with a letter or digit at each end"
    ))
}

pub fn namespace(text: &str) -> Result<(), String> {
    if text.len() <= 63 && is_dns_label(text) {
        return Ok(());
    }
    Err(format!(
        "{text:?} is not a valid namespace; use up to 63 lower-case letters, digits and \"-\", with a letter or digit at each end"
    ))
}

fn reference(target: &str, target_namespace: Option<&String>) -> Checked {
    check("name", name(target))?;
    target_namespace.map_or(Ok(()), |text| check("namespace", namespace(text)))
}

pub(super) fn positive(field: &str, duration: Option<Duration>) -> Checked {
    let holds = duration.is_none_or(|duration| duration.get().as_millis() > 0);
    require(field, holds, "must be at least 1ms")
}

fn share_with(entries: &[String]) -> Checked {
    let mut named = entries.iter().enumerate().filter(|(_, entry)| *entry != "*");
    named.try_for_each(|(index, entry)| check(format!("spec.shareWith[{index}]"), namespace(entry)))
}

pub fn bundle_spec(spec: &BundleSpec) -> Checked {
    positive("spec.interval", Some(spec.interval))?;
    share_with(&spec.share_with)?;
    require("spec.includes", !spec.includes.is_empty(), "needs at least one include")?;
    let mut names = BTreeSet::new();
    for (index, entry) in spec.includes.iter().enumerate() {
        let field = format!("spec.includes[{index}]");
        within(&field, include(entry))?;
        let repeated = format!("an earlier include is named {:?} too; rename one", entry.name);
        require(format!("{field}.name"), names.insert(entry.name.as_str()), &repeated)?;
    }
    match &spec.origin {
        Some(origin) if !names.contains(origin.as_str()) => {
            let hint = crate::support::suggest::hint(origin, names);
            require("spec.origin", false, &format!("no include is named {origin:?}{hint}"))
        }
        _ => Ok(()),
    }
}

fn include(include: &Include) -> Checked {
    let allowed = |c: u8| c.is_ascii_alphanumeric() || b"-_.".contains(&c);
    let is_name = (1..=253).contains(&include.name.len()) && include.name.bytes().all(allowed);
    require("name", is_name, "must be 1 to 253 letters, digits, \"-\", \"_\" and \".\"")?;
    source(include, "needs exactly one of git, bundle and flux")?;
    check("fromPath", path::clean(&include.from_path))?;
    check("toPath", path::clean(&include.to_path))?;
    require("kustomize", include.kustomize.len() <= MAX_DIRECTORIES, "has more than 256 entries; split the include")?;
    for (index, directory) in include.kustomize.iter().enumerate() {
        check(format!("kustomize[{index}]"), path::clean(directory))?;
    }
    let is_free = include.select.is_empty() || !include.narrows_source();
    require("select", is_free, "cannot go with kustomize, which selects the files; remove it, or use ignore")?;
    let mut patterns = include.select.iter().enumerate();
    patterns.try_for_each(|(index, pattern)| one_pattern(&format!("select[{index}]"), pattern))
}

pub(super) fn source(include: &Include, unless_one: &str) -> Checked {
    match include.source() {
        Some(IncludeSource::Git(git)) => within("git", super::git::validate(git)),
        Some(IncludeSource::Flux(flux)) => check("flux.name", name(&flux.name)),
        Some(IncludeSource::Bundle(bundle)) => within("bundle", reference(&bundle.name, bundle.namespace.as_ref())),
        Some(IncludeSource::Local(_)) => Ok(()),
        None => require("", false, unless_one),
    }
}

pub(super) fn one_pattern(field: &str, pattern: &str) -> Checked {
    let is_pattern = !pattern.trim().is_empty() && !pattern.starts_with('#') && !pattern.contains('\n');
    require(field, is_pattern, "must be one gitignore pattern, such as \"*.yaml\"")
}

pub fn consumer_spec(spec: &ConsumerSpec) -> Checked {
    if spec.has_bundle() {
        within("spec.bundleRef", reference(&spec.bundle_ref.name, spec.bundle_ref.namespace.as_ref()))?;
    } else {
        let can_do_without = matches!(spec.target.kind(), Some(TargetKind::Flux(_)));
        require("spec.bundleRef", can_do_without, "is required; name the Bundle to apply, as in {name: shop}")?;
    }
    check("spec.path", path::clean(&spec.path))?;
    check("spec.agent", name(&spec.agent))?;
    positive("spec.interval", Some(spec.interval))?;
    positive("spec.timeout", Some(spec.timeout))?;
    positive("spec.retryInterval", Some(spec.retry_interval))?;
    positive("spec.progressDeadline", spec.progress_deadline)?;
    require("spec.retries", spec.retries >= -1, "must be 0 or more, or -1 to retry for ever")?;
    share_with(&spec.share_with)?;
    for (index, edge) in spec.depends_on.iter().enumerate() {
        let checked = reference(&edge.name, edge.namespace.as_ref()).and(positive("requeueAfter", edge.requeue_after));
        within(&format!("spec.dependsOn[{index}]"), checked)?;
    }
    promotion(spec)?;
    for (index, source) in spec.values_from.iter().enumerate() {
        check(format!("spec.valuesFrom[{index}].name"), name(&source.name))?;
    }
    super::target::validate(spec)
}

fn promotion(spec: &ConsumerSpec) -> Checked {
    positive("spec.dwell", spec.dwell)?;
    require("spec.windows", spec.windows.len() <= MAX_WINDOWS, "has more than 32 entries; join them")?;
    for (index, window) in spec.windows.iter().enumerate() {
        within(&format!("spec.windows[{index}]"), window.validate())?;
    }
    for (index, edge) in spec.depends_on.iter().enumerate().filter(|(_, edge)| edge.soak.is_some()) {
        let field = format!("spec.dependsOn[{index}].soak");
        positive(&field, edge.soak)?;
        require(&field, !edge.once, "cannot go with once, which waits only the first time; remove one of them")?;
        let is_consumer = edge.kind.is_none_or(|kind| kind == DependencyKind::Consumer);
        require(&field, is_consumer, "needs a Consumer's history; give the Flux object a Consumer, and name that")?;
    }
    Ok(())
}

/// The clean form of a directory target's path.
pub fn directory_path(text: &str) -> Result<String, String> {
    let cleaned = path::clean(text)?;
    match cleaned.split('/').next() {
        None | Some("") => Err("must name a place below the agent's --target-root, such as \"shop\"".into()),
        Some(RESERVED_DIRECTORY) => Err(format!("{RESERVED_DIRECTORY} is the agent's own; choose another path")),
        Some(_) => Ok(cleaned),
    }
}
