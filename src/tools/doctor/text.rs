//! Reports as lines for people. Long lists are cut, and `-o json` has them whole.

use std::{collections::BTreeMap, fmt::Display};

use super::{Report, installation::Findings, report::Coverage};

const NAMES_IN_LINE: usize = 4;
const ENTRIES_IN_SECTION: usize = 10;
const MAX_MESSAGE: usize = 300;

/// `a, b and 3 more`.
pub(super) fn some(names: &[impl Display]) -> String {
    let shown: Vec<String> = names.iter().take(NAMES_IN_LINE).map(ToString::to_string).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Without the kind, where the line tells it.
fn keys(references: &[String]) -> Vec<&str> {
    references.iter().map(|it| it.split_once('/').map_or(&**it, |(_, key)| key)).collect()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn cut(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let shown = &line[..line.floor_char_boundary(MAX_MESSAGE)];
    if shown.len() < message.trim_end().len() { format!("{shown}…") } else { shown.to_owned() }
}

/// Each entry is a line and the lines below it.
fn section(lines: &mut Vec<String>, title: &str, entries: impl IntoIterator<Item = Vec<String>>) {
    let entries: Vec<Vec<String>> = entries.into_iter().collect();
    if entries.is_empty() {
        return;
    }
    lines.extend([String::new(), title.to_owned()]);
    for (index, line) in entries.iter().take(ENTRIES_IN_SECTION).flat_map(|entry| entry.iter().enumerate()) {
        lines.push(format!("{}{line}", if index == 0 { "  " } else { "    " }));
    }
    if entries.len() > ENTRIES_IN_SECTION {
        lines.push(format!("  and {} more; -o json lists all", entries.len() - ENTRIES_IN_SECTION));
    }
}

pub fn lines(reports: &[Report], notes: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for report in reports {
        describe(report, &mut lines);
        lines.push(String::new());
    }
    lines.extend(notes.iter().cloned());
    lines.extend(next_step(reports));
    lines.pop_if(|line| line.is_empty());
    lines
}

fn next_step(reports: &[Report]) -> Option<String> {
    let installation = reports.iter().find_map(|it| it.installation.as_ref());
    if installation.is_some_and(Findings::has_faults) {
        return Some("Next: mend the faults of the installation above; see docs/kubernetes.md.".into());
    }
    let is_broken = reports.iter().any(Report::has_broken_order);
    let mend = if is_broken { "mend the dependsOn entries above. Then " } else { "" };
    let would_wake = reports.iter().flat_map(|it| [&it.kustomizations, &it.helm_releases]).any(|it| it.woken > 0);
    Some(match installation.map(|it| it.wakes_flux) {
        Some(Some(false)) => format!(
            "Next: {mend}add --wake-flux to `sheaf install`, since this Sheaf does not wake Flux; see docs/flux.md."
        ),
        Some(_) => return is_broken.then(|| "Next: mend the dependsOn entries above.".into()),
        None if would_wake || is_broken => format!(
            "Next: {mend}install Sheaf with --wake-flux, which needs no change to these objects; see docs/tutorial.md."
        ),
        None => {
            "Next: Sheaf with --wake-flux also ends waits for sources, ConfigMaps and Secrets; see docs/flux.md.".into()
        }
    })
}

fn describe(report: &Report, lines: &mut Vec<String>) {
    let kinds = [("Kustomization", &report.kustomizations), ("HelmRelease", &report.helm_releases)];
    let scope = if report.namespaces.is_empty() { String::new() } else { format!(" in {}", some(&report.namespaces)) };
    let [kustomizations, releases] = kinds.map(|(kind, coverage)| counted(coverage.total, kind));
    lines.push(format!("{}: {kustomizations} and {releases}{scope}", report.name));
    if !report.has_broken_order() {
        let but = match (&report.uncertain[..], &report.notes[..]) {
            ([], []) => "",
            ([], _) => " in what was read, but see \"Not seen\"",
            _ => " that is certain",
        };
        lines.push(format!("No cycle and no missing dependency{but}."));
    }
    let cycles = report.cycles.iter().map(|cycle| {
        let kind = if cycle.members.iter().any(|it| it.starts_with("helmrelease/")) {
            "HelmReleases"
        } else {
            "Kustomizations"
        };
        let mut entry = vec![format!("{kind} {}", cycle.path)];
        entry.extend(cycle.places.iter().take(NAMES_IN_LINE).map(|place| format!("at {place}")));
        let others = if cycle.members.len() > cycle.path.matches(" -> ").count() { &cycle.members[..] } else { &[] };
        for (what, who) in [
            ("is one of the cycles among", others),
            ("holds up", &cycle.holds_up),
            ("keeps new revisions of its source from", &cycle.silences),
        ] {
            entry.extend((!who.is_empty()).then(|| format!("{what} {}", some(&keys(who)))));
        }
        entry
    });
    section(lines, "Cycles", cycles);
    let missing = report.missing.iter().map(|it| match &it.place {
        Some(place) => vec![format!("{place}: {}", it.message)],
        None => vec![it.message.clone()],
    });
    section(lines, "Missing dependencies", missing);
    section(lines, "Cannot tell", report.uncertain.iter().map(|it| vec![it.clone()]));
    let holdups = report.waiting.iter().flatten().map(|holdup| {
        let waits =
            holdup.waiting.iter().take(NAMES_IN_LINE).map(|it| format!("{} waits for {}", it.object, it.waits_for));
        let more = holdup.waiting.len().saturating_sub(NAMES_IN_LINE);
        let head = format!("{}: {}", holdup.cause, cut(&holdup.message));
        [head].into_iter().chain(waits).chain((more > 0).then(|| format!("and {more} more wait behind it"))).collect()
    });
    let overdue = (!report.overdue.is_empty())
        .then(|| vec![format!("only for Flux's timer, so Sheaf would wake them now: {}", some(&report.overdue))]);
    section(lines, "Waiting", overdue.into_iter().chain(holdups));
    let chains = report.chains.iter().map(|chain| {
        let (count, steps) = (chain.objects.len(), counted(chain.objects.len() - 1, "wait"));
        vec![
            format!("{count} {}s: {}", chain.kind, chain_of(&keys(&chain.objects))),
            format!(
                "Flux's requeue costs it up to {}: {steps} of {} ({})",
                chain.cost, chain.requeue, chain.requeue_origin
            ),
        ]
    });
    section(lines, "Longest chain", chains);
    let with_order = kinds.into_iter().filter(|(_, coverage)| coverage.with_depends_on > 0);
    section(lines, "With Sheaf", with_order.map(|(kind, coverage)| covered(kind, coverage)));
    if let Some(installation) = &report.installation {
        // Not cut as the other sections are, since the fault may be in the last line.
        lines.extend([String::new(), "Installation".to_owned()]);
        let checks = installation.checks.iter();
        lines.extend(checks.map(|it| format!("  {:7}  {}: {}", it.result.word(), it.subject, it.message)));
    }
    section(lines, "Not seen", report.notes.iter().map(|it| vec![it.clone()]));
}

fn chain_of(keys: &[&str]) -> String {
    match keys {
        [first @ .., last] if keys.len() > ENTRIES_IN_SECTION + 2 => {
            format!("{}, …, {last}", first[..ENTRIES_IN_SECTION].join(", "))
        }
        _ => keys.join(", "),
    }
}

fn covered(kind: &str, coverage: &Coverage) -> Vec<String> {
    let Coverage { with_depends_on, woken, with_ready_expr, driven, left_out, .. } = coverage;
    let (all, neither) = (counted(*with_depends_on, kind), left_out.len());
    let mut entry =
        vec![format!("{all} with dependsOn: {woken} woken, {driven} driven by a Consumer, {neither} neither")];
    if *with_ready_expr > 0 {
        entry.push(format!("{with_ready_expr} with readyExpr: woken when the dependency turns Ready"));
    }
    let mut by_reason = BTreeMap::<_, Vec<String>>::new();
    left_out.iter().for_each(|it| by_reason.entry(it.why).or_default().push(it.object.clone()));
    entry.extend(by_reason.iter().map(|(why, objects)| format!("{why}: {}", some(&keys(objects)))));
    entry
}
