//! The profile on disk: a header, the columns, and an index in JSON.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use prof_elf::Bytes;
use serde::{Deserialize, Serialize};

use super::{Columns, Meta, Profile};

const MAGIC: [u8; 8] = *b"prof\0pro";
/// Raise it with any change to the columns or to [`Meta`].
const VERSION: u32 = 3;
const ALIGNMENT: usize = 8;
/// Below this size, starting threads costs more than checking, and reading no more than mapping.
const LARGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u32,
    index_crc: u32,
    /// The index runs from here to the end of the file.
    index_offset: u64,
}

#[derive(Serialize, Deserialize)]
struct Index<M> {
    sections: Vec<Section>,
    meta: M,
}

#[derive(Serialize, Deserialize)]
struct Section {
    offset: usize,
    bytes: usize,
    crc: u32,
}

impl Section {
    fn of<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        file.get(self.offset..)?.get(..self.bytes)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it was made by another version of prof")]
    OtherVersion,
    #[error("it is damaged ({0})")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Opened {
    bytes: Bytes,
    sections: Vec<Section>,
    pub meta: Meta,
    pub result_path: PathBuf,
}

impl Opened {
    fn try_columns(&self) -> Option<Columns<'_>> {
        Columns::cast(self.sections.iter().map_while(|section| section.of(&self.bytes)))
    }

    pub fn columns(&self) -> Columns<'_> {
        self.try_columns().expect("the sections were checked on opening")
    }

    fn check(&self) -> Result<(), Unreadable> {
        let columns = self.try_columns().ok_or(Unreadable::Damaged("a column lies outside the file"))?;
        let intact = || self.sections.iter().all(|it| it.of(&self.bytes).map(crc32fast::hash) == Some(it.crc));
        let sound = || columns.tables_are_sound(&self.meta) && columns.tree_is_sound() && columns.samples_are_sound();
        match if self.bytes.len() < LARGE_BYTES { (intact(), sound()) } else { rayon::join(intact, sound) } {
            (false, _) => Err(Unreadable::Damaged("a checksum does not match")),
            (_, false) => Err(Unreadable::Damaged("its columns contradict each other")),
            _ => Ok(()),
        }
    }
}

/// Queries trust what was checked, so they must never see the zeros of a file that has shrunk.
fn load(file: &File) -> io::Result<Bytes> {
    fn give_up() -> ! {
        let message = b"prof: error: the profile was cut short while prof read it; make it anew with `prof finalize`\n";
        let _ = rustix::io::write(rustix::stdio::stderr(), message);
        signal_hook::low_level::exit(crate::FAILURE.into())
    }
    let size = file.metadata()?.len();
    if size >= LARGE_BYTES as u64 {
        return Bytes::map_or_else(file, give_up);
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes.into())
}

fn read_index(bytes: &[u8]) -> Result<Index<Meta>, Unreadable> {
    let header = bytes.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>);
    let header = header.filter(|header| header.magic == MAGIC).ok_or(Unreadable::Damaged("it has no header"))?;
    if header.version != VERSION {
        return Err(Unreadable::OtherVersion);
    }
    let index = usize::try_from(header.index_offset).ok().and_then(|offset| bytes.get(offset..));
    let index = index.filter(|index| !index.is_empty() && crc32fast::hash(index) == header.index_crc);
    let index = index.ok_or(Unreadable::Damaged("its index is cut off or changed"))?;
    serde_json::from_slice(index).map_err(|_| Unreadable::OtherVersion)
}

impl Profile {
    /// Maps and checks a profile of the result at `result_path`.
    pub fn read(file: &File, result_path: &Path) -> Result<Profile, Unreadable> {
        let _phase = tracing::info_span!("open profile").entered();
        let bytes = load(file)?;
        let Index { sections, meta } = read_index(&bytes)?;
        let mut opened = Opened { bytes, sections, meta, result_path: result_path.to_owned() };
        opened.check()?;
        if opened.bytes.len() >= LARGE_BYTES {
            // Checking touched every page. In a new mapping only those that queries need count as memory.
            opened.bytes = load(file)?;
            opened.try_columns().ok_or(Unreadable::Damaged("it shrank while it was read"))?;
        }
        Ok(Profile(Arc::new(opened)))
    }

    /// The index alone, without the cost of checking the columns.
    pub fn read_meta(file: &File) -> Result<Meta, Unreadable> {
        Ok(read_index(&Bytes::map(file)?)?.meta)
    }
}

/// Writes the columns in the order of [`Columns`].
pub struct Writer<'a> {
    out: BufWriter<&'a File>,
    sections: Vec<Section>,
    column_start: usize,
    position: usize,
    crc: crc32fast::Hasher,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a File) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        out.write_all(bytemuck::bytes_of(&Header::zeroed()))?;
        let position = size_of::<Header>();
        Ok(Writer { out, sections: Vec::new(), column_start: position, position, crc: crc32fast::Hasher::new() })
    }

    pub fn column<T: Pod>(&mut self, values: &[T]) -> io::Result<()> {
        self.part(values)?;
        self.end_column()
    }

    /// Adds to the current column.
    pub fn part<T: Pod>(&mut self, values: &[T]) -> io::Result<()> {
        let bytes = bytemuck::cast_slice(values);
        self.crc.update(bytes);
        self.position += bytes.len();
        self.out.write_all(bytes)
    }

    pub fn end_column(&mut self) -> io::Result<()> {
        let crc = std::mem::take(&mut self.crc).finalize();
        self.sections.push(Section { offset: self.column_start, bytes: self.position - self.column_start, crc });
        self.column_start = self.position.next_multiple_of(ALIGNMENT);
        self.out.write_all(&[0; ALIGNMENT][..self.column_start - self.position])?;
        self.position = self.column_start;
        Ok(())
    }

    pub fn finish(mut self, meta: &Meta) -> io::Result<()> {
        let index = serde_json::to_vec(&Index { sections: self.sections, meta })?;
        self.out.write_all(&index)?;
        self.out.flush()?;
        let index_crc = crc32fast::hash(&index);
        let header = Header { magic: MAGIC, version: VERSION, index_crc, index_offset: self.position as u64 };
        self.out.get_ref().write_all_at(bytemuck::bytes_of(&header), 0)
    }
}
