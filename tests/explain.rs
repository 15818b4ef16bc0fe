//! Every odd result says why it is odd.

use crate::locally_and_over_ssh;
use crate::support::{Place, Run, Sandbox};

locally_and_over_ssh!(a_failure_is_named, a_failure_that_a_wrapper_hides_is_named, missing_libraries_are_all_named);

fn a_failure_is_named(place: &Place) {
    place.build("puppet");
    place.collect("-- ./puppet first 0.2 exit 3").exits(3).says("The workload failed");
    place.sandbox.assert_finding("workload-failed", &["puppet (pid", "code 3 after"]);
    assert!(place.sandbox.stacks().through("main;first").total() > 150);
    place.collect("-- ./puppet trap").exits(128 + 4);
    place.sandbox.assert_finding("workload-failed", &["SIGILL", "-march"]);
}

fn a_failure_that_a_wrapper_hides_is_named(place: &Place) {
    place.build("puppet");
    place.script("run.sh", "grep -q x /dev/null\n./puppet first 0.1 \"$@\"\necho done");
    for (ending, words) in [("crash", "SIGSEGV"), ("exit 5", "code 5")] {
        place.collect(&format!("-- ./run.sh {ending}")).succeeds();
        place.sandbox.assert_finding("workload-failed", &["puppet (pid", words]);
    }
    place.collect("-- ./run.sh").succeeds();
    assert_eq!(place.sandbox.finding("workload-failed"), None);
}

fn missing_libraries_are_all_named(place: &Place) {
    // The loader waits in the FIFO that it is told to preload, so its environment can be read even on a busy machine.
    place.sandbox.sh(r#"mkdir target/libs; cd target
        gcc -shared -fPIC "$SRC/shares_lib.c" -o libs/libshares.so; gcc -shared -xc /dev/null -o libs/libother.so
        gcc "$SRC/shares_main.c" -Llibs -Wl,--no-as-needed -lshares -lother -o shares; mkfifo gate"#);
    let start = "(sleep 0.5; : > gate) &\nLD_PRELOAD=./gate ./shares 0.01";
    let libs = format!("{}/libs", place.folder());

    place.script("adds.sh", &format!("export LD_LIBRARY_PATH=/opt/wrong:$LD_LIBRARY_PATH\n{start}"));
    place.collect("-- ./adds.sh").exits(127);
    let remedy = format!("--library-path {libs}");
    place
        .sandbox
        .assert_finding("missing-library", &["libshares.so, libother.so", "was \"/opt/wrong:\"", &remedy, "--push"]);
    place.collect(&format!("{remedy} -- ./adds.sh")).succeeds();

    place.script("overwrites.sh", &format!("export LD_LIBRARY_PATH=/opt/wrong\n{start}\nexit 0"));
    let line = format!(r#"export LD_LIBRARY_PATH="{libs}:/opt/wrong${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}""#);
    for options in ["", &remedy] {
        place.collect(&format!("{options} -- ./overwrites.sh")).succeeds();
        place.sandbox.assert_finding("missing-library", &["was \"/opt/wrong\"", "overwrites", &line]);
    }
}

#[test]
fn what_cannot_be_run_is_named() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"printf '#!/bin/sh\r\necho\r\n' > crlf; printf '#! /opt/absent -x\n' > interpreter
        printf '#!/bin/sh\n' > plain; echo 'echo "$0 $1"' > bare; echo 'int main() {}' > a.c
        aarch64-linux-gnu-gcc a.c -o foreign; gcc a.c -Wl,--dynamic-linker=/lib/absent.so -o loader
        printf '#!/bin/sh\nexport A=1\nexec ./foreign\n' > wrapper; echo \#!$PWD/circle > circle
        chmod +x crlf interpreter bare wrapper circle"#);
    for (program, code, words) in [
        ("crlf", 127, "CRLF"),
        ("interpreter", 127, "its interpreter /opt/absent does not exist"),
        ("circle", 126, "name each other as interpreter"),
        ("plain", 126, "chmod +x"),
        ("foreign", 126, "built for aarch64"),
        ("loader", 127, "its loader /lib/absent.so"),
        ("home", 126, "it is a folder"),
        ("wrapper", 126, "built for aarch64"),
    ] {
        sandbox.prof(&format!("collect -- ./{program}")).exits(code).says(words);
    }
    assert_eq!(sandbox.prof("collect -- ./bare word").succeeds().stdout, "./bare word\n");
}

#[test]
fn a_healthy_run_has_no_findings() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    place.collect("-- ./puppet first 0.3").succeeds();
    let mut findings = sandbox.summary()["findings"].as_array().unwrap().clone();
    // On a busy machine it truly does wait, for a CPU.
    findings.retain(|finding| finding["id"] != "mostly-waited");
    assert_eq!(findings, [""; 0]);
}

#[test]
fn short_and_idle_runs_say_so() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect --duration 60 -- true").succeeds();
    sandbox.assert_finding("ended-before-duration", &["before the 60 s"]);
    sandbox.assert_finding("short-run", &["more to do"]);
    sandbox.prof("collect -- sleep 1").succeeds();
    sandbox.assert_finding("mostly-waited", &["-a threading"]);
}

#[test]
fn short_threads_are_unsampled_until_the_named_interval_sees_them() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    place.collect("--sampling-interval 5 -- ./puppet threads 400 0.001").succeeds();
    let rows = sandbox.report("hotspots");
    assert!(rows[0]["function"] == "[unsampled]" && rows[0]["self_s"].as_f64().unwrap() > 0.25, "{rows}");
    let message = sandbox.finding("unsampled-time").unwrap();
    let interval = message.split_once("--sampling-interval ").unwrap().1.split(' ').next().unwrap();
    place.collect(&format!("--sampling-interval {interval} -- ./puppet threads 400 0.001")).succeeds();
    assert!(sandbox.figure("unsampled_s") < 0.3 * sandbox.figure("cpu_time_s"));
}

#[test]
fn lost_samples_are_counted() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    // All rings together hold a second.
    place.script("run.sh", "kill -STOP $PPID; ./puppet first 1.3; kill -CONT $PPID");
    place.collect("-- ./run.sh").succeeds();
    sandbox.assert_finding("lost-samples", &["were lost"]);
    let (lost, kept) = (sandbox.figure("lost_samples"), sandbox.figure("samples"));
    assert!(lost > 200.0 && (lost + kept - 1000.0 * sandbox.figure("cpu_time_s")).abs() < 50.0, "{lost} + {kept}");
}

#[test]
fn an_ordinary_user_hears_of_the_system_time() {
    let sandbox = Sandbox::new();
    sandbox.prof_unprivileged("collect -- dd if=/dev/urandom of=/dev/null bs=1M count=150").succeeds();
    sandbox.assert_finding("kernel-time-hidden", &["of system time"]);
}

#[test]
fn an_empty_profile_names_the_option_that_caused_it() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    for (option, id) in [("--start-paused", "mostly-paused"), ("--no-follow-child", "work-in-children")] {
        let run = place.collect(&format!("{option} -- ./puppet child 0.3")).succeeds();
        assert!(!run.stderr.contains("more to do"), "{}", run.stderr);
        sandbox.assert_finding(id, &[option]);
    }
}

#[test]
fn a_missing_library_is_found_from_the_script_and_its_remedy_outlasts_the_run_folder() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir -p build/lib; gcc -shared -fPIC "$SRC/shares_lib.c" -o build/lib/libshares.so
        gcc "$SRC/shares_main.c" -Lbuild/lib -lshares -o build/app"#);
    let collect = |options: &str, script: &str| {
        sandbox.script("run.sh", script);
        sandbox.prof(&format!("collect --sampler ptrace {options} -- ./run.sh"))
    };
    for (ending, code) in [("", 127), ("echo done", 0)] {
        collect("", &format!("export LD_LIBRARY_PATH=/opt/x\nbuild/app 0.01\n{ending}")).exits(code);
        sandbox.assert_finding("missing-library", &["libshares.so", "was \"/opt/x\"", "overwrites"]);
    }
    for (wrapper, code) in [
        ("DIR=$(cd \"$(dirname \"$0\")\" && pwd)/build\nexport LD_LIBRARY_PATH=$DIR/x\n$DIR/app 0.01\necho done", 0),
        ("export LD_LIBRARY_PATH=$PWD/build/x\nexec \"$(dirname \"$0\")/build/app\" 0.01", 127),
    ] {
        collect("", wrapper).exits(code);
        sandbox.assert_finding("missing-library", &["app could not load libshares.so", "/build/x\"", "overwrites"]);
    }
    sandbox.prof("collect --sampler ptrace -- sh -e run.sh").exits(127);
    sandbox.assert_finding("missing-library", &["libshares.so", "overwrites"]);
    sandbox.write("env.sh", "export LD_LIBRARY_PATH=build/lib");
    for supply in [". ./env.sh", "L=build/lib; export LD_LIBRARY_PATH=$L", "export LD_LIBRARY_PATH=$PWD/build/lib"] {
        collect("", &format!("{supply}\nbuild/app 0.01")).succeeds();
        assert_eq!(sandbox.finding("missing-library"), None);
    }
    let (push, remedy) = ("--push build --push run.sh --target-tmp-dir home", "--library-path ./build/lib");
    collect(push, "build/app 0.01").exits(127).says(remedy);
    collect(&format!("{push} {remedy}"), "build/app 0.01").succeeds();
}
