//! How `prof command` reaches a running collection: through files in the result's `control` folder.
//!
//! Files work where sockets do not: on NFS, from another node, and under a path of any length.
//! The folder's mode keeps out all but the owner.
//!
//! | file | written by | holds |
//! | --- | --- | --- |
//! | `STREAM.running` | each collector, while it runs | its machine and pid |
//! | `requests/TICKET.request` | `prof command` | the control |
//! | `TICKET.STREAM.reply` | each collector | its state, in words |
//!
//! Requests have a folder of their own, since every rank of a job keeps listing it.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, process, thread};

use anyhow::{Context, Result, bail};
use prof_protocol::Control;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::private::create_private;
use crate::regular::open_regular;
use crate::result::ResultDir;

const REPLY_DEADLINE: Duration = Duration::from_secs(30);
/// Once some ranks have answered, the others have this long. Their nodes may be down.
const STRAGGLER_DEADLINE: Duration = Duration::from_secs(8);
const END_DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);
const REQUESTS: &str = "requests";

/// Names one request. The default stands for one that nobody waits on.
#[derive(Clone, Debug, Default)]
pub struct Ticket(Option<String>);

#[derive(Serialize, Deserialize)]
struct Collector {
    /// The host name and the pid namespace, within which `pid` has a meaning.
    machine: String,
    pid: u32,
}

impl Collector {
    fn this_process() -> Self {
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let machine = format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), namespace.display());
        Collector { machine, pid: process::id() }
    }

    fn may_be_alive(&self) -> bool {
        // A zombie has no program any more.
        let has_program = fs::read_link(format!("/proc/{}/exe", self.pid));
        self.machine != Collector::this_process().machine
            || !has_program.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }
}

/// The collector's side. Dropping it tells `prof command` that the collection is over.
pub struct Listener {
    result: ResultDir,
    folder: PathBuf,
    stream: String,
    seen: HashSet<String>,
}

impl Listener {
    pub fn start(result: &ResultDir, stream: &str) -> Result<Self> {
        let folder = result.control_dir();
        create_private(&folder.join(REQUESTS))
            .and_then(|()| publish(&folder, &format!("{stream}.running"), &Collector::this_process()))
            .with_context(|| format!("cannot write to {}; choose another place with -r", folder.display()))?;
        Ok(Listener { result: result.clone(), folder, stream: stream.to_owned(), seen: HashSet::new() })
    }

    pub fn new_requests(&mut self) -> Vec<(Ticket, Control)> {
        let requests = self.folder.join(REQUESTS);
        let tickets = stems(&requests, ".request").unwrap_or_default();
        self.seen.retain(|ticket| tickets.contains(ticket));
        let unseen = tickets.into_iter().filter(|ticket| self.seen.insert(ticket.clone()));
        unseen
            .filter_map(|ticket| Some((read(&requests.join(format!("{ticket}.request")))?, ticket)))
            .map(|(control, ticket)| (Ticket(Some(ticket)), control))
            .collect()
    }

    pub fn answer(&self, ticket: Ticket, state: &str) {
        if let Ticket(Some(ticket)) = ticket {
            let _ = publish(&self.folder, &format!("{ticket}.{}.reply", self.stream), &state);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(format!("{}.running", self.stream)));
        tidy(&self.result);
    }
}

/// A job keeps the folder, since a rank may still be to come.
fn tidy(result: &ResultDir) {
    if result.manifest().job.is_none() && !is_any_running(result) {
        let _ = fs::remove_dir(result.control_dir().join(REQUESTS));
        let _ = fs::remove_dir(result.control_dir());
    }
}

pub fn is_any_running(result: &ResultDir) -> bool {
    let folder = result.control_dir();
    stems(&folder, ".running").unwrap_or_default().iter().any(|stream| is_running(&folder, stream))
}

/// The streams whose collectors run.
pub fn running(result: &ResultDir) -> Result<Vec<String>> {
    let folder = result.control_dir();
    let mut streams = match stems(&folder, ".running") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed
            .with_context(|| format!("cannot read {}; only its owner may control a collection", folder.display()))?,
    };
    streams.retain(|stream| is_running(&folder, stream));
    Ok(streams)
}

/// How a stream that no longer runs has ended, or all of them. A collector that was killed left its file behind.
pub fn ending(result: &ResultDir, stream: Option<&str>) -> String {
    let left = stems(&result.control_dir(), ".running").unwrap_or_default();
    if left.iter().any(|name| stream.is_none_or(|stream| stream == name)) {
        return format!("cut off, since its prof was killed; for what was written, run: {}", result.finalize_command());
    }
    "finished".to_owned()
}

/// Sends `control` to every collector, and returns each one's stream and answer. After a stop or
/// a detach it also waits until they have saved everything.
pub fn send(result: &ResultDir, streams: &[String], control: &Control) -> Result<Vec<(String, String)>> {
    let folder = result.control_dir();
    let ticket = format!("{:020}-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos(), process::id());
    let request = format!("{REQUESTS}/{ticket}.request");
    publish(&folder, &request, control).with_context(|| format!("cannot write to {}", folder.display()))?;
    let reply = |stream: &String| folder.join(format!("{ticket}.{stream}.reply"));
    let (mut awaited, mut last_reply): (Vec<&String>, _) = (streams.iter().collect(), None);
    wait(&folder, REPLY_DEADLINE, || {
        awaited.retain(|stream| {
            let has_replied = reply(stream).exists();
            last_reply = has_replied.then(Instant::now).or(last_reply);
            !has_replied && is_running(&folder, stream)
        });
        awaited.is_empty() || last_reply.is_some_and(|at| at.elapsed() > STRAGGLER_DEADLINE)
    });
    let _ = fs::remove_file(folder.join(request));
    let answers: Vec<Option<String>> = streams.iter().map(|stream| read(&reply(stream))).collect();
    streams.iter().for_each(|stream| _ = fs::remove_file(reply(stream)));
    if answers.iter().all(Option::is_none) && streams.iter().any(|stream| is_running(&folder, stream)) {
        let seconds = REPLY_DEADLINE.as_secs();
        bail!("the collection did not answer within {seconds} s; it may be suspended, or its machine may be down");
    }
    if matches!(control, Control::Stop | Control::Detach) {
        let mut answered = streams.iter().zip(&answers).filter(|(_, answer)| answer.is_some()).peekable();
        wait(&folder, END_DEADLINE, || {
            while answered.next_if(|(stream, _)| !is_running(&folder, stream)).is_some() {}
            answered.peek().is_none()
        });
    }
    let state = |stream: &str, answer: Option<String>| match is_running(&folder, stream) {
        true => answer.unwrap_or_else(|| "no answer".to_owned()),
        false => ending(result, Some(stream)),
    };
    let states = streams.iter().zip(answers).map(|(stream, answer)| (stream.clone(), state(stream, answer))).collect();
    tidy(result);
    Ok(states)
}

fn wait(folder: &Path, deadline: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < deadline {
        thread::sleep(POLL);
        // Opening the folder makes an NFS client drop what it remembers of it.
        let _ = fs::read_dir(folder);
    }
}

fn is_running(folder: &Path, stream: &str) -> bool {
    read::<Collector>(&folder.join(format!("{stream}.running"))).is_some_and(|collector| collector.may_be_alive())
}

/// The sorted names in `folder` that end in `suffix`, without it.
fn stems(folder: &Path, suffix: &str) -> io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut stems: Vec<String> = names.filter_map(|name| Some(name.strip_suffix(suffix)?.to_owned())).collect();
    stems.sort();
    Ok(stems)
}

/// The file appears whole or not at all.
fn publish(folder: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    // Under sudo, the collector must still be able to read it. The folder is what keeps it private.
    draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    draft.into_temp_path().persist(folder.join(name)).map_err(|failed| failed.error)
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(io::BufReader::new(open_regular(path).ok()?)).ok()
}
