//! The upload-pack conversation, in protocol version 2 and in the original one.
//!
//! A fetch at depth 1 needs no rounds of negotiation: one request names what is wanted and the few
//! commits that the mirror has, and the answer is the pack.

use std::collections::BTreeMap;

use git2::Oid;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{
    Error, ErrorKind,
    pktline::{self, Reader, Request},
};
use crate::{model::limits::format_size, support::metrics::METRICS};

const MAX_CAPABILITIES: usize = 256;
const MAX_LISTED_REFS: usize = 200_000;

#[derive(Clone, Default)]
pub struct Capabilities {
    pub is_v2: bool,
    names: Vec<String>,
}

impl Capabilities {
    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|offered| offered == name)
    }

    fn fetches_with(&self, feature: &str) -> bool {
        let lists = self.names.iter().filter_map(|offered| offered.strip_prefix("fetch="));
        lists.flat_map(|features| features.split(' ')).any(|name| name == feature)
    }

    fn can_deepen(&self) -> bool {
        self.has("shallow") || self.fetches_with("shallow")
    }

    /// Only in version 2, where a blob that was left out can be asked for later.
    pub fn can_filter(&self) -> bool {
        self.is_v2 && self.fetches_with("filter")
    }

    /// Whether a commit that no ref points to may be asked for.
    pub fn serves_any_commit(&self) -> bool {
        self.is_v2 || self.has("allow-reachable-sha1-in-want") || self.has("allow-any-sha1-in-want")
    }
}

/// The refs that were asked for, as far as the remote has them.
#[derive(Default)]
pub struct Listing {
    pub refs: BTreeMap<String, Oid>,
    /// The ref that HEAD points to.
    pub head: Option<String>,
}

/// Full ref names, and prefixes, which end in `*`.
pub struct Wanted(pub std::collections::BTreeSet<String>);

impl Wanted {
    pub fn matches(&self, name: &str) -> bool {
        self.0.contains(name) || self.0.iter().any(|entry| entry.strip_suffix('*').is_some_and(|p| name.starts_with(p)))
    }
}

impl Listing {
    /// Takes a line of the form `<id> <name> [attributes]`.
    fn add(&mut self, line: &str, wanted: &Wanted) -> Result<(), Error> {
        let mut words = line.split(' ');
        let (id, name) = words.next().zip(words.next()).ok_or_else(pktline::not_git)?;
        if id.len() == 64 {
            return Err(Error::sha256());
        }
        if id.len() != 40 || name.ends_with("^{}") || name.len() > 1024 || !wanted.matches(name) {
            return Ok(());
        }
        if self.refs.len() >= MAX_LISTED_REFS {
            return Err(Error::new(ErrorKind::Limit, format!("more than {MAX_LISTED_REFS} refs match; name one")));
        }
        self.refs.insert(name.to_owned(), Oid::from_str(id).map_err(|_| pktline::not_git())?);
        if let Some(target) = words.find_map(|word| word.strip_prefix("symref-target:")).filter(|_| name == "HEAD") {
            self.head = Some(target.to_owned());
        }
        Ok(())
    }
}

/// Reads a server's greeting. In the original protocol that lists all refs too.
pub async fn read_greeting(reader: &mut Reader, wanted: &Wanted) -> Result<(Capabilities, Option<Listing>), Error> {
    let mut first = reader.line().await?;
    if first.as_ref().is_some_and(|line| line.starts_with("# service=")) {
        reader.line().await?;
        first = reader.line().await?;
    }
    if first.as_deref() == Some("version 1") {
        first = reader.line().await?;
    }
    let mut capabilities = Capabilities::default();
    let listing = match first {
        None => Some(Listing::default()),
        Some(line) if line == "version 2" => {
            capabilities.is_v2 = true;
            while let Some(name) = reader.line().await? {
                if capabilities.names.len() < MAX_CAPABILITIES {
                    capabilities.names.push(name);
                }
            }
            None
        }
        Some(line) => {
            let (first_ref, names) = line.split_once('\0').ok_or_else(pktline::not_git)?;
            capabilities.names = names.split(' ').map(str::to_owned).collect();
            let mut listing = read_refs(reader, wanted).await?;
            listing.add(first_ref, wanted)?;
            listing.head = names.split(' ').find_map(|name| name.strip_prefix("symref=HEAD:")).map(str::to_owned);
            Some(listing)
        }
    };
    if capabilities.has("object-format=sha256") { Err(Error::sha256()) } else { Ok((capabilities, listing)) }
}

pub fn list_request(wanted: &Wanted) -> Request {
    let mut request = Request::default();
    request.line("command=ls-refs").delimiter().line("symrefs");
    for name in &wanted.0 {
        request.line(format!("ref-prefix {}", name.trim_end_matches('*')));
    }
    request.flush();
    request
}

pub async fn read_refs(reader: &mut Reader, wanted: &Wanted) -> Result<Listing, Error> {
    let mut listing = Listing::default();
    while let Some(line) = reader.line().await? {
        listing.add(&line, wanted)?;
    }
    Ok(listing)
}

pub struct FetchRequest<'a> {
    pub wants: &'a [Oid],
    /// Commits that the mirror has, with their trees.
    pub haves: &'a [Oid],
    pub extent: Extent,
}

/// How much is to come with the wanted objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Their trees and files.
    Files,
    History,
    /// Their trees, and the files that have changed and are small. That is all that most pushes need.
    SmallChanges,
    Trees,
    /// They are blobs.
    Alone,
}

pub fn fetch_request(capabilities: &Capabilities, fetch: &FetchRequest<'_>) -> Request {
    let mut request = Request::default();
    let mut offered = String::new();
    if capabilities.is_v2 {
        // Only for a thin pack does a server leave out what a shallow client has.
        request.line("command=fetch").delimiter().line("thin-pack").line("ofs-delta").line("no-progress");
        match fetch.extent {
            Extent::SmallChanges if capabilities.can_filter() => request.line("filter blob:limit=1048576"),
            Extent::Trees if capabilities.can_filter() => request.line("filter blob:none"),
            _ => &mut request,
        };
    } else {
        let band = if capabilities.has("side-band-64k") { "side-band-64k" } else { "side-band" };
        // Azure DevOps refuses clients that do not offer multi_ack.
        for name in [band, "multi_ack_detailed", "thin-pack", "ofs-delta", "no-progress", "shallow"] {
            if capabilities.has(name) {
                offered = format!("{offered} {name}");
            }
        }
    }
    for want in fetch.wants {
        request.line(format!("want {want}{}", std::mem::take(&mut offered)));
    }
    // Claiming a commit without saying that it is shallow would claim its history too.
    let is_shallow = capabilities.can_deepen() && !matches!(fetch.extent, Extent::History | Extent::Alone);
    let haves = if is_shallow { fetch.haves } else { &[] };
    for have in haves {
        request.line(format!("shallow {have}"));
    }
    if is_shallow {
        request.line("deepen 1");
    }
    if !capabilities.is_v2 {
        request.flush();
    }
    for have in haves {
        request.line(format!("have {have}"));
    }
    request.line("done");
    if capabilities.is_v2 {
        request.flush();
    }
    request
}

/// Copies the pack out of the answer to a fetch, and returns its length.
pub async fn read_pack(reader: &mut Reader, to: &mut (impl AsyncWrite + Unpin), limit: u64) -> Result<u64, Error> {
    let mut length = 0;
    loop {
        match reader.next().await? {
            Some([1, data @ ..]) => {
                length += data.len() as u64;
                METRICS.fetched_bytes.inc_by(data.len() as u64);
                if length > limit {
                    let message = format!("the fetch is larger than {}; raise --max-fetch-size", format_size(limit));
                    return Err(Error::new(ErrorKind::Limit, message));
                }
                to.write_all(data).await.map_err(Error::storage)?;
            }
            Some([3, ..]) => return Err(reader.refusal(1)),
            None if length > 0 => return to.flush().await.map(|()| length).map_err(Error::storage),
            // Progress, and the sections before the pack, say nothing that a mirror needs.
            _ => {}
        }
    }
}
