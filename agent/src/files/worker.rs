//! The file service's thread.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, process};

use prof_elf::Bytes;
use prof_protocol::files::{FileId, FileReply, FileRequest, MAX_PIECE_BYTES, Offer, OfferedFile, Role};
use prof_protocol::link::{AgentLink, Stream};
use prof_protocol::{AgentMessage, Identity, Module, ModuleKind};
use rustc_hash::FxHashMap;

use super::jit::MapReader;
use super::push::RunFolder;
use super::root::Root;
use super::search::{Findings, Search};
use super::sender::Sender;
use super::source::{Candidate, Source};
use super::{Content, Task, kernel_files};
use crate::{procfs, sys};

const JIT_MAP_INTERVAL: Duration = Duration::from_millis(500);
/// JIT maps are read no further while this much is waiting for a slow link.
const MOST_BYTES_IN_MEMORY: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Sampling,
    ReadingLastJitLines,
    AllOffered,
    Ended,
}

pub struct Worker {
    link: AgentLink,
    tasks: Receiver<Task>,
    run_folder: Arc<Mutex<Option<RunFolder>>>,
    stage: Stage,
    sender: Sender,
    unanswered: FxHashMap<FileId, Candidate>,
    next_id: u32,
    searches: FxHashMap<Identity, (Module, Search)>,
    jit_maps: Vec<MapReader>,
    jit_maps_due: Instant,
}

impl Worker {
    pub fn new(link: AgentLink, tasks: Receiver<Task>, run_folder: Arc<Mutex<Option<RunFolder>>>) -> Worker {
        Worker {
            sender: Sender::new(&link),
            link,
            tasks,
            run_folder,
            stage: Stage::Sampling,
            unanswered: FxHashMap::default(),
            next_id: 0,
            searches: FxHashMap::default(),
            jit_maps: Vec::new(),
            jit_maps_due: Instant::now(),
        }
    }

    pub fn run(mut self) {
        while self.stage != Stage::Ended {
            self.step();
        }
    }

    fn step(&mut self) {
        let may_read_maps = !self.jit_maps.is_empty() && self.bytes_in_memory() < MOST_BYTES_IN_MEMORY;
        let patience = match (self.sender.is_idle(), may_read_maps) {
            (false, _) => Duration::ZERO,
            (true, true) => self.jit_maps_due.saturating_duration_since(Instant::now()),
            (true, false) => Duration::MAX,
        };
        match self.tasks.recv_timeout(patience) {
            Ok(Task::Offer(module, content)) => self.offer(module, content),
            Ok(Task::Request(request)) => self.serve(request),
            Ok(Task::NoMoreOffers) => self.stop_sampling(),
            Err(RecvTimeoutError::Timeout) if may_read_maps && self.jit_maps_due <= Instant::now() => {
                self.read_jit_maps()
            }
            Err(RecvTimeoutError::Timeout) => self.sender.send_piece(),
            Err(RecvTimeoutError::Disconnected) => self.stage = Stage::Ended,
        }
        if self.stage == Stage::ReadingLastJitLines && self.jit_maps.is_empty() {
            self.stage = Stage::AllOffered;
            self.reply(FileReply::AllOffered);
        }
    }

    fn stop_sampling(&mut self) {
        if self.stage == Stage::Sampling {
            self.stage = Stage::ReadingLastJitLines;
            self.jit_maps_due = Instant::now();
            self.sender.hurry();
        }
    }

    fn serve(&mut self, request: FileRequest) {
        match request {
            FileRequest::Look(modules) => {
                modules.into_iter().for_each(|module| self.look_for(module));
                self.stop_sampling();
            }
            FileRequest::Answer { wanted, declined, nearby } => {
                declined.iter().for_each(|id| drop(self.unanswered.remove(id)));
                for (id, file) in wanted.iter().filter_map(|id| self.unanswered.remove_entry(id)) {
                    self.sender.add(id, file, nearby);
                }
            }
            FileRequest::FindSplitUnits { module, units } => {
                if let Some((module, search)) = self.searches.get(&module) {
                    let offer = self.register(module.clone(), search.split_units(&units));
                    self.reply(FileReply::SplitUnits(offer));
                }
            }
            FileRequest::Push { under, size } => {
                let pushed = RunFolder::receive(self.link.reader(Stream::Push), under.as_ref(), size);
                let path = pushed.as_ref().map(|folder| folder.path().into()).map_err(|error| format!("{error:#}"));
                if let Ok(mut slot) = self.run_folder.lock() {
                    *slot = pushed.ok();
                }
                self.reply(FileReply::Pushed(path));
            }
        }
    }

    fn offer(&mut self, module: Module, content: Content) {
        let Some(identity) = module.identity.clone() else { return };
        let findings = match content {
            Content::Elf { file, root } => self.search(&module, identity, root, Ok(file), true),
            Content::Memory(bytes) => in_memory(&module, identity, Role::Binary, bytes),
            Content::Kernel => kernel_files::find(&module, &identity),
            Content::Jit(process) => {
                self.jit_maps_due = Instant::now();
                return self.jit_maps.push(MapReader::new(module, process));
            }
            Content::Missing => Findings::default(),
        };
        self.announce(module, findings);
    }

    /// Its process is gone, so the module is sought by its path. A JIT map there might be anyone's.
    fn look_for(&mut self, module: Module) {
        match (module.kind, module.identity.clone()) {
            (ModuleKind::Elf, Some(identity)) => {
                let file = Root::default().open(module.path.as_path()).map(Arc::new);
                let findings = self.search(&module, identity, None, file, false);
                self.announce(module, findings);
            }
            (ModuleKind::Vdso, Some(identity)) => {
                if let Some(vdso) = own_vdso().filter(|vdso| prof_elf::has_identity(vdso, &identity)) {
                    self.offer(module, Content::Memory(vdso.into()));
                }
            }
            (ModuleKind::Kernel | ModuleKind::KernelModule, _) => self.offer(module, Content::Kernel),
            _ => {}
        }
    }

    fn search(
        &mut self,
        module: &Module,
        identity: Identity,
        root: Option<Arc<File>>,
        file: io::Result<Arc<File>>,
        was_mapped: bool,
    ) -> Findings {
        let mut search = Search::new(identity.clone(), module.path.as_path(), root);
        let findings = search.run(file, was_mapped);
        self.searches.insert(identity, (module.clone(), search));
        findings
    }

    fn read_jit_maps(&mut self) {
        let end = self.stage != Stage::Sampling;
        let mut may_have_more = false;
        for mut map in std::mem::take(&mut self.jit_maps) {
            if self.bytes_in_memory() >= MOST_BYTES_IN_MEMORY {
                may_have_more = true;
            } else if let Some((lines, identity)) = map.next_lines(end).zip(map.module.identity.clone()) {
                may_have_more |= end || lines.len() > MAX_PIECE_BYTES / 2;
                self.announce(map.module.clone(), in_memory(&map.module, identity, Role::JitMap, lines.into()));
            } else if end {
                if map.problem.is_some() {
                    self.announce(map.module, Findings { problem: map.problem, ..Findings::default() });
                }
                continue;
            }
            self.jit_maps.push(map);
        }
        self.jit_maps_due = Instant::now() + if may_have_more { Duration::ZERO } else { JIT_MAP_INTERVAL };
    }

    fn bytes_in_memory(&self) -> usize {
        let sources = self.unanswered.values().map(|file| &file.source).chain(self.sender.sources());
        sources.map(|source| if let Source::Memory(bytes) = source { bytes.len() } else { 0 }).sum()
    }

    fn announce(&mut self, module: Module, findings: Findings) {
        let offer = self.register(module, findings);
        self.reply(FileReply::Offer(offer));
    }

    /// Numbers the files, and keeps them until the host has answered.
    fn register(&mut self, module: Module, findings: Findings) -> Offer {
        let register = |file: Candidate| {
            let id = FileId(self.next_id);
            self.next_id = self.next_id.wrapping_add(1);
            let offered = OfferedFile {
                id,
                identity: file.identity.clone(),
                role: file.role,
                path: file.path.clone().into(),
                size: file.source.size(),
                detail: file.detail,
                descriptor: if let Source::Open(file, _) = &file.source {
                    Some((process::id(), file.as_raw_fd()))
                } else {
                    None
                },
            };
            self.unanswered.insert(id, file);
            offered
        };
        Offer {
            module,
            files: findings.files.into_iter().map(register).collect(),
            searched: findings.searched.into_iter().map(Into::into).collect(),
            problem: findings.problem,
        }
    }

    fn reply(&self, reply: FileReply) {
        self.link.send(AgentMessage::Files(reply));
    }
}

fn in_memory(module: &Module, identity: Identity, role: Role, bytes: Bytes) -> Findings {
    let (path, detail) = (module.path.as_path().to_owned(), Some(prof_elf::detail(&bytes)));
    Findings {
        files: vec![Candidate { identity, role, path, detail, source: Source::Memory(bytes) }],
        ..Findings::default()
    }
}

fn own_vdso() -> Option<Vec<u8>> {
    let (region, _) = procfs::regions(process::id()).into_iter().find(|(region, _)| region.path.0 == b"[vdso]")?;
    sys::own_vdso(region.end.checked_sub(region.start)?.try_into().ok()?)
}
