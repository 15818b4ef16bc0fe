//! Follows the `/tmp/perf-PID.map` in which a runtime names the code that it generates.
//!
//! Anyone can put anything at that path, and the agent may be root. So a map is read only if it is
//! a regular file with one name, written since the process started, and either its user's own or
//! root's and readable by all.

use std::fs::{self, File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use prof_protocol::files::{MAX_PIECE_BYTES, MAX_TEXT_BYTES};
use prof_protocol::{Arch, Identity, Module, ModuleKind};
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use super::root::{LOCATE, Root, reopen};
use crate::procfs::{self, Stat};

/// Allows for coarse file times.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
const REMEMBERED_BYTES: usize = 256;

/// What must be learned while the process lives.
pub struct JitProcess {
    identity: Identity,
    /// With the pid that the process knows itself by.
    map_name: String,
    /// Its own `/tmp`, which this keeps reachable after its container is gone.
    tmp: Option<OwnedFd>,
    users: Vec<u32>,
    started: Option<SystemTime>,
}

impl JitProcess {
    pub fn capture(pid: u32) -> JitProcess {
        let status = procfs::status(pid);
        let numbers = |label| -> Vec<u32> {
            let values = procfs::labelled(&status, label).unwrap_or_default().split_ascii_whitespace();
            values.filter_map(|value| value.parse().ok()).collect()
        };
        let root = File::open(format!("/proc/{pid}/root")).ok().map(Arc::new);
        let mut users = numbers("Uid");
        if users.is_empty() {
            // It is gone already. The agent's own user can have planted nothing that it may not read.
            users.push(rustix::process::getuid().as_raw());
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        JitProcess {
            identity: prof_elf::identity_of_text(format!("{boot} {pid} {:?}", SystemTime::now()).as_bytes()),
            map_name: format!("perf-{}.map", numbers("NSpid").last().unwrap_or(&pid)),
            tmp: Root(root).locate(Path::new("/tmp")).ok(),
            users,
            started: start_time(pid),
        }
    }

    pub fn module(&self, arch: Arch) -> Module {
        let path = format!("/tmp/{}", self.map_name).into();
        Module { kind: ModuleKind::Jit, path, identity: Some(self.identity.clone()), arch, problem: None }
    }

    /// `Ok(None)` while there is no map of this process.
    fn open_map(&self) -> Result<Option<File>, String> {
        let locate = |tmp| rustix::fs::openat(tmp, &self.map_name, LOCATE | OFlags::NOFOLLOW, Mode::empty()).ok();
        let Some(located) = self.tmp.as_ref().and_then(locate) else { return Ok(None) };
        let refusal = |why: &dyn std::fmt::Display| format!("it was not read, because {why}");
        let map = reopen(located).map_err(|error| refusal(&error))?;
        let found = map.metadata().map_err(|error| refusal(&error))?;
        // Tools that write a JVM's map hand it to root, for perf's sake.
        let is_roots_and_public = found.uid() == 0 && found.mode() & libc::S_IROTH != 0;
        if !self.users.contains(&found.uid()) && !is_roots_and_public {
            return Err(refusal(&format_args!("it belongs to user {}, and the process does not", found.uid())));
        }
        if found.nlink() > 1 {
            return Err(refusal(&"it is a hard link to another file"));
        }
        let is_stale =
            found.modified().ok().zip(self.started).is_some_and(|(written, start)| written + CLOCK_SLACK < start);
        Ok((!is_stale).then_some(map))
    }
}

fn start_time(pid: u32) -> Option<SystemTime> {
    let after_boot = Duration::from_nanos(Stat::read(pid)?.start_ticks.checked_mul(procfs::tick_ns())?);
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now().checked_sub(uptime.saturating_sub(after_boot))
}

/// Reads a map as it grows.
pub struct MapReader {
    pub module: Module,
    /// Why the map was last refused, unless lines were read since.
    pub problem: Option<String>,
    process: Arc<JitProcess>,
    map: Option<File>,
    position: u64,
    /// The bytes before `position`. If they change, the runtime has written the map anew.
    tail: Vec<u8>,
    total: u64,
}

impl MapReader {
    pub fn new(module: Module, process: Arc<JitProcess>) -> MapReader {
        MapReader { module, problem: None, process, map: None, position: 0, tail: Vec::new(), total: 0 }
    }

    /// The next whole lines, if there are any. At the `end`, the last line needs no line break.
    pub fn next_lines(&mut self, end: bool) -> Option<Vec<u8>> {
        self.read_on(end).or_else(|| self.switch_file().then(|| self.read_on(end))?)
    }

    /// An open map stays readable if the runtime removes it on exit, so it is only given up for another.
    fn switch_file(&mut self) -> bool {
        let found = self.process.open_map();
        self.problem = found.as_ref().err().cloned().or(self.problem.take());
        let Ok(Some(found)) = found else { return false };
        let inode = |file: &File| file.metadata().as_ref().map(Metadata::ino).ok();
        let is_new = self.map.as_ref().is_none_or(|map| inode(map) != inode(&found));
        if is_new {
            (self.map, self.position, self.tail) = (Some(found), 0, Vec::new());
        }
        is_new
    }

    fn read_on(&mut self, end: bool) -> Option<Vec<u8>> {
        let map = self.map.as_ref()?;
        let mut tail = vec![0; self.tail.len()];
        if map.read_exact_at(&mut tail, self.position - self.tail.len() as u64).is_err() || tail != self.tail {
            (self.position, self.tail) = (0, Vec::new());
        }
        if self.total >= MAX_TEXT_BYTES {
            self.problem = Some(format!("only its first {} MB were read", MAX_TEXT_BYTES >> 20));
            return None;
        }
        let unread = map.metadata().ok()?.len().saturating_sub(self.position);
        let mut lines = vec![0; unread.min(MAX_PIECE_BYTES as u64) as usize];
        map.read_exact_at(&mut lines, self.position).ok()?;
        if !end || unread > lines.len() as u64 {
            // A line that fills a whole piece is cut, or it would hold up all lines behind it.
            let whole_lines = lines.iter().rposition(|&byte| byte == b'\n').map(|end| end + 1);
            lines.truncate(whole_lines.or((lines.len() == MAX_PIECE_BYTES).then_some(MAX_PIECE_BYTES))?);
        }
        let last = *lines.last()?;
        self.problem = None;
        self.position += lines.len() as u64;
        self.total += lines.len() as u64;
        self.tail = lines[lines.len().saturating_sub(REMEMBERED_BYTES)..].to_vec();
        if last != b'\n' {
            lines.push(b'\n');
        }
        Some(lines)
    }
}
