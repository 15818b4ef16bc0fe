//! Files that are cut short while prof has them mapped.

use std::fs::{self, File};

use crate::locally_and_over_ssh;
use crate::support::recording::Recording;
use crate::support::*;

locally_and_over_ssh!(a_library_under_the_agent);

/// The agent maps the library at its first sample, and has yet to unwind the last ones when it is emptied.
fn a_library_under_the_agent(place: &Place) {
    // The padding makes it too large for the agent to keep a copy.
    place
        .sandbox
        .sh("cd target; gcc -O2 -g -shared -fPIC $SRC/shares_lib.c -o libshares.so; truncate -s 3M libshares.so
         gcc -O2 -g $SRC/shrinks.c -L. -lshares -Wl,-rpath,.,-z,now -o shrinks");
    place.collect("-- ./shrinks libshares.so").exits(7);
    let stacks = place.sandbox.stacks();
    assert!(stacks.through("main;afterwards").total() > 80, "{stacks}");
    assert_eq!(place.sandbox.finding("incomplete-result"), None);
}

/// A small profile is read whole, and a large one is mapped.
#[test]
fn a_profile_under_a_report() {
    let sandbox = Sandbox::new();
    for (samples, code) in [(10, 0), (400_000, 125)] {
        sandbox.sh("rm -rf r output; mkfifo output");
        Recording::of(&[("main;work", samples)]).save(&sandbox, "r");
        // It waits for a reader of its output between opening the profile and querying it.
        let mut prof = sandbox.prof("-v report hotspots -o output");
        let mut prof = prof.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap();
        let log = || fs::read_to_string(sandbox.path("log")).unwrap();
        wait_until("the profile is open", || log().contains("open profile"));
        sandbox.sh("truncate -s 100 r/profile");
        let _reader = File::options().read(true).write(true).open(sandbox.path("output")).unwrap();
        assert_eq!(prof.wait().unwrap().code(), Some(code), "{}", log());
        match code {
            0 => assert!(sandbox.sh("dd if=output count=1 bs=4k").contains("work")),
            _ => assert!(log().contains("the profile was cut short"), "{}", log()),
        }
    }
}
