//! The limits on a submission's size, which are checked before any work is done on it.

use onequeue_api::{MAX_ENVIRONMENT_BYTES, Submission};
use onequeue_model::array::WINDOW;
use onequeue_model::pattern::{self, Facts, Patterns};
use onequeue_model::{ErrorKind, Job, RequestError, limits};

/// The kernel cannot open a file by a longer path.
const MAX_PATH_BYTES: usize = 4095;
/// Several times the size of a usual job's record. A larger record counts as more than one job
/// against the user's quota.
const USUAL_RECORD_BYTES: usize = 16 << 10;
/// The limit on the task records that an array creates in one commit. Other users' commits wait
/// meanwhile.
const MAX_TASKS_BYTES: usize = 16 << 20;
const LONGEST_ID: u64 = u32::MAX as u64;
const MAX_KEY_BYTES: usize = 255;
/// The kernel's limit for one argument or variable of a new process.
const MAX_WORD_BYTES: usize = 128 * 1024 - 1;

pub fn check_submission(submission: &Submission, key: Option<&str>) -> Result<(), RequestError> {
    let Submission { environment, arguments, options, directory, script_name, .. } = submission;
    let variables =
        environment.iter().map(|(name, v)| [name.as_bytes(), b"=", v].concat()).collect();
    let texts = options.iter().chain([directory]).chain(script_name).chain(&submission.host);
    let texts = texts.map(|text| text.as_bytes());
    let words = arguments.iter().map(|word| &word[..]).chain(texts).map(<[u8]>::to_vec).collect();
    for (what, items, hint) in [
        ("environment", variables, "unset the large variables, and pass such data in a file"),
        ("command line", words, "pass such data in a file"),
    ] {
        let items: Vec<Vec<u8>> = items;
        let too_large = |limit: String| ErrorKind::TooLarge.because(limit, hint);
        if items.iter().map(|item| item.len() + 1).sum::<usize>() > MAX_ENVIRONMENT_BYTES {
            let mib = MAX_ENVIRONMENT_BYTES >> 20;
            return Err(too_large(format!("the {what} is larger than the limit of {mib} MiB")));
        }
        if items.iter().any(|item| item.len() > MAX_WORD_BYTES) {
            return Err(too_large(format!("one item of the {what} is past the limit of 128 KiB")));
        }
        if items.iter().any(|item| item.contains(&0)) {
            return Err(ErrorKind::Invalid.because(format!("the {what} holds a NUL byte"), hint));
        }
    }
    let wrong = |message: &str, hint| Err(ErrorKind::Invalid.because(message, hint));
    if environment.keys().any(|name| name.is_empty() || name.contains('=')) {
        wrong("a variable's name is empty or holds '='", "correct the environment")
    } else if !directory.starts_with('/') {
        wrong("'directory' is not an absolute path", "give the whole path")
    } else if submission.limits.keys().any(|name| !limits::NAMES.contains(&name.as_str())) {
        wrong("'limits' has an unknown name", "use Slurm's names, such as STACK and NOFILE")
    } else if submission.umask.is_some_and(|umask| umask > 0o777) {
        wrong("'umask' is past 511, which is 777 in octal", "give it as a decimal number")
    } else {
        check_key(key)
    }
}

/// Returns the job's [`Job::extra_weight`]. Fails if a file name is too long, or if an array's
/// tasks would be too large together.
pub fn weigh_job(job: &Job, files: &Patterns) -> Result<u32, RequestError> {
    let name = &job.name;
    let user = &job.owner.name;
    let workdir = &job.workdir;
    let facts = Facts { index: None, name, user, workdir };
    let too_large = |message: String| ErrorKind::TooLarge.because(message, "use shorter names");
    let mut path_bytes = 0;
    for pattern in files.all().chain([workdir]) {
        let is_short = pattern.len() <= MAX_PATH_BYTES;
        let length = is_short
            .then(|| pattern::expand(pattern, &facts).path(LONGEST_ID, LONGEST_ID, "").len());
        path_bytes += length.filter(|length| *length <= MAX_PATH_BYTES).ok_or_else(|| {
            too_large(format!(
                "the path {pattern:.60}... is past the limit of {MAX_PATH_BYTES} bytes"
            ))
        })?;
        if path_bytes > MAX_ENVIRONMENT_BYTES {
            let mib = MAX_ENVIRONMENT_BYTES >> 20;
            return Err(too_large(format!(
                "the job's paths are past the limit of {mib} MiB in all"
            )));
        }
    }
    let bytes = onequeue_ledger::record_bytes(job) + path_bytes;
    let at_once = job.array().map_or(0, |array| array.indices.len().min(WINDOW));
    if bytes.saturating_mul(at_once as usize) > MAX_TASKS_BYTES {
        let kib = bytes >> 10;
        let mib = MAX_TASKS_BYTES >> 20;
        let message = format!(
            "the options take {kib} KiB, which for {at_once} tasks is past the limit of {mib} MiB"
        );
        return Err(ErrorKind::TooLarge.because(message, "use shorter options, or fewer tasks"));
    }
    Ok(u32::try_from(bytes / USUAL_RECORD_BYTES).unwrap_or(u32::MAX))
}

pub fn check_key(key: Option<&str>) -> Result<(), RequestError> {
    match key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        true => Err(ErrorKind::Invalid
            .because("an idempotency key has 1 to 255 bytes", "use a UUID, for example")),
        false => Ok(()),
    }
}
