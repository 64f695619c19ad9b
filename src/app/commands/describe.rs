use super::{
    get,
    options::Scope,
    stages,
    terminal::{self, abbreviate, distance},
};
use crate::{
    client::Client,
    model::{
        AgentStatus, AttemptReason, Bundle, BundleSet, Conditions, Consumer, ConsumerState, FluxChild, FluxObject,
        Object, flux::OwnRetries, limits::format_size, set::Mark,
    },
    support::clock,
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as consumer/shop, or consumers
    #[arg(value_name = "KIND[/NAME]", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let mut pages = Vec::new();
    let selectors = get::selected(client, &args.words, &args.scope).await?;
    for (kind, object) in get::fetch(client, &selectors, &args.scope).await? {
        let object = Object::deserialize(kind, object)?;
        let sections = match &object {
            Object::Bundle(bundle) => describe_bundle(bundle),
            Object::BundleSet(set) => describe_set(set),
            Object::Consumer(consumer) => describe_consumer(consumer),
            Object::Kustomization(object) => describe_flux(object),
            Object::HelmRelease(object) => describe_flux(object),
            Object::ConfigMap(map) => vec![fields(map.data.iter().map(|(key, value)| (&**key, Some(value.clone()))))],
            Object::Secret(secret) => vec![fields(secret.keys.iter().map(|key| (&**key, Some("(hidden)".into()))))],
        };
        let origin = Mark::of(object.metadata()).map(|mark| {
            fields([("Made by", Some(format!("bundleset/{}", mark.set))), ("Directory", Some(mark.directory.into()))])
        });
        let sections = origin.into_iter().chain(sections).chain(object.conditions().map(conditions));
        let sections = sections.filter(|text| !text.is_empty());
        pages.push([object.id().to_string()].into_iter().chain(sections).collect::<Vec<_>>().join("\n\n"));
    }
    terminal::print(pages.join("\n\n\n"))
}

fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    rows(&[], fields.into_iter().filter_map(|(name, value)| Some(vec![format!("{name}:"), value?])).collect())
}

/// A table, or nothing if it would be empty.
fn rows(header: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() { String::new() } else { terminal::table(header, rows) }
}

fn conditions(conditions: &Conditions) -> String {
    let cells = (conditions.iter())
        .map(|c| {
            vec![
                c.kind.to_string(),
                c.status.to_string(),
                c.reason.to_string(),
                distance(c.last_transition_time),
                abbreviate(&c.message),
            ]
        })
        .collect();
    rows(&["CONDITION", "STATUS", "REASON", "FOR", "MESSAGE"], cells)
}

fn describe_bundle(bundle: &Bundle) -> Vec<String> {
    let (spec, artifact) = (&bundle.spec, bundle.status.artifact.as_ref());
    let last_poll = bundle.status.remotes.iter().filter_map(|remote| remote.last_poll).min();
    let facts = fields([
        ("Revision", artifact.map(|artifact| artifact.revision.clone())),
        ("URL", artifact.map(|artifact| artifact.url.clone())),
        ("Digest", artifact.map(|artifact| artifact.digest.clone())),
        ("Size", artifact.map(|artifact| format_size(artifact.size))),
        ("Built", artifact.map(|artifact| format!("{} ago", distance(artifact.last_update_time)))),
        ("Interval", Some(spec.interval.to_string())),
        ("Last poll", last_poll.map(|at| format!("{} ago", distance(at)))),
        ("Suspended", spec.suspend.then(|| "yes".into())),
        ("Pinned to", Some(spec.pin.clone()).filter(|pin| !pin.is_empty())),
        ("Shared with", Some(spec.share_with.join(", ")).filter(|names| !names.is_empty())),
    ]);
    vec![facts, includes(bundle)]
}

pub fn includes(bundle: &Bundle) -> String {
    let rows = bundle.spec.includes.iter().map(|include| {
        let built = bundle.status.includes.iter().find(|built| built.name == include.name);
        let cells = [
            Some(include.name.clone()),
            built.map(|built| built.files.to_string()),
            built.map(|built| abbreviate(&built.checksum)),
            built.and_then(|built| built.commit.as_deref()).map(abbreviate),
            Some(include.describe_source(&bundle.metadata)),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into())).to_vec()
    });
    let notes = bundle.status.includes.iter().filter_map(|built| {
        let note = format!("include {:?} takes all files, since {}", built.name, built.not_narrowed.as_ref()?);
        Some(format!("\n{}", terminal::one_line(&note)))
    });
    terminal::table(&["INCLUDE", "FILES", "CHECKSUM", "COMMIT", "SOURCE"], rows) + &notes.collect::<String>()
}

fn describe_set(set: &BundleSet) -> Vec<String> {
    let (spec, status, removal) = (&set.spec, &set.status, set.status.removal.as_ref());
    let facts = fields([
        ("Source", Some(set.source().describe_source(&set.metadata))),
        ("Patterns", Some(spec.directories.join(", "))),
        ("Excluded", Some(spec.exclude.join(", ")).filter(|patterns| !patterns.is_empty())),
        ("Directories", status.directories.map(|count| count.to_string())),
        ("Skipped", (status.skipped_count > 0).then(|| status.skipped_count.to_string())),
        ("Interval", Some(spec.interval.to_string())),
        ("Suspended", spec.suspend.then(|| "yes".into())),
        ("When deleted", Some(if set.orphans() { "its members stay" } else { "its members go too" }.into())),
        ("Removal", removal.map(|it| format!("{}: {} of {} members", it.id, it.count, it.of))),
        ("Among them", removal.map(|it| it.members.join(", "))),
        ("Approved by", removal.and_then(|it| it.approved_by.clone())),
    ]);
    let skipped = status.skipped.iter().map(|it| vec![it.directory.clone(), it.message.clone()]);
    vec![facts, rows(&["SKIPPED", "WHY"], skipped.collect())]
}

fn describe_consumer(consumer: &Consumer) -> Vec<String> {
    let (spec, status) = (&consumer.spec, &consumer.status);
    let listed = |names: Vec<String>| Some(names.join(", ")).filter(|names| !names.is_empty());
    let facts = fields([
        ("Bundle", consumer.bundle().map(|key| key.to_string())),
        ("Path", Some(spec.path.clone()).filter(|path| !path.is_empty())),
        ("Target", Some(spec.target.to_string())),
        ("Agent", Some(spec.agent.clone())),
        ("Depends on", listed(consumer.dependencies().map(|(id, _)| id.as_dependency()).collect())),
        ("Values from", listed(consumer.value_sources().map(|(id, _)| id.to_string()).collect())),
        ("Applied", status.last_applied_revision.clone()),
        (
            "Attempted",
            status
                .last_attempted_revision
                .clone()
                .filter(|_| status.last_attempted_revision != status.last_applied_revision),
        ),
        ("Last run", status.last_run_at.map(|at| format!("{} ago", distance(at)))),
        ("Failures", Some(status.failures.to_string())),
        ("Last repair", status.last_repair.as_ref().map(|it| format!("{} ago: {}", distance(it.at), it.message))),
    ]);
    let copy = |agent: &AgentStatus| {
        let applied = agent.last_applied_revision.as_deref().map_or("-".into(), abbreviate);
        vec![agent.host.clone(), agent.root.clone(), agent.ready.to_string(), applied]
    };
    let copies = rows(&["HOST", "TARGET ROOT", "READY", "APPLIED"], status.agents.iter().map(copy).collect());
    let kept = status.kept.iter().map(|kept| vec![kept.object.to_string(), kept.message.clone()]);
    let kept = rows(&["NOT PRUNED", "WHY"], kept.collect());
    let output = if status.output.is_empty() {
        String::new()
    } else {
        format!("Output:\n  {}", status.output.replace('\n', "\n  "))
    };
    vec![terminal::one_line(&sentence(consumer)), facts, fields(stages::facts(consumer)), copies, kept, output]
}

fn describe_flux(object: &FluxObject) -> Vec<String> {
    let dependencies: Vec<String> = object.dependencies().map(|id| id.key.to_string()).collect();
    let facts = fields([
        ("State", Some(format!("{:?}", object.status.state))),
        ("Waits for", object.status.waiting_for.clone()),
        ("Source", object.spec.source.as_ref().map(|source| source.id().to_string())),
        ("Depends on", Some(dependencies.join(", ")).filter(|names| !names.is_empty())),
        ("Offered", object.status.source_revision.clone()),
        ("Applied", object.status.last_applied_revision.clone()),
        ("Release", Some(object.status.release).filter(|number| *number > 0).map(|number| number.to_string())),
        ("Shared with", Some(object.spec.share_with.join(", ")).filter(|names| !names.is_empty())),
    ]);
    let child =
        |child: &FluxChild| vec![child.id().to_string(), if child.is_awaited { "yes" } else { "no" }.to_owned()];
    vec![facts, rows(&["APPLIES OR CHECKS", "AWAITED"], object.spec.applies.iter().map(child).collect())]
}

/// What the Consumer waits for, and when it will next run.
pub fn sentence(consumer: &Consumer) -> String {
    use ConsumerState::*;
    let (verdict, status) = (consumer.verdict(), &consumer.status);
    let message = verdict.message();
    let agent = format!(
        "the agent {:?}, which must be running and serve the namespace {}",
        consumer.spec.agent, consumer.metadata.namespace
    );
    // The time of the next attempt, if that was planned for this state.
    let when = |reason: AttemptReason| {
        let next = status.next_attempt.filter(|next| next.reason == reason)?;
        Some(if next.at > clock::now() { format!("in {}", distance(next.at)) } else { "now".into() })
    };
    let target = consumer.flux_target().map(|(id, _)| id);
    let own_retries = status.flux.as_ref().and_then(|progress| progress.own_retries);
    let sentence = match verdict.state {
        Ready(_) if !consumer.spec.pin.is_empty() => {
            "It is rolled back, and takes no newer revision until `sheaf rollback --undo`.".to_owned()
        }
        Ready(_) if let Some(target) = target => {
            format!("It is up to date and waits for nothing: Flux has applied {target}.")
        }
        Suspended if target.is_some() => format!("It is suspended: {message}."),
        Running if target.is_some() => format!("It is {message}."),
        Failing(_) if target.is_some() && status.attempting => {
            format!("Attempt {} failed ({message}); Flux has been asked to try again.", status.failures)
        }
        Failing(_) if own_retries == Some(OwnRetries::Continuing) => {
            format!("Attempt {} failed ({message}); Flux tries again by the object's own settings.", status.failures)
        }
        Ready(_) => match when(AttemptReason::Interval) {
            Some(when) => {
                format!("It is up to date and waits for nothing; it will run again {when}, or at once on a change.")
            }
            None => "It is up to date and waits for nothing.".to_owned(),
        },
        Suspended => "It is suspended, and will not run until it is resumed.".to_owned(),
        AgentPending if status.observed_generation == 0 => format!("It waits for {agent}."),
        AgentPending => format!("It has a change to look at, and waits for {agent}."),
        Deleting => format!("It is being deleted, and waits for clean-up by {agent}."),
        Attended(_) => format!("It has work to do: {message}."),
        Running => "Its target is running now.".to_owned(),
        Queued(_) | AgentSilent(_) => format!("It is not Ready: {message}."),
        Waiting(_) if let Some(silence) = status.silence() => {
            format!("It waits because {message}. Besides, {}.", silence.message)
        }
        Waiting(wait) if wait.is_planned() && !wait.goes_on && status.last_applied_revision.is_some() => {
            format!("Its revision is no longer retained, so no drift is corrected; and {}.", abbreviate(&message))
        }
        Waiting(wait) if wait.is_planned() => format!("Its next revision is held: {}.", abbreviate(&message)),
        Waiting(_) | AgentWaiting(_) => {
            let again = when(AttemptReason::Waiting).map(|when| format!(", and is checked again {when}"));
            format!("It waits because {message}; it will run as soon as that changes{}.", again.unwrap_or_default())
        }
        Failing(_) if status.attempting => {
            format!("Attempt {} failed ({message}); its target is running again now.", status.failures)
        }
        Failing(_) => {
            let when = when(AttemptReason::Retry).unwrap_or_else(|| "now".into());
            format!("Attempt {} failed ({message}); it will be tried again {when}.", status.failures)
        }
        OnCycle(_) | GaveUp(_) | Invalid(_) => format!("It will not run by itself: {message}."),
    };
    sentence + verdict.missed_deadline.map_or("", |_| " It is past its progressDeadline.")
}
