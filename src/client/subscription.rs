//! List, then follow; and list again when the server no longer knows the cursor.

use std::marker::PhantomData;

use super::{Client, Error, EventFilter, Feed, events::Retry};
use crate::model::{Event, ProblemCode, Resource};

/// What a [`Subscription`] yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<T> {
    /// Every object there is. Comes first, and again whenever events were missed: replace what you
    /// hold with it.
    Listed(Vec<T>),
    /// One change since then.
    Changed(Box<Event>),
}

/// The objects of one kind, and each change to them. Made by [`Client::subscribe`].
pub struct Subscription<T> {
    client: Client,
    namespace: Option<String>,
    /// Absent while a list is due.
    feed: Option<Feed>,
    retry: Retry,
    kind: PhantomData<T>,
}

impl<T: Resource> Subscription<T> {
    pub(super) fn new(client: Client, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { client, namespace, feed: None, retry: Retry::default(), kind: PhantomData }
    }

    /// The next update.
    ///
    /// An error does not end the subscription: report it and call again, which waits a little and
    /// resumes where it was. Cancel safe.
    pub async fn next(&mut self) -> Result<Update<T>, Error> {
        if let Some(feed) = &mut self.feed {
            match feed.next().await {
                Err(error) if error.is(ProblemCode::CursorExpired) => self.feed = None,
                next => return next.map(|event| Update::Changed(Box::new(event))),
            }
        }
        self.retry.wait().await;
        let list = self.client.list::<T>(self.namespace.as_deref()).await.inspect_err(|_| self.retry.failed())?;
        self.retry = Retry::default();
        let types = Some(format!("dev.sheaf.{}.*", T::KIND.singular()));
        let filter = EventFilter { namespace: self.namespace.clone(), name: None, types };
        self.feed = Some(Feed::new(self.client.clone(), filter, Some(list.cursor)));
        Ok(Update::Listed(list.items))
    }
}
