//! Answers the agent's offers, and takes in the files that it asked for.

use std::io::{self, Read, Write};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use prof_elf::Bytes;
use prof_protocol::files::{
    FileId, FileReply, FileRequest, MAX_BUILD_ID_BYTES, Offer, OfferedFile, Piece, PieceKind, Role,
};
use prof_protocol::link::{HostLink, Stream};
use prof_protocol::{HostMessage, Identity, Module, ModuleKind};

use super::holdings::Holdings;
use super::ledger::{Expected, Ledger, OpenOffer};
use super::{stream, verify};
use crate::cache::{self, Store};
use crate::locate::{Finder, SearchDirs, Trail};
use crate::regular::open_regular;
use crate::result::ResultDir;
use crate::symbolize;

/// Between steps, progress is shown and Ctrl-C is heeded.
const COPY_STEP_BYTES: usize = 8 << 20;
const LINK_LOST: &str = "the connection was lost";

pub struct Intake {
    pub store: Store,
    pub local: bool,
    link: HostLink,
    search: Arc<SearchDirs>,
    finder: Finder,
    ledger: Mutex<Ledger>,
    done: Condvar,
    stream_reader: Once,
}

impl Intake {
    pub fn new(link: HostLink, result: &ResultDir, store: Store, search: Arc<SearchDirs>, local: bool) -> Intake {
        let ledger = Mutex::new(Ledger::new(store.target(), store.free_space()));
        let finder = Finder::new(result, Arc::clone(&search));
        Intake { store, local, link, search, finder, ledger, done: Condvar::new(), stream_reader: Once::new() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when all is done, or after `most`.
    pub fn wait(&self, most: Duration) -> MutexGuard<'_, Ledger> {
        let waited = self.done.wait_timeout_while(self.ledger(), most, |ledger| !ledger.is_done());
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn update(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger();
        change(&mut ledger);
        ledger.activity += 1;
        if ledger.is_done() {
            self.done.notify_all();
        }
    }

    pub fn serve(self: Arc<Self>, replies: Receiver<FileReply>) {
        for reply in replies {
            if self.ledger().is_done() {
                return;
            }
            match reply {
                FileReply::Offer(offer) => self.consider(offer, true),
                FileReply::SplitUnits(offer) => self.consider(offer, false),
                FileReply::AllOffered => self.update(|ledger| ledger.all_offered = true),
                FileReply::Pushed(_) => {}
            }
        }
        // Pieces that arrived before the end are still being read; that reader reports the loss.
        self.update(|ledger| {
            if ledger.expected.is_empty() {
                ledger.give_up(LINK_LOST);
            }
        });
    }

    fn consider(self: &Arc<Self>, mut offer: Offer, is_first: bool) {
        self.update(|ledger| {
            ledger.open_offers += 1;
            ledger.awaited_offers = ledger.awaited_offers.saturating_sub((!is_first).into());
        });
        let mut declined: Vec<FileId> = offer.files.iter().map(|file| file.id).collect();
        offer.files.retain(|file| is_usable(&file.identity));
        offer.module.identity.take_if(|identity| !is_usable(identity));
        let holdings = Holdings { store: &self.store, search: &self.search, local: self.local };
        let (lacking, has_names) = holdings.lacking(&offer);
        tracing::debug!("{:?}: {} of {} files are lacking", offer.module.path, lacking.len(), declined.len());
        if let Some(problem) = offer.problem.filter(|_| !has_names) {
            self.ledger().note_problem(&offer.module.path, problem);
        }
        if let Some(identity) = offer.module.identity.as_ref().filter(|_| !offer.searched.is_empty()) {
            let size = offer.searched.iter().map(|place| place.0.len() as u64 + 1).sum();
            if self.ledger().admit(Some(size)).is_ok() {
                let _ = self.store.note_searched_on_target(identity, &offer.searched);
            }
        }

        let open = Arc::new(OpenOffer { module: offer.module, is_first });
        let is_wanted = |file: &OfferedFile| self.expect(file, &open) && !(self.local && self.copy_nearby(file));
        let mut wanted: Vec<FileId> = lacking.into_iter().filter(is_wanted).map(|file| file.id).collect();
        wanted.sort_unstable();
        declined.retain(|id| wanted.binary_search(id).is_err());
        if !wanted.is_empty() {
            self.stream_reader.call_once(|| self.start_reading_stream());
        }
        self.link.send(HostMessage::Files(FileRequest::Answer { wanted, declined, nearby: self.local }));
        self.release(open);
    }

    fn expect(&self, file: &OfferedFile, offer: &Arc<OpenOffer>) -> bool {
        let mut ledger = self.ledger();
        if ledger.given_up || ledger.expected.contains_key(&file.id) {
            return false;
        }
        match ledger.admit(file.size) {
            Ok(()) => ledger.expected.insert(file.id, Expected::new(file.clone(), offer)).is_none(),
            Err(error) => {
                ledger.note_problem(&file.path, error.to_string());
                false
            }
        }
    }

    /// Reads the file through the agent's descriptor. False if it must come through the pipe after all.
    fn copy_nearby(&self, file: &OfferedFile) -> bool {
        let copy = || -> Result<()> {
            let ((pid, descriptor), size) = file.descriptor.zip(file.size).context("it has no descriptor")?;
            let path = format!("/proc/{pid}/fd/{descriptor}");
            let source = open_regular(path.as_ref())?;
            let before = source.metadata()?;
            ensure!(before.len() == size, "the descriptor is another file's");
            for offset in (0..size).step_by(COPY_STEP_BYTES) {
                let length = (size - offset).min(COPY_STEP_BYTES as u64);
                self.ledger().write(file.id, (&source).take(length), length, &self.store)?;
            }
            ensure!(source.metadata()?.modified()? == before.modified()?, "it changed");
            Ok(())
        };
        match copy() {
            Ok(()) => self.conclude(file.id, Ok(())),
            Err(error) => {
                tracing::debug!("{:?} is not copied directly: {error:#}", file.path);
                self.ledger().rewind(file.id);
                return false;
            }
        }
        true
    }

    fn start_reading_stream(self: &Arc<Self>) {
        let intake = Arc::clone(self);
        let read = move || {
            let outcome = stream::read(intake.link.reader(Stream::Fetch), |piece, bytes| intake.take(piece, bytes));
            let why = match outcome {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => error.to_string(),
                _ => LINK_LOST.to_owned(),
            };
            intake.update(|ledger| ledger.give_up(&why));
        };
        if let Err(error) = thread::Builder::new().name("fetch-stream".into()).spawn(read) {
            self.update(|ledger| ledger.give_up(&format!("no thread could be started: {error}")));
        }
    }

    /// False when no more is wanted. The rest of a file that failed is passed over.
    fn take(&self, Piece { file, kind }: Piece, bytes: &[u8]) -> bool {
        let written = match kind {
            PieceKind::Void => Err(anyhow!("{:.200}", String::from_utf8_lossy(bytes))),
            PieceKind::More | PieceKind::Last => self.ledger().write(file, bytes, bytes.len() as u64, &self.store),
        };
        if kind != PieceKind::More || written.is_err() {
            self.conclude(file, written);
        }
        !self.ledger().given_up
    }

    fn conclude(&self, id: FileId, written: Result<()>) {
        let Some(Expected { file, draft, offer, .. }) = self.ledger().expected.remove(&id) else { return };
        let kept = written.and_then(|()| {
            let mut draft = draft.context("it is empty")?;
            let mut bytes = Bytes::map(draft.as_file())?;
            ensure!(file.size.is_none_or(|size| size == bytes.len() as u64), "it is shorter than announced");
            if let Some(unpacked) = (file.role == Role::Binary).then(|| cache::unpack(&bytes)).transpose()?.flatten() {
                self.ledger().admit(Some(unpacked.len() as u64))?;
                draft = self.store.draft()?;
                draft.write_all(&unpacked)?;
                bytes = unpacked.into();
            }
            verify::check(&self.store, &file.identity, file.role, &bytes)?;
            self.store.add_from_target(&file.identity, file.role, draft).context("it cannot be stored")
        });
        match kept {
            Ok(()) => {
                tracing::debug!("fetched {:?} as {:?} of {}", file.path, file.role, file.identity);
                self.ledger().files_kept += 1;
            }
            Err(error) => self.ledger().note_problem(&file.path, format!("{error:#}")),
        }
        self.release(offer);
    }

    fn release(&self, offer: Arc<OpenOffer>) {
        let Some(offer) = Arc::into_inner(offer) else { return };
        if offer.is_first {
            self.ask_for_split_units(&offer.module);
        }
        self.update(|ledger| ledger.open_offers -= 1);
    }

    /// Only a module's DWARF says which `.dwo` files it has, so they take a round of their own.
    fn ask_for_split_units(&self, module: &Module) {
        let Some(identity) = module.identity.as_ref().filter(|_| module.kind == ModuleKind::Elf) else { return };
        let in_result =
            |role| self.store.find(identity, role).into_iter().find(|held| held.in_result).map(|held| held.bytes);
        let Some(dwarf) = in_result(Role::Debug).or_else(|| in_result(Role::Binary)) else { return };
        let mut units = symbolize::split_units(&dwarf, in_result(Role::Dwp).as_deref());
        units.retain(|unit| {
            let fits = |file: &[u8]| symbolize::holds_split_unit(file, unit.id);
            self.finder.split(module, unit, &fits, &mut Trail::default()).is_none()
        });
        // In several messages, so that none nears the limit on their size.
        for units in units.chunks(2000) {
            self.ledger().awaited_offers += 1;
            let request = FileRequest::FindSplitUnits { module: identity.clone(), units: units.to_vec() };
            self.link.send(HostMessage::Files(request));
        }
    }
}

fn is_usable(identity: &Identity) -> bool {
    !matches!(identity, Identity::BuildId(id) if !(1..=MAX_BUILD_ID_BYTES).contains(&id.len()))
}
