use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::*;

fn read(dialect: Dialect, text: &str) -> Json {
    parse_as(dialect, text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"))[0].to_json()
}

fn error(text: &str) -> String {
    parse(text.as_bytes()).expect_err(text).to_string()
}

#[test]
fn a_false_space_is_named_where_it_stands() {
    for (text, place) in [
        ("a:\n  b:~x\n", "2:5"),
        ("a:\n  b:~x\n  c: y\n", "2:5"),
        ("a:\n  b: x\n  c:~y\n", "3:5"),
        ("a:\n  b: x\n  c:~y\nd: z", "3:5"),
        ("a:~\n  b: x\n", "1:3"),
        ("a~: x\n", "1:2"),
        ("a: ~x\n", "1:4"),
        ("a: x~\n", "1:5"),
        ("a: x~# note\n", "1:5"),
        ("a: 'x'~\n", "1:7"),
        ("a:\n~~b: x\n", "2:1"),
        ("a:\n  -~x\n", "2:4"),
        ("a: {b:~x}\n", "1:7"),
        ("a: x\n---~\nb: y\n", "2:4"),
        ("{\"a\":~\"x\"}", "1:6"),
    ] {
        let message = error(&text.replace('~', "\u{a0}"));
        assert!(message.starts_with(&format!("{place}: a no-break space (U+00A0)")), "{text:?}: {message}");
    }
}

#[test]
fn a_false_space_may_stand_in_prose_and_in_quotes() {
    let text = "a: 10~kg\nb: Note:~oui\nc: 'x~'\nd: |\n  e:~f\n# g:~h\ni: two words~\n".replace('~', "\u{a0}");
    assert_eq!(read(Dialect::Sheaf, &text).as_object().unwrap().len(), 5);
    assert_eq!(read(Dialect::Generated, "- a:\u{a0}b"), json!(["a:\u{a0}b"]));
}

#[test]
fn tabs_may_lead_blank_lines_and_comments_but_not_indent() {
    assert_eq!(read(Dialect::Sheaf, "a: |\n  x\ty\n\t\n\t# c\nb:\t1\t\n\t"), json!({"a": "x\ty\n", "b": 1}));
    assert_eq!(error("a:\n\tb: 1\n"), "2:1: a tab cannot indent YAML; use spaces");
}

#[test]
fn a_mistake_in_json_is_placed_whatever_escapes_come_before_it() {
    let text = "{\n  \"é\": \"\\ud83d\\ude00\",\n  \"é2\": {\"b\": 1}\n}";
    assert_eq!(parse(text.as_bytes()).unwrap()[0].locate("é2.b"), Position { line: 3, column: 10 });
    assert!(error(&text.replace("1}", "1 2}")).starts_with("3:17: not valid JSON: expected `,` or `}`"));
    assert!(error(&text.replace("é2", "é")).starts_with("3:3: é: is given twice"));
    assert!(error(&text.replace("\\ude00", "")).starts_with("2:8: not valid JSON: half of a surrogate pair"));
}

#[test]
fn any_json_is_read_as_json() {
    fn value(random: &mut Rng, depth: u8) -> Json {
        let text = |random: &mut Rng| -> String {
            let signs: Vec<char> = "a :#-\"'\\/\t\n\r\0\u{7f}\u{85}\u{a0}\u{2028}\u{feff}\u{ffff}😀".chars().collect();
            let length = if random.u8(..50) == 0 { 2000 } else { random.usize(..5) };
            (0..length).map(|_| signs[random.usize(..signs.len())]).collect()
        };
        match random.u8(if depth == 0 {
            0..2
        } else if depth > 3 {
            2..6
        } else {
            0..6
        }) {
            0 => (0..random.u8(..4)).map(|_| value(random, depth + 1)).collect(),
            1 => (0..random.u8(..4)).map(|_| (text(random), value(random, depth + 1))).collect(),
            2 => json!(random.i64(..)),
            3 => [json!(true), json!(null), json!(-1.5), json!("<<")][random.usize(..4)].clone(),
            _ => text(random).into(),
        }
    }
    let mut random = Rng::with_seed(1);
    for _ in 0..500 {
        let value = value(&mut random, 0);
        assert_eq!(read(Dialect::Sheaf, &value.to_string()), value);
        assert_eq!(read(Dialect::Helm, &format!("{value:#}")), value);
    }
}

#[test]
fn a_single_quote_may_be_escaped_as_in_go() {
    let text = r#"["it\'s", "a\\'", "b\\\'", 'c\', d\'e]"#;
    assert_eq!(read(Dialect::Helm, text), json!(["it's", "a\\'", "b\\'", "c\\", "d\\'e"]));
}

#[test]
fn an_exclamation_mark_before_a_comma_is_text_unless_it_starts_a_tag() {
    let text = "[a!,b, '!c,', \"!d,\", e !f, !!str 1,!<tag:yaml.org,2002:str> 2] # !g,";
    assert_eq!(read(Dialect::Helm, text), json!(["a!", "b", "!c,", "!d,", "e !f", "1", "2"]));
    for text in ["[!, b]", "[!!str, b]", "{a: !<b>, c: d}", "[a,!b,c]"] {
        assert!(error(text).contains("quote text that starts with !"), "{text}");
    }
}

#[test]
fn any_punctuation_is_read_or_refused_without_a_panic() {
    let signs: Vec<char> = "a1  \n\n\t!!,,[]{}<>|\"'\\:-?&*#%é\u{85}\u{fdd1}".chars().collect();
    let mut random = Rng::with_seed(3);
    let mut text = || (0..random.usize(..12)).map(|_| signs[random.usize(..signs.len())]).collect::<String>();
    let is_read = |_: &u32| parse_as(Dialect::Helm, format!("a: {}", text()).as_bytes()).is_ok();
    assert!((5_000..25_000).contains(&(0..30_000).filter(is_read).count()));
}

#[test]
fn a_block_at_the_end_of_a_file_ends_as_its_reader_ends_it() {
    for (text, helm, kustomize) in [
        ("a: |\n x", "x\n", "x"),
        ("a: |-\n x", "x", "x"),
        ("a: |\n x\n ", "x\n", "x\n"),
        ("a: |\n x\n# c", "x\n", "x\n"),
        ("a: \"x\\n\"", "x\n", "x\n"),
    ] {
        assert_eq!([Dialect::Helm, Dialect::Kustomize].map(|d| read(d, text)["a"].clone()), [helm, kustomize]);
    }
}

#[test]
fn broken_text_gets_an_error_that_does_not_quote_it() {
    for (text, expected) in [
        ("a: \"hunter2\\", "unexpected end of stream"),
        ("a: [!hunter2, b]", "quote text that starts with !"),
        ("a: *hunter2", "quote text that starts with *"),
        ("a: @hunter2", "1:4: not valid YAML: quote text that starts with @"),
        ("```yaml\na: hunter2\n```", "1:1: not valid YAML: a Markdown code fence"),
        ("// note\n{\"a\": \"hunter2\"}", "starts with //"),
        ("a: &x [*x]", "cannot hold itself"),
        ("a: &x 1\n---\nb: *x", "has no anchor"),
        ("a: hunter2\x1b", "1:11: not valid YAML: a control character"),
        (&(0..200).map(|n| format!("%TAG !t{n}! a\n")).collect::<String>(), "too many %TAG"),
    ] {
        let message = error(text);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}
