//! A memory cap that the kernel enforces.

use std::process::Command;

use super::process::isolated;

/// Makes any allocation fail that takes the heap and the threads' stacks of `command` past `mebibytes`.
pub fn cap_memory(command: &mut Command, mebibytes: u32) -> &mut Command {
    let mut shell = isolated("sh");
    shell.arg("-c").arg(format!("ulimit -d {} && exec \"$0\" \"$@\"", mebibytes << 10));
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Or else the stacks alone would pass the cap on a large machine.
    shell.env("TOKIO_WORKER_THREADS", "2");
    if let Some(directory) = command.get_current_dir() {
        shell.current_dir(directory);
    }
    *command = shell;
    command
}
