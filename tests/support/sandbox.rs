//! A folder, home and cache of one test's own, and the commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::Stacks;

pub struct Sandbox {
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("prof-test-").tempdir().unwrap();
        fs::set_permissions(root.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(root.path().join("home")).unwrap();
        Sandbox { root }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes an executable `sh` script.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        // Another test's fork could inherit our descriptor and make the script "busy", so a child writes it.
        let draft = self.write(format!("{name}.draft"), format!("#!/bin/sh\n{body}\n"));
        self.command("install").args(["-m", "755"]).arg(&draft).arg(name).succeeds();
        fs::remove_file(draft).unwrap();
        self.path(name)
    }

    /// A command in the sandbox, cut off from the user's home, cache, ssh-agent and debuginfod.
    /// `$SRC` is the folder of workload sources.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root.path()).stdin(Stdio::null());
        command.env("HOME", self.path("home")).env("SRC", workloads()).env("PROF", env!("CARGO_BIN_EXE_prof"));
        for name in
            ["XDG_CACHE_HOME", "DEBUGINFOD_URLS", "SSH_AUTH_SOCK", "PROF_LOG", "PROF_LOG_DIR", "LD_LIBRARY_PATH"]
        {
            command.env_remove(name);
        }
        command
    }

    /// Runs a shell script that must succeed, as for building a fixture, and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).succeeds().stdout
    }

    /// prof, with `arguments` split as a shell would split them.
    pub fn prof(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_prof"));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// prof as the user `nobody`, to whom the sandbox is handed over. The tests run as root.
    pub fn prof_unprivileged(&self, arguments: &str) -> Command {
        self.sh(r#"[ -e .prof ] || ln "$PROF" .prof 2>/dev/null || cp "$PROF" .prof; chown 65534:65534 . home"#);
        let mut command = self.command("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(self.path(".prof"));
        command.args(shlex::split(arguments).unwrap()).env("PATH", "/usr/bin:/bin");
        command
    }

    /// `prof report ARGUMENTS --format json`.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.prof(&format!("report {arguments} --format json")).succeeds().stdout).unwrap()
    }

    /// The summary of the newest result.
    #[track_caller]
    pub fn summary(&self) -> Value {
        self.report("summary")
    }

    /// The messages of the newest result's findings with this id, one a line.
    #[track_caller]
    pub fn finding(&self, id: &str) -> Option<String> {
        let summary = self.summary();
        let matching = summary["findings"].as_array().unwrap().iter().filter(|finding| finding["id"] == id);
        matching.map(|finding| finding["message"].as_str().unwrap().to_owned()).reduce(|all, next| all + "\n" + &next)
    }

    /// The folded stacks of the newest result.
    #[track_caller]
    pub fn stacks(&self) -> Stacks {
        Stacks::parse(&self.prof("export --format folded").succeeds().stdout)
    }
}

pub fn workloads() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("tests/workloads")
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8_lossy_owned(output.stdout),
            stderr: String::from_utf8_lossy_owned(output.stderr),
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

pub trait Run {
    fn exits(&mut self, code: i32) -> Finished;

    #[track_caller]
    fn succeeds(&mut self) -> Finished {
        self.exits(0)
    }
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> Finished {
        let finished = Finished::from(self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}")));
        assert_eq!(finished.code, Some(code), "{:?}\n{}{}", self.get_args(), finished.stdout, finished.stderr);
        finished
    }
}

/// Polls until `ready`. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut ready: impl FnMut() -> bool) {
    let start = Instant::now();
    while !ready() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
