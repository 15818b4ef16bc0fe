//! `known_hosts`.

use std::fs;

use super::terminal::Terminal;
use super::{BUILTIN, connects, refused};
use crate::support::Sandbox;
use crate::support::sshd::{Setup, Sshd};

#[test]
fn a_changed_key_is_refused_with_no_second_try() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let other_key = fs::read_to_string(sandbox.path("ssh/key.pub")).unwrap();
    let known = format!("# mine\n[127.0.0.1]:{} {other_key}", server.port);
    sandbox.write("ssh/known_hosts", &known);
    for (checking, connections) in [("ask", 1), ("accept-new", 2)] {
        server.configure_client(&format!("StrictHostKeyChecking {checking}"));
        refused(&sandbox, &server.args()).says("has changed").says("known_hosts line 2").says("ssh-keygen -f");
        assert_eq!(server.log().matches("Connection from").count(), connections);
    }
    assert!(!server.log().contains("publickey"));

    server.configure_client("StrictHostKeyChecking no");
    connects(&sandbox, &server.args(), BUILTIN).says("has changed");
    assert_eq!(fs::read_to_string(sandbox.path("ssh/known_hosts")).unwrap(), known);
}

#[test]
fn an_unknown_key_is_asked_about_on_a_terminal_and_refused_elsewhere() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let fingerprint = sandbox.sh("rm ssh/known_hosts; ssh-keygen -lf sshd/host_key.pub | cut -d' ' -f2");
    refused(&sandbox, &server.args()).says("is unknown").says(fingerprint.trim());
    let doctor = format!("doctor {}", server.args());
    Terminal::prof(&sandbox, &doctor).answer("yes/no", "no\n").exits(125);
    assert!(!sandbox.path("ssh/known_hosts").exists());

    server.configure_client("StrictHostKeyChecking yes");
    assert!(Terminal::prof(&sandbox, &doctor).exits(125).contains("StrictHostKeyChecking is on"));

    server.configure_client("");
    Terminal::prof(&sandbox, &doctor).answer(fingerprint.trim(), "y\n").answer("Please type", "yes\n").exits(0);
    sandbox.sh("ssh -F ssh/config -o BatchMode=yes mic0 true");
}

#[test]
fn a_new_key_is_added_hashed_where_the_config_says_so() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox.write("ssh/known_hosts", "a line without its end");
    server.configure_client("StrictHostKeyChecking accept-new\nHashKnownHosts yes");
    connects(&sandbox, &server.args(), BUILTIN).says("Added the host key");
    let found = sandbox.sh(&format!("ssh-keygen -f ssh/known_hosts -F '[127.0.0.1]:{}'", server.port));
    assert!(found.contains("\n|1|"), "{found}");
}

#[test]
fn the_key_is_found_hashed_under_an_alias_and_of_any_type() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir sshd; for type in rsa ecdsa; do ssh-keygen -q -t $type -N '' -f sshd/$type; done");
    let config = "HostKey /run/server/rsa\nHostKey /run/server/ecdsa";
    let server = Sshd::with(&sandbox, Setup { config, ..Setup::default() });
    server.configure_client("HostKeyAlias Card");
    for kind in ["rsa", "ecdsa"] {
        sandbox.sh(&format!(
            r#"echo "card $(cat sshd/{kind}.pub)" >ssh/known_hosts; ssh-keygen -Hf ssh/known_hosts
            sed -i -e '1i broken line' -e 's/$/\r/' ssh/known_hosts"#
        ));
        connects(&sandbox, &server.args(), BUILTIN);
    }
}

#[test]
fn a_revoked_key_is_refused_by_either_client() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox.sh(r#"echo "@revoked * $(cat sshd/host_key.pub)" >>ssh/known_hosts"#);
    refused(&sandbox, &server.args()).says("revoked");
    refused(&sandbox, &format!("{} --ssh-client builtin", server.args())).says("revoked");
}
