//! What `submit` and `run` share: parsing a command line with sbatch's rules, and submitting the
//! job.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use onequeue_api::{Job, MAX_ENVIRONMENT_BYTES, Submission, Submitted};
use onequeue_model::{Bytes, NativeOption, Problem, State};
use onequeue_slurm_syntax::sbatch::{self, COMMAND_LINE, Extra};

use crate::client::Client;
use crate::error::Error;
use crate::{cli, terminal};

/// The options that Onequeue accepts in addition to sbatch's.
const EXTRAS: [Extra; 4] = [
    Extra { name: "pty", takes_value: false },
    Extra { name: "json", takes_value: false },
    Extra { name: "no-wait", takes_value: false },
    Extra { name: "idempotency-key", takes_value: true },
];

pub struct CommandLine {
    options: Vec<NativeOption>,
    /// The script or command, and its arguments.
    pub operands: Vec<OsString>,
}

pub fn usage_error(message: impl std::fmt::Display, hint: &str) -> Error {
    Problem::new(message, hint).at(COMMAND_LINE).into()
}

/// Reads at most one byte more than `limit`. That is enough for the daemon to reject the input as
/// too large.
pub fn read_within(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the name of this process's group, if `sg` or `newgrp` has made it another than the account's.
fn other_group() -> Option<String> {
    let gid = Gid::effective();
    let user = User::from_uid(Uid::effective()).ok()?.filter(|user| user.gid != gid)?;
    let groups = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    Some(Group::from_gid(gid).ok().flatten().filter(|_| groups.contains(&gid))?.name)
}

impl CommandLine {
    /// Parses the arguments. If they only ask for the help or the version, prints that and returns
    /// `None`.
    pub fn read(command: &str, words: &[OsString]) -> Result<Option<Self>, Error> {
        let texts: Vec<String> =
            words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let sbatch::Parsed { options, used } = sbatch::parse_words(&texts, &EXTRAS)?;
        let (option_words, operands) = words.split_at(used.min(words.len()));
        // A job name or comment may lose bytes that are not UTF-8, but a path or a command must
        // not.
        let lost_bytes = |option: &&NativeOption| {
            !matches!(option.name.as_str(), "job-name" | "comment")
                && option.value.as_ref().is_some_and(|value| value.contains('\u{fffd}'))
                && option_words.iter().any(|word| word.to_str().is_none())
        };
        if let Some(option) = options.iter().find(lost_bytes) {
            let message = format!("the value of --{} is not UTF-8", option.name);
            return Err(usage_error(message, "rename the file, or put the text in a script"));
        }
        let mut line = Self { options, operands: operands.to_vec() };
        if line.take("help").or(line.take("usage")).is_some() {
            terminal::print(&cli::help(command))?;
        } else if line.take("version").is_some() {
            terminal::print_line(concat!("onequeue ", env!("CARGO_PKG_VERSION")))?;
        } else {
            return Ok(Some(line));
        }
        Ok(None)
    }

    /// Returns the position of a site's own option that is followed by the first operand.
    pub fn doubtful_option(words: &[String]) -> Option<usize> {
        let sbatch::Parsed { options, used } = sbatch::parse_words(words, &EXTRAS).ok()?;
        let (last, at) = options.last().zip(used.checked_sub(1))?;
        (sbatch::is_site_option(&last.name, &EXTRAS) && words[at] == format!("--{}", last.name))
            .then_some(at)
    }

    pub fn options(&self) -> &[NativeOption] {
        &self.options
    }

    /// Returns the options, with one word for each.
    pub fn words(&self) -> Vec<String> {
        self.options.iter().map(NativeOption::word).collect()
    }

    /// Removes an option that this process handles itself, and returns its last value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let taken = self.options.extract_if(.., |option| option.name == name).last();
        taken.map(|option| option.value.unwrap_or_default())
    }

    fn environment(&mut self) -> Result<BTreeMap<String, Bytes>, Error> {
        let inherited = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), Bytes(value.into_vec())));
        let Some(file) = self.take("export-file") else { return Ok(inherited.collect()) };
        let path =
            file.parse::<u32>().map_or(file.clone(), |descriptor| format!("/dev/fd/{descriptor}"));
        let bytes = File::open(path).and_then(|file| read_within(file, MAX_ENVIRONMENT_BYTES));
        let unreadable = |error| {
            usage_error(format!("--export-file={file} cannot be read: {error}"), "check its name")
        };
        let affects_submission = |name: &str| {
            name.starts_with("SBATCH_") || matches!(name, "ONEQUEUE_CLUSTER" | "SLURM_CLUSTERS")
        };
        let kept = inherited.filter(|(name, _)| affects_submission(name));
        Ok(kept.chain(sbatch::from_export_file(&bytes.map_err(unreadable)?)).collect())
    }

    /// Returns the submission and its idempotency key. The remaining operands become the script's
    /// arguments.
    pub fn into_submission(
        mut self,
        script: Vec<u8>,
        script_name: Option<String>,
    ) -> Result<(Submission, String), Error> {
        if self.take("pty").is_some() {
            return Err(usage_error("a batch job has no terminal", "use 'onequeue run --pty'"));
        }
        let directory =
            std::env::current_dir().map_err(|error| error.to_string()).and_then(|dir| {
                dir.into_os_string().into_string().map_err(|_| "its name is not UTF-8".to_owned())
            });
        let directory = directory.map_err(|reason| {
            Problem::new(
                format!("the current directory cannot be used: {reason}"),
                "change to another",
            )
        })?;
        let key =
            self.take("idempotency-key").unwrap_or_else(|| onequeue_spool::random_id().to_string());
        let no_wait = self.take("no-wait").is_some();
        let environment = self.environment()?;
        let mask = umask(Mode::empty());
        umask(mask);
        let submission = Submission {
            script: Bytes(script),
            directory,
            host: None,
            script_name,
            options: self.words(),
            arguments: self.operands.into_iter().map(|word| Bytes(word.into_vec())).collect(),
            limits: onequeue_exec::limits::of_this_process(),
            group: other_group(),
            environment,
            umask: Some(mask.bits()),
            keep_output: false,
            no_wait,
            drop_in: false,
        };
        Ok((submission, key))
    }
}

pub async fn send(client: &Client, submission: &Submission, key: &str) -> Result<Submitted, Error> {
    let submitted = client.submit(submission, key).await?;
    terminal::print_submit_notices(&submitted.messages, &submitted.warnings);
    Ok(submitted)
}

/// Returns the job's exit code, which is 0 only if the job completed.
pub fn exit_code(job: &Job) -> u8 {
    let failure = job.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).max(1);
    if job.state == State::Completed { 0 } else { failure }
}

/// Prints how the job ended, unless it completed, and returns its exit code.
pub fn report_outcome(job: &Job) -> u8 {
    if job.state != State::Completed {
        terminal::say(&format!("onequeue: {}", terminal::summary(job)));
    }
    exit_code(job)
}
