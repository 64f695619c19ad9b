//! Sends a request again while the server says that it has no room for it.

use std::time::Duration;

use reqwest::{Request, Response, StatusCode, header::RETRY_AFTER};
use tokio::time::{Instant, sleep_until};

use crate::support::backoff::Backoff;

/// After this, the caller gets the refusal.
const PATIENCE: Duration = Duration::from_secs(300);
/// Comes on top of the pause that the server asks for.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(4) };

/// A 429 means that the server did nothing, so any request may be repeated. An event stream, which is the one
/// request without a timeout, is not: its reader reports the refusal and reconnects by itself.
pub async fn send_patiently(http: &reqwest::Client, mut request: Request) -> reqwest::Result<Response> {
    let (deadline, mut refusals) = (Instant::now() + PATIENCE, 0);
    loop {
        let copy = request.timeout().and_then(|_| request.try_clone());
        let response = http.execute(request).await?;
        refusals += 1;
        let resume_at = requested_pause(&response).map(|pause| Instant::now() + pause + BACKOFF.after(refusals));
        let Some((copy, resume_at)) = copy.zip(resume_at.filter(|at| *at < deadline)) else { return Ok(response) };
        drop(response);
        sleep_until(resume_at).await;
        request = copy;
    }
}

fn requested_pause(response: &Response) -> Option<Duration> {
    let seconds: u16 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    (response.status() == StatusCode::TOO_MANY_REQUESTS).then(|| Duration::from_secs(seconds.into()))
}
