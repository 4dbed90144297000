//! The fuzzer's entry to this crate's parsers.

use std::hint::black_box as keep;

use onequeue_model::SubmissionId;

use crate::ssh::script;
use crate::{ssh, user_files};

/// Parses an answer that came over SSH. Returns whether any parser understood it.
pub fn remote(answer: &[u8], mark: &SubmissionId) -> bool {
    keep(ssh::hint(
        &ssh::SshError::of("host", &String::from_utf8_lossy(answer)).to_string(),
        "far",
    ));
    script::unframe(answer, mark).map(script::file_op_result).is_some()
        | script::parse_login(answer).is_some()
        | user_files::Facts::read(answer).is_some()
}
