//! Interprets Slurm's prose: a submit's result, error messages, and the lines that it adds to a
//! job's log.

use onequeue_model::dispatch::Submitted;
use onequeue_model::text::last_words;
use onequeue_model::{Ending, Record};

/// Lower-case phrases which show that a request or its reply was lost, rather than refused. After
/// one of these, a job that was queued after all is kept. After any other failure its start gate is
/// closed.
const LOST_MESSAGE: [&str; 24] = [
    "header lengths",
    "message length",
    "message receive",
    "timed out",
    "timeout",
    "unable to contact",
    "can't be reached",
    "connection",
    "connect failure",
    "communication",
    "zero bytes",
    "broken pipe",
    "unreachable",
    "no route to host",
    "could not resolve",
    "authentication",
    "unexpected message",
    "protocol version",
    "standby mode",
    "temporarily",
    "try again",
    "i/o error",
    "talking to database",
    "talking to the database",
];

/// Phrases of a temporary refusal: too many queued jobs, or a closed partition.
const TEMPORARY_REFUSAL: [&str; 4] =
    ["MaxJobCount", "MaxSubmitJob", "GrpSubmitJob", "partition not available (inactive or drain)"];

/// Whether an error message says that the scheduler was not reached, or that its answer was lost.
pub fn is_communication_failure(stderr: &str) -> bool {
    // Slurm's own error comes last. Banners and the user's own text may come before it.
    let error = stderr.lines().rev().find(|line| line.contains("error")).unwrap_or(stderr);
    let error = error.to_lowercase();
    // A site's wrapper may say "try again next month" of a used-up allocation, which is a refusal.
    let is_technical =
        ["error", "slurm", "ssh", "socket", "connect"].iter().any(|word| error.contains(word));
    is_technical && LOST_MESSAGE.iter().any(|phrase| error.contains(phrase))
}

/// Whether a command failed because it could not reach the accounting database, which `-M` needs.
pub fn lacked_database(stderr: &str) -> bool {
    stderr.contains("talking to database") || stderr.contains("talking to the database")
}

/// Whether `squeue -j` failed because its controller has no such job.
pub fn knows_no_such_job(stderr: &str) -> bool {
    stderr.contains("Invalid job id specified")
}

/// Returns the job ids from the lines that consist of nothing but an sbatch reply.
fn replied_ids(stdout: &str) -> Vec<&str> {
    let is_id = |id: &&str| !id.is_empty() && id.bytes().all(|b| b.is_ascii_digit());
    let lines = || stdout.lines().map(str::trim);
    let worded: Vec<&str> = lines()
        .filter_map(|line| line.strip_prefix("Submitted batch job "))
        .map(|rest| rest.split_once(" on cluster ").map_or(rest, |(id, _)| id))
        .filter(is_id)
        .collect();
    if !worded.is_empty() {
        return worded;
    }
    lines().map(|line| line.split_once(';').map_or(line, |(id, _)| id)).filter(is_id).collect()
}

/// Interprets the result of an sbatch that exited with `code`, or was killed if there is none.
pub fn submitted(code: Option<i32>, stdout: &str, stderr: &str) -> Submitted {
    let output = if stderr.trim().is_empty() { stdout } else { stderr };
    let why = last_words(&output.replace("sbatch: error: ", ""));
    let unknown = |why: &str, refusal| Submitted::Unknown { why: why.to_owned(), refusal };
    match (code, &replied_ids(stdout)[..]) {
        (Some(0), [native_id]) => Submitted::Accepted { native_id: (*native_id).to_owned() },
        (Some(0), _) => unknown("sbatch printed no clear job id", false),
        (None, _) => unknown("sbatch was killed", false),
        (Some(code), _) if why.is_empty() => unknown(&format!("sbatch exited with {code}"), false),
        (_, []) if lacked_database(output) => {
            Submitted::Deferred("slurmdbd is not answering, and sbatch -M needs it".to_owned())
        }
        (_, [])
            if is_slurms_own_refusal(stderr)
                && TEMPORARY_REFUSAL.iter().any(|phrase| stderr.contains(phrase)) =>
        {
            Submitted::Deferred(why)
        }
        _ if is_communication_failure(output) => unknown(&why, false),
        (_, []) if is_slurms_own_refusal(stderr) => Submitted::Rejected(why),
        _ => unknown(&why, true),
    }
}

fn is_slurms_own_refusal(stderr: &str) -> bool {
    ["Batch job submission failed: ", "sbatch: unrecognized option", "sbatch: error: Invalid "]
        .iter()
        .any(|phrase| stderr.contains(phrase))
}

/// Returns how the job ended according to slurmstepd's lines in its log. The line for a preemption
/// or a node failure is the same whether or not a requeue follows.
pub fn stated_end(log: &str) -> Option<Record> {
    let ending = log.lines().rev().find_map(|line| {
        let cancelled = line.contains("*** JOB ") && line.contains(" CANCELLED AT ");
        if cancelled && line.contains("DUE TO TIME LIMIT") {
            Some(Ending::Timeout)
        } else if cancelled {
            Some(if line.contains("DUE TO") { Ending::Preempted } else { Ending::Cancelled })
        } else {
            let out_of_memory = line.contains("oom-kill event") || line.contains("oom_kill event");
            out_of_memory.then_some(Ending::OutOfMemory)
        }
    })?;
    Some(Record {
        detail: Some("in the job's log".to_owned()),
        may_requeue: ending == Ending::Preempted,
        ..Record::of(ending)
    })
}

/// Returns what a failed scancel or scontrol said about one job, if anything. If the job was
/// `alone` on the command line, the whole message is about that job.
pub fn refusal_of(native_id: &str, stderr: &str, alone: bool) -> Option<String> {
    let names_job = |line: &&str| line.split([' ', ':']).any(|word| word == native_id);
    let line = stderr.lines().find(names_job).or(alone.then_some(stderr))?;
    Some(last_words(line)).filter(|why| !why.is_empty())
}
