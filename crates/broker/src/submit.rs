//! Takes a new job: check it, record it, and wait a moment for the scheduler's verdict.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::random_token;
use onequeue_api::{self as api, MAX_ENVIRONMENT_BYTES, Submission};
use onequeue_ledger::{LedgerError, Records};
use onequeue_model::{
    Event, FileName, Job, JobId, Owner, Placement, Poll, Problem, Request, Sending, Spool, State,
    dispatch,
};
use onequeue_slurm_syntax::pattern::{self, Facts};
use onequeue_slurm_syntax::sbatch::{self, Batch, Options};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::site::Followed;
use crate::{Broker, BrokerError, ErrorKind, view};

const VERDICT_WAIT: Duration = Duration::from_secs(3);
const MAX_KEY_BYTES: usize = 255;
/// The kernel's limit for one argument or variable of a new process.
const MAX_WORD_BYTES: usize = 128 * 1024 - 1;

fn check_limits(submission: &Submission, key: Option<&str>) -> Result<(), BrokerError> {
    let Submission { environment, arguments, options, directory, script_name, .. } = submission;
    let variables =
        environment.iter().map(|(name, v)| [name.as_bytes(), b"=", v].concat()).collect();
    let texts = options.iter().chain([directory]).chain(script_name).map(|text| text.as_bytes());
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
    } else if submission.umask.is_some_and(|umask| umask > 0o777) {
        wrong("'umask' is past 511, which is 777 in octal", "give it as a decimal number")
    } else if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        wrong("an idempotency key has 1 to 255 bytes", "use a UUID, for example")
    } else {
        Ok(())
    }
}

/// Leaves out the environment, which differs between two tries from one script.
fn digest(submission: &Submission) -> String {
    let Submission { script, arguments, options, directory, .. } = submission;
    let text = serde_json::to_vec(&(script, arguments, options, directory)).unwrap_or_default();
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A job that lacks only its id.
struct Draft {
    options: Options,
    name: String,
    owner: Owner,
    home: String,
    workdir: String,
    spool: String,
    keep_output: bool,
}

impl Draft {
    fn into_job(self, id: JobId, now: Timestamp) -> Job {
        let Self { options, name, owner, home, workdir, spool, keep_output } = self;
        // The random part keeps apart the jobs of two ledgers that share a spool.
        let dir = format!("{spool}/{id}-{:.8}", random_token().to_string());
        let facts =
            Facts { id: id.0, array: None, name: &name, user: &owner.name, workdir: &workdir };
        let expand = |pattern: &str| pattern::expand(pattern, &facts);
        let holds_output = keep_output && options.stdout.is_none();
        let kept = |kind| holds_output.then(|| FileName::plain(format!("{dir}.{kind}")));
        let stdout = kept("out")
            .unwrap_or_else(|| expand(options.stdout.as_deref().unwrap_or("slurm-%j.out")));
        let stderr = options.stderr.as_deref().map(expand).or(kept("err"));
        let stdin = options.stdin.as_deref().map(expand);
        Job {
            id,
            comment: options.comment,
            state: if options.hold { State::Held } else { State::Pending },
            reason: Some(format!("about to be submitted to {home}")),
            submitted_at: now,
            placement: Placement {
                partition: options.partition,
                time_limit: options.resources.time_limit,
                ..Placement::default()
            },
            stdin,
            stderr: stderr.filter(|stderr| *stderr != stdout),
            stdout: Some(stdout),
            spool: Some(Spool { dir, cleaned: false, holds_output }),
            hold: options.hold,
            cluster: home.clone(),
            name,
            owner,
            home,
            workdir,
            ..Job::default()
        }
    }
}

/// The job that a key has made, with its digest. One that was turned away does not count.
fn keyed(
    records: &Records<'_>,
    uid: u32,
    key: &str,
) -> Result<Option<(JobId, String)>, LedgerError> {
    let Some((id, digest)) = records.by_key(uid, key)? else { return Ok(None) };
    Ok(records.job(id)?.filter(|job| !job.unlisted).map(|_| (id, digest)))
}

impl Broker {
    /// With a `key` that was used before, gives the job that it made then.
    pub async fn submit(
        self: &Arc<Self>,
        submission: Submission,
        key: Option<String>,
    ) -> Result<api::Submitted, BrokerError> {
        check_limits(&submission, key.as_deref())?;
        let Submission { script, script_name, environment, options, .. } = &submission;
        let batch =
            sbatch::read(script_name.as_deref().unwrap_or("script"), script, environment, options)
                .map_err(|error| ErrorKind::Invalid.of(error))?;
        let (wait, mut warnings) = (batch.options.wait, batch.warnings.clone());
        let (uid, key) = (self.user.uid, key.map(|key| (key, digest(&submission))));

        let earlier = match key.clone() {
            Some((key, _)) => self.ledger.read(move |records| keyed(records, uid, &key)).await?,
            None => None,
        };
        let (id, earlier_digest) = match earlier {
            Some((id, digest)) => (id, Some(digest)),
            None => self.record(&submission, batch, key.clone(), &mut warnings).await?,
        };
        if earlier_digest.is_some() && earlier_digest != key.map(|(_, digest)| digest) {
            let message = format!("this idempotency key made job {id}, from another submission");
            return Err(ErrorKind::Conflict.because(message, "use a new key for each new job"));
        }

        let deadline =
            Instant::now() + if submission.no_wait { Duration::ZERO } else { VERDICT_WAIT };
        let job = self.verdict(id, deadline).await?;
        if !submission.no_wait && earlier_digest.is_none() {
            self.turn_away(&job).await?;
        }
        Ok(api::Submitted {
            job: view::job(&self.site(), &job),
            warnings: warnings.into_iter().map(Into::into).collect(),
            wait,
        })
    }

    /// Returns the job's id, and the earlier submission's digest if the key has been used by now.
    async fn record(
        self: &Arc<Self>,
        submission: &Submission,
        Batch { script, options, .. }: Batch,
        key: Option<(String, String)>,
        warnings: &mut Vec<Problem>,
    ) -> Result<(JobId, Option<String>), BrokerError> {
        self.reload().await;
        let site = self.site();
        let from_environment =
            submission.environment.get("ONEQUEUE_CLUSTER").filter(|v| !v.is_empty());
        let from_environment = from_environment.map(|name| {
            (String::from_utf8_lossy(name).into_owned(), "$ONEQUEUE_CLUSTER".to_owned())
        });
        let home = (self.choose(&site, options.clusters.clone().or(from_environment)))
            .map_err(|problem| ErrorKind::Refused.of(problem))?;
        let request = Request {
            script,
            arguments: submission.arguments.clone(),
            environment: sbatch::exported(&options, &submission.environment),
            export: options.export.clone(),
            submit_dir: submission.directory.clone(),
            umask: submission.umask,
            time_zone: (submission.environment.get("TZ"))
                .map(|zone| String::from_utf8_lossy(zone).into_owned()),
            append: options.append,
            resources: options.resources.clone(),
            options: options.native.clone(),
        };
        warnings
            .extend(home.cluster.adapter.check(&request).map_err(|p| ErrorKind::Refused.of(p))?);
        warnings.extend(crate::clusters::doubts(&site, home));
        let draft = self.draft(home, submission, options).await?;

        let (uid, first_id) = (self.user.uid, site.config.settings.first_job_id.get().into());
        let write = self.ledger.write(move |transaction| {
            if let Some((key, _)) = &key
                && let Some((id, digest)) = keyed(&transaction.records, uid, key)?
            {
                return Ok((id, Some(digest)));
            }
            let (id, now) = (transaction.new_id(first_id)?, Timestamp::now());
            let job = draft.into_job(id, now);
            let message = format!("submitted by {} for {}", job.owner.name, job.home);
            let event = Event::entered(now, job.state, message);
            transaction.put(job, &[event])?;
            transaction.put_request(id, &request)?;
            key.map_or(Ok(()), |(key, digest)| transaction.put_key(id, uid, &key, &digest))?;
            Ok((id, None))
        });
        let recorded = write.await?;
        match home.cluster.poll() {
            Poll::Answered(_) => home.cluster.wake_dispatcher.notify_one(),
            _ => home.cluster.wake_reconciler.notify_one(),
        }
        Ok(recorded)
    }

    async fn draft(
        &self,
        Followed { plan, cluster }: &Followed,
        submission: &Submission,
        options: Options,
    ) -> Result<Draft, BrokerError> {
        let (chdir, place) = options.chdir.clone().unzip();
        let workdir = Path::new(&submission.directory).join(chdir.unwrap_or_default());
        let workdir: std::path::PathBuf = workdir.components().collect();
        // On other storage, only the wrapper can tell.
        if plan.file.storage.is_none()
            && let Err(error) = cluster.runner.check_directory(workdir.clone()).await
        {
            let message =
                format!("the working directory {} cannot be used: {error}", workdir.display());
            let hint = "create it, or name another with --chdir";
            return Err(ErrorKind::Invalid.of(Problem { place, ..Problem::new(message, hint) }));
        }
        let script = submission.script_name.as_deref().and_then(|name| name.rsplit('/').next());
        let script = script.filter(|name| !name.is_empty()).unwrap_or("sbatch");
        let spool = plan.file.spool.as_ref().map(|spool| spool.replace("%u", &self.user.name));
        Ok(Draft {
            name: options.name.clone().unwrap_or_else(|| script.to_owned()),
            options,
            owner: self.user.clone(),
            home: cluster.name.clone(),
            workdir: workdir.display().to_string(),
            spool: spool.unwrap_or_else(|| self.paths.spool().display().to_string()),
            keep_output: submission.keep_output,
        })
    }

    async fn verdict(&self, id: JobId, deadline: Instant) -> Result<Arc<Job>, BrokerError> {
        self.job_when(id, deadline, |job| {
            let accepted = job.copies.iter().any(|copy| copy.sending == Sending::Accepted);
            accepted || job.state.is_final() || job.obstacle.is_some() || job.stale.is_some()
        })
        .await
    }

    /// Fails if the job was refused, which takes it out of the listings.
    async fn turn_away(&self, job: &Job) -> Result<(), BrokerError> {
        if !job.rejected && job.obstacle.is_none() {
            return Ok(());
        }
        let update = self.ledger.update(job.id, |job, now| match dispatch::turn_away(job, now) {
            Some((why, events)) => (Some(why), events),
            None => (None, Vec::new()),
        });
        // If this cannot be stored the job stands, so its submitter must get its id.
        let Some(why) = self.stored(update.await).flatten().flatten() else { return Ok(()) };
        Err(match job.rejected {
            true => {
                ErrorKind::Refused.because(why, "correct the job's options; nothing was queued")
            }
            false => ErrorKind::Unavailable.because(
                why,
                "check that it is there, with its space and permissions; nothing was queued",
            ),
        })
    }
}
