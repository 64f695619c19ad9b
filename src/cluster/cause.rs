//! The errors of kube-rs without the credentials that some of them quote.

use std::error::Error;

use kube::{client::AuthError, config::KubeconfigError};

use crate::support::net;

/// The root cause of `error`, fit for a log or a status.
pub fn of(error: &(dyn Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    chain.find_map(reworded).unwrap_or_else(|| net::root_cause(error))
}

/// These hold lines of the kubeconfig, or a credential plugin's arguments, environment and output.
fn reworded(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(KubeconfigError::Parse(error)) = error.downcast_ref() {
        let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        return Some(format!("the kubeconfig is not valid{place}"));
    }
    let fault = match error.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => format!("ended with {}", out.status),
        AuthError::AuthExecParse(_) => "printed no ExecCredential".to_owned(),
        _ => return None,
    };
    Some(format!("the kubeconfig's credential plugin {fault}; run it by hand to see why"))
}
