//! Runs one test on the local target and over SSH, and watches a collection while it runs.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::sshd::Sshd;
use super::{Finished, Run, Sandbox, wait_until};

/// Where a workload runs. Its working folder is the sandbox's `target/` either way.
pub struct Place<'a> {
    pub sandbox: &'a Sandbox,
    pub server: Option<Sshd<'a>>,
}

/// Makes the tests `NAME::local` and `NAME::ssh` of a function that takes a [`Place`].
#[macro_export]
macro_rules! locally_and_over_ssh {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use $crate::support::{Place, Sandbox};

            #[test]
            fn local() {
                super::$name(&Place::local(&Sandbox::new()));
            }

            #[test]
            fn ssh() {
                super::$name(&Place::remote(&Sandbox::new()));
            }
        }
    )*};
}

impl<'a> Place<'a> {
    pub fn local(sandbox: &'a Sandbox) -> Self {
        fs::create_dir_all(sandbox.path("target")).unwrap();
        Place { sandbox, server: None }
    }

    pub fn remote(sandbox: &'a Sandbox) -> Self {
        Place { sandbox, server: Some(Sshd::start(sandbox)) }
    }

    /// The working folder, as the workload sees it.
    pub fn folder(&self) -> String {
        self.sandbox.path(if self.server.is_some() { "app" } else { "target" }).display().to_string()
    }

    /// `prof collect`. A command must follow a `--`.
    pub fn collect(&self, arguments: &str) -> Command {
        match &self.server {
            Some(server) => server.collect(arguments),
            None if arguments.contains("-- ") && !arguments.contains("--app-working-dir") => {
                self.sandbox.prof(&format!("collect --app-working-dir target {arguments}"))
            }
            None => self.sandbox.prof(&format!("collect {arguments}")),
        }
    }

    /// Runs a script on the target, in the working folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let script = format!("cd {}\n{script}", self.folder());
        self.server.as_ref().map_or_else(|| self.sandbox.sh(&script), |server| server.sh(&script))
    }

    /// Builds `tests/workloads/SOURCE.c` into the working folder.
    pub fn build(&self, source: &str) {
        self.sandbox.sh(&format!(r#"gcc -O2 -g -pthread "$SRC/{source}.c" -o target/{source}"#));
    }

    pub fn script(&self, name: &str, body: &str) {
        self.sandbox.script(&format!("target/{name}"), body);
    }

    /// A file in the working folder, or nothing if it is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.path("target").join(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, text: &str) {
        wait_until(&format!("{name} holds {text:?}"), || self.read(name).contains(text));
    }

    pub fn is_alive(&self, pid: &str) -> bool {
        !self.sh(&format!("readlink /proc/{}/exe || :", pid.trim())).is_empty()
    }

    /// Starts prof in a process group of its own, and returns once it samples.
    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.sandbox, &mut self.collect(arguments))
    }
}

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn start(sandbox: &Sandbox, prof: &mut Command) -> Self {
        let (stdout, stderr) = (sandbox.path("prof.out"), sandbox.path("prof.err"));
        prof.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap()).process_group(0);
        let mut running = Running { child: prof.spawn().unwrap(), stdout, stderr };
        running.wait_for("Collecting ");
        running
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(text, || self.child.try_wait().unwrap().is_some() || self.stderr().contains(text));
        assert!(self.stderr().contains(text), "{text:?} is not in:\n{}", self.stderr());
    }

    /// The workload's pid, from prof's first line.
    pub fn workload_pid(&self) -> String {
        self.stderr().split_once("(pid ").unwrap().1.split_once(')').unwrap().0.to_owned()
    }

    pub fn signal(&self, name: &str) {
        Command::new("kill").args([&format!("-{name}"), &self.child.id().to_string()]).succeeds();
    }

    /// As a terminal or a batch system sends it.
    pub fn signal_group(&self, name: &str) {
        Command::new("kill").args([&format!("-{name}"), "--", &format!("-{}", self.child.id())]).succeeds();
    }

    /// `None` stands for death by a signal.
    #[track_caller]
    pub fn exits(&mut self, code: impl Into<Option<i32>>) -> Finished {
        wait_until("prof exits", || self.child.try_wait().unwrap().is_some());
        let (stdout, stderr) = (fs::read_to_string(&self.stdout).unwrap(), self.stderr());
        assert_eq!(self.child.wait().unwrap().code(), code.into(), "{stderr}");
        Finished { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

/// Ends whatever the test has left in prof's process group.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = Command::new("kill").args(["-KILL", "--", &format!("-{}", self.child.id())]).output();
        let _ = self.child.wait();
    }
}

impl Sandbox {
    /// A number in the newest result's summary.
    #[track_caller]
    pub fn figure(&self, name: &str) -> f64 {
        let summary = self.summary();
        summary[name].as_f64().unwrap_or_else(|| panic!("no {name} in {summary}"))
    }

    /// The newest result has a finding with this id that holds each of the `parts`.
    #[track_caller]
    pub fn assert_finding(&self, id: &str, parts: &[&str]) {
        let message = self.finding(id).unwrap_or_else(|| panic!("no {id} in {}", self.summary()["findings"]));
        parts.iter().for_each(|part| assert!(message.contains(part), "{part:?} is not in: {message}"));
    }
}
