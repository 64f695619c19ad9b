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

    /// Waits until the visible elements that match hold `part` as text.
    #[track_caller]
    pub fn sees(&self, selector: &str, part: &str) {
        let matching =
            format!("[...document.querySelectorAll({})].filter((it) => it.checkVisibility())", json!(selector));
        eventually(|| match text(&self.eval(&format!("{matching}.map((it) => it.textContent).join()"))) {
            found if found.contains(part) => Ok(()),
            found => {
                Err(format!("{selector} has {found:?}, not {part:?}, in {}", self.eval("document.body.innerText")))
            }
        });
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

    /// Exceptions, and refusals by the content security policy.
    pub fn errors(&self) -> Vec<Value> {
        let mut entries = self.call("se/log", json!({"type": "browser"})).unwrap().as_array().unwrap().clone();
        entries.retain(|entry| entry["source"] != "network");
        entries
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
