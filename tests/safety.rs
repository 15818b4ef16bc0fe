//! The guarantees of `docs/limits.md`. Those about the agent's folder, its replies, JIT maps and a target's share
//! of the cache are tested with those features.

use std::fs;

use prof_protocol::Note;
use prof_protocol::raw::Decoder;

use crate::locally_and_over_ssh;
use crate::support::*;
use crate::symbols::row;

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

locally_and_over_ssh!(a_result_holds_no_environment_and_no_data_from_the_stack);

#[test]
fn all_that_prof_keeps_is_private_whatever_the_umask() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -g $SRC/nested.c -o app; perf record -q -N -e cpu-clock:u -o perf.data ./app
        umask 0; mkdir given; export PROF_LOG_DIR=logs
        "$PROF" collect -r made -- ./app; "$PROF" collect -r given -- ./app; "$PROF" import perf.data -r recorded
        "$PROF" archive -r made -o made.tar.zst; "$PROF" import made.tar.zst -r unpacked"#);
    assert_eq!(sandbox.sh("find made given recorded unpacked made.tar.zst home/.cache/prof logs/* -perm /077"), "");
}

/// Every file of a result, and every frame of its samples, unpacked.
fn content_of(sandbox: &Sandbox, result: &str) -> Vec<u8> {
    let files = sandbox.sh(&format!("find {result} -type f"));
    let mut content: Vec<u8> = files.lines().flat_map(|file| fs::read(sandbox.path(file)).unwrap()).collect();
    let stream = fs::read(sandbox.path(format!("{result}/raw/samples.raw"))).unwrap();
    let mut rest = &stream[..];
    while let Some(header) = rest.split_off(..12) {
        let length = u32::from_le_bytes(header[4..8].try_into().unwrap());
        content.extend(zstd::decode_all(rest.split_off(..length as usize).unwrap()).unwrap());
    }
    content
}

/// The environment lies at the top of the stack, and this program's stacks cannot be unwound.
fn a_result_holds_no_environment_and_no_data_from_the_stack(place: &Place) {
    let sandbox = place.sandbox;
    sandbox.sh("gcc -O2 -s -fno-asynchronous-unwind-tables $SRC/opaque.c -o target/opaque");
    for (result, options) in [("plain", ""), ("raw", "--raw-stacks"), ("traced", "--raw-stacks --sampler ptrace")] {
        let arguments = format!("-r {result} {options} --env GIVEN=s3cret-given --no-auto-finalize -- ./opaque 0.2");
        place.collect(&arguments).env("KEPT", "s3cret-kept").succeeds();
        assert_eq!(memchr::memmem::find(&content_of(sandbox, result), b"s3cret"), None, "{result}");

        let stream = fs::read(sandbox.path(format!("{result}/raw/samples.raw"))).unwrap();
        let mut decoder = Decoder::new(&stream);
        let mut notes = std::iter::from_fn(|| decoder.next_batch().unwrap()).flat_map(|batch| batch.notes);
        assert_eq!(notes.any(|note| matches!(note, Note::RawStack(_))), !options.is_empty(), "{result}");
    }
}

/// The host's own debug files are cached for all results, and a `perf.data` may spell any path as one of them.
#[test]
fn a_false_build_id_in_what_is_imported_does_not_reach_other_results() {
    let sandbox = Sandbox::new();
    let build = "gcc -O2 -Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567 $SRC/nested.c";
    let (real, spelled) = (format!("{}/{}", sandbox.path("").display(), "x".repeat(40)), "/usr/lib/debug/../../..");
    sandbox.sh(&format!(
        "{build} -s -o honest; {build} -g -Douter=forged -o forgery; cp honest {real}; cp honest app
         objcopy --only-keep-debug forgery app.debug; perf record -q -N -e cpu-clock:u -o perf.data {real}"
    ));
    let mut recording = fs::read(sandbox.path("perf.data")).unwrap();
    let real = real.replace("//", "/");
    let spelled = format!("{spelled}{:/<1$}app", sandbox.path("").display(), real.len() - spelled.len() - 3);
    for at in memchr::memmem::find_iter(&recording.clone(), &real) {
        recording[at..at + real.len()].copy_from_slice(spelled.as_bytes());
    }
    sandbox.write("perf.data", recording);
    sandbox.prof("import perf.data -r recorded").succeeds();
    assert!(sandbox.stacks().percent("forged") > 50.0, "{}", sandbox.stacks());

    // An archive names its target too.
    sandbox.prof("archive -r recorded -o forged.tar.zst").succeeds();
    sandbox.sh("tar --zstd -xf forged.tar.zst; sed -i s/perf.data/local/ recorded/result.json");
    sandbox.sh("tar --zstd -cf forged.tar.zst recorded; rm app.debug");
    sandbox.prof("import forged.tar.zst -r unpacked").succeeds();
    assert!(sandbox.stacks().percent("forged") > 50.0, "{}", sandbox.stacks());

    sandbox.prof("collect -- ./honest").succeeds();
    assert_eq!(sandbox.stacks().percent("forged"), 0.0);
    assert_ne!(row(&sandbox, "honest")["status"], "full");
}

#[test]
fn importing_reads_no_planted_jit_map() {
    let sandbox = Sandbox::new();
    // The new /tmp hides the sandbox.
    let script = "gcc -O2 $SRC/jit.c -o jit; cp \"$PROF\" prof; mount -t tmpfs none /tmp; cp jit prof /tmp; cd /tmp
        perf record -q -N -e cpu-clock:u -o perf.data ./jit 0.1 none
        echo 7e0000000 b planted > /tmp/secret; map=/tmp/perf-$(perf script -F pid | awk 'NR == 1 { print $1 }').map
        for plant in 'ln -s' ln cp; do
            rm -f $map; $plant /tmp/secret $map; ./prof import perf.data; ./prof export --format folded | grep -c planted || :
        done";
    let run = sandbox.command("unshare").args(["--mount", "sh", "-ec", script]).env("HOME", "/tmp").succeeds();
    assert_eq!(run.stdout, "0\n0\n1\n");
}

/// To name missing libraries, the agent runs the loader that a failed program asks for.
#[test]
fn a_root_agent_runs_another_users_loader_as_that_user() {
    let sandbox = Sandbox::new();
    // It calls mkdir twice and exits as a loader that failed, so `ran/again` is made by its second run.
    let loader = r#".globl _start; _start: mov $0755, %esi
        mov $83, %eax; mov $again, %edi; syscall; mov $83, %eax; mov $ran, %edi; syscall
        mov $60, %eax; mov $127, %edi; syscall
        again: .asciz "theirs/ran/again"; ran: .asciz "theirs/ran"
        "#;
    sandbox.write("theirs/loader.s", loader);
    sandbox.sh("cd theirs; gcc -static -nostdlib loader.s -o ld-linux-own.so
         gcc -pie -Wl,--dynamic-linker=$PWD/ld-linux-own.so $SRC/nested.c -o app; chown -R 65534:65534 .");
    sandbox.prof(&format!("collect --no-auto-finalize -- {NOBODY} theirs/app")).exits(127);
    assert_eq!(sandbox.sh("stat -c %u theirs/ran/again"), "65534\n");
}
