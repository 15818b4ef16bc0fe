//! Messages that move files between host and target.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileRequest {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileReply {}
