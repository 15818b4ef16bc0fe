//! Emulated ARM boards with BusyBox and Dropbear. Each boots once, and serves one test at a time.
//!
//! Their clocks count instructions, so that the load of this machine cannot skew a profile.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use prof_protocol::Arch;

use super::sshd::free_port;
use super::{Run, Sandbox, wait_until};

/// Who logs in. Only root may use perf events.
#[derive(Clone, Copy, Debug)]
pub enum Login {
    Root,
    User,
}

pub struct Board<'a> {
    sandbox: &'a Sandbox,
    arch: Arch,
    machine: MutexGuard<'static, Option<Machine>>,
}

struct Machine {
    image: PathBuf,
    port: u16,
    private_key: String,
    host_key: String,
    /// Where prof was built without this agent.
    agent: Option<PathBuf>,
}

impl<'a> Board<'a> {
    /// Has pointer authentication, a PMU and KASLR, and also runs 32-bit ARM programs.
    pub fn aarch64(sandbox: &'a Sandbox) -> Self {
        static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);
        Self::take(sandbox, Arch::Aarch64, &MACHINE)
    }

    pub fn armv7(sandbox: &'a Sandbox) -> Self {
        static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);
        Self::take(sandbox, Arch::Arm, &MACHINE)
    }

    fn take(sandbox: &'a Sandbox, arch: Arch, machine: &'static Mutex<Option<Machine>>) -> Self {
        let mut machine = machine.lock().unwrap_or_else(PoisonError::into_inner);
        let Machine { port, private_key, host_key, .. } = machine.get_or_insert_with(|| Machine::boot(sandbox, arch));
        let key = sandbox.write("board/key", private_key);
        sandbox.sh("chmod 600 board/key");
        let known_hosts = sandbox.write("board/known_hosts", format!("[127.0.0.1]:{port} {host_key}\n"));
        let config = format!(
            "HostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {key:?}\nUserKnownHostsFile {known_hosts:?}\n"
        );
        sandbox.write("board/config", config);
        let board = Board { sandbox, arch, machine };
        board.sh("rm -rf /work; mkdir -m 1777 /work");
        board
    }

    /// The C compiler for the board's own architecture.
    pub fn cc(&self) -> &'static str {
        if self.arch == Arch::Aarch64 { "aarch64-linux-gnu-gcc" } else { "arm-linux-gnueabihf-gcc" }
    }

    /// The folder that `scripts/build-board` made.
    pub fn image(&self) -> &Path {
        &self.machine.as_ref().unwrap().image
    }

    /// Copies files of the sandbox into the board's `/work`, which each test finds empty.
    pub fn put(&self, files: &[&str]) {
        for file in files {
            let name = Path::new(file).file_name().unwrap().to_str().unwrap();
            let mut copy = self.ssh(&format!("cat >'/work/{name}' && chmod 755 '/work/{name}'"));
            copy.stdin(File::open(self.sandbox.path(file)).unwrap()).succeeds();
        }
    }

    /// Runs a script that must succeed on the board, as root, and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.ssh(&format!("set -e; {script}")).succeeds().stdout
    }

    fn ssh(&self, command: &str) -> Command {
        let mut ssh = self.sandbox.command("ssh");
        ssh.args(["-F", "board/config", "-oKexAlgorithms=curve25519-sha256", "board", command]);
        ssh
    }

    /// prof's arguments for this target.
    pub fn args(&self, login: Login) -> String {
        let user = format!("{login:?}").to_lowercase();
        let agent = self.machine.as_ref().unwrap().agent.as_ref().map(|path| format!("--agent {path:?}"));
        let config = self.sandbox.path("board/config");
        format!(
            "--target-system ssh:{user}@board --ssh-config {config:?} --connect-timeout 120 {}",
            agent.unwrap_or_default()
        )
    }

    /// `prof collect` on this board, in `/work`.
    pub fn collect(&self, login: Login, arguments: &str) -> Command {
        self.sandbox.prof(&format!("collect {} --app-working-dir /work {arguments}", self.args(login)))
    }
}

impl Machine {
    fn boot(sandbox: &Sandbox, arch: Arch) -> Self {
        let agent = prof::agents::embedded(arch).is_none().then(|| {
            let folder = env!("CARGO_TARGET_TMPDIR");
            script("build-agents").args(["--out", folder, arch.name()]).succeeds();
            Path::new(folder).join(format!("prof-agent-{}", arch.name()))
        });
        let image = PathBuf::from(script("build-board").arg(arch.name()).succeeds().stdout.trim());
        let public_key =
            sandbox.sh("rm -f board-key; ssh-keygen -q -t ed25519 -N '' -f board-key; cut -d' ' -f2 board-key.pub");
        let private_key = fs::read_to_string(sandbox.path("board-key")).unwrap();
        // Another test may take the port between our look and QEMU's start.
        for port in std::iter::repeat_with(free_port).take(3) {
            if let Some(host_key) = power_on(sandbox, emulator(arch, &image, port, public_key.trim())) {
                return Machine { image, port, private_key, host_key, agent };
            }
        }
        panic!("the board did not boot:\n{}", console(sandbox));
    }
}

fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name))
}

fn emulator(arch: Arch, image: &Path, port: u16, public_key: &str) -> Command {
    let machine = match arch {
        Arch::Aarch64 => "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off",
        _ => "qemu-system-arm -M virt,highmem=off -cpu cortex-a15",
    };
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL"]).args(machine.split(' ')).current_dir(image);
    qemu.args("-icount shift=1 -m 512 -nographic -no-reboot -kernel vmlinuz -initrd initrd".split(' '));
    // Debian 12's start-up code has no landing pads, so a program linked for BTI runs only where that is off.
    qemu.args(["-append", &format!("console=ttyAMA0 quiet panic=-1 arm64.nobti cryptomgr.notests key={public_key}")]);
    qemu.args(["-device", "virtio-net-device,netdev=n", "-netdev"]);
    qemu.arg(format!("user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"));
    qemu
}

/// Returns the board's host key.
fn power_on(sandbox: &Sandbox, mut qemu: Command) -> Option<String> {
    let log = File::create(sandbox.path("board-console")).unwrap();
    qemu.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    // QEMU dies with the thread that started it, so that thread lasts as long as the tests do.
    let (ended, has_ended) = mpsc::channel();
    thread::spawn(move || ended.send(qemu.status().unwrap()));
    let host_key = || Some(console(sandbox).split_once("board ready: ")?.1.split_once('\n')?.0.trim().to_owned());
    wait_until("the board has booted", || host_key().is_some() || has_ended.try_recv().is_ok());
    host_key()
}

fn console(sandbox: &Sandbox) -> String {
    String::from_utf8_lossy_owned(fs::read(sandbox.path("board-console")).unwrap())
}
