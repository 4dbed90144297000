//! A copy's token rides at the end of its native name, which alone reaches both qstat and qacct.

use onequeue_model::SubmissionId;

use crate::qsub::options::native_name;

/// `node.bash` knows this too.
const MARK: &str = ".oq-";

pub(super) fn with_token(name: &str, token: &SubmissionId) -> String {
    format!("{}{MARK}{token}", native_name(name))
}

pub(super) fn split(native_name: &str) -> (&str, Option<SubmissionId>) {
    let marked =
        native_name.rsplit_once(MARK).and_then(|(name, it)| Some((name, SubmissionId::parse(it)?)));
    marked.map_or((native_name, None), |(name, token)| (name, Some(token)))
}
