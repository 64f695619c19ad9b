//! Secret values that can be recognised in any output, even in part or encoded.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::{server::Server, text};

/// Begins each stretch of a planted value. It is shorter than the shortest cut that a parser makes.
pub const MARK: &str = "Zq7xK9";

/// A value with line breaks, and with all that quoting must escape.
pub fn lines() -> String {
    format!("{MARK}a&<{MARK}b> \"{MARK}c\"\n{MARK}d'\\%+é={MARK}e\n\t{MARK}f #: {MARK}g")
}

/// A value for where only visible ASCII is allowed, as in a header or a plain scalar.
pub fn word() -> String {
    format!("{MARK}h&<{MARK}i>%+/{MARK}j")
}

fn spellings() -> Vec<String> {
    let base64 = (0..3).map(|offset| {
        let digits = STANDARD_NO_PAD.encode("-".repeat(offset) + MARK);
        // Without the digits that hold bits of the neighbours.
        digits[(offset * 8).div_ceil(6)..(offset + MARK.len()) * 8 / 6].to_owned()
    });
    let list = |show: fn(u8) -> String| MARK.bytes().map(show).collect::<String>();
    let lists = [list(|byte| byte.to_string()), list(|byte| format!("{byte:x}")), list(|byte| format!("{byte:#x}"))];
    base64.chain(lists).chain([MARK.to_owned(), MARK.to_lowercase()]).collect()
}

/// Outputs, each with the name of where it came from.
#[derive(Default)]
pub struct Outputs(Vec<(String, String)>);

impl Outputs {
    pub fn add(&mut self, origin: &str, output: impl ToString) {
        self.0.push((origin.to_owned(), output.to_string()));
    }

    /// All that the API, the commands and the log say of the objects in the namespace `default`.
    pub fn add_server(&mut self, server: &Server) {
        for route in ["/v1/bundles", "/v1/consumers", "/v1/secrets", "/metrics"] {
            self.add(route, server.send("GET", route, "").text());
        }
        server.events_since("0").iter().for_each(|event| self.add("an event of the API", event));
        let mut commands = ["get all -o yaml", "get all", "tree"].map(String::from).to_vec();
        for kind in ["bundle", "consumer"] {
            let list = server.send("GET", &format!("/v1/{kind}s"), "").json();
            let names = list["items"].as_array().unwrap().iter().map(|object| text(&object["metadata"]["name"]));
            commands.extend(names.flat_map(|name| ["why", "describe"].map(|verb| format!("{verb} {kind}/{name}"))));
        }
        for command in commands {
            let ran = server.cli(&command);
            assert!(!ran.out.is_empty(), "{command}: {}", ran.err);
            self.add(&command, ran.out + &ran.err);
        }
        self.add("the server's log", server.process.log());
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        let (spellings, mut leaks) = (spellings(), Vec::new());
        for (origin, output) in &self.0 {
            let leaks_in = |text: &str| {
                let unwrapped = text.replace("\\n", "").replace(|c: char| c.is_whitespace() || c == ',', "");
                spellings.iter().any(|spelling| unwrapped.contains(spelling))
            };
            if leaks_in(output) {
                let line = output.lines().find(|line| leaks_in(line)).unwrap_or(output);
                let from = line.floor_char_boundary(line.find(MARK).unwrap_or(0).saturating_sub(200));
                leaks.push(format!("{origin}: {}", line[from..].chars().take(400).collect::<String>()));
            }
        }
        assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    }
}
