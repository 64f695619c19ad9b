//! The batch API of Git LFS, and its basic transfer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::Arc,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{
    Method, Response,
    header::{self, HeaderMap, HeaderName},
};
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use url::Url;

use super::{
    LfsFile,
    refusal::{self, Refusal},
};
use crate::{
    model::git_url::{Address, GitUrl},
    source::git::{
        Error, ErrorKind, Head, Repository, access,
        host_limiter::Standing,
        http::below,
        ssh::Ssh,
        web::{self, Web},
    },
    support::{disk, metrics::METRICS, work},
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const BATCH: usize = 100;
const PARALLEL: usize = 4;

type Missing = (Arc<LfsFile>, Arc<str>);

#[derive(Clone, Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Offer>,
}

#[derive(Deserialize)]
struct Offer {
    oid: String,
    /// Its actions carry their own proof, as a signed URL does, and must get no credentials beside that.
    authenticated: Option<bool>,
    actions: Option<BTreeMap<String, Action>>,
    error: Option<Refusal>,
}

impl Action {
    fn url(&self) -> Result<Url, Error> {
        let url = Url::parse(&self.href).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| Error::unreachable("the server names an unusable address; check its LFS settings"))
    }

    fn headers(&self) -> HeaderMap {
        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, access::sensitive(value.as_bytes())?))
        };
        self.header.iter().flatten().filter_map(header).collect()
    }

    /// What a request for this was sent in confidence, and the server may repeat in an error.
    fn secrets(&self, web: &Web) -> BTreeSet<String> {
        let in_query = self.href.split_once('?').map(|(_, query)| query.to_owned());
        let in_authorization = self.headers().get(header::AUTHORIZATION).and_then(access::secret_in);
        let in_headers = self.header.iter().flat_map(BTreeMap::values).cloned();
        web.secrets().into_iter().chain(in_query).chain(in_authorization).chain(in_headers).collect()
    }
}

pub async fn download(repository: &Arc<Repository>, head: &Arc<Head>, missing: Vec<Missing>) -> Result<(), Error> {
    let git = &repository.git;
    if let GitUrl::Local(_) = repository.endpoint.url {
        let (repository, head) = (repository.clone(), head.clone());
        return work::blocking(move || missing.iter().try_for_each(|one| copy_local(&repository, &head, one))).await;
    }
    let (commit, shared) = (head.clone(), git.clone());
    let settings = work::blocking(move || commit.sections(".lfsconfig", "lfs", &shared)).await?;
    let configured = settings.get("").and_then(|settings| settings.get("url"));
    let url = configured.map_or_else(|| Ok(repository.endpoint.url.clone()), |url| GitUrl::parse(url));
    let invalid = |why: &str| Error::new(ErrorKind::Content, format!("lfs.url in .lfsconfig {why}"));
    let endpoint = repository.endpoint.follow(url.map_err(|why| invalid(&why))?);
    git.check(&endpoint)?;
    let server = match &endpoint.url {
        GitUrl::Http(url) if configured.is_some() => Action { href: url.to_string(), header: None },
        GitUrl::Http(url) => {
            Action { href: format!("{}.git/info/lfs", url.as_str().trim_end_matches(".git")), header: None }
        }
        GitUrl::Ssh(url) => {
            let _permit = git.hosts.acquire(&url.address, Standing::Healthy).await;
            let mut ssh = Ssh::new(url.clone(), endpoint.access.clone());
            let ticket = ssh.lfs_ticket().await?;
            ssh.close();
            serde_json::from_slice(&ticket).map_err(|_| {
                Error::unreachable("the server offers no LFS over SSH; use the repository's HTTPS address")
            })?
        }
        GitUrl::Local(_) => return Err(invalid("is a local path; use a URL")),
    };
    let new_web = || Web::new(git.clone(), &endpoint);
    for chunk in missing.chunks(BATCH) {
        let mut web = new_web();
        let offers = ask(&mut web, &server, chunk).await?;
        let mut downloads = Vec::new();
        for (large, path) in chunk {
            let offer = offers.iter().find(|offer| offer.oid == large.pointer.digest.hex());
            let action = offer.and_then(|offer| offer.actions.as_ref()?.get("download")).ok_or_else(|| {
                offer.and_then(|offer| offer.error.clone()).unwrap_or_default().of_object(path, &server.secrets(&web))
            })?;
            let is_authenticated = offer.is_some_and(|offer| offer.authenticated == Some(true));
            let saved = save(repository, new_web(), action, is_authenticated, large);
            downloads.push(async move { saved.await.map_err(|error| error.about(format!("{path:?}"))) });
        }
        stream::iter(downloads).buffer_unordered(PARALLEL).try_collect::<()>().await?;
    }
    Ok(())
}

async fn ask(web: &mut Web, server: &Action, chunk: &[Missing]) -> Result<Vec<Offer>, Error> {
    let objects = chunk.iter().map(|(large, _)| json!({"oid": large.pointer.digest.hex(), "size": large.pointer.size}));
    let body = json!({"operation": "download", "transfers": ["basic"], "objects": objects.collect::<Vec<_>>()});
    let (url, mut headers) = (below(&server.url()?, "objects/batch"), server.headers());
    headers.extend(
        [header::ACCEPT, header::CONTENT_TYPE].map(|name| (name, header::HeaderValue::from_static(MEDIA_TYPE))),
    );
    let _permit = web.git.hosts.acquire(&Address::of(&url), Standing::Healthy).await;
    let response = follow(web, url, headers, Some(body.to_string()), false).await?;
    let response = refusal::accept(web, response, &server.secrets(web)).await?;
    Ok(web::json::<Batch>(response).await?.objects)
}

/// Follows redirects. What the server gave for one origin is not sent to another.
async fn follow(
    web: &mut Web,
    mut url: Url,
    mut headers: HeaderMap,
    body: Option<String>,
    is_authenticated: bool,
) -> Result<Response, Error> {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    for _ in 0..=web::MAX_REDIRECTS {
        let fill = |request: reqwest::RequestBuilder| {
            body.iter().fold(request.headers(headers.clone()), |r, body| r.body(body.clone()))
        };
        let response = if is_authenticated || headers.contains_key(header::AUTHORIZATION) {
            web::execute(fill(web.request(method.clone(), &url).await?)).await?
        } else {
            web.send(method.clone(), &url, fill).await?
        };
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let next = web::location(&response)?;
        if !access::may_carry_credentials(&url, &next) {
            headers = headers
                .iter()
                .filter(|(_, value)| !value.is_sensitive())
                .map(|(n, v)| (n.clone(), v.clone()))
                .collect();
        }
        url = next;
    }
    Err(web::too_many_redirects())
}

async fn save(
    repository: &Repository,
    mut web: Web,
    action: &Action,
    is_authenticated: bool,
    large: &Arc<LfsFile>,
) -> Result<(), Error> {
    let url = action.url()?;
    let _permit = repository.git.hosts.acquire(&Address::of(&url), Standing::Healthy).await;
    let response = follow(&mut web, url, action.headers(), None, is_authenticated).await?;
    // A download may lead anywhere, and only an LFS server's words belong in a status.
    let media_type = response.headers().get(header::CONTENT_TYPE);
    let mut response = match media_type.is_some_and(|value| value.as_bytes().starts_with(MEDIA_TYPE.as_bytes())) {
        true => refusal::accept(&web, response, &action.secrets(&web)).await?,
        false => web.accept(response)?,
    };
    let directory = repository.large.directory.clone();
    let staged = work::blocking(move || disk::temporary_file(&directory)).await.map_err(Error::storage)?;
    let mut file = tokio::fs::File::from_std(staged.as_file().try_clone().map_err(Error::storage)?);
    let mut length = 0;
    while length <= large.pointer.size
        && let Some(chunk) = response.chunk().await.map_err(|error| Error::broken(&error.without_url()))?
    {
        length += chunk.len() as u64;
        METRICS.fetched_bytes.inc_by(chunk.len() as u64);
        file.write_all(&chunk).await.map_err(Error::storage)?;
    }
    file.flush().await.map_err(Error::storage)?;
    let large = large.clone();
    work::blocking(move || keep(staged, &large)).await
}

/// Blocks.
fn keep(staged: NamedTempFile, large: &LfsFile) -> Result<(), Error> {
    let found = staged.reopen().and_then(crate::support::hash::Digest::of_reader).map_err(Error::storage)?;
    if found != (large.pointer.digest, large.pointer.size) {
        return Err(Error::unreachable("the object does not match its pointer; upload it again"));
    }
    staged.persist(&large.path).map_err(Error::storage)?;
    large.is_whole.store(true, std::sync::atomic::Ordering::Relaxed);
    Ok(())
}

/// Blocks.
fn copy_local(repository: &Repository, head: &Head, (large, path): &Missing) -> Result<(), Error> {
    let name = large.pointer.digest.hex();
    let from =
        head.objects.directory().with_file_name("lfs").join(format!("objects/{}/{}/{name}", &name[..2], &name[2..4]));
    let staged = disk::temporary_file(&repository.large.directory).map_err(Error::storage)?;
    fs::copy(from, &staged).map_err(|error| {
        Error::unreachable(format!("cannot read the object for {path:?}: {error}; run git lfs fetch"))
    })?;
    keep(staged, large)
}
