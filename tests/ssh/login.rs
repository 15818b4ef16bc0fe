//! Keys, passphrases and passwords.

use std::os::unix::net::UnixListener;
use std::process::Stdio;

use super::terminal::Terminal;
use super::{BUILTIN, connects, doctor, refused};
use crate::support::sshd::{PASSWORD, Setup, Sshd};
use crate::support::{Run, Sandbox, wait_until};

#[test]
fn a_refused_login_says_what_was_tried() {
    let sandbox = Sandbox::new();
    let server = Sshd::with(&sandbox, Setup { config: "PasswordAuthentication yes", ..Setup::default() });
    sandbox.write("sshd/authorized_keys", "");
    let refusal = refused(&sandbox, &server.args());
    refusal.says("refused the login as root").says("ssh/key").says("ssh-copy-id").says("on a terminal");
}

#[test]
fn keys_of_every_type_and_format_log_in() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    for options in ["-t rsa -b 2048", "-t rsa -b 2048 -m PEM", "-t ecdsa", "-t ecdsa -m PKCS8"] {
        sandbox.sh(&format!("rm ssh/key; ssh-keygen -q {options} -N '' -f ssh/key; cat ssh/key.pub >sshd/authorized_keys; rm ssh/key.pub"));
        connects(&sandbox, &server.args(), BUILTIN);
    }
}

#[test]
fn every_key_in_the_ssh_agent_is_tried() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let socket = sandbox.path("agent");
    let mut agent = sandbox.command("setpriv");
    agent.args(["--pdeathsig", "KILL", "ssh-agent", "-D", "-a"]).arg(&socket).stdout(Stdio::null());
    let mut agent = agent.spawn().unwrap();
    wait_until("the ssh-agent listens", || {
        sandbox.sh("SSH_AUTH_SOCK=agent ssh-add -l 2>&1 || :").contains("no identities")
    });
    // The right key is the last that the server's six tries allow.
    sandbox.sh(r#"export SSH_AUTH_SOCK=agent
        for n in 1 2 3 4 5; do ssh-keygen -q -t ed25519 -N '' -f wrong$n; ssh-add -q wrong$n; done
        ssh-add -q ssh/key; rm ssh/key ssh/key.pub"#);
    assert!(doctor(&sandbox, &server.args()).env("SSH_AUTH_SOCK", &socket).succeeds().stdout.contains(BUILTIN));

    server.configure_client(&format!("IdentityAgent {socket:?}"));
    connects(&sandbox, &server.args(), BUILTIN);
    server.configure_client(&format!("IdentityAgent {socket:?}\nIdentitiesOnly yes"));
    refused(&sandbox, &server.args()).says("no key to offer");
    agent.kill().and_then(|()| agent.wait()).unwrap();
}

#[test]
fn an_ssh_agent_that_hangs_is_passed_over() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let _silent = UnixListener::bind(sandbox.path("agent")).unwrap();
    doctor(&sandbox, &server.args()).env("SSH_AUTH_SOCK", sandbox.path("agent")).succeeds().says("does not answer");
}

#[test]
fn a_passphrase_is_asked_for_only_where_the_key_would_do() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox
        .sh("ssh-keygen -q -p -a 1 -N 'my phrase' -f ssh/key; ssh-keygen -q -t ed25519 -a 1 -N other -f ssh/useless");
    server.configure_client(&format!("IdentityFile {:?}", sandbox.path("ssh/useless")));
    refused(&sandbox, &server.args()).says("needs a passphrase").says("ssh-add");
    let terminal = Terminal::prof(&sandbox, &format!("doctor {}", server.args()));
    let screen = terminal.answer("ssh/key': ", "wrong\n").answer("ssh/key': ", "my phrase\n").exits(0);
    assert!(screen.contains(BUILTIN) && !screen.contains("useless") && !screen.contains("my phrase"), "{screen}");

    // This format hides the public half too.
    sandbox.sh(
        "rm ssh/key; ssh-keygen -q -t ecdsa -m PEM -N 'old phrase' -f ssh/key; mv ssh/key.pub sshd/authorized_keys",
    );
    let terminal = Terminal::prof(&sandbox, &format!("doctor {}", server.args()));
    terminal.answer("ssh/key': ", "wrong\n").answer("ssh/key': ", "old phrase\n").exits(0);
}

#[test]
fn a_password_is_typed_on_the_terminal_while_stdin_goes_to_the_workload() {
    for config in ["PasswordAuthentication yes", "KbdInteractiveAuthentication yes\nUsePAM yes"] {
        let sandbox = Sandbox::new();
        // Without Debian's pause after a wrong password.
        sandbox.write(
            "sshd/pam",
            "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n",
        );
        let prepare = "mount --bind /run/server/pam /etc/pam.d/sshd";
        let server = Sshd::with(&sandbox, Setup { config, prepare, ..Setup::default() });
        sandbox.write("sshd/authorized_keys", "");
        let line = format!(
            "echo input | \"$PROF\" collect {} --no-auto-finalize -- tr a-z A-Z",
            server.args_for("ssh:user@mic0")
        );
        let screen = Terminal::run(&sandbox, &line)
            .answer("assword: ", "wrong\n")
            .answer("assword: ", &format!("{PASSWORD}\n"))
            .exits(0);
        assert!(screen.contains("INPUT") && !screen.contains(PASSWORD), "{screen}");
    }
}

#[test]
fn a_key_and_then_a_password_are_both_given() {
    let sandbox = Sandbox::new();
    let config = "PasswordAuthentication yes\nAuthenticationMethods publickey,password";
    let server = Sshd::with(&sandbox, Setup { config, ..Setup::default() });
    for client in ["auto", "builtin"] {
        let doctor = format!("doctor {} --ssh-client {client}", server.args_for("ssh:user@mic0"));
        Terminal::prof(&sandbox, &doctor).answer("password: ", &format!("{PASSWORD}\n")).exits(0);
    }
}

#[test]
fn ctrl_c_at_a_prompt_leaves_the_terminal_as_it_was() {
    let sandbox = Sandbox::new();
    let server = Sshd::with(&sandbox, Setup { config: "PasswordAuthentication yes", ..Setup::default() });
    sandbox.write("sshd/authorized_keys", "");
    for client in ["builtin", "openssh"] {
        let line = format!(
            "stty -g >before; \"$PROF\" doctor {} --ssh-client {client}; stty -g >after; stty sane",
            server.args()
        );
        Terminal::run(&sandbox, &line).answer("password: ", "\x03").exits(0);
        sandbox.sh("cmp before after; rm after");
    }
}
