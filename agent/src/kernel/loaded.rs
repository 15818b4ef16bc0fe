//! The kernel's loaded modules, from `/proc/modules` and `/sys/module`.

use std::fs;
use std::ops::Range;

use prof_protocol::Identity;

use super::build_id_in;
use crate::procfs::hex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub name: String,
    pub base: u64,
    /// Of code and data together, which since Linux 6.4 lie apart.
    pub size: u64,
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub identity: Identity,
    /// From `.text` to the end of the module's code, or somewhat beyond.
    pub text: Range<u64>,
}

impl Loaded {
    /// By address, and without those whose address is hidden.
    pub fn list() -> Vec<Loaded> {
        let text = fs::read_to_string("/proc/modules").unwrap_or_default();
        let mut all: Vec<Loaded> = text.lines().filter_map(Loaded::parse).collect();
        all.sort_unstable_by_key(|loaded| loaded.base);
        all
    }

    /// `ext4 937984 1 - Live 0xffffffffc03a5000 (E)`
    fn parse(line: &str) -> Option<Loaded> {
        let mut fields = line.split(' ');
        let (name, size) = (fields.next()?.to_owned(), fields.next()?.parse().ok()?);
        Some(Loaded { name, size, base: hex(fields.nth(3)?).filter(|&base| base != 0)? })
    }

    pub fn build_id(&self) -> Option<Identity> {
        build_id_in(&format!("/sys/module/{}/notes/.note.gnu.build-id", self.name))
    }

    pub fn placement(&self) -> Placement {
        let folder = format!("/sys/module/{}", self.name);
        let section = |name| hex(&fs::read_to_string(format!("{folder}/sections/{name}")).ok()?);
        let data = [".note.gnu.build-id", ".rodata", ".gnu.linkonce.this_module"].into_iter().filter_map(section);
        let end = data.filter(|&address| address > self.base).fold(self.base.saturating_add(self.size), u64::min);
        let text = section(".text").filter(|text| (self.base..end).contains(text));
        let identity = match (self.build_id(), text) {
            (Some(identity), Some(_)) => identity,
            // Only root sees `.text`. Addresses from the base do not fit the module's file, so they
            // get an identity that no file has.
            (Some(identity), None) => prof_elf::identity_of_text(format!("{identity} from its base").as_bytes()),
            (None, _) => {
                // The folder's time tells one loading from the next.
                let loaded_at = fs::metadata(&folder).and_then(|folder| folder.modified()).ok();
                prof_elf::identity_of_text(format!("{} {self:?} {text:?} {loaded_at:?}", super::identity()).as_bytes())
            }
        };
        Placement { identity, text: text.unwrap_or(self.base)..end }
    }
}
