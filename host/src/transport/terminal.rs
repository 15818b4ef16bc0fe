//! The user's terminal: prompts, and lending it to a child that prompts.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::mem::MaybeUninit;
use std::ptr;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, getpgrp};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr, tcsetpgrp};

use crate::ui;

const CTRL_C: u8 = 3;

/// The controlling terminal, and not stdin, which belongs to the workload.
pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::options().read(true).write(true).open("/dev/tty").ok().map(Terminal)
    }

    /// Reads one line. Ctrl-C is an error and no signal here, so that the echo is always restored.
    pub fn ask(&self, prompt: &str, echo: bool) -> Result<String> {
        let usual = tcgetattr(&self.0)?;
        let mut asking = usual.clone();
        asking.local_modes.set(LocalModes::ECHO, echo);
        asking.local_modes.insert(LocalModes::ICANON | LocalModes::ECHONL);
        asking.local_modes.remove(LocalModes::ISIG);
        asking.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        tcsetattr(&self.0, OptionalActions::Drain, &asking)?;
        let mut reader = BufReader::new(&self.0);
        let line = write!(&self.0, "{}", ui::printable(prompt)).and_then(|()| reader.fill_buf());
        tcsetattr(&self.0, OptionalActions::Drain, &usual)?;
        let line = line.context("cannot ask on the terminal")?;
        if !line.ends_with(b"\n") {
            writeln!(&self.0)?;
        }
        ensure!(line.ends_with(b"\n"), "the prompt was cancelled");
        Ok(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']).to_owned())
    }

    /// If prof is in the background, this stops it until the user brings it forward.
    pub fn lend(&self, group: Pid) -> io::Result<()> {
        Ok(tcsetpgrp(&self.0, group)?)
    }

    /// Until it is done prof is in the background, where the call would raise SIGTTOU.
    pub fn take_back(&self) {
        let (mut ttou, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: `sigemptyset` fills `ttou` and the first `pthread_sigmask` fills `before`, each
        // before it is read. Neither can fail with these arguments.
        unsafe {
            libc::sigemptyset(ttou.as_mut_ptr());
            libc::sigaddset(ttou.as_mut_ptr(), libc::SIGTTOU);
            libc::pthread_sigmask(libc::SIG_BLOCK, ttou.as_ptr(), before.as_mut_ptr());
            let _ = tcsetpgrp(&self.0, getpgrp());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        }
    }
}
