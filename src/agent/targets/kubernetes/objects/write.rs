//! Makes the change that a dry run has passed.

use serde_json::Value;

use super::{Change, Objects, Placed, check::differs, is_terminating, managers, set_managers};
use crate::cluster::client::{Error, text};

pub enum Written {
    /// The object, and what was done to it, if more than changing its managers.
    Done(Value, Option<&'static str>),
    /// The object is no longer as it was checked, or is not gone yet.
    CheckAgain,
}

impl Objects<'_> {
    pub async fn write(&self, placed: &Placed, change: &Change) -> Result<Written, Error> {
        let Placed { path, manifest, .. } = placed;
        match change {
            Change::Create => {}
            Change::Update(live) => drop(self.take_over(placed, live.clone()).await?),
            Change::Replace(live) => {
                let (uid, version) = (text(live, "/metadata/uid"), text(live, "/metadata/resourceVersion"));
                match self.cluster.delete(path, uid, version).await {
                    Ok(()) if self.cluster.get(path).await?.is_none() => {}
                    Ok(()) | Err(Error { code: Some(409), .. }) => return Ok(Written::CheckAgain),
                    Err(error) => return Err(error),
                }
            }
        }
        let applied = self.cluster.apply(path, manifest).await?;
        if is_terminating(&applied) {
            return Ok(Written::CheckAgain);
        }
        // The object is ours by now, which an error with a code would deny.
        let adopted = self.adopt(placed, applied).await.map_err(Error::other)?;
        let Some(after) = adopted else { return Ok(Written::CheckAgain) };
        let action = match change {
            Change::Update(before) if before["metadata"]["uid"] == after["metadata"]["uid"] => {
                differs(before, &after, manifest).then_some("configured")
            }
            Change::Create | Change::Update(_) => Some("created"),
            Change::Replace(_) => Some("replaced"),
        };
        Ok(Written::Done(after, action))
    }

    pub(super) async fn take_over(&self, placed: &Placed, live: Value) -> Result<Option<Value>, Error> {
        self.amend(&placed.path, live, |live| managers::take_over(live, &placed.manifest).map(set_managers)).await
    }

    /// Removes the fields that the manifest lacks from an object that had no managers. They are listed only
    /// after the first apply.
    async fn adopt(&self, Placed { path, manifest, .. }: &Placed, live: Value) -> Result<Option<Value>, Error> {
        let Some([most, least]) = managers::adoptions(&live, manifest) else { return Ok(Some(live)) };
        let own =
            async |live, fields| self.amend(path, live, |live| Some(set_managers(managers::adopt(live, fields)))).await;
        let Some(live) = own(live, &most).await? else { return Ok(None) };
        match self.cluster.apply(path, manifest).await {
            // Some were filled in for good, such as the volume of a claim.
            Err(Error { code: Some(400..500), .. }) => {
                own(live, &least).await?;
                self.cluster.apply(path, manifest).await.map(Some)
            }
            applied => applied.map(Some),
        }
    }
}
