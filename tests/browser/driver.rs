//! As much of WebDriver as the tests need.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    eventually, http,
    process::{Daemon, free_port, isolated},
    text,
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const END: &str = "\u{e010}";
pub const LEFT: &str = "\u{e012}";
pub const RIGHT: &str = "\u{e014}";

/// A headless Chromium that can reach nothing but loopback.
pub struct Browser {
    session: String,
    _driver: Daemon,
    _home: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = isolated("chromedriver");
        command.arg(format!("--port={port}")).env("HOME", home.path());
        let driver = Daemon::start(&mut command, &home.path().join("chromedriver.log"));
        let base = format!("http://127.0.0.1:{port}");
        eventually(|| http::send("GET", &format!("{base}/status"), &[], b""));
        let profile = format!("--user-data-dir={}", home.path().join("profile").display());
        let mut args = vec![
            "--headless",
            "--window-size=1400,900",
            "--remote-debugging-pipe",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            &profile,
        ];
        // It does not start as root with its sandbox.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = post(&format!("{base}/session"), json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let session = format!("{base}/session/{}", text(&started["sessionId"]));
        let browser = Self { session, _driver: driver, _home: home };
        browser.call("url", json!({"url": url})).unwrap();
        browser
    }

    fn call(&self, command: &str, body: Value) -> Result<Value, String> {
        post(&format!("{}/{command}", self.session), body)
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Loads the page anew, as someone does who is sent a link.
    #[track_caller]
    pub fn load(&self, url: &str) {
        for url in ["about:blank", url] {
            self.call("url", json!({"url": url})).unwrap();
        }
    }

    #[track_caller]
    pub fn address(&self) -> String {
        text(&self.eval("location.href"))
    }

    #[track_caller]
    pub fn back(&self) {
        self.call("back", json!({})).unwrap();
    }

    #[track_caller]
    pub fn become_phone(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 2, "mobile": true});
        self.call("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen})).unwrap();
    }

    /// Moves each pointer from its first point to its second, all at once. `kind` is `mouse` or `touch`.
    #[track_caller]
    pub fn drag(&self, kind: &str, ways: &[[(u32, u32); 2]]) {
        let to = |(x, y)| json!({"type": "pointerMove", "x": x, "y": y});
        let [down, up] = ["pointerDown", "pointerUp"].map(|way| json!({"type": way, "button": 0}));
        let pointers = ways.iter().enumerate().map(|(index, [start, end])| {
            let (id, actions) = (format!("{kind}{index}"), json!([to(*start), down, to(*end), up]));
            json!({"type": "pointer", "id": id, "parameters": {"pointerType": kind}, "actions": actions})
        });
        self.call("actions", json!({"actions": Vec::from_iter(pointers)})).unwrap();
    }

    /// The texts of the visible elements that match, joined by commas.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let is_visible = "(it) => (it.closest('select') ?? it).checkVisibility()";
        text(&self.eval(&format!("{all}.filter({is_visible}).map((it) => it.textContent).join()")))
    }

    /// What is typed in a field.
    #[track_caller]
    pub fn value(&self, selector: &str) -> String {
        text(&self.eval(&format!("document.querySelector({}).value", json!(selector))))
    }

    /// Waits until the visible elements that match hold `part` as text.
    #[track_caller]
    pub fn sees(&self, selector: &str, part: &str) {
        eventually(|| match self.text(selector) {
            found if found.contains(part) => Ok(()),
            found => {
                Err(format!("{selector} has {found:?}, not {part:?}, in {}", self.eval("document.body.innerText")))
            }
        });
    }

    /// Waits for the page to ask, and pastes.
    #[track_caller]
    pub fn sign_in(&self, token: &str) {
        self.sees("dialog", "needs a token");
        self.call("goog/cdp/execute", json!({"cmd": "Input.insertText", "params": {"text": token}})).unwrap();
        self.press(ENTER);
    }

    #[track_caller]
    pub fn count(&self, selector: &str) -> Value {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector)))
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        eventually(|| {
            let found = self.call("element", json!({"using": "css selector", "value": selector}))?;
            let element = found.as_object().and_then(|reference| reference.values().next()).map(text).unwrap();
            self.call(&format!("element/{element}/click"), json!({}))
        });
    }

    /// Types at whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.call("actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Fails on an exception, or a refusal by the content security policy.
    #[track_caller]
    pub fn has_no_errors(&self) {
        let mut entries = self.call("se/log", json!({"type": "browser"})).unwrap().as_array().unwrap().clone();
        entries.retain(|entry| entry["source"] != "network");
        assert_eq!(entries, [] as [Value; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http::send("DELETE", &self.session, &[], b"");
    }
}

fn post(url: &str, body: Value) -> Result<Value, String> {
    let answer = http::send("POST", url, &[("Content-Type", "application/json")], body.to_string().as_bytes())?;
    let value = answer.json()["value"].take();
    if answer.status == 200 { Ok(value) } else { Err(text(&value["message"])) }
}
