use std::fs::{self, File};
use std::process::Command;

use prof_protocol::Identity;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use tempfile::TempDir;

use crate::*;

/// Runs `script` beside `a.c` and `b.c`, which differ in one constant.
fn build(script: &str) -> impl Fn(&str) -> Vec<u8> + use<> {
    let folder = TempDir::new().unwrap();
    for (name, factor) in [("a.c", "0.6"), ("b.c", "0.3")] {
        fs::write(folder.path().join(name), format!("int main(int n, char **v) {{ return n * {factor}; }}")).unwrap();
    }
    assert!(Command::new("sh").args(["-ec", script]).current_dir(&folder).status().unwrap().success());
    move |name| fs::read(folder.path().join(name)).unwrap()
}

#[test]
fn a_hash_survives_stripping_and_tells_builds_apart() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        let read = build(&format!(
            "for n in a b; do cc -g -O2 -fuse-ld={linker} -Wl,--build-id=none $n.c -o $n; done; strip a -o stripped"
        ));
        let id = identity(&read("a")).unwrap();
        std::assert_matches!(id, Identity::Hash(_));
        assert_eq!(identity(&read("stripped")).unwrap(), id, "{linker}");
        assert!(has_identity(&read("stripped"), &id) && !has_identity(&read("b"), &id), "{linker}");
    }
}

#[test]
fn a_module_without_a_section_table_knows_its_original() {
    for option in ["none", "sha1"] {
        let read = build(&format!("for n in a b; do cc -O2 -Wl,--build-id={option} $n.c -o $n; done"));
        let mut bare = read("a");
        bare[0x28..0x30].fill(0);
        bare[0x3c..0x40].fill(0);
        let id = identity(&bare).unwrap();
        assert!(has_identity(&read("a"), &id) && !has_identity(&read("b"), &id));
        assert_eq!((detail(&bare), has_code(&bare)), (Detail::Exports, true));
    }
}

#[test]
fn a_debug_file_is_linked_and_has_no_code() {
    let read = build(
        "cc -g -Wl,--build-id=0x01ab a.c -o a; objcopy --only-keep-debug a a.dbg
         strip -g a -o named; objcopy --strip-all --add-gnu-debuglink=a.dbg a stripped",
    );
    let details = ["a", "a.dbg", "named", "stripped"].map(|name| detail(&read(name)));
    assert_eq!(details, [Detail::Full, Detail::Full, Detail::Functions, Detail::Exports]);
    assert!(has_code(&read("stripped")) && !has_code(&read("a.dbg")));
    assert_eq!(build_id(&read("a.dbg")).unwrap(), [0x01, 0xab]);
    let link = debug_link(&read("stripped")).unwrap();
    assert!(link.name.ends_with("a.dbg") && link.matches(&read("a.dbg")) && !link.matches(&read("a")));
}

#[test]
fn a_file_that_shrinks_reads_as_zeros() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, vec![7; 1 << 20]).unwrap();
    let bytes = Bytes::map(&File::open(&path).unwrap()).unwrap();
    fs::write(&path, [7]).unwrap();
    assert_eq!(bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>(), 7);
}

#[test]
fn damage_gives_no_panic_and_no_foreign_identity() {
    let read = build("for n in a b; do cc -g -Wl,--build-id=none $n.c -o $n; done; objcopy --add-gnu-debuglink=b a");
    let (original, other) = (read("a"), identity(&read("b")).unwrap());
    let headers = prop_oneof![0..1024usize, original.len() - 3000..original.len()];
    let damage = (prop::collection::vec((headers, any::<u8>()), 0..40), prop_oneof![Just(0), 0..original.len()]);
    let outcome = TestRunner::default().run(&damage, |(changes, cut)| {
        let mut file = original.clone();
        changes.into_iter().for_each(|(at, byte)| file[at] = byte);
        file.truncate(file.len() - cut);
        let _ = (identity(&file), arch(&file), detail(&file), debug_link(&file), alt_link(&file), loader(&file));
        let _ = Segments::parse(&file).map(|segments| segments.address_of(0x1040));
        prop_assert!(!has_identity(&file, &other));
        Ok(())
    });
    outcome.unwrap();
}
