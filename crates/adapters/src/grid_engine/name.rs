//! An attempt's submission id is appended to its native name, the only field that both qstat and
//! qacct show.

use onequeue_model::SubmissionId;

use crate::qsub::options::native_name;

/// `node.bash` has this separator too.
const MARK: &str = ".oq-";

pub(super) fn with_token(name: &str, token: &SubmissionId) -> String {
    format!("{}{MARK}{token}", native_name(name))
}

pub(super) fn split(native_name: &str) -> (&str, Option<SubmissionId>) {
    let marked = native_name
        .rsplit_once(MARK)
        .and_then(|(name, suffix)| Some((name, SubmissionId::parse(suffix)?)));
    marked.map_or((native_name, None), |(name, token)| (name, Some(token)))
}
