//! `prof archive`, and `prof import` of an archive.

use std::fs;

use crate::fetch::{build_shares, symbols_of};
use crate::support::*;

#[test]
fn an_archive_is_complete_on_another_machine() {
    let here = Sandbox::new();
    build_shares(&here, "build", "");
    here.sh("mkdir app; cp build/* app; strip app/*");
    here.prof("collect --no-auto-finalize -- app/shares 0.3").succeeds();
    here.sh("echo secret > secret; ln -s ../secret r000hs/link");
    let there = Sandbox::new();
    here.prof(&format!("archive --search-dir build -o {}", there.path("run.tar.zst").display())).succeeds();
    drop(here);

    // It has no debug files of its own either.
    there.sh(
        r#"unshare --mount sh -ec 'mount -t tmpfs none /usr/lib/debug; "$PROF" import run.tar.zst; "$PROF" finalize'"#,
    );
    there.stacks().assert_60_30_10();
    for module in ["shares", "libshares.so", "libc.so.6"] {
        assert_eq!(symbols_of(&there, module)["status"], "full", "{module}");
    }
    assert_eq!(there.sh("find r000hs run.tar.zst -perm /077 -o -name link; find home -name '*.elf'"), "");

    there
        .sh("mkdir unpacked; tar --zstd -xf run.tar.zst -C unpacked; tar --zstd -cf flat.tar.zst -C unpacked/r000hs .");
    there.prof("import flat.tar.zst -r flat").succeeds();
    assert_eq!(there.report("hotspots -r flat"), there.report("hotspots -r r000hs"));
    there.prof("import flat.tar.zst -r flat").exits(125).says("is not empty");
}

#[test]
fn a_bad_archive_is_refused_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect -r good -- true").succeeds();
    sandbox.prof("archive -r good -o good.tar.zst").succeeds();
    let refused = |why: &str| {
        sandbox.prof("import bad.tar.zst -r new").exits(125).says(why);
        assert!(!sandbox.path("new").exists() && !sandbox.path("escaped").exists());
    };
    let good = fs::read(sandbox.path("good.tar.zst")).unwrap();
    for length in [good.len() / 2, good.len() - 2] {
        sandbox.write("bad.tar.zst", &good[..length]);
        refused("cut short");
    }

    let outside = sandbox.path("escaped");
    let entries = [
        ("r/../../../escaped", tar::EntryType::Regular, 0, "no file of a result"),
        (outside.to_str().unwrap(), tar::EntryType::Regular, 0, "no file of a result"),
        ("r/modules", tar::EntryType::Symlink, 0, "no file of a result"),
        ("r/profile", tar::EntryType::Link, 0, "no file of a result"),
        ("r/profile", tar::EntryType::Regular, 1 << 50, "more than the limit"),
        ("r/profile", tar::EntryType::Regular, 0, "holds no result"),
    ];
    for (name, kind, size, why) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name(&outside).unwrap();
        header.set_size(size);
        header.set_cksum();
        sandbox.write("bad.tar.zst", zstd::encode_all(&header.as_bytes()[..], 1).unwrap());
        refused(why);
    }
}
