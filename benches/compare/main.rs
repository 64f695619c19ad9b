//! Times Sheaf beside the baseline, from one Git server on loopback. Run it with `benches/run`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod baseline;
mod builds;
mod fan_out;
mod report;
mod repositories;

use std::path::{Path, PathBuf};

/// Takes the real repository to use instead of a generated one, if one was named.
type Row = fn(Option<&Path>);

const ROWS: [(&str, Row); 4] = [
    ("builds", builds::at_normal_size),
    ("builds-10x", |_| builds::at_ten_times_the_size()),
    ("monorepo", |_| fan_out::one_of_many_on_a_monorepo()),
    ("base", |_| fan_out::a_base_of_many()),
];

fn main() {
    let (mut repository, mut chosen) = (None::<PathBuf>, Vec::new());
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    while let Some(arg) = args.next() {
        match ROWS.iter().find(|(name, _)| *name == arg) {
            Some(row) => chosen.push(*row),
            None if arg == "--repository" => repository = args.next().map(PathBuf::from),
            None => panic!("{arg:?} is not --repository or one of {:?}", ROWS.map(|(name, _)| name)),
        }
    }
    for (_, row) in if chosen.is_empty() { ROWS.to_vec() } else { chosen } {
        row(repository.as_deref());
    }
}
