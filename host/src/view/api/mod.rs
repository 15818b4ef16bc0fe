//! The page's questions. Each is put to the query engine, whose answer is cut to what a screen can show.
//! `assets/types.js` describes the answers from the page's side.

mod code;
mod flame;
mod label;
mod overview;
mod scope;
mod table;
mod timeline;

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::profile::Profile;
use crate::query::annotate::SourceFiles;
use crate::result::ResultDir;
use crate::symbolize::Symbolizer;

pub struct Api {
    result: ResultDir,
    profile: Profile,
    recent: scope::Recent,
    sources: SourceFiles,
    symbolizer: OnceLock<Symbolizer>,
}

impl Api {
    pub fn new(result: ResultDir, profile: Profile, source_dirs: &[PathBuf]) -> Self {
        let sources = SourceFiles::new(&result, &profile, source_dirs);
        Api { result, profile, recent: scope::Recent::default(), sources, symbolizer: OnceLock::new() }
    }

    /// Takes and gives JSON.
    pub fn answer(&self, topic: &str, question: &[u8]) -> Result<Vec<u8>> {
        let _phase = tracing::info_span!("answer", topic).entered();
        match topic {
            "overview" => Ok(serde_json::to_vec(&self.overview()?)?),
            "symbols" => self.symbols(),
            "timeline" => in_json(question, |it| self.timeline(it)),
            "flame" => in_json(question, |it| self.flame(it)),
            "search" => in_json(question, |it| self.search(it)),
            "table" => in_json(question, |it| self.table(it)),
            "hot-path" => in_json(question, |it| self.hot_path(it)),
            "function" => in_json(question, |it| self.function(it)),
            "source" => in_json(question, |it| self.source(it)),
            "assembly" => in_json(question, |it| self.assembly(it)),
            _ => bail!("there is no topic `{topic}`"),
        }
    }
}

fn in_json<Q: DeserializeOwned, A: Serialize>(question: &[u8], answer: impl FnOnce(Q) -> Result<A>) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&answer(serde_json::from_slice(question)?)?)?)
}
