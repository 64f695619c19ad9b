//! Keeps an operator's hold through the writes of those who do not know of it.

use serde_json::{Value, json};

use crate::model::{Hold, Object, Origin, manifest::Document};

/// An object to store, with what its author says about its holds.
#[derive(Clone, Debug)]
pub struct Declared {
    pub object: Object,
    /// The holds that are written out, which `suspend: false` is and an absent field is not.
    stated: Vec<Hold>,
    /// The UID of the stored object that this was read from.
    copy_of: Option<String>,
    /// The generation of that object, if this is an operator's edit of it.
    edit_of: Option<i64>,
}

impl From<Object> for Declared {
    fn from(object: Object) -> Self {
        Self { stated: object.holds().into_iter().filter(Hold::is_on).collect(), object, copy_of: None, edit_of: None }
    }
}

impl From<&Document> for Declared {
    fn from(Document { object, node }: &Document) -> Self {
        let is_stated = |hold: &Hold| node.get("spec").and_then(|spec| spec.get(hold.field())?.text()).is_some();
        let stated = object.holds().into_iter().filter(is_stated).collect();
        let copy_of = node.get("metadata").and_then(|metadata| metadata.get("uid")?.text()).map(str::to_owned);
        Self { stated, object: object.clone(), copy_of, edit_of: None }
    }
}

impl Declared {
    /// The body of a PUT, which is an edit if it has the identity that a read gave it.
    pub fn of_put(document: &Document) -> Self {
        let edit_of =
            document.node.get("metadata").and_then(|metadata| metadata.get("generation")?.text()?.parse().ok());
        Self { edit_of, ..document.into() }
    }

    /// As a manifest that states the same holds.
    pub fn to_json(&self) -> Value {
        let mut json = json!(self.object);
        if let Some(uid) = &self.copy_of {
            json["metadata"]["uid"] = json!(uid);
        }
        for hold in &self.stated {
            json["spec"][hold.field()] = json!(hold)[hold.field()].take();
        }
        json
    }

    /// The holds of operators that this write leaves on `stored`.
    pub fn kept_holds(&self, stored: &Object) -> Vec<Hold> {
        self.clone().over(Some(stored)).operator_holds()
    }

    /// The object, with the holds of `stored` that it neither sets nor lifts.
    pub(super) fn over(self, stored: Option<&Object>) -> Object {
        let original = stored.map(Object::metadata).filter(|stored| self.copy_of.as_ref() == Some(&stored.uid));
        let edit_of = self.edit_of.filter(|generation| original.is_some_and(|stored| *generation <= stored.generation));
        let (writer, mut object) = (edit_of.map_or(Origin::Manifest, Origin::Generation), self.object);
        for wanted in object.holds() {
            let is_stated = self.stated.contains(&wanted);
            let in_force = stored.and_then(|stored| InForce::on(stored, wanted.field()));
            let (hold, origin) = match in_force {
                Some(old) if !is_stated && writer < old.origin => (old.hold, old.recorded),
                // A copy of the stored object carries the hold along, and does not take it over.
                Some(old) if wanted == old.hold && original.is_some() => (old.hold, old.recorded),
                _ => {
                    let is_recorded = wanted.is_on() || (is_stated && writer == Origin::Manifest);
                    (wanted, is_recorded.then_some(writer))
                }
            };
            object.set_origin(&hold, origin);
            object.set_hold(hold);
        }
        object
    }
}

struct InForce {
    hold: Hold,
    recorded: Option<Origin>,
    origin: Origin,
}

impl InForce {
    fn on(stored: &Object, field: &str) -> Option<Self> {
        let hold = stored.holds().into_iter().find(|hold| hold.field() == field && hold.is_on())?;
        let recorded = stored.origin_of(&hold);
        // With no record, only someone who has read the present spec is sure to know of it.
        Some(Self { hold, recorded, origin: recorded.unwrap_or(Origin::Generation(stored.metadata().generation)) })
    }
}
