//! prof as a stranger gets it: from a package or from `cargo install`, outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::sshd::Sshd;
use crate::support::{Run, Sandbox};

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// The main job, locally and over SSH, by the prof at `program` in the sandbox.
#[track_caller]
fn does_the_main_job(sandbox: &Sandbox, program: &str) {
    let server = Sshd::start(sandbox);
    sandbox.sh(r#"cc -O2 -g -o target/shares "$SRC/shares_main.c" "$SRC/shares_lib.c""#);
    for arguments in ["-- target/shares 0.3".to_owned(), format!("{} -- ./shares 0.3", server.args())] {
        let hotspots = sandbox.sh(&format!("{program} collect {arguments}; {program} report hotspots --limit 1"));
        assert!(hotspots.contains("sixty"), "{hotspots}");
    }
}

#[test]
fn the_tarball_and_the_deb_hold_a_working_prof() {
    let sandbox = Sandbox::new();
    let mut package = sandbox.command(checkout().join("scripts/package"));
    package.args(["--binary", env!("CARGO_BIN_EXE_prof"), "--out", "dist"]).succeeds();
    sandbox.sh("mkdir local; tar -xzf dist/*.tar.gz -C local --strip-components=1; dpkg -x dist/*.deb root; diff -r local root/usr");
    assert!(sandbox.sh("dpkg-deb --field dist/*.deb Depends").contains("libc6 (>="));
    assert!(sandbox.sh("zcat local/share/man/man1/prof.1.gz").contains("PROF COLLECT"));
    assert_eq!(sandbox.sh("bash -c '. local/share/bash-completion/completions/prof; complete -p prof' | wc -l"), "1\n");
    does_the_main_job(&sandbox, "root/usr/bin/prof");
}

/// Installs what is committed, and not the working tree.
#[test]
#[ignore = "builds prof and its dependencies afresh"]
fn cargo_install_gives_a_working_prof() {
    let sandbox = Sandbox::new();
    let mut install = Command::new(env!("CARGO"));
    install.current_dir(sandbox.path("")).args(["install", "--locked", "--debug", "--root", "cargo", "--git"]);
    install.arg(format!("file://{}", checkout().display())).arg("prof").succeeds();
    does_the_main_job(&sandbox, "cargo/bin/prof");
}
