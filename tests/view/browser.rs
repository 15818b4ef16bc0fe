//! Headless Chromium, driven with real mouse and key events over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use base64::Engine;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Sandbox, wait_until};

/// These keep it off the network. No name resolves, so only an address of loopback loads.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --disable-breakpad \
                     --disable-dev-shm-usage --window-size=1280,900 --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    /// Exceptions, failed loads and what the content security policy refused.
    pub errors: Vec<String>,
    pub requested: Vec<String>,
}

impl Browser {
    /// `$CHROMIUM` names the program, where it is not `chromium` on the `PATH`.
    pub fn open(sandbox: &Sandbox, address: &str) -> Browser {
        let mut command = sandbox.command("sh");
        // It reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]);
        command.args(FLAGS.split_whitespace()).args(geteuid().is_root().then_some("--no-sandbox"));
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        command.arg(format!("--user-data-dir={}", sandbox.path("chromium").display())).env("TMPDIR", sandbox.path(""));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.arg("about:blank").spawn().unwrap();
        let (sender, messages) = mpsc::channel();
        let pipe = BufReader::new(child.stdout.take().unwrap()).split(0).map_while(Result::ok);
        thread::spawn(move || pipe.flat_map(|it| serde_json::from_slice(&it)).try_for_each(|it| sender.send(it)));

        let mut browser = Browser { child, messages, session: None, last_id: 0, errors: vec![], requested: vec![] };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for method in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(method, json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.load(address);
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let missing = "Chromium is missing, has ended or hangs";
        self.child.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).expect(missing);
        loop {
            let mut message = self.messages.recv_timeout(Duration::from_secs(180)).expect(missing);
            let params = &message["params"];
            match message["method"].as_str() {
                Some("Runtime.exceptionThrown") => self.errors.push(params.to_string()),
                Some("Log.entryAdded") if params["entry"]["level"] == "error" => self.errors.push(params.to_string()),
                Some("Network.requestWillBeSent") => {
                    self.requested.extend(params["request"]["url"].as_str().map(Into::into))
                }
                None if message["id"] == self.last_id => {
                    assert!(message["error"].is_null(), "{method}: {message}");
                    return message["result"].take();
                }
                _ => {}
            }
        }
    }

    /// Loads the page afresh, even if only the fragment differs.
    pub fn load(&mut self, address: &str) {
        for url in ["about:blank", address] {
            self.call("Page.navigate", json!({"url": url}));
        }
        self.settle();
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        wait_until(condition, || self.eval(condition) == true);
    }

    /// Waits until the page has all its answers, and has been drawn.
    pub fn settle(&mut self) {
        let frame = "new Promise(requestAnimationFrame)";
        let is_idle = format!("{frame}.then(() => {frame}).then(() => document.body?.ariaBusy === 'false')");
        wait_until("the page has its answers", || self.eval(&is_idle) == true || !self.errors.is_empty());
    }

    /// The text of each visible element that matches, with one space between its parts.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let parts = "(node) => node.data ?? [...node.childNodes].map(text).join(' ')";
        let all = format!("[...document.querySelectorAll({})].filter((it) => it.checkVisibility())", json!(selector));
        let texts = self.eval(&format!("{{ const text = {parts}; {all}.map(text) }}"));
        let tidy = |text: &Value| text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        texts.as_array().unwrap().iter().map(tidy).collect()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// The point at these parts of the element's width and height.
    #[track_caller]
    fn point(&mut self, selector: &str, (x, y): (f64, f64)) -> Value {
        let bounds = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        self.eval(&format!("((it) => ({{x: it.x + {x} * it.width, y: it.y + {y} * it.height}}))({bounds})"))
    }

    #[track_caller]
    fn mouse(&mut self, selector: &str, steps: &[(&str, (f64, f64))]) {
        let points: Vec<_> = steps.iter().map(|&(kind, at)| (kind, self.point(selector, at))).collect();
        for (kind, at) in points {
            let button = if steps.len() > 1 { "left" } else { "none" };
            let event = json!({"type": kind, "x": at["x"], "y": at["y"], "button": button, "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
        self.settle();
    }

    #[track_caller]
    pub fn hover(&mut self, selector: &str, at: (f64, f64)) {
        self.mouse(selector, &[("mouseMoved", at)]);
    }

    #[track_caller]
    pub fn click_at(&mut self, selector: &str, at: (f64, f64)) {
        self.mouse(selector, &[("mousePressed", at), ("mouseReleased", at)]);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.click_at(selector, (0.5, 0.5));
    }

    #[track_caller]
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        self.mouse(selector, &[("mousePressed", (from, 0.5)), ("mouseMoved", (to, 0.5)), ("mouseReleased", (to, 0.5))]);
    }

    /// Presses each of the keys that spaces separate, by its name in `KeyboardEvent.key`.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let text = if key.len() == 1 { key } else { "" };
            let code = if key == "Escape" { 27 } else { 0 };
            for kind in ["keyDown", "keyUp"] {
                let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
            self.settle();
        }
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
        self.settle();
    }

    /// Chooses from the menu with this name.
    pub fn choose(&mut self, menu: &str, value: &str) {
        let menu = format!("document.querySelector('select[aria-label=\"{menu}\"]')");
        self.eval(&format!("Object.assign({menu}, {{value: '{value}'}}).dispatchEvent(new Event('change'))"));
        self.settle();
    }

    /// Saves a picture in the folder `$PROF_SCREENSHOTS`, if that is set.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = env::var_os("PROF_SCREENSHOTS") else { return };
        let png = self.call("Page.captureScreenshot", json!({}))["data"].take();
        let png = base64::engine::general_purpose::STANDARD.decode(png.as_str().unwrap()).unwrap();
        fs::write(std::path::Path::new(&folder).join(name).with_extension("png"), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        assert!(thread::panicking() || self.errors.is_empty(), "{:#?}", self.errors);
    }
}
