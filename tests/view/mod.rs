//! `prof view`: its server, its answers, and its page in a browser.

mod answers;
mod browser;
mod page;
mod server;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use prof_protocol::{Event, Note, Rank, Unit};
use serde_json::Value;

use crate::support::Sandbox;
use crate::support::recording::{MS, Recording};

/// A running `prof view`.
struct Viewer {
    child: Child,
    address: String,
    port: u16,
    /// The address's path, which is `/TOKEN/`.
    root: String,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

/// `prof view`, as on a machine without a desktop.
fn view(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.prof(&format!("view {arguments}"));
    for name in ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "SSH_CONNECTION"] {
        command.env_remove(name);
    }
    command
}

impl Viewer {
    /// Of the newest result.
    fn start(sandbox: &Sandbox) -> Viewer {
        Viewer::of(sandbox, &mut view(sandbox, ""))
    }

    /// Its stderr goes to `view.err`.
    fn of(sandbox: &Sandbox, command: &mut Command) -> Viewer {
        let log = sandbox.path("view.err");
        let child = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut viewer = Viewer { child, address: String::new(), port: 0, root: String::new() };
        let line = BufReader::new(viewer.child.stdout.take().unwrap()).lines().next();
        viewer.address = line.unwrap_or_else(|| panic!("{}", fs::read_to_string(log).unwrap())).unwrap();
        let (port, token) = viewer.address.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
        (viewer.port, viewer.root) = (port.parse().unwrap(), format!("/{token}"));
        viewer
    }

    fn request(&self, method: &str, path: &str, host: &str, body: &str) -> Reply {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let head = format!("Host: {host}\r\nConnection: close\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn get(&self, path: &str) -> Reply {
        self.request("GET", path, "127.0.0.1", "")
    }

    fn post(&self, topic: &str, question: &Value) -> Reply {
        self.request("POST", &format!("{}api/{topic}", self.root), "127.0.0.1", &question.to_string())
    }

    #[track_caller]
    fn ask(&self, topic: &str, question: Value) -> Value {
        let reply = self.post(topic, &question);
        assert_eq!(reply.status, 200, "{}", reply.body);
        serde_json::from_str(&reply.body).unwrap()
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// One second: `app` parses for 0.4 s and solves for 0.1 s, nothing is sampled for 0.2 s, and `worker` runs
/// for 0.3 s. Another 0.2 s of CPU time went unsampled.
fn phases() -> Recording {
    let mut recording = Recording::of(&[("main;parse;lex", 300), ("main;parse", 100), ("main;solve;dot", 100)]);
    recording.notes.extend([
        Note::Mark { time_ns: 400 * MS, label: "solving".into() },
        Note::Paused { time_ns: 500 * MS },
        Note::Resumed { time_ns: 700 * MS },
    ]);
    recording.totals.elapsed_ns += 200 * MS;
    (recording.thread.tid, recording.thread.name) = (11, "worker".into());
    recording.add("work;dot", 250).add("work;axpy", 50);
    recording.totals.cpu_time_ns += 200 * MS;
    recording
}

/// Two ranks on two hosts run for 0.2 and 0.6 s. Then the first is blocked for 0.4 s.
fn job() -> Vec<Recording> {
    let rank = |index: u32| {
        let mut recording = Recording::new();
        recording.start.rank = Some(Rank { index, job_size: Some(2) });
        recording.start.target.hostname = format!("node{index}");
        recording.start.events.push(Event { name: "blocked".into(), unit: Unit::Blocked, period: MS });
        recording.add("main;compute", 200 + 400 * u64::from(index));
        recording
    };
    let mut early = rank(0);
    early.totals.elapsed_ns += 400 * MS;
    (early.event, early.weight) = (1, 400);
    early.add("main;barrier", 1);
    vec![early, rank(1)]
}
