//! `get --watch`: each object, and each again when it has changed.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{
    get,
    options::{Format, Scope, Selector, label},
    terminal::{self, one_line},
};
use crate::{
    client::{self, Client, EventFilter, Feed},
    model::{Id, Kind, Object, ProblemCode},
    support::hash::Digest,
};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

struct Watch<'a> {
    client: &'a Client,
    selectors: &'a [Selector],
    scope: &'a Scope,
    format: Option<Format>,
    /// What was last printed of each object.
    printed: BTreeMap<Id, Digest>,
    header: &'static [&'static str],
    /// Columns only ever widen.
    widths: Vec<usize>,
}

pub async fn run(client: &Client, selectors: &[Selector], scope: &Scope, format: Option<Format>) -> anyhow::Result<()> {
    let mut watch =
        Watch { client, selectors, scope, format, printed: BTreeMap::new(), header: &[], widths: Vec::new() };
    let mut feed = Some(watch.connect().await?);
    watch.show_all(get::fetch(client, selectors, scope).await?)?;
    let mut is_connected = true;
    loop {
        let step = match &mut feed {
            Some(feed) => watch.show_next(feed).await,
            None => watch.start_again().await.map(|fresh| feed = Some(fresh)),
        };
        let may_pass = |error: &client::Error| error.is_transient() || error.is(ProblemCode::CursorExpired);
        match step {
            Ok(()) => is_connected = true,
            Err(error) if error.downcast_ref().is_some_and(may_pass) => {
                if std::mem::take(&mut is_connected) {
                    terminal::note(format!("{error}; reconnecting"));
                }
                feed = None;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
    }
}

impl Watch<'_> {
    /// Opens the event stream. That comes before the list, so that no change falls between the two.
    async fn connect(&self) -> anyhow::Result<Feed> {
        let filter = EventFilter { namespace: self.scope.get().map(str::to_owned), ..EventFilter::default() };
        let mut feed = Feed::new(self.client.clone(), filter, None);
        feed.connect().await?;
        Ok(feed)
    }

    /// Reconnects and lists again. Unlike at the start, a named object that is gone is no error.
    async fn start_again(&mut self) -> anyhow::Result<Feed> {
        let (feed, mut objects) = (self.connect().await?, Vec::new());
        for selector in self.selectors {
            match get::fetch(self.client, std::slice::from_ref(selector), self.scope).await {
                Err(error) if error.downcast_ref().and_then(client::Error::code) == Some(ProblemCode::NotFound) => {}
                found => objects.extend(found?),
            }
        }
        self.show_all(objects)?;
        Ok(feed)
    }

    async fn show_next(&mut self, feed: &mut Feed) -> anyhow::Result<()> {
        let event = feed.next().await?;
        let is_meant = |(kind, name): &&Selector| {
            Some(*kind) == event.kind() && name.as_ref().is_none_or(|name| *name == event.key().name)
        };
        let Some((kind, _)) = self.selectors.iter().find(is_meant) else { return Ok(()) };
        let id = Id::new(*kind, event.key());
        match self.client.get_as::<Value>(&id).await {
            Ok(json) => self.show(&Object::deserialize(id.kind, &json)?, &json),
            Err(error) if error.is(ProblemCode::NotFound) => self.show_gone(&id),
            // An agent's stream names Consumers that it may not read.
            Err(error) if error.is(ProblemCode::Forbidden) && !self.printed.contains_key(&id) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn show_all(&mut self, found: Vec<(Kind, Value)>) -> anyhow::Result<()> {
        let typed = found.iter().map(|(kind, json)| Object::deserialize(*kind, json)).collect::<Result<Vec<_>, _>>()?;
        let mut gone = self.printed.clone();
        for object in &typed {
            gone.remove(&object.id());
            self.widen(&self.row(object));
        }
        typed.iter().zip(&found).try_for_each(|(object, (_, json))| self.show(object, json))?;
        gone.keys().try_for_each(|id| self.show_gone(id))
    }

    fn show(&mut self, object: &Object, json: &Value) -> anyhow::Result<()> {
        let (row, header) = (self.row(object), get::columns(object.kind(), self.scope.all_namespaces));
        let news = match self.format {
            Some(_) => Digest::of(json.to_string()),
            None => {
                let cells = row.iter().zip(header).filter(|(_, column)| **column != "AGE").map(|(cell, _)| cell);
                Digest::of_parts(cells.chain([&object.metadata().generation.to_string()]))
            }
        };
        if self.printed.insert(object.id(), news) == Some(news) {
            return Ok(());
        }
        match self.format {
            Some(Format::Json) => terminal::print_json(&json.to_string()),
            Some(Format::Yaml) => terminal::print("---").and_then(|()| Format::Yaml.print(json)),
            None => {
                self.widen(&row);
                if std::mem::replace(&mut self.header, header) != header {
                    self.print_row(&header.iter().map(ToString::to_string).collect::<Vec<_>>())?;
                }
                self.print_row(&row)
            }
        }
    }

    fn show_gone(&mut self, id: &Id) -> anyhow::Result<()> {
        match (self.printed.remove(id), self.format) {
            (None, _) => {}
            (_, Some(_)) => terminal::note(format!("{id} is deleted")),
            (_, None) => {
                let name = if self.with_kind() { label(id) } else { id.key.name.clone() };
                let row = [id.key.namespace.clone(), name, "deleted".to_owned()];
                terminal::print(self.line(&row[usize::from(!self.scope.all_namespaces)..]))?;
            }
        }
        Ok(())
    }

    fn with_kind(&self) -> bool {
        self.selectors.windows(2).any(|pair| pair[0].0 != pair[1].0)
    }

    fn row(&self, object: &Object) -> Vec<String> {
        get::row(object, self.scope.all_namespaces, self.with_kind()).iter().map(|cell| one_line(cell)).collect()
    }

    fn widen(&mut self, row: &[String]) {
        self.widths.resize(self.widths.len().max(row.len()), 0);
        for (width, cell) in self.widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    fn print_row(&mut self, row: &[String]) -> anyhow::Result<()> {
        self.widen(row);
        terminal::print(self.line(row))
    }

    fn line(&self, row: &[String]) -> String {
        let cells = row.iter().zip(&self.widths).map(|(cell, &width)| format!("{cell:width$}   "));
        cells.collect::<String>().trim_end().to_owned()
    }
}
