//! Saves in the result what would vanish with the target: sampled modules, their debug files,
//! kernel symbols and JIT maps. [`prof_protocol::files`] describes the exchange.

mod holdings;
mod intake;
mod ledger;
mod stream;
#[cfg(test)]
mod tests;
mod verify;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{DecimalBytes, ProgressBar};
use prof_protocol::files::{FileReply, FileRequest};
use prof_protocol::link::{HostLink, Receive};
use prof_protocol::{AgentMessage, Finding, HostMessage, Module};

use crate::cache::Store;
use crate::locate::SearchDirs;
use crate::result::ResultDir;
use crate::transport::{self, ConnectOptions, TargetSpec};
use crate::ui;
use intake::Intake;

const TICK: Duration = Duration::from_millis(50);
/// A shorter wait is not worth a progress bar.
const QUIET_WAIT: Duration = Duration::from_millis(300);
/// Counted in ticks, so that time spent suspended is not held against the target.
const STALL_LIMIT: Duration = Duration::from_secs(90);

/// Takes the file replies out of an agent's messages, and passes all else on to `others`. Whoever reads the
/// replies learns of a lost link by their channel closing.
pub fn divert_replies(others: impl Receive<AgentMessage>) -> (impl Receive<AgentMessage>, Receiver<FileReply>) {
    let (sender, replies) = mpsc::channel();
    let sender = Arc::new(Mutex::new(Some(sender)));
    let receive = move |message: Result<AgentMessage, _>| {
        let Ok(mut sender) = sender.lock() else { return };
        match message {
            Ok(AgentMessage::Files(reply)) => _ = sender.as_ref().and_then(|sender| sender.send(reply).ok()),
            Ok(_) => others(message),
            Err(_) => {
                *sender = None;
                others(message);
            }
        }
    };
    (receive, replies)
}

/// Works in the background while samples are collected.
pub struct Fetcher {
    intake: Arc<Intake>,
}

impl Fetcher {
    /// `replies` come from [`divert_replies`].
    pub fn start(
        link: HostLink,
        replies: Receiver<FileReply>,
        result: &ResultDir,
        search: Arc<SearchDirs>,
        local: bool,
    ) -> Fetcher {
        Fetcher::run(Intake::new(link, result, Store::open(result), search, local), replies)
    }

    fn run(intake: Intake, replies: Receiver<FileReply>) -> Fetcher {
        let intake = Arc::new(intake);
        let worker = Arc::clone(&intake);
        if let Err(error) = thread::Builder::new().name("fetch".into()).spawn(move || worker.serve(replies)) {
            intake.ledger().give_up(&format!("no thread could be started: {error}"));
        }
        Fetcher { intake }
    }

    /// Waits for the files that are still to come, unless `skip` says to go on without them.
    pub fn finish(self, skip: &dyn Fn() -> bool) -> Vec<Finding> {
        self.wait(skip);
        // These findings stay with the result, so they must hold after a later fetch too.
        self.intake.ledger().findings("The collection did not fetch")
    }

    fn wait(&self, skip: &dyn Fn() -> bool) {
        let started = Instant::now();
        let mut bar: Option<ProgressBar> = None;
        let (mut last_activity, mut stalled) = (0, Duration::ZERO);
        loop {
            let mut ledger = self.intake.wait(TICK);
            if ledger.is_done() {
                break;
            }
            stalled = if ledger.activity == last_activity { stalled + TICK } else { Duration::ZERO };
            last_activity = ledger.activity;
            if stalled > STALL_LIMIT {
                ledger.give_up(&format!("nothing came from the target for {} s", STALL_LIMIT.as_secs()));
            } else if skip() {
                ledger.give_up("you skipped it");
            } else if started.elapsed() > QUIET_WAIT {
                let (received, total, name) = ledger.progress();
                drop(ledger);
                let bar = bar.get_or_insert_with(|| {
                    let size =
                        if total > received { format!(", {}", DecimalBytes(total - received)) } else { String::new() };
                    ui::bytes_bar(format!("Fetching modules{size} (Ctrl-C skips)"), total)
                });
                bar.set_length(total);
                bar.set_position(received);
                bar.set_message(ui::printable_name(&name).into_owned());
            }
        }
        drop(bar);
        self.intake.store.trim_cache();
        let ledger = self.intake.ledger();
        if let (files @ 1.., false) = (ledger.files_kept, self.intake.local) {
            ui::tell_progress(format_args!(
                "Fetched {} ({}) from the target",
                ui::count(files, "file"),
                DecimalBytes(ledger.received)
            ));
        }
    }
}

/// Leaves no half-written file behind.
impl Drop for Fetcher {
    fn drop(&mut self) {
        self.intake.ledger().give_up("prof ended");
    }
}

/// Fetches what the host lacks for the `modules` of an earlier collection.
pub fn from_target(
    target: &TargetSpec,
    options: &ConnectOptions,
    result: &ResultDir,
    search: Arc<SearchDirs>,
    modules: &[Module],
) -> Result<()> {
    let _phase = tracing::info_span!("fetch").entered();
    let (receive, replies) = divert_replies(drop);
    let agent = transport::open(target, options, receive)?;
    agent.link.send(HostMessage::Files(FileRequest::Look(modules.to_vec())));
    let store = Store::for_target(result, &target.to_string());
    let fetcher = Fetcher::run(Intake::new(agent.link.clone(), result, store, search, target.is_local()), replies);
    // The first Ctrl-C skips the rest. Any later one ends prof, as usual.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(libc::SIGINT, Arc::clone(&interrupted))?;
    signal_hook::flag::register(libc::SIGINT, Arc::clone(&interrupted))?;
    fetcher.wait(&|| interrupted.load(Ordering::Relaxed));
    interrupted.store(true, Ordering::Relaxed);
    agent.close();
    fetcher.intake.ledger().findings("Could not fetch").iter().for_each(|finding| ui::say(&finding.message));
    Ok(())
}
