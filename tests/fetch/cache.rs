//! The per-user cache.

use super::{build_shares, fetched, symbols_of};
use crate::support::sshd::Sshd;
use crate::support::*;

fn cached_bytes(sandbox: &Sandbox) -> u64 {
    let sizes = sandbox.sh(r"find home/.cache/prof/files -type f -printf '%s\n'");
    sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
}

#[test]
fn it_is_listed_bounded_and_cleaned_and_results_survive() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, ".", "");
    sandbox.prof("collect --no-auto-finalize -- ./shares 0.3").env("PROF_CACHE_LIMIT_MB", "1").succeeds();
    assert!((1..=1_000_000).contains(&cached_bytes(&sandbox)));
    let id = sandbox.sh("readelf -n libshares.so | sed -n 's/.*Build ID: //p'");
    assert!(sandbox.prof("cache").succeeds().stdout.contains("  local."));
    assert!(sandbox.prof("cache list --files").succeeds().stdout.contains(id.trim()));
    sandbox.prof("cache").env("PROF_CACHE_LIMIT_MB", "lots").exits(125).says("PROF_CACHE_LIMIT_MB=lots is no size");

    sandbox.prof("cache clean").succeeds();
    assert_eq!(cached_bytes(&sandbox), 0);
    sandbox.sh("rm shares libshares.so");
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn a_missing_or_read_only_home_only_costs_the_cache() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, ".", "");
    sandbox.sh("mkdir -m 555 locked");
    sandbox.prof("collect --no-auto-finalize -r a -- ./shares 0.3").env_remove("HOME").succeeds();
    sandbox
        .prof_unprivileged("collect --no-auto-finalize -r b -- ./shares 0.3")
        .env("HOME", sandbox.path("locked"))
        .succeeds();
    sandbox.sh("rm shares libshares.so");
    for result in ["a", "b"] {
        Stacks::parse(&sandbox.prof(&format!("export --format folded -r {result}")).succeeds().stdout)
            .assert_60_30_10();
    }
}

#[test]
fn a_damaged_file_in_it_is_replaced() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, ".", "");
    sandbox.prof("collect --no-auto-finalize -- ./shares 0.1").succeeds();
    sandbox.sh("truncate -s 5000 home/.cache/prof/files/*/*.elf");
    assert!(fetched(&sandbox.prof("collect -v --no-auto-finalize -- ./shares 0.1").succeeds(), "libshares.so"));
    sandbox.sh("rm shares libshares.so");
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "full");
}

#[test]
fn a_false_build_id_from_one_target_does_not_reach_another() {
    let sandbox = Sandbox::new();
    let same_id = "-Wl,--build-id=0x0123456789abcdef";
    build_shares(&sandbox, "target", "");
    sandbox.sh(&format!(
        "cd target; cc -O2 -g -Dsixty=forge -fPIC -shared {same_id} $SRC/shares_lib.c -o libshares.so
        cc -O2 -Dsixty=forge $SRC/shares_main.c -L. -lshares -Wl,-rpath,. -o shares"
    ));
    build_shares(&sandbox, "honest", &format!("{same_id} -s"));
    Sshd::start(&sandbox).collect("-- ./shares 0.1").succeeds();
    assert!(sandbox.stacks().percent("forge") > 40.0);

    sandbox.prof("collect -- honest/shares 0.3").succeeds();
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn the_hosts_own_debug_files_are_copied_once() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, ".", "");
    for _ in 0..2 {
        sandbox.prof("collect -- ./shares 0.05").succeeds();
    }
    assert_eq!(symbols_of(&sandbox, "libc.so.6")["status"], "full");
    let id = sandbox.sh("readelf -n $(cc -print-file-name=libc.so.6) | sed -n 's/.*Build ID: //p'");
    assert_eq!(sandbox.sh(&format!(r"find . -name {}.debug -printf '%i\n' | sort -u | wc -l", id.trim())), "1\n");
}
