//! What reports and exports leave in `-o` and on stderr.

use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

#[test]
fn only_success_replaces_a_file() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;work", 200)]).save(&sandbox, "r");
    sandbox.sh("echo old > keep; ln -s keep link; seq 1000 > long; mkfifo fifo");
    for name in ["keep", "link"] {
        sandbox.prof(&format!("export -r r --format flamegraph --filter module=zz -o {name}")).exits(125);
        assert_eq!(sandbox.sh("cat keep"), "old\n");
    }
    let folded = sandbox.prof("export -r r --format folded").succeeds().stdout;
    let copies = sandbox.sh(r#"to() { "$PROF" export -r r --format folded -o $1; }
        to link; test -L link; to long; cat keep long
        to /dev/stdout | cat; to /dev/stdout > redirected; cat redirected
        to fifo & cat fifo; wait"#);
    assert_eq!(copies, folded.repeat(5));
}

#[test]
fn an_incomplete_result_is_called_so_once() {
    let sandbox = Sandbox::new();
    let mut recording = Recording::of(&[("main;work", 200)]);
    recording.end = None;
    recording.save(&sandbox, "r");
    assert!(!sandbox.prof("report summary -r r").succeeds().stderr.contains("incomplete"));
    for command in ["report hotspots --format csv", "report top-down", "report symbols", "export --format folded"] {
        let said = sandbox.prof(&format!("{command} -r r")).succeeds().stderr;
        assert!(said.lines().count() == 1 && said.contains("the result is incomplete"), "{command}: {said}");
    }
}
