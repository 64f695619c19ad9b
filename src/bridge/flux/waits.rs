//! Measures how long Flux's objects wait.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    model::{Id, flux::Lack},
    support::metrics::METRICS,
};

#[derive(Default)]
pub struct Waits(BTreeMap<Id, (Lack, Instant)>);

impl Waits {
    /// A wait lasts from when Flux says what it lacks until it says something else.
    pub fn observe(&mut self, id: &Id, lack: Option<Lack>) {
        if self.0.get(id).map(|(known, _)| *known) == lack {
            return;
        }
        if let Some((ended, since)) = self.0.remove(id) {
            METRICS.flux_waits.get_or_create(&[("cause", ended.word())]).observe(since.elapsed().as_secs_f64());
        }
        self.0.extend(lack.map(|lack| (id.clone(), (lack, Instant::now()))));
    }
}
