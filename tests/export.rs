//! `prof export`, each format read back by another project's tool.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::recording::Recording;
use crate::support::{Run, Sandbox, wait_until};

/// 60, 30 and 10%. The last is another thread's, in samples of weight 2 with a cut stack.
fn shares() -> Sandbox {
    let mut recording = Recording::of(&[("main;sixty", 600), ("main;middle;thirty", 300)]);
    (recording.thread.tid, recording.thread.name, recording.weight) = (11, "worker".into(), 2);
    recording.ending = prof_protocol::raw::Ending::StackCut;
    recording.notes.push(prof_protocol::Note::Mark { time_ns: 500_000_000, label: "halfway".into() });
    let sandbox = Sandbox::new();
    recording.add("ten", 50).save(&sandbox, "r");
    sandbox
}

/// The tooltips of the newest result's flame graph, one a line, as Python's XML parser reads them.
pub fn flame_graph_titles(sandbox: &Sandbox) -> String {
    sandbox.prof("export --format flamegraph -o graph.svg").succeeds();
    let script = "import xml.etree.ElementTree as xml\nfor title in xml.parse('graph.svg').findall('.//{*}title'): print(title.text)";
    sandbox.command("python3").args(["-X", "utf8", "-c", script]).succeeds().stdout
}

#[test]
fn folded_stacks_count_intervals() {
    let folded = shares().prof("export --format folded").succeeds().stdout;
    assert_eq!(folded, "app;main;sixty 600\napp;main;middle;thirty 300\napp;[truncated];ten 100\n");
}

#[test]
fn the_flame_graph_is_xml_with_the_right_widths() {
    let sandbox = shares();
    let titles = flame_graph_titles(&sandbox);
    for title in ["main (900 samples, 90.00%)", "thirty (300 samples, 30.00%)", "ten (100 samples, 10.00%)"] {
        assert!(titles.lines().any(|line| line == title), "{titles}");
    }
    sandbox.prof("export --format flamegraph --time-filter 5:").exits(125).says("no sample to draw");
}

#[test]
fn go_tool_pprof_reads_the_profile() {
    let sandbox = shares();
    sandbox.prof("export --format pprof -o cpu.pb.gz").succeeds();
    let top = |options: &str| {
        let text = sandbox.sh(&format!("go tool pprof -top -unit ms {options} cpu.pb.gz"));
        let rows = text
            .lines()
            .skip_while(|line| !line.contains("flat%"))
            .skip(1)
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.map(|row| format!("{} {} {}", row[5], row[0], row[3])).collect::<Vec<_>>()
    };
    let all = [
        "sixty 600ms 600ms",
        "thirty 300ms 300ms",
        "ten 100ms 100ms",
        "[truncated] 0 100ms",
        "main 0 900ms",
        "middle 0 300ms",
    ];
    assert_eq!(top(""), all);
    assert_eq!(top("-tagfocus thread=worker"), ["ten 100ms 100ms", "[truncated] 0 100ms"]);
}

/// Mozilla's command-line reader, which shares its loader with the Firefox Profiler.
struct ProfilerCli<'a> {
    sandbox: &'a Sandbox,
    /// Holds the profile. The reader's own `load` gives it only half a second to start.
    daemon: Child,
}

impl<'a> ProfilerCli<'a> {
    const VERSION: &'static str = "0.10.0";

    fn load(sandbox: &'a Sandbox, profile: &str) -> Self {
        let mut daemon = Self::command(sandbox, "--daemon");
        daemon.arg(sandbox.path(profile)).args(["--session", "test"]).stdout(Stdio::null()).stderr(Stdio::null());
        let reader = ProfilerCli { sandbox, daemon: daemon.spawn().unwrap() };
        // A client that comes too early takes the session for stale, and removes it.
        let log = || std::fs::read_to_string(sandbox.path("sessions/test.log")).unwrap_or_default();
        wait_until("the profile is loaded", || log().contains("Profile loaded"));
        reader
    }

    fn command(sandbox: &Sandbox, arguments: &str) -> Command {
        let home = || env::home_dir().unwrap().join(".cache");
        let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
        let folder = cache.join(format!("prof-dev/profiler-cli-{}", Self::VERSION));
        let program = folder.join("node_modules/.bin/profiler-cli");
        if !program.exists() {
            let package = format!("@firefox-devtools/profiler-cli@{}", Self::VERSION);
            Command::new("npm").args(["install", "--ignore-scripts", &package, "--prefix"]).arg(folder).succeeds();
        }
        let mut command = sandbox.command(program);
        command.args(arguments.split(' ')).env("PROFILER_CLI_SESSION_DIR", sandbox.path("sessions"));
        command.env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command
    }

    fn json(&self, arguments: &str) -> Value {
        let answer = Self::command(self.sandbox, &format!("{arguments} --json --session test")).succeeds();
        serde_json::from_str(&answer.stdout).unwrap()
    }
}

impl Drop for ProfilerCli<'_> {
    fn drop(&mut self) {
        let _ = self.daemon.kill().and_then(|()| self.daemon.wait());
    }
}

#[test]
fn the_firefox_profiler_reads_the_profile() {
    let sandbox = shares();
    sandbox.prof("export --format firefox -o profile.json").succeeds();
    let reader = ProfilerCli::load(&sandbox, "profile.json");
    let totals = |thread: &str| {
        let samples = reader.json(&format!("thread samples --thread {thread}"));
        let functions = samples["topFunctionsByTotal"].as_array().unwrap().iter();
        functions.map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["totalSamples"])).collect::<BTreeSet<_>>()
    };
    assert_eq!(totals("t-0"), ["main 900", "sixty 600", "middle 300", "thirty 300"].map(String::from).into());
    assert_eq!(totals("t-1"), ["[truncated] 100", "ten 100"].map(String::from).into());
    assert!(reader.json("thread markers --thread t-0").to_string().contains("halfway"));
}
