//! How well a module could be named, and why.

use prof_protocol::{Module, ModuleKind};
use serde::{Deserialize, Serialize};

use crate::locate::Rejected;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    None,
    /// Dynamic symbols only.
    Exports,
    Functions,
    /// Lines and inlined frames too.
    Full,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::None => "none",
            Status::Exports => "exports",
            Status::Functions => "functions",
            Status::Full => "full",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleStatus {
    pub status: Status,
    /// The files that the names came from.
    pub used: Vec<String>,
    /// Every place that was searched, in order.
    pub searched: Vec<String>,
    pub rejected: Vec<Rejected>,
    /// Why names or lines are missing, in a few words.
    pub cause: Option<String>,
    /// What would supply them.
    pub remedy: Option<String>,
}

impl ModuleStatus {
    /// Whether `module` is generated code that has a map.
    pub fn is_read_map(&self, module: &Module) -> bool {
        module.kind == ModuleKind::Jit && self.status != Status::None
    }
}
