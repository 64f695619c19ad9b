//! Downloads. There is no token, as Flux needs; knowing the digest is the permission.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, HeaderName, Method, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use http_range_header::RangeUnsatisfiableError;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    App, Shared,
    problem::{Problem, Segments},
};
use crate::{
    hash::Digest,
    metrics::METRICS,
    model::{Key, artifact_path},
    store::{Artifacts, Bucket},
    work,
};

const CHUNK: u64 = 256 << 10;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/artifacts/{namespace}/{name}/{file}", get(download))
        .fallback(async || not_found())
        .method_not_allowed_fallback(async || Problem::wrong_method())
}

fn not_found() -> Problem {
    METRICS.downloads.get_or_create(&[("result", "missing")]).inc();
    Problem::new(StatusCode::NOT_FOUND, "no such artifact; take the URL from the Bundle's status")
}

async fn download(
    State(app): Shared,
    Segments((namespace, name, file_name)): Segments<(String, String, String)>,
    method: Method,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let key = Key::new(namespace, name);
    let digest = file_name.strip_suffix(".tar.gz").and_then(Digest::parse).ok_or_else(not_found)?;
    let etag = format!("\"{digest}\"");
    // Only what is in a history is looked for on disk, so no request chooses a path.
    let retained = || {
        let snapshot = app.store.snapshot();
        snapshot
            .catalog
            .history(&key)
            .iter()
            .find(|record| record.digest == etag.trim_matches('"'))
            .map(|record| record.size)
    };
    let length = match retained() {
        Some(length) => length,
        // Another replica may have announced it a moment ago.
        None => app.store.catch_up().await.map(|()| retained())?.ok_or_else(not_found)?,
    };
    let (content, length) = match app.hot.get(&digest) {
        Some(bytes) => (Content::Memory(bytes.clone()), bytes.len() as u64),
        None => open(&app, &key, digest, length).await?,
    };
    METRICS.downloads.get_or_create(&[("result", "served")]).inc();

    let (status, range) = respond_with(&request, &etag, length);
    let mut headers: Vec<(HeaderName, String)> = vec![
        (header::ETAG, etag),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::CACHE_CONTROL, "private, max-age=31536000, immutable, no-transform".into()),
    ];
    match status {
        StatusCode::NOT_MODIFIED => return Ok((status, AppendHeaders(headers)).into_response()),
        StatusCode::RANGE_NOT_SATISFIABLE => {
            let problem = Problem::new(status, format!("the artifact has {length} bytes"));
            return Ok(([(header::CONTENT_RANGE, format!("bytes */{length}"))], problem).into_response());
        }
        StatusCode::PARTIAL_CONTENT => {
            headers.push((header::CONTENT_RANGE, format!("bytes {}-{}/{length}", range.start, range.end - 1)));
        }
        _ => {}
    }
    headers.push((header::CONTENT_TYPE, "application/gzip".into()));
    headers.push((header::CONTENT_LENGTH, (range.end - range.start).to_string()));
    let body = match content {
        _ if method == Method::HEAD => Body::empty(),
        Content::Memory(bytes) => bytes.slice(range.start as usize..range.end as usize).into(),
        Content::File(file) => stream(file, range),
        Content::Bucket(bucket) => {
            Body::from_stream(bucket.read(artifact_path(&key, &digest.hex()), range).await.map_err(unreadable)?)
        }
    };
    Ok((status, AppendHeaders(headers), body).into_response())
}

enum Content {
    Memory(Bytes),
    File(File),
    /// The disk has no room for a copy.
    Bucket(Bucket),
}

fn unreadable(error: io::Error) -> Problem {
    tracing::warn!(%error, "cannot read an artifact");
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the artifact cannot be read just now; see the server's log")
}

/// The content and its length. `size` is what the history says.
async fn open(app: &App, bundle: &Key, digest: Digest, size: u64) -> Result<(Content, u64), Problem> {
    // Each may wait for the bucket on a thread, and the store needs threads too.
    static PULLS: Semaphore = Semaphore::const_new(64);
    let load = |turn: Option<SemaphorePermit<'static>>| {
        let (artifacts, hot, key) = (app.bundler.artifacts.clone(), app.hot.clone(), bundle.clone());
        work::blocking(move || {
            let open = if turn.is_some() { Artifacts::open } else { Artifacts::open_on_disk };
            let Some((file, length)) = open(&artifacts, &key, &digest.hex())? else { return Ok(None) };
            let Some(mut room) = hot.room_for(length) else { return Ok(Some((Content::File(file), length))) };
            file.read_exact_at(&mut room.bytes, 0)?;
            io::Result::Ok(Some((Content::Memory(hot.keep(digest, room)), length)))
        })
    };
    let loaded = match (load(None).await, app.bundler.artifacts.bucket()) {
        (Ok(None), Some(bucket)) => match load(PULLS.acquire().await.ok()).await {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Ok(Some((Content::Bucket(bucket.clone()), size)))
            }
            pulled => pulled,
        },
        (loaded, _) => loaded,
    };
    loaded.map_err(unreadable)?.ok_or_else(|| {
        app.bundler.report_lost(bundle.clone());
        not_found()
    })
}

/// The status and the bytes that the request's conditions and range call for.
fn respond_with(request: &HeaderMap, etag: &str, length: u64) -> (StatusCode, Range<u64>) {
    let text = |name: HeaderName| request.get(name).and_then(|value| value.to_str().ok());
    let is_ours = |tag: &str| tag.trim() == "*" || tag.trim().trim_start_matches("W/") == etag;
    if text(header::IF_NONE_MATCH).is_some_and(|tags| tags.split(',').any(is_ours)) {
        return (StatusCode::NOT_MODIFIED, 0..0);
    }
    let wanted = text(header::RANGE).filter(|_| text(header::IF_RANGE).is_none_or(|tag| tag == etag));
    match wanted.map(|range| http_range_header::parse_range_header(range)?.validate(length)).as_ref() {
        Some(Ok(ranges)) if let [only] = &ranges[..] => (StatusCode::PARTIAL_CONTENT, *only.start()..only.end() + 1),
        Some(Err(RangeUnsatisfiableError::Unsatisfiable)) => (StatusCode::RANGE_NOT_SATISFIABLE, 0..0),
        // A server may answer a malformed range, or several, with the whole.
        _ => (StatusCode::OK, 0..length),
    }
}

/// The open file outlives its name, so retention never cuts a download short.
fn stream(file: File, range: Range<u64>) -> Body {
    Body::from_stream(futures_util::stream::try_unfold((file, range), async |(file, range)| {
        if range.is_empty() {
            return Ok::<_, io::Error>(None);
        }
        work::blocking(move || {
            let mut chunk = vec![0; (range.end - range.start).min(CHUNK) as usize];
            file.read_exact_at(&mut chunk, range.start)?;
            let rest = range.start + chunk.len() as u64..range.end;
            Ok(Some((Bytes::from(chunk), (file, rest))))
        })
        .await
    }))
}
