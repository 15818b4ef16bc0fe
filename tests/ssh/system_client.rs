//! Set-ups that need the system's `ssh`.

use super::terminal::Terminal;
use super::{BUILTIN, SYSTEM, connects, refused};
use crate::support::Sandbox;
use crate::support::sshd::{PASSWORD, Setup, Sshd};

#[test]
fn a_jump_host_or_proxy_command_is_used() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let proxy = format!("ProxyCommand ssh -F {:?} -W %h:%p gate", sandbox.path("ssh/config"));
    for (setting, jumps) in [("ProxyJump gate", 1), (&proxy, 2)] {
        server.configure_client(&format!(
            "Host mic0\n{setting}\nRequestTTY force\nRemoteCommand false\nSessionType none"
        ));
        connects(&sandbox, &server.args(), SYSTEM);
        assert_eq!(server.log().matches("Accepted publickey").count(), 2 * jumps);
        refused(&sandbox, &format!("{} --ssh-client builtin", server.args())).says("Proxy").says("--ssh-client auto");
    }
}

#[test]
fn certificates_vouch_for_host_and_user() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir sshd; for key in authority host_key; do ssh-keygen -q -t ed25519 -N '' -f sshd/$key; done
        ssh-keygen -q -s sshd/authority -I host -h -n 127.0.0.1 sshd/host_key.pub"#);
    let config = "HostCertificate /run/server/host_key-cert.pub\nTrustedUserCAKeys /run/server/authority.pub";
    let server = Sshd::with(&sandbox, Setup { config, ..Setup::default() });
    sandbox.sh(r#"mv ssh/known_hosts plain; echo "@cert-authority * $(cat sshd/authority.pub)" >ssh/known_hosts"#);
    connects(&sandbox, &server.args(), "@cert-authority");
    sandbox.sh(
        "mv plain ssh/known_hosts; : >sshd/authorized_keys; ssh-keygen -q -s sshd/authority -I me -n root ssh/key.pub",
    );
    connects(&sandbox, &server.args(), "a user certificate");
}

#[test]
fn a_server_that_shares_no_algorithm_with_libssh2_is_reached() {
    let sandbox = Sandbox::new();
    let config = "Ciphers aes128-ctr\nMACs umac-128-etm@openssh.com";
    let server = Sshd::with(&sandbox, Setup { config, ..Setup::default() });
    connects(&sandbox, &server.args(), SYSTEM);
    refused(&sandbox, &format!("{} --ssh-client builtin", server.args())).says("shares no algorithm");
}

#[test]
fn key_exchanges_that_libssh2_lacks_are_left_to_ssh() {
    let (classic, post_quantum) = ("diffie-hellman-group14-sha256", "sntrup761x25519-sha512@openssh.com");
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    for (exchanges, client) in
        [(classic, SYSTEM), (post_quantum, SYSTEM), (&format!("{classic},curve25519-sha256"), BUILTIN)]
    {
        server.configure_client(&format!("KexAlgorithms {exchanges}"));
        connects(&sandbox, &server.args(), client);
    }
    server.stop();
    let server = Sshd::with(&sandbox, Setup { config: &format!("KexAlgorithms {classic}"), ..Setup::default() });
    connects(&sandbox, &server.args(), SYSTEM);
}

/// A client of a shared connection handles SIGINT even if it was started with it ignored.
#[test]
fn prompts_work_and_ctrl_c_spares_ssh() {
    let sandbox = Sandbox::new();
    let server = Sshd::with(&sandbox, Setup { config: "PasswordAuthentication yes", ..Setup::default() });
    sandbox.sh("rm ssh/known_hosts ssh/key");
    server.configure_client(&format!(
        "User user\nControlMaster auto\nControlPersist 100\nControlPath {:?}",
        sandbox.path("shared")
    ));
    sandbox.script("target/run.sh", "trap 'echo caught; exit 7' INT; echo READY; while :; do sleep 0.05; done");
    let collect = format!("collect {} -- ./run.sh", server.args());

    let first =
        Terminal::prof(&sandbox, &collect).answer("yes/no", "yes\n").answer("password: ", &format!("{PASSWORD}\n"));
    assert_eq!(first.answer("READY", "\x03").exits(7).matches("caught").count(), 1);
    assert_eq!(Terminal::prof(&sandbox, &collect).answer("READY", "\x03").exits(7).matches("caught").count(), 1);
    assert_eq!(sandbox.finding("incomplete-result"), None);
    assert_eq!(server.log().matches("Accepted password").count(), 1);
}
