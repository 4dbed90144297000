//! Slurm's replies in words: a submit's result, failures, and the lines that it adds to a job's log.

use onequeue_model::dispatch::Submitted;
use onequeue_model::text::last_words;
use onequeue_model::{Ending, Record};

/// Phrases, in lower case, of a request or reply that went astray, as opposed to a "no". With one
/// of these, a job that was queued after all is kept. Any other failure only closes the start gate to it.
const ASTRAY: [&str; 24] = [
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

/// Phrases of a "no" that will pass: too many queued jobs, or a partition that is closed.
const FOR_NOW: [&str; 4] =
    ["MaxJobCount", "MaxSubmitJob", "GrpSubmitJob", "partition not available (inactive or drain)"];

/// Whether a failure says that the scheduler was not reached, or its answer was lost.
pub fn went_astray(complaint: &str) -> bool {
    // Slurm's verdict is its last line. Before it come banners, and the user's own words.
    let verdict = complaint.lines().rev().find(|line| line.contains("error")).unwrap_or(complaint);
    let verdict = verdict.to_lowercase();
    // A site's wrapper may well say "try again next month" of a used-up allocation.
    let is_technical =
        ["error", "slurm", "ssh", "socket", "connect"].iter().any(|w| verdict.contains(w));
    is_technical && ASTRAY.iter().any(|phrase| verdict.contains(phrase))
}

/// Whether a command failed for want of the accounting database, which `-M` needs.
pub fn lacked_database(complaint: &str) -> bool {
    complaint.contains("talking to database") || complaint.contains("talking to the database")
}

/// Whether `squeue -j` failed because its controller has no such job.
pub fn knows_no_such_job(complaint: &str) -> bool {
    complaint.contains("Invalid job id specified")
}

/// The job ids in the lines that are a whole reply of sbatch, and nothing else.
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

/// The result of an sbatch that exited with `code`, or was killed.
pub fn submitted(code: Option<i32>, stdout: &str, stderr: &str) -> Submitted {
    let said = if stderr.trim().is_empty() { stdout } else { stderr };
    let why = last_words(&said.replace("sbatch: error: ", ""));
    let unknown = |why: &str, refusal| Submitted::Unknown { why: why.to_owned(), refusal };
    match (code, &replied_ids(stdout)[..]) {
        (Some(0), [native_id]) => Submitted::Accepted { native_id: (*native_id).to_owned() },
        (Some(0), _) => unknown("sbatch printed no clear job id", false),
        (None, _) => unknown("sbatch was killed", false),
        (Some(code), _) if why.is_empty() => unknown(&format!("sbatch exited with {code}"), false),
        (_, []) if lacked_database(said) => {
            Submitted::Deferred("slurmdbd is not answering, and sbatch -M needs it".to_owned())
        }
        (_, [])
            if is_slurms_own_refusal(stderr) && FOR_NOW.iter().any(|it| stderr.contains(it)) =>
        {
            Submitted::Deferred(why)
        }
        _ if went_astray(said) => unknown(&why, false),
        (_, []) if is_slurms_own_refusal(stderr) => Submitted::Rejected(why),
        _ => unknown(&why, true),
    }
}

fn is_slurms_own_refusal(stderr: &str) -> bool {
    ["Batch job submission failed: ", "sbatch: unrecognized option", "sbatch: error: Invalid "]
        .iter()
        .any(|p| stderr.contains(p))
}

/// The end that slurmstepd's lines in a job's log state. The line of a preemption or a node
/// failure is the same when a requeue follows.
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

/// What a failed scancel or scontrol said about one job, if anything. All of it is about a job
/// that was `alone` on the command line.
pub fn refusal_of(native_id: &str, complaint: &str, alone: bool) -> Option<String> {
    let names_it = |line: &&str| line.split([' ', ':']).any(|word| word == native_id);
    let line = complaint.lines().find(names_it).or(alone.then_some(complaint))?;
    Some(last_words(line)).filter(|why| !why.is_empty())
}
