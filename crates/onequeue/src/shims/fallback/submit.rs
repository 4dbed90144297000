//! `sbatch`, `salloc` and `srun` without the daemon.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jiff::Timestamp;
use onequeue_api::Submission;
use onequeue_model::NativeOption;
use onequeue_model::adopt::DirectSubmit;
use onequeue_shims::{Output, allocation, harmless, srun};
use onequeue_slurm_syntax::sbatch::{self, Batch, Reader};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::host::{self, DraftNote};
use super::identify::{self, Purpose};
use super::new_job::{self, NewJob, Plan};
use super::site::Site;
use super::{Refusal, announce, slurm};
use crate::commands::submission::CommandLine;
use crate::shims::heterogeneous::in_memory;
use crate::shims::{real, to_strings};
use crate::terminal;

/// A job that the drop-in `sbatch` has read.
pub struct BatchJob<'a> {
    /// The whole command line.
    pub words: &'a [OsString],
    /// The command line's options.
    pub given: Vec<NativeOption>,
    /// The script's name, if it has one, and its arguments.
    pub operands: Vec<OsString>,
    pub submission: &'a Submission,
}

/// Plans the job, and checks with its cluster that Slurm knows its parents and will give it a free id.
async fn checked_plan<'a>(
    site: &'a Site,
    given: &[NativeOption],
    batch: &Batch,
) -> Result<Plan<'a>, Refusal> {
    let job = NewJob { given, options: &batch.options, noted_jobs: host::noted_jobs(site)? };
    let plan = new_job::plan(site, &job)?;
    let name = plan.cluster.name;
    let directories = host::job_directories(site, &plan.parents)?;
    let mut parents = Vec::new();
    for id in &plan.parents {
        let located = identify::locate(site, id, None, &directories)?;
        identify::check_parent(id, &located, name)?;
        parents.push((id, located));
    }
    // Slurm would take a parent that it no longer lists to have completed.
    let listed = slurm::targets(site, &parents, Purpose::Reach).await;
    listed.into_iter().flatten().try_for_each(|target| target.map(drop))?;
    let next_id = slurm::controller(site, plan.cluster).await?.next_job_id;
    new_job::check_next_id(site, name, next_id)?;
    Ok(plan)
}

/// Replaces this process with Slurm's `salloc` or `srun`.
pub async fn allocate(site: &Site, command: &str, words: &[OsString]) -> Result<Output, Refusal> {
    let words = to_strings(words);
    if let Some(at) = srun::doubtful_option(&words).filter(|at| at + 2 < words.len()) {
        return Err(Refusal::DoubtfulOption(words.get(at).cloned().unwrap_or_default()));
    }
    if command == "srun" && srun::read(&words, &site.environment) == Ok(srun::Request::InOtherJob) {
        return Err(Refusal::NeedsDaemon("jobid".to_owned()));
    }
    let components = match allocation::components(command, &words, &site.environment) {
        Ok(components) => components,
        Err(usage_error) => return Ok(usage_error),
    };
    let [component] = &components[..] else { return Err(Refusal::Heterogeneous) };
    let clusters = site.environment.get_key_value("SLURM_CLUSTERS");
    let variables = clusters.map(|(name, value)| (name.clone(), value.as_str().into()));
    let variables = variables.into_iter().collect();
    let batch = match sbatch::read("script", b"#!/bin/sh\n:\n", &variables, &component.options) {
        Ok(batch) => batch,
        Err(error) => return Ok(crate::shims::failure(command, &error.into(), 1)),
    };
    let plan = checked_plan(site, &batch.given, &batch).await?;
    let words = allocation::arguments(&words, &components, &[plan.added]);
    slurm::exec(site, plan.cluster, command, plan.pin, words)
}

/// Passes on the command's stderr, without the words that make workflow tools submit again. Calls
/// `accepted` with the id in its stdout, which with `--wait` comes long before its end.
/// Returns whether there was an id, and the exit code.
async fn follow(mut child: Child, accepted: impl FnOnce(u64)) -> io::Result<(bool, u8)> {
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout, stderr) = pipes.ok_or_else(|| io::Error::other("it has no pipes"))?;
    let say = |line: &[u8]| terminal::say(&harmless(&String::from_utf8_lossy(line)));
    let mut accepted = Some(accepted);
    let read_id = async {
        let mut lines = BufReader::new(stdout).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            let id =
                String::from_utf8_lossy(&line).split(';').next().and_then(|id| id.parse().ok());
            match id.and_then(|id| Some((id, accepted.take()?))) {
                Some((id, accepted)) => accepted(id),
                None => say(&line),
            }
        }
    };
    let pass_on = async {
        let mut lines = BufReader::new(stderr).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            say(&line);
        }
    };
    tokio::join!(read_id, pass_on);
    let status = child.wait().await?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok((accepted.is_none(), code.and_then(|code| code.try_into().ok()).unwrap_or(1)))
}

fn note_of(submission: &Submission, batch: &Batch, cluster: &str) -> DirectSubmit {
    let options = &batch.options;
    let script = submission.script_name.as_deref().and_then(|name| name.rsplit('/').next());
    let chdir = options.chdir.as_ref().map_or(".", |(dir, _)| dir);
    let workdir: PathBuf = Path::new(&submission.directory).join(chdir).components().collect();
    DirectSubmit {
        cluster: cluster.to_owned(),
        number: u64::MAX,
        indices: options.array.iter().flat_map(|(indices, _)| indices.iter()).collect(),
        name: options.name.as_deref().or(script).unwrap_or("sbatch").to_owned(),
        workdir: workdir.display().to_string(),
        began_at: Timestamp::now(),
        answered_at: Timestamp::now(),
    }
}

/// Submits the job with Slurm's `sbatch`, and leaves a note of it for the daemon.
pub async fn sbatch(site: &Site, job: BatchJob<'_>) -> Result<Output, Refusal> {
    let BatchJob { words, mut given, mut operands, submission } = job;
    let words = to_strings(words);
    // With one operand, that operand has been read as the script, so it is no option's value.
    if let Some(at) = CommandLine::doubtful_option(&words).filter(|_| operands.len() > 1) {
        return Err(Refusal::DoubtfulOption(words.get(at).cloned().unwrap_or_default()));
    }
    let Submission { script, script_name, environment, options, .. } = submission;
    let name = script_name.as_deref().unwrap_or("script");
    let batch = match sbatch::read_as(Reader::Sbatch, name, script, environment, options) {
        Ok(batch) => batch,
        Err(error) => return Ok(crate::shims::failure("sbatch", &error.into(), 1)),
    };
    let all = [&given[..], &batch.given[..]].concat();
    let has_option = |name: &str| all.iter().any(|option| option.name == name);
    let plan = checked_plan(site, &all, &batch).await?;
    let cluster = plan.cluster.name;

    given.retain(|option| !matches!(option.name.as_str(), "cluster" | "clusters" | "quiet"));
    // This process has drained a script that is a pipe, so Slurm gets a copy of it on stdin.
    if let Some(file) = operands.first_mut().filter(|file| !Path::new(file).is_file()) {
        *file = "/dev/stdin".into();
    }
    let mut command = slurm::command(site, plan.cluster, "sbatch", plan.pin)?;
    command.args(given.iter().map(NativeOption::word)).args(&plan.added);
    command.arg("--parsable").args(operands);
    match in_memory(script) {
        Ok(stdin) => command.stdin(stdin),
        Err(error) => return Ok(Output::failure(format_args!("sbatch: error: {error}"))),
    };
    if has_option("test-only") {
        announce("sbatch", cluster);
        return Ok(real::exec("sbatch", &mut command));
    }

    let note = note_of(submission, &batch, cluster);
    let draft = DraftNote::new(site, plan.cluster.file, &note)?;
    announce("sbatch", cluster);
    let accepted = |number| {
        let noted = draft.finish(&DirectSubmit { number, answered_at: Timestamp::now(), ..note });
        if let Err(error) = noted {
            terminal::say(&format!(
                "sbatch: warning: the job cannot be noted in your spool, so the daemon learns of it only while {cluster} lists it: {error}"
            ));
        }
        if new_job::check_next_id(site, cluster, Some(number)).is_err() {
            terminal::say(&format!(
                "sbatch: warning: another job may have this id, so name this one with -M {cluster}"
            ));
        }
        if has_option("parsable") || !has_option("quiet") {
            let lead = if has_option("parsable") { "" } else { "Submitted batch job " };
            if terminal::print_line(&format!("{lead}{number}")).is_err() {
                terminal::say(&format!("sbatch: the job is queued, as {number}"));
            }
        }
    };
    let child = Command::from(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    Ok(match async { follow(child?, accepted).await }.await {
        Ok((false, 0)) => Output::failure(format_args!(
            "sbatch: error: Slurm's own sbatch printed no id, so check whether {cluster} has the job before you submit it again"
        )),
        Ok((_, code)) => Output { code, ..Output::default() },
        Err(error) => Output::failure(format_args!("sbatch: error: Slurm's own sbatch: {error}")),
    })
}
