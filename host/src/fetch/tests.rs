//! The fetcher against a scripted agent, which may lie.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use prof_protocol::files::{FileId, Offer, OfferedFile, Role};
use prof_protocol::link::{AgentLink, Link, LinkDown, MAX_WINDOW, Stream, StreamWriter};
use prof_protocol::{Analysis, Arch, Identity, ModuleKind};
use tempfile::TempDir;

use super::*;

struct Scene {
    folder: TempDir,
    fetcher: Fetcher,
    replies: mpsc::Sender<FileReply>,
    requests: Receiver<Result<HostMessage, LinkDown>>,
    stream: StreamWriter,
}

impl Scene {
    fn new() -> Scene {
        let folder = TempDir::new().unwrap();
        let result = ResultDir::create(Some(&folder.path().join("result")), Analysis::Hotspots, "test").unwrap();
        let (near, far) = UnixStream::pair().unwrap();
        let host = Link::start(near.try_clone().unwrap(), near, |_: Result<AgentMessage, LinkDown>| ()).unwrap();
        let (to_agent, requests) = mpsc::channel();
        let agent: AgentLink = Link::start(far.try_clone().unwrap(), far, move |m| drop(to_agent.send(m))).unwrap();
        let (replies, received) = mpsc::channel();
        let search = Arc::new(SearchDirs::new(Vec::new()).unwrap());
        let fetcher = Fetcher::run(Intake::new(host, &result, Store::without_cache(&result), search, false), received);
        Scene { folder, fetcher, replies, requests, stream: agent.writer(Stream::Fetch, MAX_WINDOW) }
    }

    fn offer(&self, id: u32, identity: Identity, size: u64) {
        let path = prof_protocol::OsBytes::from("../../escaped");
        let (kind, arch) = (ModuleKind::Elf, Arch::NATIVE);
        let module = Module { kind, path: path.clone(), identity: Some(identity.clone()), arch, problem: None };
        let (id, role, size) = (FileId(id), Role::Binary, Some(size));
        let files = vec![OfferedFile { id, identity, role, path, size, detail: None, descriptor: None }];
        self.replies.send(FileReply::Offer(Offer { module, files, searched: Vec::new(), problem: None })).unwrap();
    }

    fn is_wanted(&self) -> bool {
        match self.requests.recv().unwrap().unwrap() {
            HostMessage::Files(FileRequest::Answer { wanted, .. }) => !wanted.is_empty(),
            other => panic!("{other:?}"),
        }
    }

    fn send(&mut self, name: &str, content: &[u8]) {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        let mut entry = [header.as_bytes(), content].concat();
        entry.resize(entry.len().next_multiple_of(512), 0);
        self.stream.write_all(&zstd::encode_all(&entry[..], 1).unwrap()).unwrap();
    }

    /// What the user is told, and the names of the files that were written.
    fn finish(self) -> (String, Vec<String>) {
        let _ = self.replies.send(FileReply::AllOffered);
        let findings: String = self.fetcher.finish(&|| false).into_iter().map(|finding| finding.message).collect();
        assert_eq!(fs::read_dir(&self.folder).unwrap().count(), 1);
        let files = fs::read_dir(self.folder.path().join("result/modules")).unwrap();
        (findings, files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect())
    }
}

fn program() -> (Vec<u8>, Identity) {
    let bytes = fs::read("/bin/true").unwrap();
    let identity = prof_elf::identity(&bytes).unwrap();
    (bytes, identity)
}

#[test]
fn every_offer_is_answered_before_any_file_comes_and_only_the_true_one_is_kept() {
    let (mut scene, (bytes, identity)) = (Scene::new(), program());
    let identities = (1..=50).map(|n| Identity::BuildId(vec![n])).chain([identity.clone()]);
    (0..).zip(identities).for_each(|(id, identity)| scene.offer(id, identity, bytes.len() as u64));
    assert!((0..=50).all(|_| scene.is_wanted()));
    for (kind, half) in [("more", &bytes[..1000]), ("last", &bytes[1000..])] {
        (0..=51).for_each(|id| scene.send(&format!("{id}.{kind}"), half));
    }
    let (findings, files) = scene.finish();
    assert!(findings.contains("and 45 more: it does not belong to the build"), "{findings}");
    assert_eq!(files, [format!("{identity}.elf")]);
}

#[test]
fn a_file_that_is_not_as_announced_is_not_kept() {
    let (bytes, identity) = program();
    let cases: [(&str, &[u8], &str); 4] = [
        ("0.more", &[&bytes[..], b"more"].concat(), "longer than announced"),
        ("0.last", &bytes[..bytes.len() - 1], "shorter than announced"),
        ("0.void", b"it changed", "it changed"),
        ("../../escaped", &bytes, "a file that was not asked for"),
    ];
    for (name, content, why) in cases {
        let mut scene = Scene::new();
        scene.offer(0, identity.clone(), bytes.len() as u64);
        assert!(scene.is_wanted());
        scene.send(name, content);
        let (findings, files) = scene.finish();
        assert!(findings.contains(why) && files.is_empty(), "{findings} {files:?}");
    }
}

#[test]
fn offers_cannot_fill_the_disk() {
    let scene = Scene::new();
    let free = scene.fetcher.intake.store.free_space().unwrap();
    let size = (free / 5).min(50_000_000_000);
    let is_wanted = |id| {
        scene.offer(id, Identity::BuildId(id.to_be_bytes().to_vec()), size);
        scene.is_wanted()
    };
    assert!((1..).take_while(|&id| is_wanted(id)).count() as u64 * size < free / 5 * 4);
    scene.offer(0, Identity::BuildId(vec![1]), u64::MAX);
    assert!(!scene.is_wanted());
    let findings = scene.fetcher.finish(&|| true);
    assert!(findings.iter().any(|finding| finding.message.contains("half of the free space")));
}
