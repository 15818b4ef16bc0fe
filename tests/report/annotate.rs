//! `report source` and `report asm`.

use serde_json::Value;

use super::{expected, milliseconds};
use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

const SOURCE: &str = "int other(int);\n\nint hot(int x) {\n\treturn other(x) * 3;\n}\n";

/// 30 samples at the first instruction of `hot`, which `compiler` built from `build/src/hot.c`.
fn sampled(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("build/src/hot.c", SOURCE);
    sandbox.sh(&format!(
        "mkdir out; cd build; {compiler} -g -O1 -fPIC -shared -Wl,--build-id src/hot.c -o ../out/libhot.so"
    ));
    let mut recording = Recording::new();
    recording.binary = Some(sandbox.path("out/libhot.so"));
    recording.add_frames(&[("hot", 0)], 30).save(&sandbox, "r");
    sandbox
}

fn status(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.report(&format!("source --function hot {options}"))[0]["source_status"].clone()
}

#[test]
fn assembly_matches_objdump_on_each_architecture() {
    for (prefix, flags, call) in [
        ("", "", "call"),
        ("aarch64-linux-gnu-", "", "bl"),
        ("arm-linux-gnueabihf-", "-marm", "bl"),
        ("arm-linux-gnueabihf-", "-mthumb", "blx"),
    ] {
        let sandbox = sampled(&format!("{prefix}gcc {flags}"));
        let dump = sandbox.sh(&format!("{prefix}objdump --disassemble=hot --no-show-raw-insn out/libhot.so"));
        let addresses =
            dump.lines().filter_map(|line| line.split_once(":\t")).map(|(address, _)| format!("0x{}", address.trim()));
        // The result holds the code.
        sandbox.sh("rm -r out");
        let rows = sandbox.report("asm --function hot");
        let rows = rows.as_array().unwrap();
        assert_eq!(
            rows.iter().map(|row| row["address"].as_str().unwrap()).collect::<Vec<_>>(),
            addresses.collect::<Vec<_>>()
        );
        assert_eq!((rows[0]["self_samples"].as_u64(), rows[0]["line"].as_u64()), (Some(30), Some(3)));
        let calls = |row: &&Value| row["instruction"].as_str().unwrap().split(' ').next() == Some(call);
        let call = rows.iter().find(calls).unwrap_or_else(|| panic!("{prefix}{flags}: {rows:?}"));
        assert!(call["line"] == 4 && call["instruction"].as_str().unwrap().ends_with("<other@plt>"), "{call}");
    }
}

#[test]
fn sources_are_found_by_their_longest_suffix() {
    let sandbox = sampled("gcc");
    let rows = sandbox.report("source --function hot");
    assert_eq!(milliseconds(&rows, "line/source", "self_s"), expected(&[("3/int hot(int x) {", 30)]));
    assert_eq!(status(&sandbox, ""), "unverified");

    sandbox.sh("echo >> build/src/hot.c; touch -d '1 minute' build/src/hot.c");
    assert!(sandbox.prof("report source").succeeds().stdout.contains("has changed since the collection"));
    assert_eq!(status(&sandbox, "--source-search-dir ."), "newer");
    sandbox.sh("rm -r build");
    assert_eq!(status(&sandbox, ""), "missing");
    assert!(sandbox.prof("report source").succeeds().stdout.contains("--source-search-dir"));

    sandbox.write("checkout/hot.c", "a namesake\n");
    assert_eq!(status(&sandbox, "--source-search-dir checkout"), "different");
    sandbox.write("checkout/my project/src/hot.c", SOURCE);
    assert!(sandbox.prof("report source --source-search-dir checkout").succeeds().stdout.contains("other(x) * 3"));

    for mistyped in ["finalize --source-search-dir typo", "collect --source-search-dir typo -- true"] {
        sandbox.prof(mistyped).exits(125).says("typo is not a folder");
    }
    sandbox.prof("finalize --source-search-dir checkout").succeeds();
    sandbox.prof("finalize").succeeds();
    assert_eq!(status(&sandbox, ""), "unverified");
}

#[test]
fn a_recorded_checksum_tells_the_compiled_file() {
    let sandbox = sampled("clang -gdwarf-5");
    assert_eq!(status(&sandbox, ""), "verified");
    sandbox.write("build/src/hot.c", SOURCE.replace('3', "4"));
    assert!(sandbox.prof("report source").succeeds().stdout.contains("not the one that was compiled"));
    sandbox.write("old/src/hot.c", SOURCE.replace('3', "2"));
    sandbox.write("old/windows/hot.c", SOURCE.replace('\n', "\r\n"));
    assert_eq!(status(&sandbox, "--source-search-dir old"), "verified");
}

#[test]
fn the_cold_stretches_of_a_long_function_are_folded() {
    let sandbox = Sandbox::new();
    sandbox.write("long.s", ".globl long\n.type long,@function\nlong: .fill 3000,1,0x90\n.size long,3000\n");
    sandbox.sh("mkdir out; gcc -shared -nostdlib -Wl,--build-id long.s -o out/long.so");
    let mut recording = Recording::new();
    recording.binary = Some(sandbox.path("out/long.so"));
    recording.add_frames(&[("long", 1000)], 98).add_frames(&[("long", 2000)], 2).save(&sandbox, "r");
    for (options, shown) in [("", 26), ("--min-percent 5", 17), ("--min-percent 0", 3000), ("--format csv", 3000)] {
        let text = sandbox.prof(&format!("report asm {options}")).succeeds().stdout;
        assert_eq!(text.matches("nop").count(), shown, "{text}");
        assert!(text.contains("0.098") && text.contains("0.002"), "{text}");
    }
}
