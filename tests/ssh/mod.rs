//! Collecting over SSH, against a real server whose files the host cannot see.

mod agent;
mod host_keys;
mod login;
mod system_client;
mod terminal;

use std::fs;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::support::sshd::{Setup, Sshd, free_port};
use crate::support::{Finished, Run, Sandbox, wait_until};

/// prof with no terminal to prompt on, even where the tests have one.
fn unattended(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command("/usr/bin/setsid");
    command.args(["--wait", env!("CARGO_BIN_EXE_prof")]).args(shlex::split(arguments).unwrap());
    command
}

/// The quickest way through the whole transport.
fn doctor(sandbox: &Sandbox, target: &str) -> Command {
    unattended(sandbox, &format!("doctor {target}"))
}

#[track_caller]
fn connects(sandbox: &Sandbox, target: &str, client: &str) -> Finished {
    let finished = doctor(sandbox, target).succeeds();
    assert!(finished.stdout.contains(client), "{client:?} is not in:\n{}", finished.stdout);
    finished
}

/// A collection that must fail before its workload starts, and leave no result.
#[track_caller]
fn refused(sandbox: &Sandbox, target: &str) -> Finished {
    let finished = unattended(sandbox, &format!("collect -r refused {target} -- echo ran")).exits(125);
    assert_eq!(finished.stdout, "");
    assert!(!sandbox.path("refused").exists());
    finished
}

const BUILTIN: &str = "the built-in SSH client";
const SYSTEM: &str = "the system's ssh";

/// The target gets the 60/30/10 program behind a wrapper. At the same paths the host has a build
/// whose functions have other names.
fn build_shares(sandbox: &Sandbox) {
    sandbox.sh(r#"mkdir -p target/lib app/lib
        build() {
            cc -O2 -g $2 -shared -fPIC -o $1/lib/libshares.so "$SRC/shares_lib.c"
            cc -O2 -g $2 -o $1/shares "$SRC/shares_main.c" -L$1/lib -lshares
        }
        build target
        build app "-Dsixty=decoy_a -Dthirty=decoy_b -Dten=decoy_c""#);
    sandbox.script("target/run.sh", r#"export LD_LIBRARY_PATH="$PWD/lib"; ./shares 1.5"#);
}

#[test]
fn shares_are_right_through_a_wrapper_script() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    build_shares(&sandbox);
    server.collect("-- ./run.sh").succeeds().says(sandbox.path("app/run.sh").to_str().unwrap());
    sandbox.stacks().assert_60_30_10();
    assert_eq!(sandbox.summary()["target"]["hostname"], "mic0");
}

#[test]
fn a_stripped_copy_is_finalized_against_a_sysroot_with_the_server_stopped() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    build_shares(&sandbox);
    sandbox.sh(r#"mkdir -p "sysroot$PWD"; cp -r target "sysroot$PWD/app"; strip target/shares target/lib/*.so"#);
    server.collect("--no-auto-finalize -- ./run.sh").succeeds();
    server.stop();
    sandbox.prof("finalize --search-dir ./sysroot").succeeds();
    sandbox.stacks().assert_60_30_10();
    let lines = sandbox.report("hotspots --group-by source-line");
    assert!(lines[0]["file"].as_str().unwrap().ends_with("shares_lib.c"), "{lines}");
}

#[test]
fn python_and_the_compiler_give_sensible_profiles() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox.write("target/spin.py", "import time\nwhile time.process_time() < 0.5: sum(n * n for n in range(50000))\n");
    server.collect("-- /usr/bin/python3 spin.py").succeeds();
    let stacks = sandbox.stacks();
    assert!(stacks.percent("_PyEval_EvalFrameDefault") > 85.0, "{stacks}");

    sandbox.write("target/map.cpp", "#include <map>\n#include <string>\nstd::map<std::string, int> m{{\"a\", 1}};\n");
    server.collect("-- g++ -O2 -c map.cpp").succeeds();
    let stacks = sandbox.stacks();
    assert!(stacks.percent("cc1plus") > 70.0 && stacks.percent("main") > 70.0, "{stacks}");
}

#[test]
fn bulk_data_crosses_both_ways_intact_through_key_exchanges() {
    let sandbox = Sandbox::new();
    let server = Sshd::with(&sandbox, Setup { config: "RekeyLimit 3M", ..Setup::default() });
    sandbox.sh("head -c 40000000 /dev/urandom >sent");
    for client in ["builtin", "openssh"] {
        let mut cat = server.collect(&format!("--ssh-client {client} --no-auto-finalize -- cat"));
        cat.stdin(fs::File::open(sandbox.path("sent")).unwrap());
        cat.stdout(fs::File::create(sandbox.path("received")).unwrap()).succeeds();
        sandbox.sh("cmp sent received");
    }
}

#[test]
fn a_cut_connection_is_reported_by_either_client() {
    for client in ["builtin", "openssh"] {
        let sandbox = Sandbox::new();
        let server = Sshd::start(&sandbox);
        let mut collect = server.collect(&format!("--ssh-client {client} -- sh -c 'touch running; sleep 1000'"));
        let collect = collect.stderr(Stdio::piped()).spawn().unwrap();
        let has_data = || sandbox.sh("cat r000hs/raw/* 2>/dev/null | wc -c") != "0\n";
        wait_until("the workload runs", || sandbox.path("target/running").exists() && has_data());
        server.cut_connections();
        let finished = Finished::from(collect.wait_with_output().unwrap());
        assert_eq!(finished.says("the connection closed").code, Some(125));
        assert!(sandbox.finding("incomplete-result").is_some());
    }
}

#[test]
fn the_config_is_read_as_ssh_reads_it() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox.sh("mkdir 'ssh/my clés'; mv ssh/key 'ssh/my clés/user'; mv ssh/known_hosts 'ssh/my clés/known hosts'");
    let folder = sandbox.path("ssh/my clés").display().to_string();
    let included = format!("identityfile \"{folder}/%r\"\r\n\r\nUserKnownHostsFile \"{folder}/known hosts\"\r\n");
    let included = sandbox.write("ssh/included", included);
    server.configure_client(&format!("Host other\nPort 1\nMatch originalhost mic3\nUser=user\nInclude {included:?}"));
    let arguments = format!("collect {} --no-auto-finalize -- id -un", server.args_for("mic-native:3"));
    assert_eq!(unattended(&sandbox, &arguments).succeeds().stdout, "user\n");
    let without_ssh = unattended(&sandbox, &arguments).env("PATH", "/nowhere").succeeds();
    assert_eq!(without_ssh.stdout, "user\n");
}

#[test]
fn a_broken_config_is_named() {
    let sandbox = Sandbox::new();
    let target = format!("--target-system ssh:127.0.0.1:{} --ssh-config config", free_port());
    refused(&sandbox, &target).says("cannot read --ssh-config config");
    sandbox.write("config", "\nHostNaem box\n");
    refused(&sandbox, &target).says("line 2").says("hostnaem");
}

#[test]
fn a_closed_or_silent_port_fails_with_cause_and_remedy() {
    let sandbox = Sandbox::new();
    let target = |port, client| {
        format!("--target-system ssh:127.0.0.1:{port} --ssh-config none --connect-timeout 1 --ssh-client {client}")
    };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    // The near end of a connection holds a port on which nobody can start to listen.
    let holder = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let (closed, silent_port) = (holder.local_addr().unwrap().port(), silent.local_addr().unwrap().port());
    refused(&sandbox, &target(closed, "auto")).says("refused the connection").says("Check the port");
    refused(&sandbox, &target(silent_port, "auto")).says("no SSH server answered within 1 s");
    refused(&sandbox, &target(silent_port, "openssh")).says("cannot reach ssh:127.0.0.1");
}

#[test]
fn a_collection_takes_one_connection_and_one_channel() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    connects(&sandbox, &server.args(), BUILTIN);
    let (port, uploaded) = counting_relay(server.port);
    server.configure_client(&format!("Port {port}\nHostKeyAlias [127.0.0.1]:{}", server.port));
    let before = server.log().len();
    server.collect("-- true").succeeds();
    let log = server.log().split_off(before);
    assert_eq!((log.matches("Accepted publickey").count(), log.matches("Starting session").count()), (1, 1), "{log}");
    assert!(uploaded.load(Ordering::Relaxed) < 20_000, "the agent was sent again");
}

/// Relays one connection to `port`, and counts the bytes on their way there.
fn counting_relay(port: u16) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (own_port, count) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&count);
    thread::spawn(move || -> io::Result<()> {
        let (mut client, mut server) = (listener.accept()?.0, TcpStream::connect(("127.0.0.1", port))?);
        let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from_server, &mut to_client));
        let mut buffer = [0; 4096];
        while let length @ 1.. = io::Read::read(&mut client, &mut buffer)? {
            counted.fetch_add(length, Ordering::Relaxed);
            server.write_all(&buffer[..length])?;
        }
        server.shutdown(std::net::Shutdown::Both)
    });
    (own_port, count)
}
