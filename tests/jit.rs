//! Names for generated code, from `/tmp/perf-PID.map`.
//!
//! Each workload runs in a container with its own `/tmp`, where it has the pid 1.

use crate::support::*;

const NAME: &str = "generated countdown (tier 1)";
/// Names the code of the `jit` workload.
const LINE: &str = "7e0000000 b planted";
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// The sandbox is the working folder, though the new `/tmp` hides its path.
fn collect_in_container(sandbox: &Sandbox, script: &str) -> Finished {
    sandbox.sh("[ -e jit ] || cc -O2 $SRC/jit.c -o jit");
    let mut prof = sandbox.prof("collect -- unshare --mount --pid --fork --mount-proc sh -ec");
    prof.arg(format!("mount -t tmpfs none /tmp; {script}")).succeeds()
}

#[test]
fn node_in_a_container() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "hot.js",
        "function hotLoop() { let x = 0; for (let i = 0; i < 3e6; i++) x = (x * 31 + i) | 0; return x; }
        while (process.cpuUsage().user < 1.2e6) hotLoop();",
    );
    collect_in_container(&sandbox, "exec node --perf-basic-prof --max-inlined-bytecode-size=0 - < hot.js");
    let stacks = sandbox.stacks();
    let is_hot = |(stack, _): &&(Vec<String>, u64)| stack.last().unwrap().contains("hotLoop");
    let hot: u64 = stacks.0.iter().filter(is_hot).map(|(_, weight)| weight).sum();
    assert!(hot * 2 > stacks.total(), "{stacks}");
}

#[test]
fn the_stubs_of_python_keep_their_callers() {
    let sandbox = Sandbox::new();
    sandbox.sh("cc -O2 -rdynamic $SRC/interpreter.c -o interpreter");
    sandbox.prof("collect -- ./interpreter").succeeds();
    let stacks = sandbox.stacks();
    let depth = |stack: &[String]| stack.iter().filter(|frame| *frame == "_PyEval_EvalFrameDefault").count();
    let under_main = stacks.through("main");
    let whole: u64 = under_main.0.iter().filter(|(stack, _)| depth(stack) == 3).map(|(_, weight)| weight).sum();
    assert!(whole * 2 > stacks.total() && under_main.percent("api") > 30.0, "{stacks}");
    assert_eq!(stacks.through("finished").through("api").total(), 0, "{stacks}");
}

#[test]
fn a_map_that_is_removed_or_written_anew() {
    let sandbox = Sandbox::new();
    for (mode, name) in [("remove", NAME), ("rewrite", "generated countdown (tier 2)")] {
        collect_in_container(&sandbox, &format!("exec {AS_NOBODY} ./jit 1 {mode}"));
        assert!(sandbox.stacks().percent(name) > 90.0, "{mode}:\n{}", sandbox.stacks());
    }
}

#[test]
fn workers_share_the_rows_of_their_functions() {
    let sandbox = Sandbox::new();
    collect_in_container(&sandbox, "./jit 0.2 & ./jit 0.2; wait");
    let hottest = &sandbox.report("hotspots")[0];
    assert_eq!((hottest["function"].as_str(), hottest["module"].as_str()), (Some(NAME), Some("perf-PID.map")));
    assert!(hottest["self_s"].as_f64().unwrap() > 0.3, "{hottest}");
    collect_in_container(&sandbox, "./jit 0.2 & ./jit 0.2 none; wait");
    let named = sandbox.report(&format!("hotspots --filter module=perf-PID.map --filter 'function={NAME}'"));
    assert!(named[0]["module"].as_str().is_some_and(|module| module != "perf-PID.map"), "{named}");
}

#[test]
fn a_map_as_another_writer_spells_it() {
    let sandbox = Sandbox::new();
    sandbox.write("map", "\u{feff}1000 10 other\r\n\r\nnot a line\r\n0x00000007E0000000\t0xB  Größe::run()");
    collect_in_container(&sandbox, &format!("install -m 644 map /tmp/perf-1.map; exec {AS_NOBODY} ./jit 0.2 none"));
    assert!(sandbox.stacks().percent("Größe::run()") > 80.0, "{}", sandbox.stacks());
}

#[test]
fn an_endless_name_is_cut_and_holds_up_no_other() {
    let sandbox = Sandbox::new();
    let endless = "x".repeat(3 << 20);
    for (map, name) in [
        (format!("1000 10 {endless}\n7e0000000 b behind"), "behind".to_owned()),
        (format!("7e0000000 b {endless}"), format!("{}…", &endless[..64 << 10])),
    ] {
        sandbox.write("map", map);
        collect_in_container(&sandbox, "cp map /tmp/perf-1.map; exec ./jit 0.2 none");
        assert!(sandbox.stacks().percent(&name) > 50.0, "{name:.20}");
    }
}

#[test]
fn a_planted_map_is_not_read() {
    let sandbox = Sandbox::new();
    let plants = [
        ("ln -s secret perf-1.map", AS_NOBODY, "not a regular file"),
        ("mkfifo perf-1.map", AS_NOBODY, "not a regular file"),
        // The mount ends with the container, and a busy agent may look only then.
        ("install -m 600 /dev/null perf-1.map; mount --bind secret perf-1.map", AS_NOBODY, "belongs to user 0"),
        ("ln secret perf-1.map", "", "hard link"),
        ("mv secret perf-1.map; chown 65534 perf-1.map", "", "belongs to user 65534"),
    ];
    for (plant, user, why) in plants {
        let script = format!("(cd /tmp; echo {LINE} > secret; chmod 600 secret; {plant}); exec {user} ./jit 0.15 none");
        collect_in_container(&sandbox, &script).says(why);
    }
    let stale = format!("echo {LINE} > /tmp/perf-1.map; touch -d yesterday /tmp/perf-1.map; exec ./jit 0.15 none");
    collect_in_container(&sandbox, &stale);
    assert_eq!(sandbox.sh("grep -rl 'b planted' r0*/modules || :"), "");
    assert_eq!(sandbox.stacks().percent("planted"), 0.0);
}

#[test]
fn generated_code_is_compared_across_runs() {
    let sandbox = Sandbox::new();
    sandbox.sh("cc -O2 $SRC/jit.c -o jit");
    for (result, name) in [("a", "JS:*'hot /one/app.js:1:13"), ("b", "JS:o+hot /a/long/way/down/to/the/app.js:5:13")] {
        // The subshell gives the second run another pid.
        let shift = if result == "b" { "(:); " } else { "" };
        let run = format!("echo \"7e0000000 b {name}\" > /tmp/perf-$$.map; exec ./jit 0.2 none");
        sandbox.write("run", run);
        collect_in_container(&sandbox, &format!("{shift}sh run; :"));
        sandbox.sh(&format!("mv r000hs {result}"));
    }
    for (key, name) in [("function", "hot"), ("module", "perf-PID.map")] {
        let csv = sandbox.prof(&format!("diff a b --group-by {key} --format csv --fail-above 50")).succeeds().stdout;
        assert_eq!(csv.lines().filter(|row| row.starts_with(&format!("{name},"))).count(), 1, "{csv}");
    }
    let narrow = sandbox.prof("report hotspots -r b --function hot").env("COLUMNS", "80").succeeds().stdout;
    assert!(narrow.contains("JS:o+hot …") && narrow.contains("app.js:5:13"), "{narrow}");
    sandbox.prof("report source -r b").exits(125).says("generated code");
    assert!(sandbox.prof("report asm -r b").succeeds().stdout.contains("Generated code is not kept"));
}

#[test]
fn namesakes_in_different_scripts_are_compared_apart() {
    let sandbox = Sandbox::new();
    for (result, runs) in [
        ("a", [("JS:*hot /one/index.js:1:13", 0.4), ("JS:*hot /one/lib/index.js:1:13", 0.1)]),
        ("b", [("JS:+hot /two/index.js:2:13", 0.1), ("JS:^hot /two/lib/index.js:3:13", 0.4)]),
    ] {
        sandbox.write("run", r#"echo "7e0000000 b $1" > /tmp/perf-$$.map; exec ./jit $2 none"#);
        collect_in_container(&sandbox, &runs.map(|(name, seconds)| format!("sh run '{name}' {seconds}; ")).concat());
        sandbox.sh(&format!("mv r000hs {result}"));
    }
    let csv = sandbox.prof("diff a b --format csv --fail-above 30").exits(1).stdout;
    let verdicts =
        |file| Vec::from_iter(csv.lines().filter(|it| it.contains(file)).flat_map(|it| it.rsplit(',').next()));
    assert_eq!(["/two/index.js", "/two/lib/index.js"].map(verdicts), [["faster"], ["slower"]], "{csv}");
    assert!(!csv.contains("/one/") && !csv.contains(":13"), "{csv}");
}

#[test]
fn a_long_pattern_keeps_its_start() {
    let sandbox = Sandbox::new();
    sandbox.write("map", format!("7e0000000 b RegExp.< src: '^version({})$' flags: ''", "[0-9]+".repeat(30)));
    collect_in_container(&sandbox, "cp map /tmp/perf-1.map; exec ./jit 0.1 none")
        .says("RegExp.< src: '^version([0-9]+");
}
