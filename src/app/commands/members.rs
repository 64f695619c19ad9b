//! Tells what a BundleSet will make of a change by hand to one of its members.

use std::collections::BTreeMap;

use super::{options::label, terminal};
use crate::{
    client::Client,
    model::{BundleSet, Key, Object, ProblemCode, set::Mark},
    tools::explain::sets::has_made,
};

/// Reads each set once.
pub struct Notes<'a> {
    client: &'a Client,
    sets: BTreeMap<Key, Result<BundleSet, Option<ProblemCode>>>,
}

impl<'a> Notes<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, sets: BTreeMap::new() }
    }

    pub async fn deleted(&mut self, member: &Object) {
        self.note(member, |when| {
            format!("and makes it again{when}, unless that directory is gone or in the set's spec.exclude")
        })
        .await;
    }

    pub async fn replaced(&mut self, member: &Object, by: &Object) {
        if Mark::of(by.metadata()).is_none() {
            let outcome = "and skips that while this manifest has the name; to give it back, delete the object";
            self.note(member, |_| outcome.into()).await;
        } else if !member.has_same_spec(&with_holds_of(member, by)) {
            self.note(member, |when| format!("and undoes this edit{when}; change the set's template instead")).await;
        }
    }

    async fn note(&mut self, member: &Object, outcome: impl Fn(&str) -> String) {
        let Some((key, mark)) = Mark::set_of(member.metadata()).zip(Mark::of(member.metadata())) else { return };
        if !self.sets.contains_key(&key) {
            self.sets.insert(key.clone(), self.client.get(&key).await.map_err(|error| error.code()));
        }
        let when = match &self.sets[&key] {
            Err(Some(ProblemCode::NotFound)) => return,
            Ok(set) if set.is_deleting() || !has_made(set, member.metadata()) => return,
            Ok(set) if set.spec.suspend => " once it is resumed",
            // Whoever may change a member need not be allowed to read its set.
            Ok(_) | Err(_) => "",
        };
        let (object, outcome) = (label(&member.id()), outcome(when));
        let note = format!("note: bundleset/{} made {object} for {:?}, {outcome}", mark.set, mark.directory);
        terminal::note(terminal::one_line(&note));
    }
}

/// A set leaves a pin or a suspension alone.
fn with_holds_of(member: &Object, edited: &Object) -> Object {
    let mut edited = edited.clone();
    member.holds().into_iter().for_each(|hold| edited.set_hold(hold));
    edited
}
