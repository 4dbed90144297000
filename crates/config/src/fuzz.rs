//! The fuzzer's entry point to this crate's parsers.

use crate::{ClusterFile, Settings};

/// Whether the text is a cluster file, or settings.
pub fn read(text: &str) -> bool {
    ClusterFile::parse("alpha.yml", text).is_ok() | Settings::parse("onequeue.yml", text).is_ok()
}
