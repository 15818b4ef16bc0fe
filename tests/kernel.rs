//! Names and lines for the target's kernel and its modules.

use std::path::Path;
use std::process::Command;

use crate::fetch::symbols_of;
use crate::support::board::{Board, Login};
use crate::support::*;

const DD: &str = "dd if=/dev/urandom of=/dev/null bs=64k count=1500";
/// Spends its time in the RAM disk's driver, which is a module on the board.
const RAM_DISK_DD: &str = "dd if=/dev/ram0 of=/dev/null bs=64k iflag=direct";

/// The share of stacks that pass through functions whose names end in each of `names`, in turn.
fn percent_through(stacks: &Stacks, names: &[&str]) -> f64 {
    let passes = |stack: &[String]| {
        let mut frames = stack.iter();
        names.iter().all(|name| frames.any(|frame| frame.ends_with(name)))
    };
    100.0 * stacks.0.iter().filter(|(stack, _)| passes(stack)).map(|(_, weight)| weight).sum::<u64>() as f64
        / stacks.total() as f64
}

#[test]
fn kallsyms_is_read_once_for_a_kernel_build() {
    let sandbox = Sandbox::new();
    for is_first in [true, false] {
        let run = sandbox.prof(&format!("collect -v -- {DD}")).succeeds();
        assert_eq!(run.stderr.contains("fetched \"/proc/kallsyms\""), is_first, "{}", run.stderr);
        let stacks = sandbox.stacks();
        assert!(percent_through(&stacks, &["sys_read", "vfs_read"]) > 70.0, "{stacks}");
    }
}

#[test]
fn hidden_addresses_give_no_names_even_from_the_cache() {
    let sandbox = Sandbox::new();
    sandbox.prof(&format!("collect -- {DD}")).succeeds();
    sandbox.sh(&format!(
        r#"sed 's/^[0-9a-f]*/0000000000000000/' /proc/kallsyms > zeros
        unshare --mount sh -ec 'mount --bind zeros /proc/kallsyms; "$PROF" collect -- {DD}'"#
    ));
    assert_eq!(sandbox.stacks().percent("vfs_read"), 0.0);
    let kernel = symbols_of(&sandbox, "[kernel]");
    assert_eq!(kernel["status"], "none");
    assert!(kernel["self_samples"].as_u64().unwrap() > 0 && kernel.to_string().contains("kptr_restrict"), "{kernel:#}");
}

#[test]
fn a_bpf_program_takes_no_name_of_the_kernels() {
    let sandbox = Sandbox::new();
    sandbox.sh("cc -O2 $SRC/seccomp_filter.c -o filtered");
    sandbox.prof("collect -- ./filtered 0.4").succeeds();
    let stacks = sandbox.stacks();
    let leaves = |wanted: &str| -> u64 {
        stacks.0.iter().filter(|(stack, _)| stack.last().unwrap().contains(wanted)).map(|(_, weight)| weight).sum()
    };
    // A kernel without a BPF compiler interprets the filter, in a function of its own.
    assert!((leaves("[kernel-generated]") + leaves("bpf_prog_run")) * 2 > stacks.total(), "{stacks}");
}

fn collect_ram_disk_reads(board: &Board, passes: u32, options: &str) {
    board.sh("dd if=/dev/zero of=/dev/ram0 bs=64k count=64 conv=fsync");
    let script = format!("for n in $(seq {passes}); do {RAM_DISK_DD} count=64 2>/dev/null; done");
    board.collect(Login::Root, &format!("{options} -- sh -c '{script}'")).succeeds();
}

#[test]
fn dd_on_the_board_shows_the_kernel_and_a_module() {
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    // The module is installed compressed, as most distributions have it.
    let installed = sandbox.sh(&format!("find {:?} -name brd.ko", board.image().join("root")));
    sandbox.sh(&format!("xz -c {} > brd.ko.xz", installed.trim()));
    board.put(&["brd.ko.xz"]);
    board.sh("echo /work/brd.ko.xz: > /lib/modules/$(uname -r)/modules.dep");
    collect_ram_disk_reads(&board, 40, "");

    let stacks = sandbox.stacks();
    assert!(percent_through(&stacks, &["sys_read", "vfs_read", "submit_bio", "brd_submit_bio"]) > 5.0, "{stacks}");
    assert_eq!(symbols_of(&sandbox, "brd.ko")["status"], "functions");
    let id = symbols_of(&sandbox, "brd.ko")["build_id"].as_str().unwrap().to_owned();
    sandbox.sh(&format!("cmp r000hs/modules/{id}.elf {}", installed.trim()));
}

#[track_caller]
fn assert_source_lines(sandbox: &Sandbox) {
    for (module, file, function) in
        [("[kernel]", "fs/read_write.c", "vfs_read"), ("brd.ko", "drivers/block/brd.c", "brd_submit_bio")]
    {
        assert_eq!(symbols_of(sandbox, module)["status"], "full");
        let rows = sandbox.report("hotspots --group-by function,source-line");
        let is_there = |row: &serde_json::Value| {
            row["function"] == function
                && row["file"].as_str().is_some_and(|path| path.ends_with(file))
                && row["line"].as_u64() > Some(0)
        };
        assert!(rows.as_array().unwrap().iter().any(is_there), "{function} has no line:\n{}", sandbox.stacks());
    }
    // These callees are inlined, and so are in no symbol table.
    let stacks = sandbox.stacks();
    assert!(
        stacks.percent("brd_do_bvec;copy_from_brd") > 0.0 && stacks.percent("vfs_read;new_sync_read") > 5.0,
        "{stacks}"
    );
}

#[test]
#[ignore = "downloads 260 MB, and sends a vmlinux through an emulated network"]
fn debians_dbg_package_gives_source_lines() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/fetch-board-symbols");
    let root = Command::new(script).succeeds().stdout.trim().to_owned();

    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    collect_ram_disk_reads(&board, 200, &format!("--search-dir {root:?}"));
    assert_source_lines(&sandbox);
    drop(board);

    // Now only the target has them. Its memory has no room for the whole vmlinux.
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    sandbox.sh(&format!(
        "cp $(find {root:?} -name brd.ko) .
        aarch64-linux-gnu-objcopy --compress-debug-sections -R .debug_loclists -R .debug_loc {root:?}/usr/lib/debug/boot/vmlinux-* vmlinux"
    ));
    board.put(&["brd.ko", "vmlinux"]);
    board.sh("release=$(uname -r); mkdir -p /usr/lib/debug/boot /usr/lib/debug/lib/modules/$release
        echo brd.ko.zst: > /lib/modules/$release/modules.dep
        ln -s /work/vmlinux /usr/lib/debug/boot/vmlinux-$release; ln -s /work/brd.ko /usr/lib/debug/lib/modules/$release");
    collect_ram_disk_reads(&board, 200, "--no-auto-finalize");
    board.sh("rm -r /usr/lib/debug /work/*");
    assert_source_lines(&sandbox);
}
