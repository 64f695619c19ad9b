mod sets;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};

use self::sets::{Maker, Report};
use super::{
    bad_input, daemon,
    files::{self, Files},
    options::{Format, Namespace},
    out::Out,
    terminal,
};
use crate::{
    bundler::{BuiltOnce, Given, StandIns, Workshop},
    model::{
        Bundle, BundleSet, Id, Key, Kind, OnConflict, Reason,
        catalog::Catalog,
        limits::{Limits, format_size},
    },
    source::{IncludedFiles, Snapshot, git},
    support::{metrics::METRICS, suggest},
};

#[derive(clap::Args)]
pub struct Args {
    /// A Bundle, a set's member, or bundleset/NAME for all its members [default: the only object that no other uses]
    name: Option<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    namespace: Namespace,
    /// Write the artifact here
    #[arg(long, value_name = "FILE.tar.gz")]
    out: Option<PathBuf>,
    /// Take the files of the include, Flux source, Bundle or BundleSet NAME from a directory; may be repeated
    #[arg(long = "source", value_name = "NAME=DIR", value_parser = super::options::parse_named_path)]
    sources: Vec<(String, PathBuf)>,
    /// Say which include gave each file, and which rule dropped each other one
    #[arg(long)]
    explain: bool,
    /// Print the Bundle with its status, or a set's members; an explanation then goes to standard error
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    limits: Limits,
}

enum Outcome {
    One(Box<BuiltOnce>),
    Members(Box<Report>),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // `-n` picks the Bundle here, and its includes may be in other namespaces.
    let manifests = args.files.load_own(args.namespace.get())?;
    let (catalog, given) = (files::catalog(&manifests), manifests.iter().map(|it| it.document.object.id()).collect());
    let (local, stand_ins) = open_directories(&catalog, given, &args.sources)?;
    let work_dir =
        tempfile::Builder::new().prefix("sheaf-build-").tempdir().context("cannot create a temporary directory")?;
    let mut workshop = Workshop::new(&local, work_dir.path(), args.limits, args.explain);
    let maker = Maker { workshop: &mut workshop, stand_ins: &stand_ins, catalog, made: BTreeMap::new() };
    let outcome = tokio::select! {
        outcome = build(maker, &args) => outcome?,
        never = show_progress() => match never {},
        () = daemon::stop_signal()? => bail!("interrupted"),
    };
    match outcome {
        Outcome::One(built) => finish(*built, &args, work_dir.path()),
        Outcome::Members(report) => report.print(args.output),
    }
}

async fn build(mut maker: Maker<'_>, args: &Args) -> anyhow::Result<Outcome> {
    let (name, namespace) = (args.name.as_deref(), args.namespace.given.as_deref());
    let mut chosen = choose(&maker.catalog, name, namespace);
    if chosen.is_err() && name.is_some_and(|name| !name.starts_with("bundleset/")) {
        maker.make_all().await;
        chosen = choose(&maker.catalog, name, namespace);
    }
    let Id { kind, key } = match chosen {
        Ok(id) => id,
        Err(error) => {
            if let Some(why) = maker.made.values().find_map(|made| made.as_ref().err()) {
                bail!("{why}");
            }
            maker.made.values().flatten().filter_map(|made| sets::skipped(&made.status)).for_each(terminal::note);
            return Err(error);
        }
    };
    if kind == Kind::BundleSet {
        if args.out.is_some() || args.explain {
            return Err(bad_input(format!("--out and --explain take one Bundle; name a member of BundleSet {key}")));
        }
        return Ok(Outcome::Members(maker.build_set(&key).await?.into()));
    }
    if sets::lacks_bundle(&maker.catalog, [key.clone()]) {
        maker.make_all().await;
        maker
            .made
            .values()
            .filter_map(|made| made.as_ref().err())
            .for_each(|why| terminal::note(format!("note: {why}")));
    }
    let placed = maker.stand_ins.placed_in(&maker.catalog);
    let built = maker.workshop.build(&placed, std::slice::from_ref(&key)).await.remove(&key);
    let mut built = built.context("the build did not run")?;
    built.bundle.spec = maker.catalog.bundle(&key).context("the Bundle is gone")?.spec.clone();
    Ok(Outcome::One(built.into()))
}

fn finish(built: BuiltOnce, args: &Args, work_dir: &Path) -> anyhow::Result<()> {
    let mut bundle = built.bundle;
    if let Some(artifact) = &mut bundle.status.artifact {
        artifact.url.clear();
        if let Some(out) = &args.out {
            let mut file = Out::stage(out)?;
            std::io::copy(&mut fs::File::open(work_dir.join("artifacts").join(&artifact.path))?, &mut file.staged)?;
            if file.is_standard_output() {
                return file.finish();
            }
            file.finish()?;
            artifact.url = url::Url::from_file_path(std::path::absolute(out)?).map(String::from).unwrap_or_default();
        }
        if bundle.spec.suspend || !bundle.spec.pin.is_empty() {
            terminal::note("note: suspend and pin mean nothing without a server; this is the newest revision");
        }
    }
    let explanation = (args.explain && !built.included.is_empty()).then(|| explain(&bundle, &built.included));
    match args.output {
        Some(format) => {
            explanation.inspect(|text| terminal::note(text));
            format.print(&bundle)?;
        }
        None => explanation.into_iter().chain(summary(&bundle)).try_for_each(terminal::print)?,
    }
    failure(&bundle).map_or(Ok(()), |why| bail!("{why}"))
}

fn failure(bundle: &Bundle) -> Option<String> {
    let ready = bundle.status.conditions.ready().filter(|ready| ready.reason != Reason::SUCCEEDED)?;
    Some(format!("Bundle {}: {}: {}", bundle.metadata.key(), ready.reason, ready.message))
}

/// A Bundle or a BundleSet. A bare name means the Bundle if there are both.
fn choose(catalog: &Catalog, name: Option<&str>, namespace: Option<&str>) -> anyhow::Result<Id> {
    let all: Vec<Id> =
        [Kind::Bundle, Kind::BundleSet].iter().flat_map(|it| catalog.list(*it, None)).map(|it| it.id()).collect();
    let of_sets = catalog.all::<BundleSet>().flat_map(|set| {
        let includes = set.spec.bundle.spec.includes.iter();
        includes.filter_map(|include| include.included_bundle(&set.metadata)).chain(set.source_bundle())
    });
    let used: BTreeSet<Key> =
        catalog.bundles().flat_map(|it| catalog.included_by(&it.metadata.key())).chain(of_sets).collect();
    let is_meant = |id: &&Id| match name {
        Some(name) => {
            let name = name.strip_prefix(&format!("{}/", id.kind.singular())).unwrap_or(name);
            id.key.name == name || id.key.to_string() == name
        }
        None => all.len() == 1 || id.kind == Kind::BundleSet || !used.contains(&id.key),
    };
    let mut meant: Vec<&Id> =
        all.iter().filter(|id| namespace.is_none_or(|given| given == id.key.namespace)).filter(is_meant).collect();
    if name.is_some() && meant.iter().any(|id| id.kind == Kind::Bundle) {
        meant.retain(|id| id.kind == Kind::Bundle);
    }
    let typed = |id: &Id| if id.kind == Kind::Bundle { id.key.to_string() } else { format!("bundleset/{}", id.key) };
    let listed = all.iter().take(20).map(typed).collect::<Vec<_>>().join(", ");
    match (&meant[..], name) {
        ([only], _) => Ok((*only).clone()),
        _ if all.is_empty() => Err(bad_input("the files hold no Bundle")),
        ([], Some(name)) => {
            let (kind, name) = match name.strip_prefix("bundleset/") {
                Some(name) => (Kind::BundleSet, name),
                None => (Kind::Bundle, name.strip_prefix("bundle/").unwrap_or(name)),
            };
            let hint = suggest::hint(name, all.iter().map(|id| &*id.key.name));
            Err(bad_input(format!("the files hold no {kind} {name:?}, only {listed}{hint}")))
        }
        _ => Err(bad_input(format!("name the Bundle to build: one of {listed}"))),
    }
}

/// The directories that `sources` names. `given` has the objects of the user's files.
pub fn open_directories(
    catalog: &Catalog,
    given: BTreeSet<Id>,
    sources: &[(String, PathBuf)],
) -> anyhow::Result<(Given, StandIns)> {
    let (mut found, mut named) = (Given::default(), Vec::new());
    for (name, directory) in sources {
        let files = Snapshot::directory(directory, git::ignored_files(directory))
            .map_err(|error| bad_input(format!("cannot read {}: {error}", directory.display())))?;
        named.push((name.clone(), found.local.add(files)));
    }
    let stand_ins = StandIns::new(named, given);
    if let Some(name) = stand_ins.unused(catalog) {
        return Err(bad_input(format!("--source {name}: no include has that name, or a source or a set of that name")));
    }
    Ok((found, stand_ins))
}

async fn show_progress() -> std::convert::Infallible {
    let spinner = terminal::progress("building");
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (fetched, runs) = (format_size(METRICS.fetched_bytes.get()), METRICS.runs_compressed.get());
        spinner.set_message(format!("building: {fetched} fetched, {runs} runs compressed"));
    }
}

fn summary(bundle: &Bundle) -> Option<String> {
    let artifact = bundle.status.artifact.as_ref()?;
    Some(format!(
        "revision: {}\ndigest:   {}\nsize:     {}\n\n{}",
        artifact.revision,
        artifact.digest,
        format_size(artifact.size),
        super::describe::includes(bundle)
    ))
}

fn explain(bundle: &Bundle, taken: &[Arc<IncludedFiles>]) -> String {
    // For each path: the content so far, and where it came from.
    let mut given = BTreeMap::new();
    let mut dropped = Vec::new();
    for (include, taken) in bundle.spec.includes.iter().zip(taken) {
        dropped.extend(
            taken.placed.dropped.iter().map(|drop| vec![drop.path.clone(), include.name.clone(), drop.rule.clone()]),
        );
        for file in taken.placed.files.iter() {
            let (name, content) = (&include.name, Some((file.blob.digest, file.executable)));
            let entry = match given.remove(&file.path) {
                None => (content, name.clone()),
                Some((earlier, from)) if earlier == content => (content, format!("{from}, and the same in {name}")),
                Some((_, from)) if include.on_conflict == OnConflict::Merge => {
                    (None, format!("{from}, merged with {name}"))
                }
                Some((_, from)) => {
                    dropped.push(vec![file.path.to_string(), from, format!("overwritten by {name}")]);
                    (content, name.clone())
                }
            };
            given.insert(file.path.clone(), entry);
        }
    }
    let files =
        terminal::table(&["FILE", "INCLUDE"], given.into_iter().map(|(path, (_, from))| vec![path.to_string(), from]));
    if dropped.is_empty() {
        return format!("{files}\n");
    }
    format!("{files}\n\n{}\n", terminal::table(&["DROPPED", "INCLUDE", "RULE"], dropped))
}
