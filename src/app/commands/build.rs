use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};

use super::{
    bad_input, daemon,
    files::{self, Files},
    options::{Format, Namespace},
    out::Out,
    terminal,
};
use crate::{
    bundler::{Given, build_once},
    model::{
        Bundle, Id, Include, Key, Kind, OnConflict, Reason,
        catalog::Catalog,
        limits::{Limits, format_size},
    },
    source::{IncludedFiles, Snapshot, git},
    support::{metrics::METRICS, suggest},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Bundle to build [default: the only one that no other includes]
    name: Option<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    namespace: Namespace,
    /// Write the artifact here
    #[arg(long, value_name = "FILE.tar.gz")]
    out: Option<PathBuf>,
    /// Take the files of the include, Flux source or Bundle NAME from a directory; may be repeated
    #[arg(long = "source", value_name = "NAME=DIR", value_parser = super::options::parse_named_path)]
    sources: Vec<(String, PathBuf)>,
    /// Say which include gave each file, and which rule dropped each other one
    #[arg(long)]
    explain: bool,
    /// Print the Bundle with its status; an explanation then goes to standard error
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // `-n` picks the Bundle here, and its includes may be in other namespaces.
    let mut catalog = files::catalog(&args.files.load_own(args.namespace.get())?);
    let key = choose(&catalog, args.name.as_deref(), args.namespace.given.as_deref())?;
    let spec = catalog.bundle(&key).context("the Bundle is gone")?.spec.clone();
    let given: Vec<Id> = catalog.list(Kind::Bundle, None).map(|bundle| bundle.id()).collect();
    let local = use_directories(&mut catalog, &given, &args.sources)?;
    let work_dir =
        tempfile::Builder::new().prefix("sheaf-build-").tempdir().context("cannot create a temporary directory")?;
    let built = tokio::select! {
        built = build_once(&catalog, &key, &local, work_dir.path(), args.limits, args.explain) => built.context("the build did not run")?,
        never = show_progress(&key) => match never {},
        () = daemon::stop_signal()? => bail!("interrupted"),
    };

    let mut bundle = Bundle { spec, ..built.bundle };
    if let Some(artifact) = &mut bundle.status.artifact {
        artifact.url.clear();
        if let Some(out) = &args.out {
            let mut file = Out::stage(out)?;
            std::io::copy(
                &mut fs::File::open(work_dir.path().join("artifacts").join(&artifact.path))?,
                &mut file.staged,
            )?;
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
    match bundle.status.conditions.ready().filter(|ready| ready.reason != Reason::SUCCEEDED) {
        Some(ready) => bail!("Bundle {key}: {}: {}", ready.reason, ready.message),
        None => Ok(()),
    }
}

fn choose(catalog: &Catalog, name: Option<&str>, namespace: Option<&str>) -> anyhow::Result<Key> {
    let all: Vec<Key> = catalog.bundles().map(|bundle| bundle.metadata.key()).collect();
    let included: Vec<Key> = all.iter().flat_map(|key| catalog.included_by(key)).collect();
    let name = name.map(|name| name.strip_prefix("bundle/").unwrap_or(name));
    let is_meant = |key: &&Key| match name {
        Some(name) => key.name == name || key.to_string() == name,
        None => all.len() == 1 || !included.contains(key),
    };
    let meant: Vec<&Key> =
        all.iter().filter(|key| namespace.is_none_or(|given| given == key.namespace)).filter(is_meant).collect();
    let listed = all.iter().take(20).map(Key::to_string).collect::<Vec<_>>().join(", ");
    match (&meant[..], name) {
        ([only], _) => Ok((*only).clone()),
        _ if all.is_empty() => Err(bad_input("the files hold no Bundle")),
        ([], Some(name)) => {
            let hint = suggest::hint(name, all.iter().map(|key| &*key.name));
            Err(bad_input(format!("the files hold no Bundle {name:?}, only {listed}{hint}")))
        }
        _ => Err(bad_input(format!("name the Bundle to build: one of {listed}"))),
    }
}

/// Points each include that `sources` names at its directory. The name of an include counts only in
/// the Bundles among `given`, and that of a source only in their namespaces.
pub fn use_directories(catalog: &mut Catalog, given: &[Id], sources: &[(String, PathBuf)]) -> anyhow::Result<Given> {
    let mut found = Given::default();
    for (name, directory) in sources {
        let files = Snapshot::directory(directory, git::ignored_files(directory))
            .map_err(|error| bad_input(format!("cannot read {}: {error}", directory.display())))?;
        let files = found.local.add(files);
        let is_meant = |include: &Include, bundle: &Id| {
            let source_name =
                include.flux.as_ref().map(|flux| &flux.name).or(include.bundle.as_ref().map(|bundle| &bundle.name));
            (include.name == *name && given.contains(bundle))
                || (source_name == Some(name) && given.iter().any(|id| id.key.namespace == bundle.key.namespace))
        };
        let mut is_used = false;
        for mut bundle in catalog.clone().bundles().map(|bundle| Bundle::clone(bundle)) {
            let id = Id::new(Kind::Bundle, bundle.metadata.key());
            for include in bundle.spec.includes.iter_mut().filter(|include| is_meant(include, &id)) {
                include.local = Some(files);
                is_used = true;
            }
            catalog.put(bundle);
        }
        if !is_used {
            return Err(bad_input(format!("--source {name}: no include has that name, or a source of that name")));
        }
    }
    Ok(found)
}

async fn show_progress(key: &Key) -> std::convert::Infallible {
    let spinner = terminal::progress(format!("building {key}"));
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (fetched, runs) = (format_size(METRICS.fetched_bytes.get()), METRICS.runs_compressed.get());
        spinner.set_message(format!("building {key}: {fetched} fetched, {runs} runs compressed"));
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
