use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, terminal};

#[derive(clap::Args)]
#[command(after_help = "For example, in ~/.bashrc: source <(sheaf completions bash)")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "sheaf", &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end())
}
