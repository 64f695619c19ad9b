//! Why an attempt failed.

use super::TargetError;
use crate::model::Duration;

const MAX_CAUSE: usize = 2048;
const MAX_QUOTED_LINE: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// A built-in target's error, which names its cause.
    #[error("{0}")]
    Target(#[from] TargetError),
    /// The error of a program or of a library's target, which may have printed the cause.
    #[error("{0}")]
    Command(TargetError),
    #[error("timed out after {0}")]
    TimedOut(Duration),
    #[error("the target panicked")]
    Panicked,
}

impl RunError {
    /// The message for the status, given this error's text and the run's output with Secret values masked.
    pub fn message(&self, cause: &str, output: &str) -> String {
        let cause = shortened(cause, MAX_CAUSE);
        let last_line = match self {
            Self::Target(_) => None,
            Self::Command(_) | Self::TimedOut(_) | Self::Panicked => output.lines().rfind(|it| !it.trim().is_empty()),
        };
        last_line.map_or_else(|| cause.to_owned(), |line| format!("{cause}: {}", shortened(line, MAX_QUOTED_LINE)))
    }
}

fn shortened(text: &str, length: usize) -> &str {
    &text[..text.floor_char_boundary(length)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_of_error_decides_whether_the_last_line_is_quoted() {
        for (error, output, message) in [
            (RunError::Command("status 3".into()), "starting\nno disk\n \n", "status 3: no disk"),
            (RunError::Command("status 3".into()), "3", "status 3: 3"),
            (RunError::Command("status 3".into()), "", "status 3"),
            (RunError::TimedOut(Duration::from_secs(1)), "waiting for x", "timed out after 1s: waiting for x"),
            (RunError::Target("b is refused".into()), "a created", "b is refused"),
        ] {
            assert_eq!(error.message(&error.to_string(), output), message);
        }
    }
}
