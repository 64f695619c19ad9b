use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;
use crate::support::mask::MAX_SHOWN;

fn masked(value: &str, text: &str) -> String {
    Output::new([value.to_owned()].iter()).mask(text.as_bytes(), 0)
}

fn json(text: &str) -> String {
    let quoted = serde_json::json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn joined(text: &str, separator: &str, show: fn(u8) -> String) -> String {
    text.bytes().map(show).collect::<Vec<_>>().join(separator)
}

fn wrapped(text: &str) -> String {
    text.as_bytes().chunks(20).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\r\n  ")
}

const ENCODINGS: [fn(&str) -> String; 17] = [
    str::to_owned,
    json,
    |text| json(text).replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e"),
    |text| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    |text| text.escape_default().to_string(),
    |text| text.as_bytes().escape_ascii().to_string(),
    |text| joined(text, "", |byte| format!("\\{byte:03o}")),
    |text| text.replace('\'', "''"),
    |text| text.replace('\'', r"'\''"),
    |text| text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&#34;"),
    |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
    |text| STANDARD.encode(text),
    |text| URL_SAFE_NO_PAD.encode(format!("deploy:{text}\n")),
    |text| wrapped(&STANDARD.encode(format!("x:{text}"))),
    |text| hex::encode(text),
    |text| joined(text, " ", |byte| byte.to_string()),
    |text| joined(text, ", ", |byte| format!("{byte:#x}")),
];

fn random_value(random: &mut fastrand::Rng, length: usize) -> String {
    let alphabet: Vec<char> = "abcdefgnuxXYZ0123456789&<>'\"\\%+/=:#?$ \n\té😀".chars().collect();
    let middle: String = (2..length).filter_map(|_| random.choice(&alphabet)).collect();
    format!("{}{middle}{}", random.alphabetic(), random.digit(10))
}

#[test]
fn random_values_are_masked_under_any_two_encodings() {
    let mut random = fastrand::Rng::with_seed(13);
    for (outer, inner) in (0..ENCODINGS.len()).flat_map(|outer| (0..ENCODINGS.len()).map(move |inner| (outer, inner))) {
        for length in [random.usize(4..12), random.usize(12..40)] {
            let value = random_value(&mut random, length);
            let encoded = ENCODINGS[outer](&ENCODINGS[inner](&value));
            let shown = masked(&value, &format!("the input [{encoded}] is refused"));
            let rest = shown.strip_prefix("the input [").and_then(|rest| rest.strip_suffix("] is refused"));
            // What may stay is the encoding of text that the inner encoding put around the value.
            let allowed = ENCODINGS[outer](&ENCODINGS[inner]("")).len() + 2 * ENCODINGS[outer]("==").len();
            let stays = rest.map(|rest| rest.bytes().filter(u8::is_ascii_alphanumeric).count());
            assert!(stays.is_some_and(|stays| stays <= allowed), "{value:?} by {inner} and {outer}: {shown}");
            assert!(shown.contains("***"), "{value:?} by {inner} and {outer}: {shown}");
        }
    }
}

#[test]
fn a_value_is_masked_wherever_writes_or_the_tail_cut_it() {
    let secret = "hunter2-\"quoted\"".to_owned();
    for padding in TAIL - 20..TAIL + 2 {
        let mut output = Output::new([&secret].into_iter());
        output.push(&[b'.'; 3 * TAIL]);
        secret.bytes().for_each(|byte| output.push(&[byte]));
        output.push(&vec![b','; padding]);
        assert!(output.tail().chars().all(|c| ".*,\"".contains(c)), "{padding}");
    }
}

#[test]
fn a_long_message_is_cut_after_it_is_masked() {
    let shown = masked("hunter2-and-more", &format!("{}hunter2-and-more, and so on", ",".repeat(MAX_SHOWN - 4)));
    assert_eq!(shown.trim_start_matches(','), "***…");
}

#[test]
fn parts_of_a_value_are_masked() {
    let url = "postgres://app:pa$$w@db.internal/app?a=1&b=2";
    for (value, text, expected) in [
        ("correct horse battery", "cannot unmarshal !!str `correct...` into", "cannot unmarshal !!str `***...` into"),
        ("correct horse battery", "value: correct\n    horse battery\n", "value: ***\n"),
        ("line one\nline two", "got line two.", "got ***."),
        ("a b!", "?q=a+b%21", "?q=***"),
        (url, "near |w@db.internal/ap|", "near |***|"),
        (url, "password pa$$w is wrong", "password *** is wrong"),
        ("user: app\ntoken: k3J9x0Qa\n", "bad token k3J9x0Qa", "bad token ***"),
        ("hunter2", "h\0u\0n\0t\0e\0r\x002\0", "***"),
    ] {
        assert_eq!(masked(value, text), expected);
    }
}

#[test]
fn short_and_common_values_leave_messages_readable() {
    for (value, text, expected) in [
        ("1", "exit status 1 at 10:15 in v1; n=1, \"1\", MQ==", "exit status 1 at 10:15 in v1; n=***, \"***\", ***"),
        ("e", "the Deployment is refused", "the Deployment is refused"),
        ("true", "must be true or false; debug: true", "must be true or false; debug: ***"),
        ("app", "cannot apply as app", "cannot apply as ***"),
        ("4711", "pin4711 is not 147110", "*** is not 147110"),
        ("secret", "secrets are forbidden", "*** are forbidden"),
        ("postgres://app:pw@db/app", "Job/postgres-migrate failed", "Job/postgres-migrate failed"),
    ] {
        assert_eq!(masked(value, text), expected);
    }
}

/// Searching for each line of the value in turn would take minutes.
#[test]
fn a_large_value_is_masked_in_much_output() {
    let mut random = fastrand::Rng::with_seed(1);
    let lines: Vec<String> = (0..4000).map(|_| (0..50).map(|_| random.alphanumeric()).collect()).collect();
    let value = lines.join("\n");
    let mut output = Output::new([&value].into_iter());
    (0..7).for_each(|_| output.push(value.as_bytes()));
    output.push(b" done");
    assert_eq!(output.tail(), "*** done");
}

#[test]
fn any_bytes_can_be_masked() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let text: Vec<u8> =
            (0..random.usize(..40)).filter_map(|_| random.choice(*b"\\ux{}%&#;dD80.'\"\xff\xc3 +")).collect();
        let output = Output::new([random_value(&mut random, 3), "...".into()].iter());
        assert!(output.mask(&text, random.usize(..45)).len() <= 3 * text.len());
    }
}
