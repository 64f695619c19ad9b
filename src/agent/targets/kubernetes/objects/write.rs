//! Makes the change that a dry run has passed.

use serde_json::Value;

use super::{Change, Objects, Placed, check::differs, is_terminating, managers, set_managers};
use crate::cluster::{Error, json::text};

pub enum Written {
    /// The object, and what was done to it, if more than changing its managers.
    Done(Value, Option<&'static str>),
    /// The object is no longer as it was checked, or is not gone yet.
    CheckAgain,
    /// The object was applied, but the fields that it had before could not be taken over.
    Unfinished(Error),
}

impl Objects<'_> {
    pub async fn write(&self, placed: &Placed, change: &Change) -> Result<Written, Error> {
        let Placed { address, manifest, .. } = placed;
        match change {
            Change::Create => {}
            Change::Update(live) => drop(self.take_over(placed, live.clone()).await?),
            Change::Replace(live) => {
                let (uid, version) = (text(live, "/metadata/uid"), text(live, "/metadata/resourceVersion"));
                match self.cluster.delete(address, uid, version).await {
                    Ok(()) if self.cluster.get(address).await?.is_none() => {}
                    Ok(()) | Err(Error::Conflict(_)) => return Ok(Written::CheckAgain),
                    Err(error) => return Err(error),
                }
            }
        }
        let applied = self.cluster.apply(address, manifest).await?;
        if is_terminating(&applied) {
            return Ok(Written::CheckAgain);
        }
        let after = match self.adopt(placed, applied).await {
            Ok(Some(after)) => after,
            Ok(None) => return Ok(Written::CheckAgain),
            Err(error) => return Ok(Written::Unfinished(error)),
        };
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
        self.amend(&placed.address, live, |live| managers::take_over(live, &placed.manifest).map(set_managers)).await
    }

    /// Removes the fields that the manifest lacks from an object that had no managers. They are listed only
    /// after the first apply.
    async fn adopt(&self, Placed { address, manifest, .. }: &Placed, live: Value) -> Result<Option<Value>, Error> {
        let Some([most, least]) = managers::adoptions(&live, manifest) else { return Ok(Some(live)) };
        let own = async |live, fields| {
            self.amend(address, live, |live| Some(set_managers(managers::adopt(live, fields)))).await
        };
        let Some(live) = own(live, &most).await? else { return Ok(None) };
        match self.cluster.apply(address, manifest).await {
            // Some were filled in for good, such as the volume of a claim.
            Err(error) if error.is_refusal() => {
                own(live, &least).await?;
                self.cluster.apply(address, manifest).await.map(Some)
            }
            applied => applied.map(Some),
        }
    }
}
