//! A user at a terminal.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::{Sandbox, wait_until};

pub struct Terminal {
    script: Child,
    screen: PathBuf,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl Terminal {
    /// Runs a line of `sh`, in which `$PROF` is prof.
    pub fn run(sandbox: &Sandbox, line: &str) -> Self {
        let screen = sandbox.path("screen");
        let mut script = sandbox.command("script");
        script.args(["--quiet", "--return", "--command", line, "/dev/null"]).env("SHELL", "/bin/sh");
        let script = script.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap()).spawn().unwrap();
        Terminal { script, screen, seen: 0 }
    }

    pub fn prof(sandbox: &Sandbox, arguments: &str) -> Self {
        Self::run(sandbox, &format!("exec \"$PROF\" {arguments}"))
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.screen).unwrap())
    }

    /// Waits for `prompt`, then types `keys`.
    #[track_caller]
    pub fn answer(mut self, prompt: &str, keys: &str) -> Self {
        let find = |terminal: &Self| terminal.screen().get(terminal.seen..)?.find(prompt);
        wait_until(prompt, || find(&self).is_some() || self.script.try_wait().unwrap().is_some());
        self.seen += find(&self).unwrap_or_else(|| panic!("{prompt:?} is not in:\n{}", self.screen())) + prompt.len();
        self.script.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Returns all that was shown.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        wait_until("the command has ended", || self.script.try_wait().unwrap().is_some());
        assert_eq!(self.script.wait().unwrap().code(), Some(code), "{}", self.screen());
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.script.kill();
        let _ = self.script.wait();
    }
}
