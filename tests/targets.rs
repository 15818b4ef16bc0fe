//! `exec:` targets, the choice of agent, and `prof doctor`.

use serde_json::Value;

use crate::support::{Run, Sandbox};

/// A root folder with nothing but these applets of BusyBox, and the target that enters it.
fn busybox_root(sandbox: &Sandbox, applets: &str) -> &'static str {
    sandbox.sh(&format!(
        r#"mkdir -p root/bin root/proc root/tmp; cp /bin/busybox root/bin
        for library in $(ldd /bin/busybox | grep -o '/[^ ]*'); do cp --parents $library root; done
        for applet in {applets}; do ln -s busybox root/bin/$applet; done"#
    ));
    "--target-system 'exec:unshare --pid --fork --mount-proc=root/proc env PATH=/bin /usr/sbin/chroot root'"
}

/// A target that is this machine, but for what `uname -sm` prints.
fn posing_as(sandbox: &Sandbox, system: &str) -> String {
    sandbox.script("bin/uname", &format!("echo {system}"));
    format!("--target-system 'exec:env PATH={}:/usr/bin:/bin' --target-tmp-dir tmp", sandbox.path("bin").display())
}

#[test]
fn shares_are_right_in_a_container_with_only_busybox() {
    let sandbox = Sandbox::new();
    let target = busybox_root(&sandbox, "sh uname ls mkdir chmod mv rm tee wc head id md5sum");
    sandbox.sh(r#"cc -O2 -g -static -o root/shares "$SRC/shares_main.c" "$SRC/shares_lib.c""#);
    sandbox.prof(&format!("collect {target} -- /shares 1.5")).succeeds().says("Pushing the agent to /tmp/prof-0");
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn a_missing_tool_is_named() {
    let sandbox = Sandbox::new();
    let target = format!("--target-system 'exec:env PATH={}' --target-tmp-dir tmp", sandbox.path("bin").display());
    sandbox.sh("mkdir bin; for tool in sh uname ls mkdir chmod mv rm wc dd; do ln -s /bin/$tool bin; done");
    sandbox.prof(&format!("collect {target} -- true")).exits(125).says("no `tee`");
    // Without head the agent still arrives, and without md5sum it arrives each time.
    sandbox.sh("ln -s /bin/tee bin");
    sandbox.prof(&format!("doctor {target}")).succeeds().says("Pushing the agent");
}

#[test]
fn a_prefix_that_fails_or_hangs_is_explained() {
    let sandbox = Sandbox::new();
    let collect = |prefix: &str| sandbox.prof(&format!("collect --target-system 'exec:{prefix}' -- true")).exits(125);
    collect("./no-such-tool").says("cannot run `./no-such-tool`");
    sandbox.script("engine", "echo No such container: box >&2; exit 3");
    collect("./engine").says("No such container: box").says("exit status: 3");
    sandbox.script("no-stdin", r#"exec "$@" </dev/null"#);
    collect("./no-stdin").says("only with -i");
    sandbox.script("terminal", r#"exec script -qc "$*" /dev/null"#);
    collect("./terminal").says("in a terminal");
    sandbox.script("chatty", "exec yes");
    collect("./chatty").says("over 4 MB of text");

    sandbox.script("silent", "exec sleep 1000");
    let silent = sandbox.prof("collect --target-system exec:./silent --connect-timeout 1 -- true").exits(125);
    silent.says("did not answer within 1 s");
}

#[test]
fn a_machine_without_an_agent_is_refused_plainly() {
    let sandbox = Sandbox::new();
    for (system, refusal) in [
        ("Linux k1om", "Rust cannot compile for that architecture"),
        ("Linux riscv64", "supports only x86_64, aarch64 and armv7"),
        ("Linux i686", "pass it with --agent"),
        ("Darwin arm64", "only Linux"),
    ] {
        sandbox.prof(&format!("collect {} -- true", posing_as(&sandbox, system))).exits(125).says(refusal);
    }
    assert!(!sandbox.path("tmp").exists());
}

#[test]
fn a_given_agent_is_checked_and_then_used() {
    let sandbox = Sandbox::new();
    let collect =
        |system, agent| sandbox.prof(&format!("collect {} --agent {agent} -- true", posing_as(&sandbox, system)));
    collect("Linux x86_64", "missing").exits(125).says("cannot use --agent missing");
    collect("Linux x86_64", "/bin/sh").exits(125).says("not a statically linked");
    sandbox.sh("echo 'int main() { return 9; }' | cc -static -o other -xc -");
    collect("Linux x86_64", "other").exits(125).says("does not run there (exit code 9)");

    // The magic word, then a greeting with the protocol number 1.
    let stale = r#"int main(int count, char **words) {
        if (!strcmp(words[1], "--version")) return 0;
        write(1, "\0prof-agent\1\2\3\4\n" "\4\0\0\0\0\0\1\1", 24);
        read(0, &count, 1);
    }"#;
    sandbox.write("stale.c", stale);
    sandbox.sh("cc -static -include unistd.h -include string.h -o stale stale.c");
    collect("Linux x86_64", "stale").exits(125).says("built for another version of prof");

    sandbox.write("agent", [&prof::agents::native().bytes[..], b"mine"].concat());
    collect("Linux aarch64", "agent").exits(125).says("an agent for x86_64");
    collect("Linux x86_64", "agent").succeeds();
    sandbox.sh("cmp agent tmp/prof-0/prof-agent-$(md5sum <agent | cut -c-12)");
    sandbox.prof("collect --agent agent -- true").succeeds();
}

fn check(report: &str, subject: &str) -> Value {
    let checks: Vec<Value> = serde_json::from_str(report).unwrap();
    checks.into_iter().find(|check| check["subject"] == subject).unwrap_or_else(|| panic!("no {subject} in {report}"))
}

#[test]
fn doctor_tells_root_from_an_ordinary_user() {
    let sandbox = Sandbox::new();
    let as_root = sandbox.prof("doctor --format json").succeeds().stdout;
    for subject in ["connection", "agent", "sampler", "perf events", "kernel stacks", "kernel symbols", "limits"] {
        assert_eq!(check(&as_root, subject)["works"], true, "{as_root}");
    }
    let as_user = sandbox.prof_unprivileged("doctor --format json").succeeds().stdout;
    let paranoid: i32 = sandbox.sh("cat /proc/sys/kernel/perf_event_paranoid").trim().parse().unwrap();
    let kernel = check(&as_user, "kernel stacks");
    assert_eq!(kernel["works"], paranoid < 2, "{as_user}");
    assert_eq!(kernel["remedy"].as_str().is_some_and(|fix| fix.contains("perf_event_paranoid=1")), paranoid >= 2);
}

#[test]
fn doctor_says_which_step_failed() {
    let sandbox = Sandbox::new();
    let report = sandbox.prof("doctor --format json --target-system exec:false").exits(125).stdout;
    assert_eq!(check(&report, "connection")["works"], false);
    let untried = sandbox.prof("doctor --target-system exec:false --agent missing").exits(125).stdout;
    assert!(untried.contains("cannot use --agent") && !untried.contains("connection"), "{untried}");
    let report = sandbox.prof(&format!("doctor --format json {}", posing_as(&sandbox, "Linux k1om"))).exits(125).stdout;
    assert_eq!(
        (&check(&report, "connection")["works"], &check(&report, "agent")["works"]),
        (&true.into(), &false.into())
    );
}

#[test]
fn a_missing_or_foreign_proc_is_refused() {
    let sandbox = Sandbox::new();
    let foreign = "--target-system 'exec:unshare -pf' --target-tmp-dir tmp";
    sandbox.prof(&format!("collect {foreign} -- true")).exits(125).says("another pid namespace").says("--mount-proc");
    assert!(sandbox.prof(&format!("doctor {foreign}")).exits(125).stdout.contains("another pid namespace"));
    busybox_root(&sandbox, "sh uname ls mkdir chmod mv rm tee wc head id md5sum");
    let bare = "--target-system 'exec:env PATH=/bin /usr/sbin/chroot root'";
    sandbox.prof(&format!("collect {bare} -- true")).exits(125).says("/proc is not mounted");
    assert!(!sandbox.path("r000hs").exists());
}
