//! The right name for every kind of code and every form of debug info.

mod namesakes;
mod oracle;

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::support::board::{Board, Login};
use crate::support::{Run, Sandbox, Stacks, wait_until, workloads};
use crate::symbols::{WHOLE, assert_whole, row};

/// Runs each program in `bin`, and finalizes with the folder `debug`.
fn collect_all(sandbox: &Sandbox) -> Stacks {
    sandbox.prof("collect --no-auto-finalize -- sh -ec 'for program in bin/*; do $program; done'").succeeds();
    sandbox.sh("[ ! -d later ] || mv later debug; mkdir -p debug");
    sandbox.prof("finalize --search-dir debug").succeeds();
    sandbox.stacks()
}

/// Every program in `bin` is `nested.c`, with all its frames and its hottest line.
#[track_caller]
fn assert_all_whole(sandbox: &Sandbox) {
    let source = std::fs::read_to_string(workloads().join("nested.c")).unwrap();
    let line = source.lines().position(|line| line.contains("in inner")).unwrap() + 1;
    // On a cold page cache, the kernel may take longer to load a program than that runs.
    let stacks = sandbox.stacks();
    let lines = sandbox.report("hotspots --group-by process,source-line --filter module!=[kernel]");
    for program in sandbox.sh("ls bin").lines() {
        assert!(stacks.through(program).percent(WHOLE) > 70.0, "{program}:\n{}", stacks.through(program));
        let hottest = lines.as_array().unwrap().iter().find(|row| row["process"] == program).unwrap();
        assert_eq!(hottest["file"].as_str(), workloads().join("nested.c").to_str(), "{hottest}");
        assert_eq!(hottest["line"], line, "{hottest}");
    }
}

#[test]
fn dwarf_2_to_5_compressed_or_not() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        r#"mkdir bin; build() { name=$1; shift; "$@" -O2 -g $SRC/nested.c -o bin/$name; }
        for v in 2 3 4 5; do build gcc$v gcc -gdwarf-$v; done
        for v in 2 5; do build clang$v clang -gdwarf-$v; done
        build wide gcc -gdwarf64; build lto gcc -flto; build lines-only clang -gline-tables-only -fdebug-info-for-profiling
        for z in zlib zlib-gnu zstd; do
            build $z gcc -DSECONDS=0.06${#z}; objcopy --compress-debug-sections=$z bin/$z
            readelf -SW bin/$z | grep -Eq 'zdebug_info|debug_info.* C '
        done"#,
    );
    collect_all(&sandbox);
    assert_all_whole(&sandbox);
}

#[test]
fn ranges_left_at_0_by_gc_sections() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "mkdir bin; echo 'void unused(void) { __asm__(\".fill 65536, 1, 0x90\"); }' > unused.c
        for linker in bfd gold lld mold; do for v in 4 5; do
            gcc -O2 -gdwarf-$v -fno-toplevel-reorder -DDEAD_CODE -ffunction-sections -Wl,--gc-sections -fuse-ld=$linker \
                unused.c $SRC/nested.c -o bin/$linker$v
        done; done",
    );
    let stacks = collect_all(&sandbox);
    assert_all_whole(&sandbox);
    assert!(!stacks.0.iter().flat_map(|(stack, _)| stack).any(|name| name.starts_with("dead")), "{stacks}");
}

#[test]
fn debug_files_by_build_id_and_by_a_checked_debuglink() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir -p bin later/stale later/good
        split() { gcc -O2 -g -DSECONDS=$2 -Wl,--build-id=$3 $SRC/nested.c -o $1; objcopy --only-keep-debug $1 "$4"; }
        mkdir -p later/usr/lib/debug/.build-id/ab
        split by-id 0.061 0xabcdef01 later/usr/lib/debug/.build-id/ab/cdef01.debug; strip by-id -o bin/by-id
        split own-name '9 -O1' none later/stale/own-name
        split own-name 0.062 none later/good/own-name
        objcopy -S --add-gnu-debuglink=later/good/own-name own-name bin/own-name
        split renamed '0.063 -Os' none renamed.dbg
        objcopy -S --add-gnu-debuglink=renamed.dbg renamed bin/renamed; mv renamed.dbg later/whatever"#);
    collect_all(&sandbox);
    assert_all_whole(&sandbox);
    let rejected = &row(&sandbox, "own-name")["rejected"];
    assert!(rejected.as_array().unwrap().iter().all(|file| file["path"] == "debug/stale/own-name"), "{rejected}");

    sandbox.sh("rm -r r000hs debug/good");
    collect_all(&sandbox);
    assert!(row(&sandbox, "own-name")["cause"].as_str().unwrap().contains("checksum"));
    assert_eq!(sandbox.stacks().through("own-name").through("outer").total(), 0);
}

#[test]
fn dwz_dwo_and_dwp_are_found_and_kept() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir -p bin later/objects build
        for n in 1 2; do gcc -O2 -g -DSECONDS=0.06$n $SRC/nested.c -o later/dwz$n; done
        dwz -m common -M /nowhere/common.debug later/dwz1 later/dwz2
        for n in 1 2; do strip later/dwz$n -o bin/dwz$n; done
        cd build
        split() { "$2" -O2 -g -gdwarf-$3 -gsplit-dwarf -DSECONDS=$4 -c $SRC/nested.c -o $1.o; "$2" $1.o -o ../bin/$1; }
        split dwo4 gcc 4 0.063; split dwo5 gcc 5 0.064; split clang-dwo clang 5 0.065
        split dwp4 gcc 4 0.066; dwp dwp4.dwo -o ../later/dwp4.dwp
        split dwp5 clang 5 0.067; llvm-dwp dwp5.dwo -o ../later/renamed.dwp
        rm dwp?.dwo; mv dwo4.dwo clang-dwo.dwo ../later/objects; mv dwo5.dwo .."#);
    let stacks = collect_all(&sandbox);
    for (program, missing) in [("dwz1", "/nowhere/common.debug is missing"), ("dwo5", "build/dwo5.dwo is missing")] {
        assert!(stacks.through(program).percent("main;outer") > 70.0, "{stacks}");
        assert!(row(&sandbox, program)["cause"].as_str().unwrap().ends_with(missing));
    }
    sandbox.sh("mkdir more; mv common dwo5.dwo more");
    sandbox.prof("finalize --search-dir more").succeeds();
    sandbox.sh("rm -r more debug home/.cache");
    sandbox.prof("finalize").succeeds();
    assert_all_whole(&sandbox);
}

#[test]
fn minidebuginfo() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir bin; gcc -O2 -g -rdynamic $SRC/nested.c -o full; objcopy --only-keep-debug full mini
        objcopy -S --keep-symbol=outer mini; xz mini; objcopy -S --add-section .gnu_debugdata=mini.xz full bin/app");
    assert!(collect_all(&sandbox).through("app").percent("main;outer") > 70.0);
    assert_eq!(row(&sandbox, "app")["status"], "functions");
}

#[test]
fn an_inflated_section_in_the_cache_serves_only_its_own_bytes() {
    let sandbox = Sandbox::new();
    sandbox.sh("gcc -O2 -fno-builtin $SRC/allocate.c -o app");
    sandbox.prof("collect -- ./app").succeeds();
    let lines = sandbox.report("hotspots --group-by source-line");
    assert!(lines.to_string().contains("malloc/malloc.c"), "libc6-dbg is needed: {lines}");
    for damage in ["true", "truncate -s -1", "shred -n 1 -x"] {
        sandbox.sh(&format!("ls home/.cache/prof/files/sections-1/*; {damage} home/.cache/prof/files/sections-1/*"));
        sandbox.prof("finalize").succeeds();
        assert_eq!(sandbox.report("hotspots --group-by source-line"), lines);
    }
}

/// `neighbours.c`, stripped into `app` from `full`, has one row for each of its static functions.
#[track_caller]
fn assert_one_row_a_function(sandbox: &Sandbox) {
    let stacks = sandbox.stacks();
    for (function, share) in [("longer", 66.7), ("shorter", 33.3)] {
        let address = sandbox.sh(&format!("readelf -sW full | awk '$8 == \"{function}\" {{ print $2 }}'"));
        let start = u64::from_str_radix(address.trim(), 16).unwrap() & !1;
        stacks.through("main").assert_share(&format!("main;app+{start:#x}"), share, 8.0);
    }
    assert_eq!(stacks.through("before").total() + stacks.through("between").total(), 0, "{stacks}");
}

const STRIP_NEIGHBOURS: &str =
    "-O2 -funwind-tables -fno-toplevel-reorder -falign-functions=4 -rdynamic $SRC/neighbours.c -o full";

#[test]
fn stripped_code_never_takes_its_neighbours_name() {
    for strip in ["--strip-all", "--discard-all"] {
        let sandbox = Sandbox::new();
        sandbox.sh(&format!("gcc {STRIP_NEIGHBOURS}; strip {strip} full -o app"));
        sandbox.prof("collect -- ./app").succeeds();
        assert_one_row_a_function(&sandbox);
        assert!(sandbox.finding("missing-symbols").is_some());
    }
}

/// `stub.c` was in the stub that it was built for, and in no other.
#[track_caller]
fn assert_stub(stacks: &Stacks, program: &str, target: &str) {
    let stacks = stacks.through(program);
    assert!(stacks.through(&format!("main;{target}@plt")).total() >= 30, "{program} has no {target}@plt:\n{stacks}");
}

#[test]
fn plt_stubs_of_every_linker() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        r#"mkdir bin; build() { name=$1; shift; gcc -O2 -DTARGET=strlen "$@" $SRC/stub.c -o bin/$name; }
        for linker in bfd gold lld mold; do build $linker -fuse-ld=$linker; done
        build ibt -fcf-protection -Wl,-z,ibtplt,-z,now; build static -static
        echo 'unsigned long strlen(const char *); void *address(void) { return strlen; }' > taken.c; build got -fPIC taken.c
        build bare -rdynamic; llvm-objcopy --strip-sections bin/bare"#,
    );
    sandbox.prof("collect -- sh -c 'for program in bin/*; do $program; done; :'").succeeds();
    let stacks = sandbox.stacks();
    sandbox.sh("ls bin").lines().for_each(|program| assert_stub(&stacks, program, "strlen"));
}

fn on_board(sandbox: &Sandbox, board: &Board, variants: &[&str]) {
    let cc = board.cc();
    for flags in variants {
        sandbox.sh(&format!(
            "{cc} -O2 -g {flags} -DSECONDS=0.2 $SRC/nested.c -o nested; {cc} -O2 -g {flags} -DTARGET=memchr $SRC/stub.c -o stub"
        ));
        board.put(&["nested", "stub"]);
        board.collect(Login::Root, "-- sh -c './stub; ./nested; :'").succeeds();
        let stacks = sandbox.stacks();
        assert!(stacks.through("main").through("nested").percent(WHOLE) > 90.0, "{stacks}");
        assert_stub(&stacks, "stub", "memchr");
        assert!(!stacks.0.iter().flat_map(|(stack, _)| stack).any(|name| name.starts_with('$')), "{stacks}");
    }
    sandbox.sh(&format!("{cc} {STRIP_NEIGHBOURS}; llvm-objcopy --strip-all full app"));
    board.put(&["app"]);
    board.collect(Login::Root, "-- ./app").succeeds();
    assert_one_row_a_function(sandbox);
}

#[test]
fn on_aarch64() {
    let sandbox = Sandbox::new();
    on_board(
        &sandbox,
        &Board::aarch64(&sandbox),
        &["", "-no-pie -mbranch-protection=standard -Wl,-z,force-bti", "-static"],
    );
}

#[test]
fn on_armv7() {
    let sandbox = Sandbox::new();
    on_board(&sandbox, &Board::armv7(&sandbox), &["-mthumb", "-marm -Wl,--long-plt", "-static"]);
}

#[test]
fn malloc_and_free_go_by_their_public_names() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("gcc -O2 -fno-builtin $SRC/allocate.c -o dynamic; gcc -O2 -fno-builtin -static $SRC/allocate.c -o static");
    let assert_public = |process: &str| {
        let stacks = sandbox.stacks().through(process);
        assert!(stacks.percent("main;malloc") > 10.0 && stacks.percent("main;free") > 10.0, "{stacks}");
    };
    sandbox.prof("collect -- sh -c './dynamic; ./static'").succeeds();
    assert_eq!(row(&sandbox, "libc.so.6")["status"], "full");
    ["dynamic", "static"].into_iter().for_each(assert_public);

    sandbox.sh("rm -r home/.cache; unshare -m sh -ec 'mount -t tmpfs none /usr/lib/debug; $PROF collect -- ./dynamic'");
    assert_eq!(row(&sandbox, "libc.so.6")["status"], "exports");
    assert_public("dynamic");
}

#[track_caller]
fn assert_seen(stacks: &Stacks, process: &str, paths: &[&str]) {
    let stacks = stacks.through(process);
    paths.iter().for_each(|path| assert!(stacks.through(path).total() >= 10, "{path} is not in:\n{stacks}"));
}

#[test]
fn cpp_functions_have_one_row_each() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir bin; for cc in g++ clang++; do $cc -O2 -g -w $SRC/languages.cpp -o bin/$cc; done
         nm bin/g++ | grep -q 'pieces.*[.]cold'");
    let stacks = collect_all(&sandbox);
    for compiler in ["g++", "clang++"] {
        let local = "main;geo::(anonymous namespace)::local(int)";
        let methods = ["main;geo::Grid::step(int)", "main;geo::Grid::step(double)", "main;geo::relax<float>(float)"];
        assert_seen(&stacks, compiler, &methods);
        stacks.through(compiler).assert_share(local, 26.7, 7.0);
        stacks.through(compiler).assert_share("main;pieces(int, double)", 20.0, 5.0);
    }
    assert_seen(&stacks, "g++", &["main;main::{lambda}::operator()"]);
}

#[test]
fn rust_fortran_and_go() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir bin; gfortran -O2 -g -fno-inline $SRC/languages.f90 -o bin/fortran
        go build -o bin/go $SRC/languages.go; go build -ldflags='-s -w' -o bin/go-bare $SRC/languages.go");
    // rustup finds its toolchains through the real home.
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["-O", "-g", "-o"]).arg(sandbox.path("bin/rust")).arg(workloads().join("languages.rs")).succeeds();
    let stacks = collect_all(&sandbox);
    assert_seen(&stacks, "fortran", &["solver::relax"]);
    assert_seen(&stacks, "go", &["runtime.main;main.main;main.cold;main.state.next"]);
    assert_seen(&stacks, "go-bare", &["main.main;main.cold"]);
    assert_seen(&stacks, "rust", &["languages::physics::simulate"]);
    let is_method = |name: &String| name.contains("languages::physics::Body<") && name.ends_with("::advance");
    assert!(stacks.0.iter().flat_map(|(stack, _)| stack).any(is_method), "{stacks}");
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn debuginfod_is_asked_only_where_it_is_set() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir served; gcc -O2 -g $SRC/nested.c -o served/app; strip served/app -o app");
    sandbox.prof("collect -- ./app").succeeds();
    assert!(!row(&sandbox, "app")["searched"].to_string().contains("http"));

    // debuginfod listens on every address, so it gets a network of its own, with only the loopback.
    let script = "ip link set lo up; exec debuginfod -d :memory: -p 8002 -F served";
    let server = sandbox
        .command("unshare")
        .args(["-n", "sh", "-ec", script])
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn();
    let server = Server(server.unwrap());
    let finalize = || {
        let mut prof = sandbox.command("nsenter");
        prof.args(["-n", "-t", &server.0.id().to_string(), env!("CARGO_BIN_EXE_prof"), "finalize"]);
        prof.env("DEBUGINFOD_URLS", "http://127.0.0.1:8002/").env("NO_PROXY", "*").succeeds();
    };
    wait_until("debuginfod runs", || {
        std::fs::read(format!("/proc/{}/comm", server.0.id())).unwrap() == b"debuginfod\n"
    });
    wait_until("debuginfod has scanned its folder", || {
        finalize();
        row(&sandbox, "app")["status"] == "full"
    });
    drop(server);
    sandbox.prof("finalize").succeeds();
    assert_whole(&sandbox, "app");
}

#[test]
fn a_silent_debuginfod_has_a_deadline() {
    let sandbox = Sandbox::new();
    sandbox.sh("gcc -O2 -s $SRC/nested.c -o app");
    sandbox.prof("collect --no-auto-finalize -- ./app").succeeds();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!("http://user:secret@{}", silent.local_addr().unwrap());
    let mut prof = sandbox.prof("finalize");
    prof.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_TIMEOUT", "1").env("NO_PROXY", "*");
    let said = prof.succeeds().says("Going on without").says("timeout").stderr.clone();
    assert!(!(said + &row(&sandbox, "app").to_string()).contains("secret"));

    let mut request = [0; 13];
    TcpStream::read_exact(&mut silent.accept().unwrap().0, &mut request).unwrap();
    assert_eq!(&request, b"GET /buildid/");
}
