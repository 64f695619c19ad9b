//! The planner against a cluster whose admission does as each case says.

use serde_json::{Value, json};

use super::*;
use crate::{
    bridge::{external_artifact::ExternalArtifact, ingest},
    model::{Kind, Object, Timestamp},
};
use Part::*;

struct Rig {
    stored: Object,
    object: Value,
    artifact: Option<Value>,
    attempts: Attempts,
    /// Each write takes a second.
    clock: i64,
}

impl Rig {
    fn new(kind: Kind) -> Self {
        let metadata = json!({"namespace": "a", "name": "n", "uid": "u", "labels": {"team": "a"}});
        let spec = json!({"includes": [], "bundleRef": {"name": "b"}, "target": {}});
        let ready = json!({"type": "Ready", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let stored = json!({"metadata": metadata, "spec": spec, "status": {"conditions": [ready]}});
        let stored = ingest::decode(kind, stored).unwrap();
        Self { stored, object: json!({"metadata": metadata}), artifact: None, attempts: Attempts::default(), clock: 0 }
    }

    /// The writes that are made without a pause, and whether one follows.
    fn settle(&mut self, admit: impl Fn(Part, &mut Value) -> Result<(), Error>) -> (Vec<Part>, bool) {
        let mut parts = Vec::new();
        while parts.len() < 10 {
            self.clock += 1;
            let publication = match &self.artifact {
                _ if self.stored.kind() != Kind::Bundle => Publication::Impossible,
                Some(artifact) => Publication::Own(ExternalArtifact::of(artifact)),
                None => Publication::Absent,
            };
            let view = View::new(self.stored.id(), InCluster::of(&self.object), Some(&self.stored), publication);
            let now = Timestamp::from_second(self.clock).unwrap();
            let Export { view, write, .. } = match view.next(&self.attempts, now) {
                Next::Write(export) => *export,
                next => return (parts, matches!(next, Next::AfterPause)),
            };
            parts.push(write.part);
            let answer = self.store(&write, &admit);
            view.after(&write, answer, now).attempts.into_iter().for_each(|attempt| self.attempts.record(attempt));
        }
        panic!("the writes do not end: {parts:?}");
    }

    fn store(
        &mut self,
        Write { part, body, .. }: &Write,
        admit: impl Fn(Part, &mut Value) -> Result<(), Error>,
    ) -> Result<Value, Error> {
        let mut object =
            if part.is_of_artifact() { self.artifact.clone().unwrap_or_default() } else { self.object.clone() };
        match part {
            NewArtifact => object = body.clone(),
            Status | ArtifactStatus => object["status"] = body.clone(),
            _ => object["metadata"].as_object_mut().unwrap().extend(body.as_object().unwrap().clone()),
        }
        object["metadata"]["resourceVersion"] = self.clock.to_string().into();
        admit(*part, &mut object)?;
        *(if part.is_of_artifact() { self.artifact.insert(Value::Null) } else { &mut self.object }) = object.clone();
        Ok(object)
    }
}

fn version(object: &Value) -> Value {
    object["metadata"]["resourceVersion"].clone()
}

#[test]
fn whatever_admission_alters_is_written_once() {
    let alterations: [fn(&mut Value); 6] = [
        |_| {},
        |object| object["metadata"]["labels"]["added"] = version(object),
        |object| object["metadata"]["labels"]["team"] = version(object),
        |object| object["metadata"]["ownerReferences"] = Value::Null,
        |object| object["status"]["extra"] = version(object),
        |object| object["status"] = Value::Null,
    ];
    for (case, alter) in alterations.into_iter().enumerate() {
        let admit = |_, object: &mut Value| {
            alter(object);
            Ok(())
        };
        let mut rig = Rig::new(Kind::Bundle);
        assert_eq!(rig.settle(admit), (vec![NewArtifact, ArtifactStatus, Status], false), "{case}");
        rig.attempts.allow_repeats();
        assert_eq!(rig.settle(admit), (vec![], false), "{case}");
    }
}

#[test]
fn a_refused_artifact_is_reported_in_the_status_and_tried_again_after_a_pause() {
    let mut rig = Rig::new(Kind::Bundle);
    let refuse = |part, object: &mut Value| match part {
        NewArtifact => Err(Error::Denied(format!("not at {}", version(object)))),
        _ => Ok(()),
    };
    for _ in 0..2 {
        assert_eq!(rig.settle(refuse), (vec![NewArtifact, Status], true));
        assert_eq!(rig.object["status"]["conditions"][1]["reason"], "WriteRefused");
        assert_eq!(rig.settle(refuse), (vec![], true));
        rig.attempts.allow_repeats();
    }
    assert_eq!(rig.settle(|_, _| Ok(())), (vec![NewArtifact, ArtifactStatus, Status], false));
    assert!(rig.object["status"]["conditions"][1].is_null());
}

#[test]
fn what_is_undone_is_written_again_only_after_a_pause() {
    let mut rig = Rig::new(Kind::Bundle);
    rig.settle(|_, _| Ok(()));
    rig.artifact = None;
    assert_eq!(rig.settle(|_, _| Ok(())), (vec![], true));
    rig.attempts.allow_repeats();
    assert_eq!(rig.settle(|_, _| Ok(())), (vec![NewArtifact, ArtifactStatus], false));

    let mut rig = Rig::new(Kind::Consumer);
    let strip = |_, object: &mut Value| {
        object["metadata"]["finalizers"] = json!([]);
        Ok(())
    };
    assert_eq!(rig.settle(strip), (vec![Finalizers, Status], true));
    rig.attempts.allow_repeats();
    assert_eq!(rig.settle(|_, _| Ok(())), (vec![Finalizers], false));
}

#[test]
fn a_404_that_names_no_object_is_a_failure_and_not_a_deletion() {
    let mut rig = Rig::new(Kind::Bundle);
    let stray = |part, _: &mut Value| match part {
        ArtifactStatus => Err(Error::NotFound { missing: crate::cluster::Missing::Kind, message: "no route".into() }),
        _ => Ok(()),
    };
    rig.settle(stray);
    assert!(rig.attempts.has_failed(ArtifactStatus));
    assert_eq!(rig.object["status"]["conditions"][1]["reason"], "WriteRefused");
}

#[test]
fn a_reconcile_request_writes_again_what_admission_has_altered() {
    let mut rig = Rig::new(Kind::Bundle);
    rig.settle(|part, object| {
        if part == ArtifactStatus {
            object["status"]["conditions"] = Value::Null;
        }
        Ok(())
    });
    assert_eq!(rig.settle(|_, _| Ok(())), (vec![], false));
    rig.stored.metadata_mut().annotations.insert(crate::model::REQUESTED_AT.into(), "now".into());
    assert!(rig.settle(|_, _| Ok(())).0.contains(&ArtifactStatus));
}
