//! `sheaf import --write` on manifests in random layouts. One seed lays a file out the same way whatever its
//! `sourceRef` is, so the bytes that the edit must give are known without an editor.

use fastrand::Rng;

use crate::{import_checkout::Checkout, support::*};

const FILES: u64 = 150;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn manifest(random: &mut Rng, name: &str, is_moved: bool) -> String {
    let (indent, quote) = (pick(random, &["  ", "    ", " "]), pick(random, &["", "", "'", "\""]));
    let comment = |random: &mut Rng| pick(random, &["", "", " # kind: GitRepository", "   # é, {ü}"]);
    let (kind, source) =
        if is_moved { ("ExternalArtifact", format!("{name}-files")) } else { ("GitRepository", "flux-system".into()) };
    let anchor = pick(random, &["", "", "&source ", "!!str "]);
    let mut fields = vec![
        (true, format!("kind{}{quote}{kind}{quote}", pick(random, &[": ", ":   ", " : "]))),
        (true, format!("{quote}name{quote}: {anchor}{quote}{source}{quote}")),
        (!is_moved, format!("namespace: {quote}flux-system{quote}")),
    ];
    if random.bool() {
        fields.push((!is_moved, "apiVersion: source.toolkit.fluxcd.io/v1".into()));
    }
    random.shuffle(&mut fields);
    let reference = match random.u8(..3) {
        0 => {
            let kept = fields.iter().filter(|(stays, _)| *stays).map(|(_, field)| &**field);
            let (pad, line) = (pick(random, &["", " "]), format!(",\n{indent}{indent}"));
            format!(
                " {{{pad}{}{pad}}}{}\n",
                Vec::from_iter(kept).join(pick(random, &[", ", ",  ", &line])),
                comment(random)
            )
        }
        _ => fields.iter().fold(format!("{}\n", comment(random)), |text, (stays, field)| {
            let (before, after) = (pick(random, &["", "", "\n", "# name: old\n", "\t\n"]), comment(random));
            match (stays, after.trim_start()) {
                (true, _) => format!("{text}{before}{indent}{indent}{field}{after}\n"),
                (false, "") => format!("{text}{before}"),
                (false, kept) => format!("{text}{before}{indent}{indent}{kept}\n"),
            }
        }),
    };
    let mut spec = [
        format!("{indent}sourceRef:{reference}"),
        format!("{indent}path: {quote}./apps/x{quote}{}\n", comment(random)),
        format!("{indent}targetNamespace: *app\n"),
        format!("{indent}note: |\n{indent}{indent}sourceRef:\n{indent}{indent}  kind: GitRepository\n"),
    ];
    random.shuffle(&mut spec);
    let metadata = format!("metadata: {{name: &app {name}, namespace: shop}}{}", comment(random));
    format!(
        "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n{metadata}\nspec:\n{}{indent}prune: true\n",
        spec.concat()
    )
}

fn file(seed: u64, is_moved: bool) -> Vec<u8> {
    let random = &mut Rng::with_seed(seed);
    let mut text = pick(random, &["", "---\n", "# ü\n\n---\n"]).to_owned();
    for index in 0..random.u8(1..4) {
        let other =
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: m}\ndata: {kind: GitRepository}\n--- # next\n";
        text += if index == 0 { "" } else { pick(random, &["---\n", "...\n---\n", "\n---\n---\n", other]) };
        text += &manifest(random, &format!("k{seed}-{index}"), is_moved);
    }
    text.truncate(text.len() - random.usize(..2));
    let text = text.replace('\n', pick(random, &["\n", "\n", "\r\n", "\r"]));
    let marked = format!("\u{feff}{text}");
    match random.u8(..8) {
        0 => marked.into(),
        1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        2 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into(),
    }
}

#[test]
fn in_any_layout_and_encoding_only_the_source_changes() {
    let first = std::env::var("SHEAF_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * FILES);
    let checkout =
        Checkout::of(&[("clusters/c/flux-system/gotk-sync.yaml", String::new()), ("apps/x/a.yaml", String::new())]);
    (first..first + FILES).for_each(|seed| checkout.repo.write(&format!("clusters/c/{seed}.yaml"), file(seed, false)));
    assert_contains(checkout.write(&["--split"]), " 0 left");
    for seed in first..first + FILES {
        let (found, expected) = (checkout.bytes(&format!("clusters/c/{seed}.yaml")), file(seed, true));
        assert!(found == expected, "{seed}:\n{}\n{}", found.escape_ascii(), expected.escape_ascii());
    }
}
