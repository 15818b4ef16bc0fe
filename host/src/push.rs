//! `--push`: copies programs, scripts and folders to a fresh run folder on the target.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{DecimalBytes, ProgressBar};
use prof_protocol::files::{FileReply, FileRequest};
use prof_protocol::link::{HostLink, MAX_WINDOW, Stream};
use prof_protocol::{HostMessage, Launch, OsBytes};

use crate::result::ResultDir;
use crate::ui;

/// After the last byte is on its way. A slow board may still have a window's worth to write.
const ANSWER_DEADLINE: Duration = Duration::from_secs(300);

/// What is to be pushed. Making it reads no content, and fails before the target is contacted.
#[derive(Debug, Default)]
pub struct Plan {
    roots: Vec<Root>,
    /// Each folder before its content.
    items: Vec<Item>,
}

#[derive(Debug)]
struct Root {
    /// With all links followed.
    original: PathBuf,
    /// In the run folder.
    name: OsString,
    is_folder: bool,
}

#[derive(Debug)]
struct Item {
    original: PathBuf,
    /// From the run folder.
    path: PathBuf,
    metadata: Metadata,
}

impl Plan {
    pub fn new(paths: &[PathBuf]) -> Result<Plan> {
        let mut plan = Plan::default();
        for path in paths {
            plan.add_root(path).with_context(|| format!("cannot push {}", path.display()))?;
        }
        Ok(plan)
    }

    /// They serve as search dirs, so that nothing pushed is fetched back.
    pub fn originals(&self) -> impl Iterator<Item = PathBuf> {
        self.roots.iter().map(|root| root.original.clone())
    }

    fn add_root(&mut self, path: &Path) -> Result<()> {
        let original =
            fs::canonicalize(path).map_err(|error| anyhow!("{error}; --push takes a path on this machine"))?;
        let name = path.file_name().or(original.file_name()).context("it has no name; push what is in it")?.to_owned();
        if let Some(other) = self.roots.iter().find(|root| root.name == name) {
            ensure!(
                other.original == original,
                "{} has the same name in the run folder; rename one, or push a folder that holds both",
                other.original.display()
            );
            return Ok(());
        }
        let metadata = fs::metadata(&original)?;
        ensure!(metadata.is_file() || metadata.is_dir(), "it is neither a file nor a folder");
        self.roots.push(Root { original: original.clone(), name: name.clone(), is_folder: metadata.is_dir() });
        self.add(original, name.into(), metadata, &mut Vec::new())
    }

    /// `open` holds the folders that lead here, each with its links followed.
    fn add(&mut self, original: PathBuf, path: PathBuf, metadata: Metadata, open: &mut Vec<PathBuf>) -> Result<()> {
        let unreadable = || format!("cannot read {}", original.display());
        if metadata.is_file() {
            File::open(&original).with_context(unreadable)?;
        }
        let entries = if metadata.is_dir() { Some(fs::read_dir(&original).with_context(unreadable)?) } else { None };
        self.items.push(Item { original: original.clone(), path: path.clone(), metadata });
        let Some(entries) = entries else { return Ok(()) };
        open.push(original);
        for entry in entries {
            let entry = entry?;
            let (mut original, mut metadata) = (entry.path(), entry.metadata()?);
            if metadata.is_symlink() && !is_link_to_sibling(&original) {
                // On the target it would point at nothing, or at another machine's file.
                let Ok(real) = fs::canonicalize(&original) else { continue };
                if open.iter().any(|folder| folder.starts_with(&real)) {
                    continue;
                }
                (metadata, original) = (fs::metadata(&real)?, real);
            }
            // An earlier result in a pushed folder holds copies of modules, and is of no use there.
            let is_result = metadata.is_dir() && ResultDir::exists(&original);
            if (metadata.is_file() || metadata.is_dir() || metadata.is_symlink()) && !is_result {
                self.add(original, path.join(entry.file_name()), metadata, open)?;
            }
        }
        open.pop();
        Ok(())
    }

    /// Pushes the files, and points `launch` at them. Call it before anything else reads `replies`.
    pub fn send(
        &self,
        link: &HostLink,
        replies: &Receiver<FileReply>,
        under: Option<OsBytes>,
        launch: &mut Launch,
    ) -> Result<()> {
        if self.roots.is_empty() {
            return Ok(());
        }
        let _phase = tracing::info_span!("push").entered();
        let files = self.items.iter().filter(|item| item.metadata.is_file());
        let (count, size) = files.fold((0, 0), |(count, size), item| (count + 1, size + item.metadata.len()));
        link.send(HostMessage::Files(FileRequest::Push { under, size }));
        let bar = ui::bytes_bar(format!("Pushing {} ({})", ui::count(count, "file"), DecimalBytes(size)), size);
        match self.write_archive(link.writer(Stream::Push, MAX_WINDOW), &bar) {
            // The agent's answer says why it stopped reading.
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::NotConnected) => {}
            outcome => outcome.context("cannot push")?,
        }
        match replies.recv_timeout(ANSWER_DEADLINE) {
            Ok(FileReply::Pushed(Ok(folder))) => self.adapt(launch, folder.as_path()),
            Ok(FileReply::Pushed(Err(why))) => bail!("cannot push: {why}"),
            _ => bail!("cannot push: the target did not confirm the files; check the connection and try again"),
        }
        Ok(())
    }

    fn write_archive(&self, stream: impl Write, bar: &ProgressBar) -> io::Result<()> {
        let mut archive = tar::Builder::new(zstd::Encoder::new(stream, 1)?);
        for Item { original, path, metadata } in &self.items {
            let mut header = tar::Header::new_gnu();
            header.set_mtime(metadata.mtime().max(1) as u64);
            header.set_mode(if metadata.is_dir() { 0o755 } else { metadata.mode() & 0o755 | 0o600 });
            header.set_size(if metadata.is_file() { metadata.len() } else { 0 });
            if metadata.is_dir() {
                header.set_entry_type(tar::EntryType::Directory);
                archive.append_data(&mut header, path, io::empty())?;
            } else if metadata.is_symlink() {
                header.set_entry_type(tar::EntryType::Symlink);
                archive.append_link(&mut header, path, fs::read_link(original)?)?;
            } else {
                let file = File::open(original)?;
                archive.append_data(&mut header, path, bar.wrap_read((&file).take(metadata.len())))?;
                let now = file.metadata()?;
                if (now.len(), now.modified()?) != (metadata.len(), metadata.modified()?) {
                    return Err(io::Error::other(format!("{} changed meanwhile; try again", original.display())));
                }
            }
        }
        archive.into_inner()?.finish().map(drop)
    }

    fn adapt(&self, launch: &mut Launch, run_folder: &Path) {
        // Joining leaves an absolute path as it is, and `~` is the agent's to expand.
        let place = |chosen: &Path| if chosen.starts_with("~") { chosen.to_owned() } else { run_folder.join(chosen) };
        let working_dir = launch.working_dir.take().map(|chosen| place(chosen.as_path()));
        if let Some(program) = launch.command.first_mut()
            && let Some(pushed) = self.pushed_path(program.as_path(), working_dir.is_none())
        {
            *program = run_folder.join(pushed).into();
        }
        launch.working_dir = Some(working_dir.unwrap_or_else(|| run_folder.to_owned()).into());
        let is_library = |root: &&Root| root.name.as_bytes().windows(3).any(|part| part == b".so");
        let libraries =
            self.roots.iter().filter(|root| !root.is_folder).find(is_library).map(|_| run_folder.to_owned());
        let folders = self.roots.iter().filter(|root| root.is_folder).map(|root| run_folder.join(&root.name));
        // The loader splits the variable at these, with no way to quote them.
        let is_nameable = |folder: &PathBuf| !folder.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte));
        launch.library_path.extend(libraries.into_iter().chain(folders).filter(is_nameable).map(OsBytes::from));
    }

    /// Where the run folder has the program, if the user named it as the host knows it.
    fn pushed_path(&self, program: &Path, starts_in_run_folder: bool) -> Option<&Path> {
        let is_bare_name = !program.as_os_str().as_bytes().contains(&b'/');
        let within = program.strip_prefix(".").unwrap_or(program);
        let named = self.items.iter().find(|item| item.path == within && !item.metadata.is_dir());
        if is_bare_name || (named.is_some() && starts_in_run_folder) {
            return named.map(|item| item.path.as_path());
        }
        // A link keeps its name, which a program may read as a command.
        let beside = fs::canonicalize(program.parent()?).ok()?.join(program.file_name()?);
        let find = |original: PathBuf| self.items.iter().find(|item| item.original == original);
        find(beside).or_else(|| find(fs::canonicalize(program).ok()?)).map(|item| item.path.as_path())
    }
}

/// As `libfoo.so` is to `libfoo.so.1`.
fn is_link_to_sibling(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target.file_name() == Some(target.as_os_str()))
}
