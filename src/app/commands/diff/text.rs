//! A preview for a terminal, and the wording that the other format shares.

use super::heading;
use crate::{
    app::commands::{
        apply::describe_holds,
        patch,
        terminal::{self, one_line},
    },
    tools::{
        explain::impact::{Effect, Impact},
        preview::{Fate, FileChange, MemberDiff, Preview, RenderDiff, SetDiff},
    },
};

pub fn answer(effect: Effect) -> &'static str {
    match effect {
        Effect::Runs => "yes",
        Effect::MayRun => "maybe",
        Effect::Fails => "fails",
        Effect::Blocked | Effect::Unchanged => "no",
    }
}

pub fn file(file: &FileChange) -> String {
    let note = if file.hidden { "\nIts lines are not shown, since it may hold the values of a Secret" } else { "" };
    patch::unified(&file.diff) + note
}

pub fn objects(render: &RenderDiff, name_only: bool) -> String {
    let objects = render.objects.iter().map(|it| {
        format!("## {} is {}\n{}", one_line(&it.object), it.change.word(), if name_only { "" } else { &it.patch })
    });
    render.notes.iter().map(|note| format!("# Note: {}\n", one_line(note))).chain(objects).collect()
}

pub fn member_change(set: &SetDiff, member: &MemberDiff) -> &'static str {
    match member.change {
        Fate::Removed if set.removal_held.is_some() => "removed once approved",
        change => change.word(),
    }
}

/// One sentence for each hold, each value that is not compared, and each directory that is skipped.
pub fn remarks(preview: &Preview) -> Vec<String> {
    let held = preview.held.iter().map(|held| format!("{} stays held: {}", held.object, describe_holds(&held.holds)));
    let uncompared =
        preview.uncompared.iter().map(|it| format!("{it}: its values cannot be read back, and are not compared"));
    let of_sets = preview.sets.iter().flat_map(|set| {
        let held = set.removal_held.iter().map(|why| format!("would hold the removal: {why}"));
        let skipped = set.skipped.iter().map(|it| format!("would skip {:?}: {}", it.directory, it.message));
        held.chain(skipped).map(|what| format!("BundleSet {}/{} {what}", set.namespace, set.name))
    });
    held.chain(uncompared).chain(of_sets).collect()
}

pub fn print(preview: &Preview, name_only: bool) -> anyhow::Result<()> {
    for object in &preview.objects {
        terminal::print(format!("# {} is {}", object.object, if object.created { "created" } else { "changed" }))?;
        if !name_only {
            terminal::print(&object.patch)?;
        }
    }
    remarks(preview).iter().try_for_each(|remark| terminal::print(format!("# {}\n", one_line(remark))))?;
    for bundle in &preview.bundles {
        heading(&format!("Bundle {}/{}", bundle.namespace, bundle.name), bundle.from.as_deref(), &bundle.to)?;
        for change in &bundle.files {
            terminal::print(if name_only { patch::status(&change.diff) } else { file(change) })?;
        }
        terminal::print("")?;
    }
    for render in &preview.rendered {
        terminal::print(format!("# The objects of {}\n{}", one_line(&render.of), objects(render, name_only)))?;
    }

    let members = preview.sets.iter().flat_map(|set| {
        set.members.iter().map(|it| vec![it.directory.clone(), it.object.clone(), member_change(set, it).to_owned()])
    });
    let row = |it: &Impact| vec![format!("{}/{}", it.namespace, it.name), answer(it.effect).to_owned(), it.why.clone()];
    let tables: [(_, Vec<_>); 3] = [
        (["DIRECTORY", "MEMBER", "IS"], members.collect()),
        (["KUSTOMIZATION", "CHANGES", "WHY"], preview.kustomizations.iter().map(row).collect()),
        (["CONSUMER", "RUNS", "WHY"], preview.consumers.iter().map(row).collect()),
    ];
    let tables = tables.into_iter().filter(|(_, rows)| !rows.is_empty());
    let tables: Vec<String> = tables.map(|(header, rows)| terminal::table(&header, rows)).collect();
    if tables.is_empty() { Ok(()) } else { terminal::print(tables.join("\n\n")) }
}
