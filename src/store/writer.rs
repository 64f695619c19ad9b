//! The one task that changes the snapshot. Edits that queue up during a commit share the next one.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::{
    Cursor, Epoch, Error, Logged, Secrets, Snapshot, election,
    event::{self, RecentEvents},
    log::{EVENTS, JOURNAL},
    rows::Batch,
    transaction::Session,
};
use crate::{
    model::{catalog::Catalog, gate},
    support::{clock, metrics::METRICS, work},
};

pub const MAX_BATCH: usize = 256;
const JOURNAL_PAGE: usize = 64;

/// Edits the catalog, or learns why it cannot. Returns what to call with the outcome of the commit.
pub type Edit = Box<dyn FnOnce(Result<&mut Catalog, Error>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub enum Task {
    /// An edit with a leader's epoch is refused once another leader has been elected.
    Edit(Edit, Option<Epoch>),
    CatchUp(oneshot::Sender<Result<(), Error>>),
}

pub struct Writer {
    session: Session,
    secrets: Secrets,
    publish: watch::Sender<Arc<Snapshot>>,
    recent: Arc<RecentEvents>,
    /// The last entry of the journal that the snapshot reflects.
    version: Cursor,
    /// The database has lost events that this process has given out.
    has_diverged: bool,
}

impl Writer {
    /// Reads everything in the transaction that `session` has open, and commits that.
    pub async fn open(mut session: Session, secrets: Secrets, recent: Arc<RecentEvents>) -> Result<Self, Error> {
        let (snapshot, version) = load(&mut session, &secrets).await?;
        session.connection().await?.script("COMMIT").await?;
        let publish = watch::Sender::new(Arc::new(snapshot));
        Ok(Self { session, secrets, publish, recent, version, has_diverged: false })
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.publish.subscribe()
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Task>) {
        let (mut tasks, mut last_error) = (Vec::new(), None);
        while !self.has_diverged && queue.recv_many(&mut tasks, MAX_BATCH).await > 0 {
            let (mut edits, mut replies) = (Vec::new(), Vec::<Reply>::new());
            for task in tasks.drain(..) {
                match task {
                    Task::Edit(edit, epoch) => edits.push((edit, epoch)),
                    Task::CatchUp(reply) => replies.push(Box::new(|outcome| drop(reply.send(outcome)))),
                }
            }
            let outcome = self.transact(&mut edits, &mut replies).await;
            if let Err(error) = &outcome {
                self.session.abandon().await;
                replies.extend(edits.into_iter().map(|(edit, _)| edit(Err(error.clone()))));
                if last_error.as_ref() != Some(error) {
                    tracing::error!(%error, "a transaction failed");
                }
            }
            last_error = outcome.clone().err();
            replies.into_iter().for_each(|reply| reply(outcome.clone()));
        }
    }

    async fn transact(
        &mut self,
        edits: &mut Vec<(Edit, Option<Epoch>)>,
        replies: &mut Vec<Reply>,
    ) -> Result<(), Error> {
        if self.session.is_shared() {
            let mut begun = self.begin_shared(!edits.is_empty()).await;
            // The connection may date from before a restart of the database.
            if begun.is_err() && !self.has_diverged {
                self.session.abandon().await;
                begun = self.begin_shared(!edits.is_empty()).await;
            }
            if !begun? {
                return Ok(());
            }
            let newest = election::newest(self.session.connection().await?).await?;
            let fenced = edits.extract_if(.., |(_, epoch)| epoch.is_some_and(|epoch| epoch != newest));
            replies.extend(fenced.map(|(edit, _)| edit(Err(Error("another replica has taken over".into())))));
        }
        let (before, secrets, edits) = (self.publish.borrow().clone(), self.secrets.clone(), std::mem::take(edits));
        let (planned, answers) = work::blocking(move || plan(&before, edits, &secrets)).await;
        replies.extend(answers);
        let (after, events, batch) = planned?;
        if self.session.is_shared() {
            self.version = self.session.commit_shared(&batch, &self.version).await?;
        } else {
            self.session.commit_alone(&batch).await?;
        }
        if batch.is_news() {
            METRICS.transactions.inc();
            METRICS.events.inc_by(events.len() as u64);
        }
        self.show(after, events, batch.is_news());
        Ok(())
    }

    /// Replays what the other replicas have committed. Returns whether a transaction is open.
    async fn begin_shared(&mut self, is_writing: bool) -> Result<bool, Error> {
        if !is_writing && self.replay_journal().await? {
            return Ok(false);
        }
        self.session.begin().await?;
        if !self.replay_journal().await? {
            self.reload().await?;
        }
        Ok(true)
    }

    /// False if the journal no longer reaches back to the snapshot.
    async fn replay_journal(&mut self) -> Result<bool, Error> {
        loop {
            let entries = JOURNAL.read(self.session.connection().await?, self.version.position, JOURNAL_PAGE).await?;
            let cursor = |&(position, ref tag, ..): &(i64, String, i64, String)| Cursor { position, tag: tag.clone() };
            if entries.first().map(cursor).as_ref() != Some(&self.version) {
                return Ok(false);
            }
            let Some(version) = entries[1..].last().map(cursor) else { return Ok(true) };
            let is_last_page = entries.len() <= JOURNAL_PAGE;
            let (mut snapshot, secrets) = (Snapshot::clone(&self.publish.borrow()), self.secrets.clone());
            let replayed = work::blocking(move || {
                let (mut events, mut is_news) = (Vec::new(), false);
                for (.., body) in &entries[1..] {
                    let batch: Batch = serde_json::from_str(body)?;
                    is_news |= batch.is_news();
                    events.extend(batch.replay(&mut snapshot, &secrets)?);
                }
                Ok::<_, Error>((snapshot, events, is_news))
            });
            let (snapshot, events, is_news) = replayed.await?;
            self.version = version;
            self.show(snapshot, events, is_news);
            if is_last_page {
                return Ok(true);
            }
        }
    }

    async fn reload(&mut self) -> Result<(), Error> {
        let (snapshot, version) = load(&mut self.session, &self.secrets).await?;
        let known = self.publish.borrow().cursor.clone();
        self.has_diverged = match EVENTS.tag_at(self.session.connection().await?, known.position).await? {
            Some(tag) => tag != known.tag,
            None => known.position > snapshot.cursor.position,
        };
        if self.has_diverged {
            return Err(Error("the database was restored, or has lost commits; restart this replica".into()));
        }
        self.version = version;
        self.show(snapshot, Vec::new(), true);
        Ok(())
    }

    fn show(&self, snapshot: Snapshot, events: Vec<Arc<Logged>>, is_news: bool) {
        self.recent.extend(events);
        self.publish.send_if_modified(|shown| {
            *shown = Arc::new(snapshot);
            is_news
        });
    }
}

/// Reads the whole catalog, with the position in the journal that it reflects. Needs a transaction.
async fn load(session: &mut Session, secrets: &Secrets) -> Result<(Snapshot, Cursor), Error> {
    let (is_shared, secrets) = (session.is_shared(), secrets.clone());
    let connection = session.connection().await?;
    let (all, cursor) = Batch::read_all(connection).await?;
    let version = if is_shared { JOURNAL.end(connection).await? } else { cursor.clone() };
    let mut snapshot = Snapshot { catalog: Catalog::default(), cursor };
    work::blocking(move || all.replay(&mut snapshot, &secrets).map(|_| (snapshot, version))).await
}

type Planned = (Snapshot, Vec<Arc<Logged>>, Batch);

fn plan(
    before: &Snapshot,
    edits: Vec<(Edit, Option<Epoch>)>,
    secrets: &Secrets,
) -> (Result<Planned, Error>, Vec<Reply>) {
    let (mut after, time, tag) = (before.clone(), clock::now(), Cursor::random_tag());
    let (mut events, mut replies) = (Vec::new(), Vec::new());
    for (edit, _) in edits {
        let previous = after.catalog.clone();
        replies.push(edit(Ok(&mut after.catalog)));
        // The edit may have read the clock, and a wait that it has seen end must not begin again.
        gate::refresh(&previous, &mut after.catalog, clock::now());
        for (id, _, _) in after.catalog.changes_since(&previous) {
            for (verb, data) in event::news(id, &previous, &after.catalog) {
                after.cursor = Cursor { position: after.cursor.position + 1, tag: tag.clone() };
                let event = event::describe(id, verb, data, &after.cursor, time);
                events.push(serde_json::to_string(&event).map(|json| Logged::new(after.cursor.clone(), &event, json)));
            }
        }
    }
    METRICS.verdicts.inc_by(after.catalog.findings.verdicts.saturating_sub(before.catalog.findings.verdicts));
    let planned = events.into_iter().collect::<Result<Vec<_>, _>>().map_err(Error::from).and_then(|events| {
        let batch = Batch::between(&before.catalog, &after.catalog, &events, secrets)?;
        Ok((after, events, batch))
    });
    (planned, replies)
}
