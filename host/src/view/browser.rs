//! Getting the user's browser to the server.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, thread};

use crate::ui;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// In an SSH session, the command that brings `port` to the user's machine.
pub fn port_forward(port: u16) -> Option<String> {
    variable("SSH_CONNECTION")?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let user = variable("USER").map_or_default(|user| format!("{user}@"));
    Some(format!("ssh -N -L {port}:127.0.0.1:{port} {}", ui::shell_word(user + &host)))
}

/// Starts `$BROWSER`, or else the desktop's, where there is a desktop. It does not wait for it.
pub fn open(address: &str) {
    let has_desktop = variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).is_some();
    let desktop = (has_desktop && variable("SSH_CONNECTION").is_none()).then(|| "xdg-open".to_owned());
    let Some(browsers) = variable("BROWSER").or(desktop) else { return };
    let commands: Vec<Command> = browsers.split(':').filter_map(|browser| command(browser, address)).collect();
    thread::spawn(move || {
        if !commands.into_iter().any(|mut command| command.status().is_ok_and(|status| status.success())) {
            ui::say(format_args!("`{browsers}` failed; open the address in a browser yourself"));
        }
    });
}

/// By custom, `%s` stands for the address, which otherwise comes last.
fn command(browser: &str, address: &str) -> Option<Command> {
    let words = shlex::split(browser)?;
    let (program, arguments) = words.split_first()?;
    let mut command = Command::new(program);
    command.args(arguments.iter().map(|argument| argument.replace("%s", address)));
    command.args((!browser.contains("%s")).then_some(address));
    // In a group of its own, it outlives the Ctrl-C that ends prof.
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Some(command)
}
