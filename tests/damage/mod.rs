//! Real files, cut short or with bytes changed: each gives a clear error or a reported gap, in bounded memory and time.

mod limits;
mod shrinking;

use std::{env, fs};

use crate::support::*;
use crate::symbols::row;

/// Runs prof with 1 GB of memory and a minute of CPU time. It must succeed, or say what is wrong.
#[track_caller]
fn capped(sandbox: &Sandbox, arguments: &str) -> Finished {
    // Threads have stacks, so their number must not depend on the machine.
    let line =
        format!(r#"RAYON_NUM_THREADS=4 exec timeout 120 prlimit --data=1000000000 --cpu=60 "$PROF" {arguments}"#);
    let run = Finished::from(sandbox.command("sh").args(["-c", &line]).output().unwrap());
    let is_refusal = run.code == Some(125) && run.stderr.contains("prof: error: ");
    assert!((run.code == Some(0) || is_refusal) && !run.stderr.contains("panicked"), "{arguments}: {run:?}");
    run
}

/// Puts damaged copies in the place of `file` one after another, the same ones in every run, and at last the
/// original. `check` is told whether a copy is cut short. `PROF_DAMAGE_ROUNDS` asks for more copies.
fn damage(sandbox: &Sandbox, file: &str, mut check: impl FnMut(bool)) {
    let original = fs::read(sandbox.path(file)).unwrap();
    let mut seed = 1u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    };
    let put = |bytes: &[u8]| {
        // It may be a hard link into the cache.
        fs::remove_file(sandbox.path(file)).unwrap();
        sandbox.write(file, bytes);
    };
    for round in 0..env::var("PROF_DAMAGE_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap()) {
        let (mut bytes, size) = (original.clone(), original.len());
        // Headers come first, and tables and debug info last.
        let (start, reach) = [(0, size), (0, size.min(500)), (size - size.min(6000), size.min(6000))][round % 3];
        let is_cut = round % 4 == 0;
        match is_cut {
            true => bytes.truncate(start + random(reach)),
            false => {
                (0..=random(16)).for_each(|_| bytes[start + random(reach)] = [0, 0xff, random(256) as u8][random(3)])
            }
        }
        put(&bytes);
        println!("{file}, round {round}");
        check(is_cut);
    }
    put(&original);
}

/// The result `r` of the stripped `app`, and the search dir `debug` with its debug file.
fn collected(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    // Without the C library, whose debug info would take most of each round.
    sandbox.sh(&format!(
        "gcc -O2 -g {flags} -m32 -nostdlib -static $SRC/freestanding.c -o full; mkdir debug
         objcopy --only-keep-debug full debug/app.debug; strip full -o app; rm full"
    ));
    sandbox.prof("collect -r r -- ./app").succeeds();
    sandbox.sh("rm -r app home/.cache");
    sandbox
}

#[test]
fn a_raw_stream() {
    let sandbox = collected("");
    let whole = sandbox.summary();
    damage(&sandbox, "r/raw/samples.raw", |_| {
        assert_eq!(capped(&sandbox, "finalize").code, Some(0));
        let summary = sandbox.summary();
        let is_reported = summary["findings"].as_array().unwrap().iter().any(|it| it["id"] == "incomplete-result");
        assert!(is_reported || summary == whole, "{summary}");
    });
}

#[test]
fn a_profile_and_a_manifest() {
    let sandbox = collected("");
    let whole = capped(&sandbox, "export --format folded -r r").stdout;
    for file in ["r/profile", "r/result.json"] {
        damage(&sandbox, file, |_| {
            let run = capped(&sandbox, "export --format folded -r r");
            assert!(run.stdout == whole || run.stderr.contains(file) || run.stderr.contains("newer format"), "{run:?}");
        });
    }
}

#[test]
fn an_archive() {
    let sandbox = collected("");
    sandbox.prof("archive -o run.tar.zst").succeeds();
    let whole = sandbox.report("hotspots");
    damage(&sandbox, "run.tar.zst", |_| {
        let run = capped(&sandbox, "import run.tar.zst -r new");
        if run.code == Some(0) {
            assert_eq!(sandbox.report("hotspots -r new"), whole);
            sandbox.sh("rm -r new");
        } else {
            assert!(run.stderr.contains("run.tar.zst") && !sandbox.path("new").exists(), "{run:?}");
        }
    });
}

#[test]
fn a_perf_data() {
    let sandbox = Sandbox::new();
    sandbox.sh("gcc -O2 -g -m32 -nostdlib -static $SRC/freestanding.c -o app");
    for options in ["--call-graph dwarf,512", "-g -z"] {
        // The kernel's symbols would take most of each round.
        sandbox.sh(&format!("perf record -q --no-bpf-event -e cpu-clock:u -F 200 {options} -o perf.data ./app"));
        damage(&sandbox, "perf.data", |is_cut| {
            let run = capped(&sandbox, "import perf.data -r new");
            if run.code == Some(0) {
                assert!(!is_cut || sandbox.finding("incomplete-result").is_some(), "{run:?}");
                sandbox.sh("rm -r new");
            } else {
                assert!(run.stderr.contains("perf.data") && !sandbox.path("new").exists(), "{run:?}");
            }
        });
    }
}

#[test]
fn a_module_and_its_debug_file() {
    for flags in ["", "-gz -gdwarf-4"] {
        let sandbox = collected(flags);
        let module = sandbox.sh("ls r/modules/$(readelf -n debug/app.debug 2>&1 | sed -n 's/.*Build ID: //p').elf");
        for (file, search) in [(module.trim(), ""), ("debug/app.debug", "--search-dir debug")] {
            damage(&sandbox, file, |is_cut| {
                assert_eq!(capped(&sandbox, &format!("finalize {search}")).code, Some(0));
                capped(&sandbox, "report asm");
                let app = row(&sandbox, "app");
                assert!(app["cause"].is_string() || (app["status"] == "full" && !is_cut), "{app}");
                sandbox.sh("rm -f r/modules/*.debug");
            });
        }
    }
}

#[test]
fn no_part_of_a_result_can_make_prof_wait() {
    let sandbox = collected("");
    let parts = sandbox.sh("cd r; find . -mindepth 1 ! -name '*.searched'; echo control");
    for (part, stand_in) in parts.lines().flat_map(|part| [(part, "mkfifo"), (part, "ln -s /dev/zero")]) {
        sandbox.sh(&format!("rm -rf odd; cp -r r odd; rm -rf odd/{part}; {stand_in} odd/{part}"));
        for command in ["report summary", "finalize", "archive -o odd.tar.zst"] {
            capped(&sandbox, &format!("{command} -r odd"));
        }
    }
}
