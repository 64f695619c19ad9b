//! Options that several commands take, after kubectl's habits.

use std::path::PathBuf;

use serde::Serialize;

use super::{bad_input, terminal};
pub use crate::model::limits::parse_positive;
use crate::{
    client::{Client, DEFAULT_SERVER, parse_switch},
    model::{Ability, HOW_TO_FOLLOW, Id, Key, Kind, validate},
    support::suggest,
};

#[derive(clap::Args)]
pub struct Connection {
    /// The server that client commands and the agent talk to
    #[arg(long, global = true, env = "SHEAF_SERVER", default_value = DEFAULT_SERVER, value_name = "URL")]
    #[arg(hide_env_values = true, help_heading = "Connection")]
    server: String,
}

// A command that talks to a server. These flags are not global, since `serve` has a `--token-file` of its own.
#[derive(clap::Args)]
pub struct Remote<T: clap::Args> {
    #[command(flatten)]
    args: T,
    /// A file that holds the bearer token, read for each request [default: the token in SHEAF_TOKEN]
    #[arg(long, env = "SHEAF_TOKEN_FILE", value_name = "FILE", help_heading = "Connection")]
    token_file: Option<PathBuf>,
    /// Authorities in PEM to trust beside the system's, for the API and for downloads
    #[arg(long, env = "SHEAF_CA_FILE", value_name = "FILE", help_heading = "Connection")]
    ca_file: Option<PathBuf>,
    /// Send tokens and Secret values to an http:// server beyond loopback, as through a mesh that encrypts
    #[arg(long, env = "SHEAF_INSECURE_HTTP", value_parser = parse_switch, help_heading = "Connection")]
    insecure_http: bool,
}

impl<T: clap::Args> Remote<T> {
    pub async fn run(
        self,
        connection: &Connection,
        command: impl AsyncFnOnce(&Client, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let client = Client::configured(&connection.server, self.token_file, self.ca_file, self.insecure_http)?;
        command(&client, self.args).await
    }
}

pub fn parse_namespace(text: &str) -> Result<String, String> {
    validate::namespace(text).map(|()| text.to_owned())
}

pub fn parse_named_path(text: &str) -> Result<(String, PathBuf), String> {
    match text.split_once('=') {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => Ok((name.to_owned(), path.into())),
        _ => Err("write a name, \"=\" and a path".into()),
    }
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace [default: default]
    #[arg(short = 'n', long = "namespace", value_name = "NS", value_parser = parse_namespace)]
    pub given: Option<String>,
}

impl Namespace {
    pub fn get(&self) -> &str {
        self.given.as_deref().unwrap_or("default")
    }
}

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub namespace: Namespace,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "given")]
    pub all_namespaces: bool,
}

impl Scope {
    pub fn get(&self) -> Option<&str> {
        (!self.all_namespaces).then(|| self.namespace.get())
    }
}

/// A kind, and perhaps one name.
pub type Selector = (Kind, Option<String>);

/// Reads `bundle/a consumer/b`, `bundle a b`, `bundles` and `bundles,consumers`.
pub fn selectors(words: &[String]) -> anyhow::Result<Vec<Selector>> {
    match words {
        [kinds, names @ ..] if !kinds.contains('/') => {
            let names: Vec<Option<String>> =
                if names.is_empty() { vec![None] } else { names.iter().cloned().map(Some).collect() };
            let kinds: Vec<Kind> = match kinds.as_str() {
                // Flux's kinds take rights of their own, and what `get` prints of them cannot be applied.
                "all" => Kind::with(Ability::Status).into_iter().filter(|kind| !kind.is_of_flux()).collect(),
                listed => listed.split(',').map(kind).collect::<Result<_, _>>()?,
            };
            Ok(kinds.into_iter().flat_map(|kind| names.iter().map(move |name| (kind, name.clone()))).collect())
        }
        _ => (words.iter())
            .map(|word| match word.split_once('/') {
                Some((kind_word, name)) => Ok((kind(kind_word)?, Some(name.to_owned()))),
                None => Err(bad_input(format!("{word:?} has no kind; write it as bundle/{word} or consumer/{word}"))),
            })
            .collect(),
    }
}

fn kind(word: &str) -> anyhow::Result<Kind> {
    Kind::from_word(word).ok_or_else(|| {
        let word = word.to_lowercase();
        let kinds = Kind::ALL.map(Kind::singular);
        let hint = suggest::hint(&word, kinds);
        bad_input(format!("{word:?} is not one of {}, as in bundle/NAME{hint}", kinds.join(", ")))
    })
}

/// Objects named on the command line.
#[derive(clap::Args)]
pub struct Objects {
    /// Such as bundle/shop, or: consumer web db
    #[arg(value_name = "KIND/NAME")]
    pub words: Vec<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}

impl Objects {
    /// At least one object, each of one of `kinds`.
    pub fn ids(&self, kinds: &[Kind]) -> anyhow::Result<Vec<Id>> {
        let unnamed = |kind: Kind| bad_input(format!("name an object, as in {}/NAME", kind.singular()));
        let ids = selectors(&self.words)?.into_iter().map(|(kind, name)| match name {
            _ if !kinds.contains(&kind) && kind.is_of_flux() => Err(bad_input(format!(
                "this command does not apply to a {kind}, which is Flux's; use flux or kubectl, or name a Consumer that drives it"
            ))),
            name if kind == Kind::BundleSet && !kinds.contains(&kind) => Err(bad_input(format!(
                "this command does not apply to a {kind}; name one of its members, which `sheaf tree bundleset/{}` lists",
                name.as_deref().unwrap_or("NAME")
            ))),
            _ if !kinds.contains(&kind) => Err(bad_input(format!("this command does not apply to a {kind}"))),
            Some(name) => Ok(Id::new(kind, Key::new(self.namespace.get(), name))),
            None => Err(unnamed(kind)),
        });
        let ids = ids.collect::<anyhow::Result<Vec<Id>>>()?;
        if ids.is_empty() { Err(unnamed(kinds.first().copied().unwrap_or(Kind::Bundle))) } else { Ok(ids) }
    }

    pub fn one(&self, kinds: &[Kind]) -> anyhow::Result<Id> {
        let [id] = self.ids(kinds)?.try_into().map_err(|_| bad_input("name one object"))?;
        Ok(id)
    }
}

/// The error for an object that the graph lacks.
pub fn not_shown(id: &Id) -> anyhow::Error {
    match id.kind.is_of_flux() {
        true => anyhow::anyhow!(
            "{id} does not exist, you may not list its kind, or the server does not follow it; for the last, {HOW_TO_FOLLOW}"
        ),
        false => anyhow::anyhow!("{id} does not exist, or you may not see it"),
    }
}

/// `bundle/shop`, as it can be typed again.
pub fn label(id: &Id) -> String {
    format!("{}/{}", id.kind.singular(), id.key.name)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        match self {
            Self::Json => terminal::print_json(&serde_json::to_string_pretty(value)?),
            Self::Yaml => terminal::print(serde_saphyr::to_string(value)?.trim_end_matches('\n')),
        }
    }
}

pub fn parse_wake_scope(text: &str) -> Result<String, String> {
    match text.trim() {
        "*" => Ok("*".to_owned()),
        namespace => parse_namespace(namespace),
    }
}

pub fn check_wake_scope(scope: &[String]) -> anyhow::Result<()> {
    match scope.len() > 1 && scope.iter().any(|entry| entry == "*") {
        true => Err(bad_input("--wake-flux has both '*' and namespaces; give one or the other")),
        false => Ok(()),
    }
}
