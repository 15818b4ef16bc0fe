//! Finding a module's files by identity, and saying what is missing.

use serde_json::Value;

use crate::support::sshd::Sshd;
use crate::support::{Run, Sandbox};

pub const WHOLE: &str = "main;outer;middle;inner";

/// The row of `report symbols` for a module.
#[track_caller]
pub fn row(sandbox: &Sandbox, module: &str) -> Value {
    let rows = sandbox.report("symbols");
    let found = rows.as_array().unwrap().iter().find(|row| row["module"] == module);
    found.unwrap_or_else(|| panic!("{module} is not in {rows}")).clone()
}

/// `nested.c` has its inlined frames in this process.
#[track_caller]
pub fn assert_whole(sandbox: &Sandbox, process: &str) {
    let stacks = sandbox.stacks().through(process);
    assert!(stacks.percent(WHOLE) > 70.0, "{process}:\n{stacks}");
    assert_eq!(row(sandbox, process)["status"], "full");
}

/// Collects the stripped `bin/app` into `fresh`. `full` is the same build, and `other` is not.
fn collect_stripped(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(
        "mkdir bin; gcc -O2 -g {flags} $SRC/nested.c -o full; gcc -O2 -g {flags} -DSECONDS=7 $SRC/nested.c -o other
         strip full -o bin/app"
    ));
    sandbox.prof("collect --no-auto-finalize -r fresh -- bin/app").succeeds();
    sandbox
}

/// Finalizes a copy of `fresh`, which becomes the newest result, after `setup` has filled `dir`.
#[track_caller]
fn finalize_with(sandbox: &Sandbox, setup: &str) -> String {
    sandbox.sh(&format!("rm -rf dir r; mkdir dir; cp -r fresh r; touch -d '1 hour ago' fresh/result.json; {setup}"));
    sandbox.prof("finalize -r r --search-dir dir").succeeds().stderr
}

#[test]
fn a_report_takes_a_search_dir() {
    let sandbox = collect_stripped("");
    assert_ne!(row(&sandbox, "app")["status"], "full");
    assert!(sandbox.prof("report hotspots --search-dir full").succeeds().stdout.contains("inner"));
    assert_whole(&sandbox, "app");
}

#[test]
fn a_stripped_library_is_named_from_a_sysroot_when_the_server_is_gone() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    sandbox.sh(r#"mkdir -p "sysroot$PWD/app"
        gcc -O2 -g -shared -fPIC $SRC/shares_lib.c -o "sysroot$PWD/app/libshares.so"
        strip "sysroot$PWD/app/libshares.so" -o target/libshares.so
        gcc -O2 -s $SRC/shares_main.c -rdynamic -Ltarget -lshares -o target/shares
        gcc -O1 -g -shared -fPIC -Dsixty=decoy $SRC/shares_lib.c -o app/libshares.so"#);
    sandbox.script("target/run.sh", "LD_LIBRARY_PATH=. ./shares");
    server.collect("--no-auto-finalize -- ./run.sh").succeeds();
    server.stop();

    sandbox.prof("finalize").succeeds().says("Missing symbols");
    let library = row(&sandbox, "libshares.so");
    assert_eq!((&library["status"], &library["rejected"]), (&"exports".into(), &Value::Array(Vec::new())));

    let better = sandbox.prof("finalize --search-dir ./sysroot").succeeds();
    assert!(!better.stderr.contains("Missing symbols"), "{}", better.stderr);
    sandbox.sh("rm -r sysroot home/.cache");
    sandbox.prof("finalize").succeeds();
    assert_eq!(row(&sandbox, "libshares.so")["status"], "full");
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn every_kind_of_search_dir_works_with_and_without_a_build_id() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let sandbox = collect_stripped(flags);
        for setup in [
            "cp full dir/app",
            "mkdir -p 'dir/a b/é/c'; cp full 'dir/a b/é/c/renamed.v2'; cp other dir/app",
            r#"mkdir -p "dir$PWD/bin" dir/opt; cp full dir/opt/real; ln -s /opt/real "dir$PWD/bin/app""#,
            r#"mkdir -p builds; cp full builds/x; ln -s "$PWD/builds" dir/link"#,
            "strip -g full -o dir/app; mkdir dir/z; cp full dir/z/richest; cp bin/app dir/z/app",
        ] {
            finalize_with(&sandbox, setup);
            assert_whole(&sandbox, "app");
        }
    }
}

#[test]
fn another_build_is_rejected_and_reported() {
    for (flags, reason) in [("-Wl,--build-id", "its build ID is"), ("-Wl,--build-id=none", "its code differs")] {
        let sandbox = collect_stripped(flags);
        let said = finalize_with(&sandbox, "mkdir dir/deep; cp other dir/deep/app");
        assert!(said.contains("dir/deep/app is another build") && said.contains("--search-dir"), "{said}");
        let app = row(&sandbox, "app");
        assert_eq!(app["rejected"][0]["path"], "dir/deep/app");
        assert!(app["rejected"][0]["reason"].as_str().unwrap().contains(reason), "{app}");
        assert_eq!(sandbox.stacks().through("outer").total(), 0);
        let text = sandbox.prof("report symbols").succeeds().stdout;
        for place in ["r/modules", ".cache/prof", "target:", "dir/app.debug", "dir (recursively)", "Rejected:"] {
            assert!(text.contains(place), "{place} is not in:\n{text}");
        }
    }
}

#[test]
fn a_search_dir_may_hold_anything() {
    let sandbox = collect_stripped("");
    finalize_with(
        &sandbox,
        r#"cd dir; mkdir -p a/b c/app d e many "./$OLDPWD"
        ln -s . loop; ln -s .. a/up; ln -s / root; ln -s /proc proc; ln -s ping pong; ln -s pong ping
        ln -s bin "./$OLDPWD/bin"; ln -s /dev/zero a/app; mkfifo app a/b/app.debug; mknod a/zero c 1 5
        head -c 1500 ../full > d/app; echo text > e/app; cp ../full a/b/app; chmod 0 a/b/app
        mkdir -m 0 closed; (cd many; seq 5000 | xargs touch)"#,
    );
    assert_whole(&sandbox, "app");

    sandbox.sh("cp -r fresh mine; chown -R 65534 mine home");
    sandbox.prof_unprivileged("finalize -r mine --search-dir dir").succeeds();
    let app = row(&sandbox, "app").to_string();
    for said in
        ["dir/a/b/app\",\"reason\":\"cannot be read", "dir/closed (cannot be listed", "cut short", "no ELF file"]
    {
        assert!(app.contains(said), "{said} is not in {app}");
    }
    sandbox.prof("finalize --search-dir nowhere").exits(125).says("cannot search nowhere");
}

#[test]
fn the_table_is_ordered_by_cost_and_quiet_about_callers() {
    let sandbox = Sandbox::new();
    sandbox.sh("gcc -O2 -s $SRC/nested.c -o light; gcc -O2 -s -DSECONDS=0.2 $SRC/nested.c -o heavy
         gcc -O2 -g -shared -fPIC $SRC/shares_lib.c -o libshares.so
         gcc -O2 -s $SRC/shares_main.c -L. -lshares -Wl,-rpath,. -o caller");
    let said = sandbox.prof("collect -- sh -c './light; ./heavy; ./caller 0.1'").succeeds().stderr;
    let table = said.split_once("Missing symbols\n").unwrap().1;
    let rows =
        table.lines().filter(|line| line.contains("%  ") && line.contains("stripped; finalize with --search-dir"));
    let modules: Vec<&str> = rows.map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(modules[..2], ["heavy", "light"], "{said}");
    assert!(!table.contains("caller") && !table.contains("libshares"), "{said}");
    assert!(sandbox.finding("missing-symbols").unwrap().contains("heavy"));
    assert_eq!(row(&sandbox, "caller")["self_samples"], 0);
    assert!(sandbox.prof("report symbols --format csv").succeeds().stdout.starts_with("module,path,build_id,status,"));
}

#[test]
fn exported_names_do_not_count_as_missing() {
    let sandbox = Sandbox::new();
    sandbox.write("hot.c", "int hot(int x) { return x * x + 3 * x; }");
    sandbox.sh("mkdir out; gcc -shared -fPIC -Wl,--build-id hot.c -o out/hot.so");
    let mut recording = crate::support::recording::Recording::of(&[("hot", 100)]);
    recording.binary = Some(sandbox.path("out/hot.so"));
    recording.save(&sandbox, "r");
    sandbox.sh("rm -rf r/modules/* home/.cache; strip out/hot.so");
    sandbox.prof("finalize --search-dir out").succeeds();
    let finding = sandbox.finding("missing-symbols").unwrap();
    assert!(finding.starts_with("Source lines are missing for 100% of the samples"), "{finding}");
}
