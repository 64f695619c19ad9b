//! The calls that only agents make.

use reqwest::Method;

use super::{Client, Error};
use crate::model::{
    Claim, ClaimRequest, Id, Key, Kind, Leave, LeaveRequest, LookRequest, StatusWrite,
    footprint::{PruneRequest, Verdict},
};

fn id(consumer: &Key) -> Id {
    Id::new(Kind::Consumer, consumer.clone())
}

impl Client {
    pub(crate) async fn claim(&self, consumer: &Key, request: &ClaimRequest) -> Result<Claim, Error> {
        self.json(self.object(Method::POST, &id(consumer), "/claim")?.json(request)).await
    }

    pub(crate) async fn look(&self, request: &LookRequest) -> Result<Vec<bool>, Error> {
        self.json(self.request(Method::POST, "/v1/looks").json(request)).await
    }

    pub(crate) async fn write_status(&self, consumer: &Key, write: &StatusWrite) -> Result<(), Error> {
        self.send(self.object(Method::PUT, &id(consumer), "/status")?.json(write)).await.map(drop)
    }

    pub(crate) async fn judge_pruning(&self, consumer: &Key, request: &PruneRequest) -> Result<Vec<Verdict>, Error> {
        self.json(self.object(Method::POST, &id(consumer), "/prune")?.json(request)).await
    }

    pub(crate) async fn leave(&self, consumer: &Key, request: &LeaveRequest) -> Result<Leave, Error> {
        self.json(self.object(Method::POST, &id(consumer), "/leave")?.json(request)).await
    }
}
