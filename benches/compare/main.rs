//! Times Sheaf beside a shell baseline, Flux and nginx, all on loopback. Run it with `benches/run`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod archives;
mod baseline;
mod builds;
mod delivery;
mod downloads;
mod fan_out;
mod fleet;
mod flux;
mod idle;
mod large_file;
mod ordering;
mod overlays;
mod pushes;
mod report;
mod repositories;
mod selecting;
mod sheaf;
mod subscribers;
mod text;
mod usage;

use std::{
    panic::catch_unwind,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The longest wait for one step, which only a contender that is stuck reaches.
const DEADLINE: Duration = Duration::from_secs(900);

#[derive(Default)]
struct Options {
    /// A real repository to build instead of a generated one.
    repository: Option<PathBuf>,
    /// The directory of Flux's controllers.
    flux: Option<PathBuf>,
    is_quick: bool,
}

impl Options {
    fn size(&self, full: usize, quick: usize) -> usize {
        if self.is_quick { quick } else { full }
    }

    fn rounds(&self, full: usize) -> usize {
        self.size(full, 1)
    }
}

type Row = (&'static str, fn(&Options));

const ROWS: [Row; 30] = [
    ("builds", builds::at_normal_size),
    ("builds-10x", builds::at_ten_times_the_size),
    ("delivery", delivery::at_normal_size),
    ("delivery-10x", delivery::at_ten_times_the_size),
    ("filter", selecting::a_little_of_a_large_repository),
    ("globs", selecting::with_many_globs),
    ("pushes", pushes::a_thousand),
    ("disk", pushes::to_a_large_bundle),
    ("chain", ordering::a_chain),
    ("fan-in", ordering::a_fan_in),
    ("waiting", ordering::while_waiting),
    ("monorepo", fan_out::one_of_many_on_a_monorepo),
    ("base", fan_out::a_base_of_many),
    ("overlays", overlays::a_base_of_some),
    ("idle", idle::while_polling),
    ("idle-10x", idle::at_ten_times_the_size),
    ("subscribers", subscribers::one_event_to_many),
    ("downloads", downloads::beside_nginx),
    ("large-file", large_file::from_git_to_a_directory),
    ("flux-builds", flux::builds::first_and_after_a_change),
    ("flux-monorepo", flux::fan_out::one_of_many_on_a_monorepo),
    ("flux-base", flux::fan_out::a_base_of_many),
    ("flux-overlays", flux::fan_out::a_base_of_some_overlays),
    ("flux-chain", flux::chain::from_push_to_last_applied),
    ("flux-consumers", flux::consumers::on_one_bundle),
    ("flux-idle", flux::idle::memory),
    ("flux-wake", flux::waking::a_chain_of_kustomizations),
    ("flux-wake-helm", flux::waking::a_chain_of_releases),
    ("flux-wake-late", flux::waking::after_a_late_arrival),
    ("flux-wake-idle", flux::waking::at_rest),
];

fn parse(mut args: impl Iterator<Item = String>) -> Result<(Options, Vec<Row>), String> {
    let (mut options, mut chosen) = (Options::default(), Vec::new());
    while let Some(arg) = args.next() {
        let mut path = || args.next().and_then(|path| std::fs::canonicalize(path).ok());
        match &*arg {
            "--bench" => {}
            "--quick" => options.is_quick = true,
            "--repository" => options.repository = Some(path().ok_or("--repository needs a path that exists")?),
            "--flux" => options.flux = Some(path().ok_or("--flux needs a directory that exists")?),
            _ => chosen.push(ROWS.into_iter().find(|(name, _)| *name == arg).ok_or(format!("{arg:?} is not a row"))?),
        }
    }
    let mut programs = options.flux.iter().flat_map(|directory| flux::CONTROLLERS.map(|name| directory.join(name)));
    if let Some(missing) = programs.find(|program| !program.is_file()) {
        return Err(format!("{} is missing", missing.display()));
    }
    Ok((options, if chosen.is_empty() { ROWS.to_vec() } else { chosen }))
}

/// Fails if a row breaks. A missed target is a result, and no failure.
fn main() -> ExitCode {
    let (options, rows) = match parse(std::env::args().skip(1)) {
        Ok(parsed) => parsed,
        Err(error) => {
            eprintln!("{error}\nusage: benches/run [--repository PATH] [--flux DIR] [--quick] [ROW...]");
            eprintln!("rows: {}", ROWS.map(|(name, _)| name).join(" "));
            return ExitCode::from(2);
        }
    };
    // The usual 1,024 descriptors are too few for the subscribers.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    println!("Each figure is a median, with its range and the number of rounds.");
    if options.is_quick {
        println!("--quick only shows that each row works: the targets are meant for the full sizes.");
    }
    let mut code = ExitCode::SUCCESS;
    for (name, row) in rows {
        print!("\n{name}: ");
        if name.starts_with("flux-") && options.flux.is_none() {
            println!("not run. To compare with Flux, name a directory of its controllers with --flux.");
            continue;
        }
        let started = Instant::now();
        if catch_unwind(|| row(&options)).is_ok() {
            println!("  (this row took {} s)", started.elapsed().as_secs());
        } else {
            println!("  this row FAILED");
            code = ExitCode::FAILURE;
        }
    }
    code
}
