//! Every way in which code gets to an address, and leaves it, gives the true stack.

use crate::support::board::{Board, Login};
use crate::support::{Run, Sandbox, Stacks};

/// A sampler on a machine.
struct Rig<'a> {
    sandbox: &'a Sandbox,
    sampler: &'static str,
    board: Option<&'a Board<'a>>,
}

impl Rig<'_> {
    /// Builds `file`, whose function that burns is called `leaf`.
    fn build(&self, file: &str, leaf: &str, flags: &str) {
        let cc = self.board.map_or("gcc", Board::cc);
        self.sandbox.sh(&format!("{cc} -O2 -g -pthread -DLEAF={leaf} $SRC/mappings.c -o {file} {flags}"));
        self.board.inspect(|board| board.put(&[file]));
    }

    /// Two programs with the same addresses, and other names at them.
    fn build_twins(&self) {
        self.build("a", "leaf_a", "-no-pie");
        self.build("b", "leaf_b", "-no-pie");
    }

    fn build_plugins(&self) {
        self.build("host", "own_leaf", "");
        self.build("a.so", "leaf_a", "-DPLUGIN -shared -fPIC");
        self.build("b.so", "leaf_b", "-DPLUGIN -shared -fPIC");
    }

    fn collect(&self, command: &str) -> Stacks {
        let arguments = format!("--sampler {} --sampling-interval 1 -- {command}", self.sampler);
        match self.board {
            Some(board) => board.collect(Login::Root, &arguments).succeeds(),
            None => self.sandbox.prof(&format!("collect {arguments}")).succeeds(),
        };
        self.sandbox.stacks()
    }

    fn collect_all(&self, programs: &[&str]) -> Stacks {
        self.collect(&format!("sh -ec './{}'", programs.join("; ./")))
    }
}

/// A good part of a step of 80 ms was seen under `path`, in whole stacks.
#[track_caller]
fn assert_ran(stacks: &Stacks, process: &str, path: &str) {
    let ran = stacks.through(process).through(path);
    assert!(ran.total() >= 30, "{process} has {} ms in {path}:\n{stacks}", ran.total());
    assert!(ran.percent("[truncated]") <= 10.0, "stacks are cut:\n{ran}");
}

#[track_caller]
fn assert_never(stacks: &Stacks, within: &str, name: &str) {
    let invented = stacks.through(within).through(name);
    assert_eq!(invented.total(), 0, "these stacks never existed:\n{invented}");
}

#[track_caller]
fn assert_twins_apart(stacks: &Stacks) {
    for (process, own, other) in [("a", "leaf_a", "leaf_b"), ("b", "leaf_b", "leaf_a")] {
        assert_ran(stacks, process, &format!("main;{own}"));
        assert_never(stacks, process, other);
    }
}

fn linkers(rig: &Rig) {
    // The cross compilers come with the first two only.
    let linkers = &["bfd", "gold", "lld", "mold"][..if rig.board.is_some() { 2 } else { 4 }];
    let variants =
        linkers.iter().flat_map(|linker| ["-pie", "-no-pie"].map(|pie| (format!("{linker}{pie}"), linker, pie)));
    let variants: Vec<_> = variants.collect();
    variants.iter().for_each(|(file, linker, pie)| rig.build(file, "leaf", &format!("-fuse-ld={linker} {pie}")));
    let programs: Vec<&str> = variants.iter().map(|(file, ..)| file.as_str()).collect();
    let stacks = rig.collect_all(&programs);
    programs.iter().for_each(|program| assert_ran(&stacks, program, "main;leaf"));
}

fn layouts(rig: &Rig) {
    rig.build("far", "leaf", r#"-DPLACE='".far"' -Wl,--section-start=.far=0x900000"#);
    assert_eq!(rig.sandbox.sh("readelf -lW far | grep -c 'LOAD.*R E'").trim(), "2");
    rig.build("static", "leaf", "-DSTATIC -static");
    rig.build("bare", "leaf", "-rdynamic -funwind-tables");
    rig.sandbox.sh("llvm-objcopy --strip-sections bare; readelf -S bare | grep -q 'no sections'");
    rig.board.inspect(|board| board.put(&["bare"]));
    let mut programs = vec!["far", "static", "bare"];
    if rig.board.is_none() {
        rig.build("static-pie", "leaf", "-DSTATIC -static-pie");
        rig.sandbox.sh("musl-gcc -O2 -g -DLEAF=leaf -DSTATIC -static $SRC/mappings.c -o musl");
        rig.build("cut", "leaf", "-rdynamic");
        rig.sandbox.sh("truncate -s -100 cut");
        programs.extend(["static-pie", "musl", "cut"]);
    }
    let stacks = rig.collect_all(&programs);
    programs.iter().for_each(|program| assert_ran(&stacks, program, "main;leaf"));
}

fn fork_and_exec(rig: &Rig) {
    rig.build_twins();
    let stacks = rig.collect_all(&["a fork", "a exec ./b"]);
    assert_ran(&stacks, "a", "main;in_child;leaf_a");
    assert_twins_apart(&stacks);
}

/// The workload changes its CPU between mapping and running, so its records are out of order too.
fn dlclose_then_dlopen_at_the_same_address(rig: &Rig) {
    rig.build_plugins();
    let stacks = rig.collect("./host dlclose ./a.so ./b.so");
    assert_ran(&stacks, "main", "call_first;leaf_a");
    assert_ran(&stacks, "main", "call_second;leaf_b");
    assert_never(&stacks, "call_first", "leaf_b");
    assert_never(&stacks, "call_second", "leaf_a");
}

/// The library also has a base other than 0.
fn a_main_thread_that_exits_first(rig: &Rig) {
    rig.build("host", "own_leaf", "");
    rig.build("a.so", "leaf_a", "-DPLUGIN -shared -fPIC -Wl,-Ttext-segment=0x12340000");
    let stacks = rig.collect("./host main-exits ./a.so");
    assert_ran(&stacks, "host", "survivor;own_leaf");
    assert_ran(&stacks, "host", "survivor;call_first;leaf_a");
}

fn hundreds_of_5_ms_processes(rig: &Rig) {
    rig.build_twins();
    let stacks = rig.collect("./a many ./a ./b 200");
    let leaves = stacks.through("main;leaf_a").total() + stacks.through("main;leaf_b").total();
    assert!(leaves >= stacks.total() / 2, "{stacks}");
    assert_never(&stacks, "a", "leaf_b");
    assert_never(&stacks, "b", "leaf_a");
}

fn reused_pids(rig: &Rig) {
    rig.build_twins();
    assert_twins_apart(&rig.collect("./a same-pid ./a ./b"));
}

fn a_deleted_or_replaced_binary(rig: &Rig) {
    rig.build_twins();
    rig.build("gone", "leaf_gone", "");
    let stacks = rig.collect_all(&["gone delete", "a replace b"]);
    assert_ran(&stacks, "gone", "main;leaf_gone");
    assert_ran(&stacks, "a", "main;in_child;leaf_a");
    assert_ran(&stacks, "a", "main;leaf_b");
    assert_never(&stacks, "in_child", "leaf_b");
    assert_never(&stacks, "main", "main;leaf_a");
}

fn other_namespaces(rig: &Rig) {
    rig.build_twins();
    let stacks = rig.collect("sh -ec \"unshare -mpf sh -ec 'mount --bind b a; ./a fork; :'; ./a\"");
    assert_ran(&stacks, "a", "main;in_child;leaf_b");
    assert_ran(&stacks, "a", "main;leaf_a");
    assert_never(&stacks, "in_child", "leaf_a");
}

fn odd_paths(rig: &Rig) {
    let paths = ["two words/é ß", r"\377\376", "app (deleted)", "app", r"line\nbreak"];
    let mut script = "mkdir 'two words'\n".to_owned();
    for (number, path) in paths.iter().enumerate() {
        rig.build(&format!("p{number}"), &format!("leaf{number}"), "-no-pie");
        script += &format!("mv p{number} \"$(printf '{path}')\"\n");
    }
    script.extend(paths.map(|path| format!("\"./$(printf '{path}')\"\n")));
    rig.sandbox.write("run.sh", script);
    let stacks = rig.collect("sh -e run.sh");
    (0..paths.len()).for_each(|number| assert_ran(&stacks, "main", &format!("main;leaf{number}")));
    let modules = rig.sandbox.report("symbols");
    for name in ["é ß", "app (deleted)", "app"] {
        assert!(modules.as_array().unwrap().iter().any(|row| row["module"] == name), "{name} is not in {modules}");
    }
}

macro_rules! with_both_samplers {
    ($($kind:ident),* $(,)?) => {$(
        mod $kind {
            use super::*;

            #[test]
            fn perf() {
                $kind(&Rig { sandbox: &Sandbox::new(), sampler: "perf", board: None });
            }

            #[test]
            fn ptrace() {
                $kind(&Rig { sandbox: &Sandbox::new(), sampler: "ptrace", board: None });
            }
        }
    )*};
}

with_both_samplers!(
    linkers,
    layouts,
    fork_and_exec,
    dlclose_then_dlopen_at_the_same_address,
    a_main_thread_that_exits_first,
    hundreds_of_5_ms_processes,
    reused_pids,
    a_deleted_or_replaced_binary,
    other_namespaces,
    odd_paths,
);

#[test]
fn mappings_are_recovered_after_lost_records() {
    let rig = Rig { sandbox: &Sandbox::new(), sampler: "perf", board: None };
    rig.build_plugins();
    let stacks = rig.collect("./host unseen ./a.so ./b.so");
    assert_ran(&stacks, "main", "call_first;leaf_a");
    assert_ran(&stacks, "main", "call_second;leaf_b");
    assert_never(&stacks, "call_second", "leaf_a");
    assert_never(&stacks, "call_first", "leaf_b");
}

/// The kinds in which the architecture has a part.
fn on_board(sandbox: &Sandbox, board: &Board) {
    let kinds: [fn(&Rig); 6] = [
        linkers,
        layouts,
        fork_and_exec,
        dlclose_then_dlopen_at_the_same_address,
        a_main_thread_that_exits_first,
        a_deleted_or_replaced_binary,
    ];
    for sampler in ["perf", "ptrace"] {
        kinds.iter().for_each(|kind| kind(&Rig { sandbox, sampler, board: Some(board) }));
    }
}

#[test]
fn on_aarch64() {
    let sandbox = Sandbox::new();
    on_board(&sandbox, &Board::aarch64(&sandbox));
}

#[test]
fn on_armv7() {
    let sandbox = Sandbox::new();
    on_board(&sandbox, &Board::armv7(&sandbox));
}
