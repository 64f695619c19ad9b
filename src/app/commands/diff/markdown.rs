//! A preview as a comment on a pull request.
//!
//! Users' text stands only in code spans, fenced blocks and `<code>`, where GitHub makes no link, mention or markup of it.

use super::text;
use crate::{
    app::commands::terminal::{self, one_line},
    tools::{
        explain::impact::{Effect, Impact},
        preview::Preview,
    },
};

/// GitHub takes 65,536 characters. These are bytes, and leave room for the last note and for a line of the user's.
const MAX_SIZE: usize = 64_000;
const MAX_LIST: usize = 8_000;
const MAX_TABLE: usize = 12_000;
/// With less, a folded diff is of no use.
const MIN_FOLD: usize = 1_500;
const MAX_TEXT: usize = 600;
const MAX_LINE: usize = 1_000;
/// Parsers differ on very long fences.
const MAX_BACKTICKS: usize = 32;
/// By this a job finds its earlier comment.
const MARKER: &str = "<!-- sheaf-preview -->";

pub fn page(preview: &Preview) -> String {
    let mut page = Page { text: format!("{MARKER}\n### Sheaf preview\n\n{}\n", headline(preview)), is_cut: false };
    let item = |text: &String| format!("- {}\n", code(text));
    page.rows("**Errors**\n\n", preview.errors.iter().map(item).collect(), MAX_LIST);
    page.rows("**Notes**\n\n", text::remarks(preview).iter().chain(&preview.notes).map(item).collect(), MAX_LIST);

    let mut impacts: Vec<_> = impacts(preview).filter(|(_, it)| it.effect != Effect::Unchanged).collect();
    impacts.sort_by_key(|(_, it)| it.effect != Effect::Fails);
    let row = |(kind, it): &(&str, &Impact)| {
        let name = cell(&format!("{}/{}", it.namespace, it.name));
        format!("| {kind} | {name} | {} | {} |\n", text::answer(it.effect), cell(&it.why))
    };
    page.rows("| Kind | Name | Changes | Why |\n|---|---|---|---|\n", impacts.iter().map(row).collect(), MAX_TABLE);
    let members = preview.sets.iter().flat_map(|set| {
        let change = |it| text::member_change(set, it);
        set.members
            .iter()
            .map(move |it| format!("| {} | {} | {} |\n", cell(&it.directory), cell(&it.object), change(it)))
    });
    page.rows("| Directory | Member | Is |\n|---|---|---|\n", members.collect(), MAX_LIST);

    let rendered = preview.rendered.iter().map(|it| Fold::new("The objects of", &it.of, &text::objects(it, false)));
    let specs = preview.objects.iter().map(|it| Fold::new("The spec of", &it.object, &it.patch));
    // No revision is named: it is a checksum of all files, a Secret's too.
    let files = preview.bundles.iter().map(|it| {
        let files: String = it.files.iter().map(|file| text::file(file) + "\n").collect();
        Fold::new("The files of", &format!("Bundle {}/{}", it.namespace, it.name), &files)
    });
    page.folds(rendered.collect());
    page.folds(specs.chain(files).collect());
    if page.is_cut {
        page.text +=
            "\nThis preview was cut to fit a comment. Run `sheaf diff` without `-o markdown` to see all of it.\n";
    }
    page.text
}

fn impacts(preview: &Preview) -> impl Iterator<Item = (&'static str, &Impact)> {
    let consumers = preview.consumers.iter().map(|it| ("Consumer", it));
    consumers.chain(preview.kustomizations.iter().map(|it| ("Kustomization", it)))
}

fn headline(preview: &Preview) -> String {
    let counts = [
        (Effect::Fails, "would fail"),
        (Effect::Runs, "would change"),
        (Effect::MayRun, "may change"),
        (Effect::Blocked, "cannot run"),
        (Effect::Unchanged, "would stay the same"),
    ];
    let counts = counts.map(|(effect, what)| (impacts(preview).filter(|(_, it)| it.effect == effect).count(), what));
    let parts: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(n, what)| format!("{n} {what}")).collect();
    match &parts[..] {
        [] if !preview.errors.is_empty() => "The change has errors.".into(),
        [] if preview.differs() => "No Consumer or Kustomization would change.".into(),
        [] => "Nothing would change.".into(),
        _ => format!("Of the Consumers and Kustomizations that this concerns, {}.", parts.join(", ")),
    }
}

struct Page {
    text: String,
    is_cut: bool,
}

impl Page {
    /// A list or a table, with as many rows as fit into `room`.
    fn rows(&mut self, head: &str, rows: Vec<String>, room: usize) {
        if !rows.is_empty() {
            let shown = fitting(rows.iter().map(String::len), room);
            self.text += &format!("\n{head}{}", rows[..shown].concat());
            self.left_out(rows.len() - shown, "rows");
        }
    }

    /// Short diffs are shown whole, and the long ones share what is left.
    fn folds(&mut self, folds: Vec<Fold>) {
        let mut sizes: Vec<usize> = folds.iter().map(Fold::size).collect();
        sizes.sort_unstable();
        let (mut room, mut share) = (MAX_SIZE.saturating_sub(self.text.len()), usize::MAX);
        for (at, size) in sizes.iter().enumerate() {
            if *size > room / (sizes.len() - at) {
                share = (room / (sizes.len() - at)).max(MIN_FOLD);
                break;
            }
            room -= size;
        }
        let shown = fitting(folds.iter().map(|fold| fold.size().min(share)), MAX_SIZE.saturating_sub(self.text.len()));
        for fold in &folds[..shown] {
            let (text, is_cut) = fold.within(share);
            self.text += &text;
            self.is_cut |= is_cut;
        }
        self.left_out(folds.len() - shown, "diffs");
    }

    fn left_out(&mut self, count: usize, what: &str) {
        if count > 0 {
            self.text += &format!("\nLeft out: {count} more {what}.\n");
            self.is_cut = true;
        }
    }
}

/// How many of the first fit.
fn fitting(sizes: impl Iterator<Item = usize>, room: usize) -> usize {
    sizes.scan(room, |room, size| room.checked_sub(size).inspect(|left| *room = *left)).count()
}

struct Fold {
    summary: String,
    lines: Vec<String>,
    has_cut_line: bool,
}

impl Fold {
    /// The tags, the fences and the note of a cut.
    const FRAME: usize = 200;

    fn new(what: &str, name: &str, diff: &str) -> Self {
        let diff = terminal::lines(diff);
        Self {
            summary: format!("{what} <code>{}</code>", html(&shortened(&one_line(name), MAX_TEXT / 4))),
            lines: diff.lines().map(|line| shortened(line, MAX_LINE) + "\n").collect(),
            has_cut_line: diff.lines().any(|line| line.len() > MAX_LINE),
        }
    }

    fn size(&self) -> usize {
        Self::FRAME + self.summary.len() + self.lines.iter().map(String::len).sum::<usize>()
    }

    /// Also whether anything is missing.
    fn within(&self, room: usize) -> (String, bool) {
        let shown = fitting(self.lines.iter().map(String::len), room.saturating_sub(Self::FRAME + self.summary.len()));
        let (body, missing) = (self.lines[..shown].concat(), self.lines.len() - shown);
        let fence = "`".repeat(longest_run(&body).max(2) + 1);
        let note = if missing > 0 { format!("Left out: {missing} more lines.\n\n") } else { String::new() };
        let text = format!(
            "\n<details><summary>{}</summary>\n\n{fence}diff\n{body}{fence}\n\n{note}</details>\n",
            self.summary
        );
        (text, missing > 0 || self.has_cut_line)
    }
}

fn longest_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// With long runs of backticks broken by spaces.
fn shortened(text: &str, length: usize) -> String {
    let end = if text.len() > length { "…" } else { "" };
    let run = "`".repeat(MAX_BACKTICKS);
    text[..text.floor_char_boundary(length)].replace(&run, &format!("{run} ")) + end
}

fn code(text: &str) -> String {
    let text = shortened(&one_line(text), MAX_TEXT);
    match "`".repeat(longest_run(&text) + 1) {
        fence if fence.len() == 1 && !text.is_empty() => format!("`{text}`"),
        fence => format!("{fence} {text} {fence}"),
    }
}

/// A table is split at its pipes before code spans are read, and parsers differ on a backslash before an escaped one.
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\ |").replace('|', "\\|")
}

fn html(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || " /.-".contains(character);
    text.chars().map(|it| if is_plain(it) { it.to_string() } else { format!("&#{};", u32::from(it)) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::preview::{Fate, RenderDiff, RenderedObject};

    fn preview(texts: &[String]) -> Preview {
        let impact =
            |it: &String| Impact { namespace: "n".into(), name: it.clone(), effect: Effect::Runs, why: it.clone() };
        let render = |it: &String| RenderDiff {
            of: it.clone(),
            notes: vec![it.clone()],
            objects: vec![RenderedObject { object: it.clone(), change: Fate::Changed, patch: it.clone() }],
        };
        let (consumers, rendered) = (texts.iter().map(impact).collect(), texts.iter().map(render).collect());
        Preview { consumers, rendered, errors: texts.to_vec(), notes: texts.to_vec(), ..Preview::default() }
    }

    /// What stands outside fenced blocks and code spans, by CommonMark's rules.
    fn outside_code(page: &str) -> String {
        let (mut outside, mut fence) = (String::new(), 0);
        let run_at = |text: &str| text.len() - text.trim_start_matches('`').len();
        for mut line in page.lines() {
            if fence > 0 {
                fence *= usize::from(run_at(line.trim()) < fence || run_at(line.trim()) < line.trim().len());
            } else if line.starts_with("```") {
                fence = run_at(line);
            } else {
                if line.starts_with("| Consumer") {
                    assert_eq!(line.replace("\\|", "").matches('|').count(), 5, "{line}");
                }
                while let Some(start) = line.find('`') {
                    outside += &line[..start];
                    let length = run_at(&line[start..]);
                    line = &line[start + length..];
                    loop {
                        line = &line[line.find('`').expect("a span is not closed")..];
                        let run = run_at(line);
                        line = &line[run..];
                        if run == length {
                            break;
                        }
                    }
                }
                outside += line;
            }
        }
        assert_eq!(fence, 0);
        outside
    }

    #[test]
    fn random_text_stays_text_and_the_page_fits() {
        let long = "`".repeat(300);
        let pieces = [
            "@team",
            "<img>",
            "</details>",
            "[a](b)",
            "|",
            "\\",
            "\n",
            "\r",
            " ",
            "`",
            "\n```\n",
            &long,
            "é",
            "\u{1b}",
        ];
        let mut random = fastrand::Rng::with_seed(16);
        for (count, length) in [(1, 5), (3, 30), (2, 9000), (40, 200), (900, 20)].into_iter().cycle().take(15) {
            let text = |_| (0..random.usize(..length)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let page = page(&preview(&(0..count).map(text).collect::<Vec<String>>()));
            assert!(page.len() < 65_000 && terminal::lines(&page) == page, "{}", page.len());
            let outside = outside_code(&page);
            assert!(!["@", "<img", "](", "\\"].iter().any(|it| outside.contains(it)), "{outside}");
            assert_eq!(outside.matches("<details>").count(), outside.matches("</details>").count());
            assert!(count < 900 || outside.contains("was cut to fit"));
        }
    }

    #[test]
    fn a_long_diff_leaves_room_for_the_short_ones() {
        let page = page(&preview(&["+line\n".repeat(50_000), "+short\n".into()]));
        assert!(page.contains("\n+short\n```") && page.contains("more lines.") && page.len() > 60_000);
    }
}
