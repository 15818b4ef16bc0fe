//! A real `sshd` on loopback that stands for another machine, called `mic0`.
//!
//! It has its own mounts, processes, name and users. Of the sandbox it sees two folders:
//!
//! | on the host | on the target |
//! | --- | --- |
//! | `target/` | the path of the sandbox's `app/`, which is the login folder |
//! | `target-tmp/` | `/tmp` |
//!
//! So a build in `app/` is a decoy: it has the path of the target's file, and another content.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use super::{Run, Sandbox, wait_until};

/// The password of `user`, and its hash.
pub const PASSWORD: &str = "sesame";
const PASSWORD_HASH: &str =
    "$6$proftest$8xZ0nuGaVXdd/GovosLjX1XLOuvENNPiFa0YJC1u3HRUtwwAUZz0drJVmHICtR11.yafr3PFm91HUUwyrPA6x.";

pub struct Sshd<'a> {
    sandbox: &'a Sandbox,
    process: Child,
    pub port: u16,
}

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// Lines of `sshd_config`, which win over the usual ones.
    pub config: &'a str,
    pub login_shell: &'a str,
    /// A script that runs on the target before the server starts.
    pub prepare: &'a str,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Setup { config: "", login_shell: "/bin/sh", prepare: "" }
    }
}

impl<'a> Sshd<'a> {
    /// `root` and the unprivileged `user` log in with the key `ssh/key`. The client's config is `ssh/config`.
    pub fn start(sandbox: &'a Sandbox) -> Self {
        Self::with(sandbox, Setup::default())
    }

    pub fn with(sandbox: &'a Sandbox, setup: Setup) -> Self {
        write_server_files(sandbox, setup);
        // Another test may take the port between our look and the server's start.
        let server = (0..5).find_map(|_| Self::listen(sandbox, setup, free_port()));
        let server = server.unwrap_or_else(|| panic!("sshd did not start:\n{}", read_log(sandbox)));
        let host_key = fs::read_to_string(sandbox.path("sshd/host_key.pub")).unwrap();
        sandbox.write("ssh/known_hosts", format!("[127.0.0.1]:{} {host_key}", server.port));
        server.configure_client("");
        server
    }

    fn listen(sandbox: &'a Sandbox, setup: Setup, port: u16) -> Option<Self> {
        let script = format!(
            r#"hostname mic0
            mount -t tmpfs none /run; mkdir /run/sshd /run/server; mount --bind sshd /run/server
            mount -t tmpfs none /var/tmp; mount -t tmpfs none /dev/shm
            mount --bind sshd/passwd /etc/passwd; mount --bind sshd/shadow /etc/shadow
            mount -c --bind target-tmp /tmp; mkdir -p "$0"; mount -c --bind target "$0"; cd "$0"
            {}
            exec /usr/sbin/sshd -D -e -f /run/server/config -p {port}"#,
            setup.prepare
        );
        let mut command = sandbox.command("setpriv");
        command.args(["--pdeathsig", "KILL", "unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]);
        command.args(["sh", "-ec", &script]).arg(sandbox.path("app"));
        command.stdout(Stdio::null()).stderr(fs::File::create(sandbox.path("sshd/log")).unwrap());
        let mut server = Sshd { sandbox, process: command.spawn().unwrap(), port };
        let listens = || read_log(sandbox).contains("Server listening");
        wait_until("sshd listens", || listens() || server.process.try_wait().unwrap().is_some());
        listens().then_some(server)
    }

    /// Writes `ssh/config`, in which `lines` come first and so win.
    pub fn configure_client(&self, lines: &str) {
        let usual = format!(
            "Host *\nHostName 127.0.0.1\nPort {}\nUser root\nIdentityFile \"{ssh}/key\"\n\
             UserKnownHostsFile \"{ssh}/known_hosts\"\nGlobalKnownHostsFile /dev/null\n",
            self.port,
            ssh = self.sandbox.path("ssh").display()
        );
        self.sandbox.write("ssh/config", format!("{lines}\n{usual}"));
    }

    /// prof's arguments for this target, as root.
    pub fn args(&self) -> String {
        self.args_for("ssh:mic0")
    }

    /// As [`Self::args`], for another spelling, such as `ssh:user@mic0`.
    pub fn args_for(&self, spec: &str) -> String {
        format!("--target-system {spec} --ssh-config '{}'", self.sandbox.path("ssh/config").display())
    }

    /// `prof collect` on this target.
    pub fn collect(&self, arguments: &str) -> Command {
        self.sandbox.prof(&format!("collect {} {arguments}", self.args()))
    }

    /// Runs a script that must succeed on the target, in the login folder, and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = self.sandbox.command("nsenter");
        command.args(["--mount", "--uts", "--pid", "--wd", "--target", &self.server_pid().unwrap()]);
        command.args(["sh", "-ec", script]).succeeds().stdout
    }

    /// Drops every connection, as a broken network would. Workloads and the server live on.
    pub fn cut_connections(&self) {
        self.sh(r#"for p in /proc/[0-9]*; do
            [ $p != /proc/1 ] && grep -qs ^sshd $p/comm && kill -KILL ${p#/proc/} || :
        done"#);
    }

    pub fn log(&self) -> String {
        read_log(self.sandbox)
    }

    /// Switches the machine off, with all its processes. Dropping does the same.
    pub fn stop(self) {}

    fn server_pid(&self) -> Option<String> {
        let children = Command::new("pgrep").args(["-P", &self.process.id().to_string()]).output().ok()?;
        Some(String::from_utf8(children.stdout).ok()?.lines().next()?.to_owned())
    }
}

impl Drop for Sshd<'_> {
    fn drop(&mut self) {
        // The server is its namespace's first process, so `unshare` exits once all the others are gone.
        if let Ok(None) = self.process.try_wait() {
            match self.server_pid() {
                Some(pid) => drop(Command::new("kill").args(["-KILL", &pid]).status()),
                None => drop(self.process.kill()),
            }
            let _ = self.process.wait();
        }
    }
}

/// A port of the loopback address on which nothing listens.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn read_log(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("sshd/log")).unwrap()
}

fn write_server_files(sandbox: &Sandbox, setup: Setup) {
    sandbox.sh(r#"mkdir -p app target target-tmp ssh sshd; chmod 1777 target-tmp
        for key in sshd/host_key ssh/key; do [ -e $key ] || ssh-keygen -q -t ed25519 -N '' -f $key; done
        cp ssh/key.pub sshd/authorized_keys"#);
    let login = format!("{}:{}", sandbox.path("app").display(), setup.login_shell);
    let passwd = format!("root:x:0:0::{login}\nuser:x:65534:65534::{login}\nsshd:x:100:65534::/run/sshd:/bin/false\n");
    sandbox.write("sshd/passwd", passwd);
    sandbox.write("sshd/shadow", format!("root:*:1::::::\nuser:{PASSWORD_HASH}:1::::::\n"));
    let usual = "ListenAddress 127.0.0.1\nHostKey /run/server/host_key\nAuthorizedKeysFile /run/server/authorized_keys\n\
                 PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
                 MaxStartups 100\nLogLevel VERBOSE\n";
    sandbox.write("sshd/config", format!("{}\n{usual}", setup.config));
}
