//! Debug files that only the target has are in the result before the target goes.

use super::{build_shares, symbols_of};
use crate::support::sshd::{Setup, Sshd};
use crate::support::*;

/// The target's `/usr/lib/debug` is its `debug` folder.
const OWN_DEBUG_DIR: &str = "mkdir -p debug; mount --bind debug /usr/lib/debug";

#[track_caller]
fn assert_lines_without_the_target(sandbox: &Sandbox) {
    let server = Sshd::with(sandbox, Setup { prepare: OWN_DEBUG_DIR, ..Setup::default() });
    server.collect("--no-auto-finalize -- ./shares 0.2").succeeds();
    server.stop();
    sandbox.sh("rm -r target home/.cache");
    assert_has_inlined_frames(sandbox);
}

/// Only the whole DWARF names the inlined function.
#[track_caller]
fn assert_has_inlined_frames(sandbox: &Sandbox) {
    assert_eq!(symbols_of(sandbox, "libshares.so")["status"], "full");
    let stacks = sandbox.stacks();
    assert!(stacks.percent("main;sixty;inlined_burn") > 40.0, "{stacks}");
}

/// As `shares`, with the time of `sixty` in an inlined function.
fn build_inlined(sandbox: &Sandbox, flags: &str) {
    build_shares(sandbox, "target", "");
    sandbox.sh(&format!(
        "cd target; cc -O2 -g {flags} -fPIC -c $SRC/shares_inlined.c; cc {flags} -shared shares_inlined.o -o libshares.so"
    ));
}

#[test]
fn by_build_id_with_a_dwz_file() {
    let sandbox = Sandbox::new();
    build_inlined(&sandbox, "");
    sandbox.sh(r#"cd target; cp libshares.so twin.so; mkdir -p debug/.dwz
        dwz -m debug/.dwz/common.debug -M /usr/lib/debug/.dwz/common.debug libshares.so twin.so
        id=$(readelf -n libshares.so | sed -n 's/.*Build ID: \(..\)/\1\//p'); mkdir -p debug/.build-id/${id%/*}
        objcopy --only-keep-debug libshares.so debug/.build-id/$id.debug; strip libshares.so"#);
    assert_lines_without_the_target(&sandbox);
}

#[test]
fn by_debuglink_past_a_stale_file_of_the_same_name() {
    let sandbox = Sandbox::new();
    build_inlined(&sandbox, "-Wl,--build-id=none");
    sandbox.sh("cd target; mkdir .debug; objcopy --only-keep-debug libshares.so .debug/lib.dbg
        objcopy --strip-all --add-gnu-debuglink=.debug/lib.dbg libshares.so; objcopy --only-keep-debug shares lib.dbg");
    assert_lines_without_the_target(&sandbox);
}

#[test]
fn dwo_files() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        let sandbox = Sandbox::new();
        build_inlined(&sandbox, &format!("{version} -gsplit-dwarf"));
        assert_lines_without_the_target(&sandbox);
    }
}

#[test]
fn a_dwp_file() {
    let sandbox = Sandbox::new();
    build_inlined(&sandbox, "-gdwarf-4 -gsplit-dwarf");
    sandbox.sh("cd target; dwp -e libshares.so -o libshares.so.dwp; rm *.dwo");
    assert_lines_without_the_target(&sandbox);
}

#[test]
fn an_archive_takes_what_a_search_dirs_dwarf_refers_to() {
    for (flags, step) in [
        ("-gsplit-dwarf", "true"),
        ("-gdwarf-4 -gsplit-dwarf", "dwp -e libshares.so -o libshares.so.dwp; rm *.dwo"),
        ("", "cp libshares.so twin.so; dwz -m common.debug libshares.so twin.so; rm twin.so"),
    ] {
        let sandbox = Sandbox::new();
        build_inlined(&sandbox, flags);
        sandbox.sh(&format!("cd target; {step}; mkdir ../app; cp shares libshares.so ../app; strip ../app/*.so"));
        sandbox.prof("collect --no-auto-finalize -- app/shares 0.2").succeeds();
        sandbox.prof("archive --search-dir target -o run.tar.zst").succeeds();
        sandbox.sh("rm -r app target r000hs home/.cache");
        sandbox.prof("import run.tar.zst").succeeds();
        assert_has_inlined_frames(&sandbox);
    }
}

#[test]
fn inside_a_container_that_is_gone_by_the_end() {
    let sandbox = Sandbox::new();
    build_inlined(&sandbox, "");
    sandbox.sh("cd target; mkdir .debug store; objcopy --only-keep-debug libshares.so store/lib.dbg
        objcopy --strip-all --add-gnu-debuglink=store/lib.dbg libshares.so");
    // The link is absolute, and leads nowhere outside.
    sandbox.script(
        "container",
        "mkdir -p box; mount -t tmpfs none box; cp -a target/. box; ln -s $PWD/box/store/lib.dbg box/.debug
        exec box/shares 1",
    );
    sandbox.prof("collect --no-auto-finalize -- unshare --mount ./container").succeeds();
    sandbox.sh("rm -r target home/.cache");
    assert_has_inlined_frames(&sandbox);
}
