//! Reads `qstat -xml -j`: what a listing leaves out, such as a running job's submit time.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use onequeue_model::{FileName, Piece};
use roxmltree::Node;

use super::xml;
use crate::AdapterError;
use crate::qsub::units;

#[derive(Clone, Debug, Default)]
pub(super) struct Details {
    pub submitted_at: Option<Timestamp>,
    pub not_before: Option<Timestamp>,
    /// Why the scheduler last passed the job over, if the cell records that.
    pub scheduler_note: Option<String>,
    pub workdir: String,
    /// The job was submitted with `-notify`, or its details are unknown.
    pub may_be_notified: bool,
    home: String,
    stdout: Option<String>,
    stderr: Option<String>,
    merges_stderr: bool,
    /// Each task in the error state, and the cause. A plain job is task 1.
    errors: HashMap<u32, String>,
    /// The text to show in place of any cause, if qstat did not give the details.
    unread: Option<String>,
}

fn time(job: Node<'_, '_>, tag: &str) -> Option<Timestamp> {
    // Other variants of Grid Engine print a date, or count in milliseconds or microseconds.
    let text = xml::text(job, tag)?;
    let Some(mut number) = text.parse::<i64>().ok().filter(|number| *number > 0) else {
        return units::time(text);
    };
    while number > 99_999_999_999 {
        number /= 1000;
    }
    Timestamp::from_second(number).ok()
}

fn error(task: Node<'_, '_>) -> Option<(u32, String)> {
    let message = xml::all(task, "QIM_message").filter_map(|message| message.text()).last()?;
    // The message begins with a time and a process id.
    let cause = message.split_once("]: ").map_or(message, |(_, cause)| cause);
    let cause = xml::words(cause.trim_start_matches("error: "));
    Some((xml::text(task, "JAT_task_number")?.parse().ok()?, cause))
}

fn details(job: Node<'_, '_>) -> Option<(String, Details)> {
    let path = |list| xml::all(xml::child(job, list)?, "PN_path").next()?.text().map(xml::words);
    let home = xml::all(job, "VA_variable")
        .find(|variable| variable.text() == Some("__SGE_PREFIX__O_HOME"));
    let home = home.and_then(|name| xml::text(name.parent()?, "VA_value")).unwrap_or_default();
    let tasks = xml::child(job, "JB_ja_tasks").into_iter().flat_map(|list| list.children());
    let details = Details {
        submitted_at: Some(time(job, "JB_submission_time")?),
        not_before: time(job, "JB_execution_time"),
        scheduler_note: None,
        workdir: xml::words(xml::text(job, "JB_cwd").unwrap_or(home)),
        may_be_notified: xml::text(job, "JB_notify") == Some("true"),
        home: xml::words(home),
        stdout: path("JB_stdout_path_list"),
        stderr: path("JB_stderr_path_list"),
        merges_stderr: xml::text(job, "JB_merge_stderr") == Some("true"),
        errors: tasks.filter_map(error).collect(),
        unread: None,
    };
    Some((xml::text(job, "JB_job_number")?.to_owned(), details))
}

/// Returns the details by job number. qstat exits with 0 here even when qmaster is down, so only
/// the root element shows a failure.
pub(super) fn parse(output: &str) -> Result<HashMap<String, Details>, AdapterError> {
    if !output.contains("<detailed_job_info") && output.contains("<unknown_jobs") {
        return Ok(HashMap::new());
    }
    let text = xml::repaired(output, "detailed_job_info")?;
    let document = xml::parse(&text)?;
    let jobs = xml::all(document.root(), "djob_info").flat_map(|list| list.children());
    let mut all: HashMap<_, _> = jobs.filter_map(details).collect();
    for numbers in xml::all(document.root(), "MES_job_number_list") {
        let note =
            numbers.parent().and_then(|parent| xml::text(parent, "MES_message")).map(xml::words);
        // A note about the job's state is dropped, since the listing's state is newer.
        let note = note.filter(|note| !note.starts_with("Job is in "));
        for number in xml::all(numbers, "ULNG_value").filter_map(|value| value.text()) {
            if let Some(details) =
                all.get_mut(number).filter(|details| details.scheduler_note.is_none())
            {
                details.scheduler_note = note.clone();
            }
        }
    }
    Ok(all)
}

impl Details {
    /// Returns a placeholder for a job whose details could not be read.
    pub fn unread(failure: Option<&str>) -> Self {
        let why = failure.map(|why| format!(" ({why})")).unwrap_or_default();
        let unread = Some(format!("its cause could not be read{why}"));
        Self { unread, may_be_notified: true, ..Self::default() }
    }

    pub fn error(&self, task: Option<u32>) -> &str {
        let cause = self.errors.get(&task.unwrap_or(1)).or(self.unread.as_ref());
        cause.map_or("Grid Engine gives no cause", String::as_str)
    }

    /// Returns the job's stdout file, and its stderr file if that is separate.
    pub fn output_files(
        &self,
        number: &str,
        task: Option<u32>,
        name: &str,
        owner: &str,
    ) -> (Option<FileName>, Option<FileName>) {
        let index = task.map(|task| task.to_string());
        let file = |given: &Option<String>, kind: char| {
            let mut path = given.clone().unwrap_or_default();
            if path.is_empty() || path.ends_with('/') {
                path += &format!("$JOB_NAME.{kind}$JOB_ID{}", task.map_or("", |_| ".$TASK_ID"));
            }
            let path = (path.replace("$HOME", &self.home).replace("$USER", owner))
                .replace("$JOB_ID", number)
                .replace("$TASK_ID", index.as_deref().unwrap_or("undefined"))
                .replace("$JOB_NAME", name);
            let path = Path::new(&self.workdir).join(path).display().to_string();
            let texts = path.split("$HOSTNAME").map(|text| Piece::Text(text.to_owned()));
            let pieces = texts.flat_map(|text| [Piece::Host, text]).skip(1);
            path.starts_with('/').then(|| pieces.collect())
        };
        (file(&self.stdout, 'o'), file(&self.stderr, 'e').filter(|_| !self.merges_stderr))
    }
}
