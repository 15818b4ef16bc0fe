//! A large debug file on its way through a slow link.

use std::process::Child;

use super::{build_shares, fetched, log, start, symbols_of};
use crate::support::*;

fn large_draft(sandbox: &Sandbox) -> String {
    sandbox.sh("find r000hs/modules -name '.draft-*' -size +12M || :")
}

/// Collects until only the rest of the debug file is to come. Also returns the target's arguments.
fn collect_until_it_crawls(sandbox: &Sandbox) -> (Child, String) {
    build_shares(sandbox, "target", "");
    sandbox.sh("cd target; head -c 40000000 /dev/urandom > noise
        objcopy --only-keep-debug libshares.so small; objcopy --add-section .noise=noise small libshares.so.debug
        strip libshares.so");
    // A link that crawls after 20 MB, for as long as the file `slow` exists.
    sandbox.write("slow", "");
    let relay = "import os, time\nsent = 0\nwhile data := os.read(0, 65536):\n    sent += len(data)\n    \
                 open(1, 'wb', closefd=False).write(data)\n    time.sleep(2 * (sent > 20e6 and os.path.exists('slow')))";
    sandbox.write("relay.py", relay);
    let link = sandbox.script("link", r#""$@" | python3 relay.py"#);
    let target = format!("--target-system exec:{} --target-tmp-dir {}", link.display(), sandbox.path("home").display());

    let prof = start(sandbox, sandbox.prof(&format!("collect {target} -- target/shares 0.3")));
    wait_until("prof waits for the file", || log(sandbox).contains("Ctrl-C skips") && !large_draft(sandbox).is_empty());
    (prof, target)
}

#[track_caller]
fn assert_ends_without_the_file(sandbox: &Sandbox, mut prof: Child, why: &str) {
    assert_eq!(prof.wait().unwrap().code(), Some(0), "{}", log(sandbox));
    let finding = sandbox.finding("files-not-fetched").unwrap();
    assert!(finding.contains(&format!("libshares.so.debug: {why}")), "{finding}");
    assert_eq!(large_draft(sandbox), "");
    sandbox.stacks().assert_60_30_10();
    assert_eq!(symbols_of(sandbox, "libshares.so")["status"], "exports");
}

#[test]
fn a_file_that_changes_on_its_way_is_rejected() {
    let sandbox = Sandbox::new();
    let (prof, _) = collect_until_it_crawls(&sandbox);
    sandbox.sh("printf changed | dd of=target/libshares.so.debug bs=1M seek=35 conv=notrunc; rm slow");
    assert_ends_without_the_file(&sandbox, prof, "it changed on the target");
}

#[test]
fn ctrl_c_skips_it_and_finalize_fetches_it_once() {
    let sandbox = Sandbox::new();
    let (prof, target) = collect_until_it_crawls(&sandbox);
    sandbox.sh(&format!("kill -INT {}", prof.id()));
    assert_ends_without_the_file(&sandbox, prof, "you skipped it");

    sandbox.sh("rm slow");
    sandbox.prof(&format!("finalize {target}")).succeeds();
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "full");

    let again = sandbox.prof(&format!("collect -v {target} -- target/shares 0.1")).succeeds();
    assert!(!fetched(&again, "libshares.so.debug"));
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "full");
}
