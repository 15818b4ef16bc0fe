//! Getting the agent onto a target and keeping it there.

use std::process::Stdio;

use super::{BUILTIN, connects, refused};
use crate::support::sshd::{Setup, Sshd};
use crate::support::{Finished, Run, Sandbox};

#[test]
fn the_agent_is_pushed_once_and_again_when_damaged() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let pushes = || connects(&sandbox, &server.args(), "/tmp/prof-0/prof-agent-").stderr.contains("Pushing the agent");
    assert!(pushes());
    assert!(!pushes());
    for damage in [
        "cp -p $1 /tmp/copy; printf damage | dd of=/tmp/copy bs=1 seek=300000 conv=notrunc; mv /tmp/copy $1",
        "echo 'touch /tmp/ran' >$1",
        "chmod 600 $1",
    ] {
        server.sh(&format!("set -- /tmp/prof-0/*; {damage}"));
        assert!(pushes(), "{damage}");
    }
    assert_eq!(server.sh("find /tmp/prof-0 /tmp/ran -printf '%y %m\n' || :"), "d 700\nf 700\n");
}

#[test]
fn runs_at_the_same_time_do_not_collide() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let start = |n| {
        server.collect(&format!("--no-auto-finalize -- echo {n}")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let runs: Vec<_> = (0..4).map(start).collect();
    for (n, run) in runs.into_iter().enumerate() {
        let finished = Finished::from(run.unwrap().wait_with_output().unwrap());
        assert_eq!((finished.code, finished.stdout), (Some(0), format!("{n}\n")), "{}", finished.stderr);
    }
    assert_eq!(server.sh("ls -A /tmp/prof-0 | wc -l"), "1\n");
}

#[test]
fn a_folder_that_another_user_controls_is_not_used() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    connects(&sandbox, &server.args(), "/tmp/prof-0/");
    server.sh("chown -R user /tmp/prof-0");
    connects(&sandbox, &server.args(), "/var/tmp/prof-0/");
    let only_tmp = format!("{} --target-tmp-dir /tmp", server.args());
    refused(&sandbox, &only_tmp).says("/tmp/prof-0: it belongs to another user");
    connects(&sandbox, &format!("{} --preferred-tmp-dir /tmp", server.args()), "/var/tmp/prof-0/");
    server.sh("chown -R root /tmp/prof-0; chmod 777 /tmp/prof-0");
    refused(&sandbox, &only_tmp).says("other users may write");
    server.sh("rm -r /tmp/prof-0; ln -s /var/tmp/prof-0 /tmp");
    refused(&sandbox, &only_tmp).says("symbolic link");
}

#[test]
fn other_places_are_tried_and_then_listed() {
    let sandbox = Sandbox::new();
    let prepare =
        "mount -o remount,bind,noexec /tmp; mount -o remount,size=100k /var/tmp; mount -o remount,bind,ro \"$PWD\"";
    let server = Sshd::with(&sandbox, Setup { prepare, ..Setup::default() });
    let user = server.args_for("ssh:user@mic0");
    connects(&sandbox, &user, "/dev/shm/prof-65534/");
    assert!(!connects(&sandbox, &user, "/dev/shm/").stderr.contains("Pushing"));
    assert_eq!(server.sh("find /var/tmp /tmp -name '*prof-65534*'"), "");

    server.sh("mount -o remount,noexec /dev/shm; chmod 755 /run");
    let refusal = refused(&sandbox, &user);
    refusal.says("/tmp/prof-65534: programs may not run there").says("/var/tmp/prof-65534: No space left on device");
    refusal.says(".cache/prof-65534: Read-only file system").says("/run/prof-65534: Permission denied");
    refusal.says("--target-tmp-dir");
}

#[test]
fn any_login_shell_that_prints_will_do() {
    for login_shell in ["/bin/tcsh", "/usr/bin/fish", "/bin/bash"] {
        let sandbox = Sandbox::new();
        let server = Sshd::with(&sandbox, Setup { login_shell, ..Setup::default() });
        for file in [".cshrc", ".config/fish/config.fish", ".bashrc"] {
            sandbox.write(
                format!("target/{file}"),
                "echo Welcome; ls /no-such-file; head -c 3000 /bin/sh; printf 'no line end'\n",
            );
        }
        let awkward = "it's a \"$(dir)\" é! \\";
        let mut collect = server.collect("--no-auto-finalize --target-tmp-dir");
        let finished = collect.args([&format!("~/{awkward}"), "--", "printf", "%s|", awkward, "*"]).succeeds();
        assert_eq!(finished.stdout, format!("{awkward}|*|"), "{login_shell}");
        assert!(sandbox.path(format!("target/{awkward}/prof-0")).is_dir(), "{login_shell}");
    }
}

#[test]
fn the_workload_finds_what_a_plain_login_gives() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    // Of the signals, only the ordinary ones: glibc keeps two of the others for itself.
    sandbox.script("target/look.sh", "env | grep -v -e ^SSH_ -e ^_= | sort; pwd; umask; ls /proc/self/fd; grep ^Sig[IB] /proc/self/status | cut -c18-");
    let plain = sandbox.sh("ssh -F ssh/config mic0 ./look.sh");
    for _pushed_then_reused in 0..2 {
        assert_eq!(server.collect("--no-auto-finalize -- ./look.sh").succeeds().stdout, plain);
    }
}

#[test]
fn an_account_without_a_shell_is_explained() {
    let sandbox = Sandbox::new();
    let server = Sshd::with(&sandbox, Setup { login_shell: "/usr/sbin/nologin", ..Setup::default() });
    refused(&sandbox, &server.args())
        .says("closed before its shell answered")
        .says("account is currently not available");
}

#[test]
fn a_forced_command_may_hand_over_to_another_shell() {
    let sandbox = Sandbox::new();
    let config = r#"ForceCommand echo Banner; exec tcsh -c "$SSH_ORIGINAL_COMMAND""#;
    let server = Sshd::with(&sandbox, Setup { config, ..Setup::default() });
    connects(&sandbox, &server.args(), BUILTIN);
}
