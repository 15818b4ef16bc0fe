//! Programs whose true stacks are known, built in each way that changes how they must be unwound.

use crate::support::board::{Board, Login};
use crate::support::sshd::Sshd;
use crate::support::{Run, Sandbox, Stacks};

const SAMPLERS: [&str; 2] = ["--sampler perf", "--sampler ptrace --sampling-interval 1"];
const STACKS: &str = r#"-O2 -pthread -fno-builtin "$SRC/stacks.c" -o stacks"#;
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

/// Every path through the functions of `stacks.c`.
const TRUE_PATHS: [&str; 9] = [
    "thread_entry;spin",
    "main;raises;handler;spin",
    "main;raises_on_other_stack;informed_handler;spin",
    "main;reads_clock",
    "main;calls_library",
    "main;calls_tiny;tiny;tiny_leaf",
    "main;realigns;spin",
    "main;sorts;compare;spin",
    "main;never_returns;spin",
];

/// The stacks without the process, and without any function that no path names.
fn own_frames(stacks: &Stacks) -> Stacks {
    let is_own = |name: &&String| {
        *name == "[truncated]" || TRUE_PATHS.iter().flat_map(|path| path.split(';')).any(|own| own == *name)
    };
    Stacks(
        stacks.0.iter().map(|(stack, weight)| (stack[1..].iter().filter(is_own).cloned().collect(), *weight)).collect(),
    )
}

/// No stack is invented, every path has whole stacks, and few are cut.
#[track_caller]
fn assert_true_stacks(sandbox: &Sandbox) {
    let stacks = sandbox.stacks();
    let own = own_frames(&stacks);
    for (stack, _) in &own.0 {
        let text = stack.join(";") + ";";
        let is_true = |path: &&str| match text.strip_prefix("[truncated];") {
            Some(inner) => format!(";{path};").contains(&format!(";{inner}")),
            None => stack.is_empty() || format!("{path};").starts_with(&text),
        };
        assert!(TRUE_PATHS.iter().any(is_true), "{text} never existed:\n{stacks}");
    }
    for path in TRUE_PATHS {
        assert!(own.through(path).total() > 0, "{path} has no sample:\n{stacks}");
    }
    assert!(stacks.percent("[truncated]") <= 3.0, "{}", stacks.through("[truncated]"));
}

#[track_caller]
fn check(build: &str, samplers: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.sh(build);
    for sampler in samplers {
        sandbox.prof(&format!("collect {sampler} -- ./stacks 0.08")).succeeds();
        assert_true_stacks(&sandbox);
    }
}

#[test]
fn eh_frame() {
    check(&format!("gcc {STACKS}"), &SAMPLERS);
}

#[test]
fn static_glibc_without_eh_frame_hdr() {
    check(&format!("gcc -static -Wl,--no-eh-frame-hdr {STACKS}; ! readelf -l stacks | grep GNU_EH_FRAME"), &SAMPLERS);
}

#[test]
fn musl_which_has_no_tables() {
    check(&format!("musl-gcc {STACKS}"), &SAMPLERS[..1]);
    check(&format!("musl-gcc -static {STACKS}"), &SAMPLERS[1..]);
}

#[test]
fn plt_stubs_of_lld_and_mold() {
    check(&format!("clang -fuse-ld=lld {STACKS}"), &SAMPLERS[..1]);
    check(&format!("gcc -fuse-ld=mold {STACKS}"), &SAMPLERS[..1]);
}

#[test]
fn frame_pointers_only() {
    check(&format!("gcc -fno-omit-frame-pointer {NO_TABLES} {STACKS}"), &SAMPLERS[..1]);
}

#[test]
fn hand_written_assembly() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 "$SRC/assembly.c" -o assembly"#);
    sandbox.prof("collect -- ./assembly").succeeds();
    let stacks = sandbox.stacks().through("_start");
    for path in ["undescribed;undescribed_leaf", "misdescribed", "frame_in_r11", "frame_in_memory"] {
        stacks.assert_share(&format!("main;{path}"), 25.0, 8.0);
    }
}

#[test]
fn longjmp_is_under_the_caller_of_setjmp() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -static "$SRC/jumps.c" -o jumps"#);
    sandbox.prof("collect -- ./jumps").succeeds();
    let stacks = sandbox.stacks();
    assert!(stacks.through("main;catches;__longjmp").total() > 0, "{stacks}");
    assert!(stacks.percent("[truncated]") < 1.0, "{stacks}");
}

#[test]
fn signal_frames_agree_with_gdb() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("gcc -static {STACKS}"));
    let backtrace = sandbox.sh(
        "gdb -q -batch -nx -ex 'handle SIGUSR1 nostop' -ex 'set backtrace past-main' -ex 'break spin' -ex 'ignore 1 1' \
         -ex run -ex backtrace --args ./stacks 0.001",
    );
    let frames: Vec<&str> = backtrace.lines().filter(|line| line.starts_with('#')).collect();
    sandbox.prof("collect --sampler ptrace -- ./stacks 0.04").succeeds();
    let stacks = sandbox.stacks().through("handler;spin");
    let (ours, _) = stacks.0.iter().find(|(stack, _)| stack.last().unwrap() == "spin").unwrap();
    assert_eq!(ours.len() - 1, frames.len(), "{ours:?}\n{backtrace}");
    for (name, frame) in ours.iter().rev().zip(frames) {
        let is_alias =
            frame.contains("<signal handler called>") || name.contains("libc_start") || name.contains("signal");
        assert!(is_alias || frame.contains(name.as_str()), "{name} is not {frame}");
    }
}

#[test]
fn a_32_bit_program_on_a_64_bit_kernel() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -m32 -static -nostdlib -fno-pie "$SRC/freestanding.c" -o freestanding"#);
    for sampler in SAMPLERS {
        sandbox.prof(&format!("collect {sampler} -- ./freestanding")).succeeds();
        sandbox.stacks().assert_share("freestanding;_start;outer", 100.0, 5.0);
    }
}

/// Nearly all time in `leaf` has the path, and reaches the thread's entry.
#[track_caller]
fn assert_whole(sandbox: &Sandbox, leaf: &str, path: &str) {
    let stacks = sandbox.stacks().through(leaf);
    assert!(stacks.total() >= 20, "{}", sandbox.stacks());
    stacks.assert_share(path, 100.0, 2.0);
    stacks.assert_share("[truncated]", 0.0, 2.0);
}

#[test]
fn rust_and_go_threads() {
    let sandbox = Sandbox::new();
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    sandbox.sh(&format!(r#"{} -O "$SRC/threads.rs"; go build -o goroutines "$SRC/goroutines.go""#, rustc.display()));
    for sampler in SAMPLERS {
        sandbox.prof(&format!("collect {sampler} -- ./threads")).succeeds();
        assert_whole(&sandbox, "threads::spin", "threads::worker;threads::spin");
        sandbox.prof(&format!("collect {sampler} -- ./goroutines")).succeeds();
        assert_whole(&sandbox, "main.spin", "main.worker;main.spin");
    }
}

#[test]
fn stacks_of_their_own_get_no_invented_caller() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 "$SRC/coroutine.c" -o context; go build -o goroutines "$SRC/goroutines.go""#);
    sandbox.prof("collect -- ./context").succeeds();
    assert_whole(&sandbox, "coroutine", "context;__start_context;coroutine");
    sandbox.prof("collect -- ./goroutines collect").succeeds();
    assert!(sandbox.stacks().through("[truncated];runtime.systemstack").total() > 10, "{}", sandbox.stacks());
    let marking = sandbox.stacks().through("runtime.systemstack;runtime.gcBgMarkWorker.func2");
    marking.assert_share("[truncated];runtime.systemstack", 100.0, 0.0);
}

#[test]
fn real_programs_reach_their_entry() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.cpp",
        "#include <map>\n#include <string>\nstd::map<std::string, int> m;\nint f(char *s) { return m[s]; }",
    );
    sandbox
        .write("a.py", "import json\nfor _ in range(60): json.loads(json.dumps([{'k': str(i)} for i in range(5000)]))");
    sandbox
        .write("a.js", "const f = n => n < 2 ? [n].map(String).length : f(n - 1) + f(n - 2);\nJSON.stringify(f(33));");
    for command in ["g++ -O2 -c a.cpp", "/usr/bin/python3 a.py", "node a.js"] {
        sandbox.prof(&format!("collect -- {command}")).succeeds();
        let stacks = sandbox.stacks();
        assert!(stacks.percent("[truncated]") <= 2.0, "{command}:\n{}", stacks.through("[truncated]"));
    }
}

/// Builds `opaque.c` with `.debug_frame` alone for its own functions, into `full`.
fn build_opaque(sandbox: &Sandbox, cc: &str, flags: &str) {
    sandbox.sh(&format!(r#"{cc} -O2 -g {NO_TABLES} {flags} "$SRC/opaque.c" -o full"#));
}

/// Leaves a stripped `target/opaque`, and its debug file where Yocto puts it.
fn strip_opaque(sandbox: &Sandbox, cc: &str) {
    let objcopy = cc.replace("gcc", "objcopy");
    sandbox.sh(&format!(
        "mkdir -p target sysroot/usr/bin/.debug
        {objcopy} --only-keep-debug --compress-debug-sections full sysroot/usr/bin/.debug/opaque
        {objcopy} --strip-all --add-gnu-debuglink=sysroot/usr/bin/.debug/opaque full target/opaque
        rm full"
    ));
}

#[test]
fn debug_frame_beside_eh_frame_plain_and_compressed() {
    let sandbox = Sandbox::new();
    for compression in ["none", "zlib", "zlib-gnu", "zstd"] {
        build_opaque(&sandbox, "gcc", &format!("-Wl,--compress-debug-sections={compression}"));
        sandbox.prof("collect -- ./full 0.06").succeeds();
        assert_whole(&sandbox, "work", "main;opaque;work");
    }
}

#[test]
fn the_host_sends_the_tables_of_a_stripped_program() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    build_opaque(&sandbox, "gcc", "");
    strip_opaque(&sandbox, "gcc");
    server.collect("-- ./opaque 0.2").succeeds();
    sandbox.stacks().assert_share("[truncated]", 100.0, 10.0);
    sandbox.assert_finding("truncated-stacks", &["opaque", "--search-dir", "--raw-stacks"]);
    for sampler in SAMPLERS {
        server.collect(&format!("{sampler} --search-dir sysroot -- ./opaque 0.5")).succeeds();
        assert_whole(&sandbox, "work", "main;opaque;work");
    }
}

#[test]
fn raw_stacks_are_unwound_when_the_debug_file_comes() {
    let sandbox = Sandbox::new();
    build_opaque(&sandbox, "gcc", "");
    strip_opaque(&sandbox, "gcc");
    for sampler in SAMPLERS {
        sandbox.prof(&format!("collect {sampler} --raw-stacks --no-auto-finalize -- target/opaque 0.2")).succeeds();
        let before = sandbox.stacks();
        before.assert_share("[truncated]", 100.0, 10.0);
        sandbox.prof("finalize --search-dir sysroot").succeeds();
        assert_whole(&sandbox, "work", "main;opaque;work");
        assert_eq!(sandbox.stacks().total(), before.total());
        sandbox.prof("finalize").succeeds();
        assert_whole(&sandbox, "work", "main;opaque;work");
        sandbox.sh("rm -r home/.cache");
    }
}

#[track_caller]
fn check_on(board: &Board, sandbox: &Sandbox, cc: &str, flags: &str, login: Login) {
    sandbox.sh(&format!("{cc} {flags} {STACKS}"));
    board.put(&["stacks"]);
    board.collect(login, "--sampling-interval 2 -- ./stacks 0.2").succeeds();
    assert_true_stacks(sandbox);
}

#[test]
fn aarch64() {
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    check_on(&board, &sandbox, board.cc(), "-mbranch-protection=pac-ret+leaf", Login::Root);
    check_on(&board, &sandbox, board.cc(), &format!("-mbranch-protection=pac-ret {NO_TABLES}"), Login::User);
}

#[test]
fn a_32_bit_program_on_aarch64() {
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    check_on(&board, &sandbox, "arm-linux-gnueabihf-gcc", "-mthumb -g", Login::Root);
    check_on(&board, &sandbox, "arm-linux-gnueabihf-gcc", "-marm -funwind-tables", Login::User);
}

#[test]
fn armv7() {
    let sandbox = Sandbox::new();
    let board = Board::armv7(&sandbox);
    check_on(&board, &sandbox, board.cc(), "-mthumb -funwind-tables", Login::Root);
    check_on(&board, &sandbox, board.cc(), "-marm", Login::Root);
    check_on(&board, &sandbox, board.cc(), "-mthumb", Login::User);

    build_opaque(&sandbox, board.cc(), "");
    strip_opaque(&sandbox, board.cc());
    sandbox.sh("mv target/opaque .");
    board.put(&["opaque"]);
    board.collect(Login::Root, "--search-dir sysroot -- ./opaque 1").succeeds();
    assert_whole(&sandbox, "work", "main;opaque;work");
}
