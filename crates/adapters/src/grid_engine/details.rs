//! Reads `qstat -xml -j`: what a listing leaves out, such as a running job's submit time.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use onequeue_model::FileName;
use roxmltree::Node;

use super::xml;
use crate::AdapterError;
use crate::qsub::units;

#[derive(Clone, Debug, Default)]
pub(super) struct Details {
    pub submitted_at: Option<Timestamp>,
    pub not_before: Option<Timestamp>,
    /// Why the scheduler last passed it over, in a cell that keeps such notes.
    pub obstacle: Option<String>,
    pub workdir: String,
    /// It was submitted with `-notify`, or that is not known.
    pub may_be_notified: bool,
    home: String,
    stdout: Option<String>,
    stderr: Option<String>,
    merges_stderr: bool,
    /// Each task in the error state, and the cause. A plain job is task 1.
    errors: HashMap<u32, String>,
    /// Stands for every cause, if qstat did not give these details.
    unread: Option<String>,
}

fn time(job: Node<'_, '_>, tag: &str) -> Option<Timestamp> {
    // Other lines of Grid Engine print a date, or count in milliseconds or microseconds.
    let text = xml::text(job, tag)?;
    let Some(mut number) = text.parse::<i64>().ok().filter(|it| *it > 0) else {
        return units::time(text);
    };
    while number > 99_999_999_999 {
        number /= 1000;
    }
    Timestamp::from_second(number).ok()
}

fn error(task: Node<'_, '_>) -> Option<(u32, String)> {
    let message = xml::all(task, "QIM_message").filter_map(|it| it.text()).last()?;
    // It begins with a time and a process.
    let cause = message.split_once("]: ").map_or(message, |(_, cause)| cause);
    let cause = xml::words(cause.trim_start_matches("error: "));
    Some((xml::text(task, "JAT_task_number")?.parse().ok()?, cause))
}

fn details(job: Node<'_, '_>) -> Option<(String, Details)> {
    let path = |list| xml::all(xml::child(job, list)?, "PN_path").next()?.text().map(xml::words);
    let home = xml::all(job, "VA_variable").find(|it| it.text() == Some("__SGE_PREFIX__O_HOME"));
    let home = home.and_then(|name| xml::text(name.parent()?, "VA_value")).unwrap_or_default();
    let tasks = xml::child(job, "JB_ja_tasks").into_iter().flat_map(|list| list.children());
    let details = Details {
        submitted_at: Some(time(job, "JB_submission_time")?),
        not_before: time(job, "JB_execution_time"),
        obstacle: None,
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

/// By job number. This query exits with 0 when qmaster is down, so only its root tells.
pub(super) fn parse(output: &str) -> Result<HashMap<String, Details>, AdapterError> {
    if !output.contains("<detailed_job_info") && output.contains("<unknown_jobs") {
        return Ok(HashMap::new());
    }
    let text = xml::repaired(output, "detailed_job_info")?;
    let document = xml::parse(&text)?;
    let jobs = xml::all(document.root(), "djob_info").flat_map(|list| list.children());
    let mut all: HashMap<_, _> = jobs.filter_map(details).collect();
    for numbers in xml::all(document.root(), "MES_job_number_list") {
        let note = numbers.parent().and_then(|it| xml::text(it, "MES_message")).map(xml::words);
        // The listing has the state, which is newer than a note about it.
        let note = note.filter(|note| !note.starts_with("Job is in "));
        for number in xml::all(numbers, "ULNG_value").filter_map(|it| it.text()) {
            if let Some(details) = all.get_mut(number).filter(|it| it.obstacle.is_none()) {
                details.obstacle = note.clone();
            }
        }
    }
    Ok(all)
}

impl Details {
    /// For a job whose details are missing.
    pub fn unread(trouble: Option<&str>) -> Self {
        let why = trouble.map(|why| format!(" ({why})")).unwrap_or_default();
        let unread = Some(format!("its cause could not be read{why}"));
        Self { unread, may_be_notified: true, ..Self::default() }
    }

    pub fn error(&self, task: Option<u32>) -> &str {
        let cause = self.errors.get(&task.unwrap_or(1)).or(self.unread.as_ref());
        cause.map_or("Grid Engine gives no cause", String::as_str)
    }

    /// Where its stdout goes, and its stderr if that goes elsewhere.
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
            let pieces = path.split("$HOSTNAME").map(str::to_owned).collect();
            path.starts_with('/').then_some(FileName(pieces))
        };
        (file(&self.stdout, 'o'), file(&self.stderr, 'e').filter(|_| !self.merges_stderr))
    }
}
