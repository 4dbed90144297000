//! The form for a new job, and its conversion to a submission.

use std::collections::BTreeMap;

use onequeue_api::{Advice, Submission};
use onequeue_model::{Bytes, Job, NativeOption, Problem, Request};
use onequeue_slurm_syntax::sbatch::{self, COMMAND_LINE};
use serde::Deserialize;

/// The script that a new form starts with. It uses a login shell, because a browser has no
/// environment to pass on.
const DEFAULT_SCRIPT: &str = "#!/bin/bash -l\n\necho \"Hello from $(hostname)\"\n";
/// The script's name in messages, which is also the job's default name.
const SCRIPT_NAME: &str = "script";

/// The form's fields, as the user typed them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Draft {
    pub script: String,
    pub name: String,
    pub time: String,
    pub cpus: String,
    pub memory: String,
    pub gpus: String,
    pub nodes: String,
    pub partition: String,
    pub cluster: String,
    /// Any other options, as on a command line.
    pub options: String,
    pub directory: String,
    /// The id of the job that is being run again, whose variables and arguments are reused.
    pub again: String,
    /// The idempotency key, so that a form that is sent twice creates one job.
    pub key: String,
}

impl Draft {
    pub fn new(directory: &str) -> Self {
        Self { script: DEFAULT_SCRIPT.into(), directory: directory.into(), ..Self::default() }
    }

    /// Returns each field that stands for an sbatch option, with the option's name.
    fn fields(&mut self) -> [(&'static str, &mut String); 8] {
        [
            ("job-name", &mut self.name),
            ("time", &mut self.time),
            ("cpus-per-task", &mut self.cpus),
            ("mem", &mut self.memory),
            ("gpus", &mut self.gpus),
            ("nodes", &mut self.nodes),
            ("partition", &mut self.partition),
            ("clusters", &mut self.cluster),
        ]
    }

    /// Returns the form that would submit the job again.
    pub fn from_job(job: &Job, request: &Request) -> Result<Self, Problem> {
        let script = String::from_utf8(request.script.to_vec()).map_err(|_| {
            let hint = format!("'onequeue requeue {}' runs it again as it is", job.label());
            Problem::new("the job's script is not UTF-8 text, so a form would change it", hint)
        })?;
        let mut draft = Self { script, again: job.id.to_string(), ..Self::default() };
        // A job that an older version stored has no command line, only the options for its
        // scheduler.
        let (options, directory) = match &request.words {
            Some(words) => (sbatch::parse_words(words, &[])?.options, &request.submit_dir),
            None => {
                let given = request.options.iter().filter(|option| option.place == COMMAND_LINE);
                draft.cluster = job.routing.candidates.join(",");
                (given.cloned().collect(), &job.workdir)
            }
        };
        draft.name = job.name.clone();
        draft.directory = directory.clone();
        let mut others = Vec::new();
        for option in options {
            match (draft.fields().into_iter().find(|(name, _)| *name == option.name), &option.value)
            {
                (Some((_, field)), Some(value)) => field.clone_from(value),
                _ => others.push(option),
            }
        }
        // Drop `--wait`, which means nothing in a browser, and `--dependency`, whose jobs have
        // ended.
        others.retain(|option| !["wait", "dependency"].contains(&option.name.as_str()));
        let task = job.array_index().map(|index| format!("--array={index}"));
        others.retain(|option| task.is_none() || option.name != "array");
        let words: Vec<String> = others.iter().map(NativeOption::word).chain(task).collect();
        draft.options = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        Ok(draft)
    }

    /// Returns the form with the request that the advice recommends.
    pub fn resized(mut self, advice: &Advice) -> Self {
        if let Some(memory) = &advice.mem {
            self.memory.clone_from(memory);
            // sbatch refuses two kinds of memory request on one command line.
            let words = shlex::split(&self.options).unwrap_or_default();
            let kept =
                words.iter().map(String::as_str).filter(|word| !word.starts_with("--mem-per-"));
            self.options = shlex::try_join(kept).unwrap_or_default();
        }
        self.cpus = advice.cpus_per_task.map_or(self.cpus, |cpus| cpus.to_string());
        self.time = advice.time_minutes.map_or(self.time, |minutes| minutes.to_string());
        self
    }

    /// Builds the submission. `earlier` is the request of the job that is being run again, if any.
    pub fn submission(
        &self,
        home: &str,
        mut environment: BTreeMap<String, Bytes>,
        earlier: Option<Request>,
    ) -> Result<Submission, Problem> {
        let mut options = shlex::split(&self.options).ok_or_else(|| {
            Problem::new("a quote in the other options is not closed", "close it, or remove it")
        })?;
        let mut form = self.clone();
        let given = form.fields().into_iter().filter(|(_, value)| !value.trim().is_empty());
        options.splice(..0, given.map(|(name, value)| format!("--{name}={}", value.trim())));
        let directory = match self.directory.trim() {
            absolute if absolute.starts_with('/') => absolute.to_owned(),
            "" | "~" => home.to_owned(),
            relative => format!("{home}/{}", relative.trim_start_matches("~/")),
        };
        let Request { arguments, environment: earlier_environment, umask, .. } =
            earlier.unwrap_or_default();
        environment.extend(earlier_environment);
        Ok(Submission {
            group: None,
            limits: onequeue_model::limits::Limits::new(),
            // Browsers send every line end as CRLF.
            script: self.script.replace("\r\n", "\n").as_str().into(),
            directory,
            host: None,
            script_name: Some(SCRIPT_NAME.to_owned()),
            arguments,
            options,
            environment,
            umask,
            keep_output: false,
            no_wait: false,
            drop_in: false,
        })
    }
}

/// True if the job's options, script or environment choose its clusters.
pub(super) fn names_clusters(job: &Submission) -> bool {
    let read = sbatch::read(SCRIPT_NAME, &job.script, &job.environment, &job.options);
    read.is_ok_and(|batch| batch.options.clusters.is_some())
        || job.environment.contains_key("ONEQUEUE_CLUSTER")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_that_is_run_again_has_its_options_variables_and_arguments() {
        let words = ["-t", "5", "--comment=it's mine", "-Ma,b", "-W", "--array=1-3"];
        let request = Request {
            script: "#!/bin/sh\ntrue\n".into(),
            words: Some(words.map(String::from).into()),
            arguments: vec!["input".into()],
            environment: [("PATH".to_owned(), "/opt/bin".into())].into(),
            submit_dir: "/work".to_owned(),
            ..Request::default()
        };
        let draft =
            Draft::from_job(&Job { name: "x y".into(), ..Job::default() }, &request).unwrap();
        let again = draft.submission("/home/ann", BTreeMap::new(), Some(request.clone())).unwrap();
        let options =
            ["--job-name=x y", "--time=5", "--clusters=a,b", "--comment=it's mine", "--array=1-3"];
        assert_eq!(
            (again.options, &again.directory[..]),
            (options.map(String::from).into(), "/work")
        );
        assert_eq!(
            (again.arguments, &again.environment["PATH"]),
            (request.arguments, &"/opt/bin".into())
        );
    }

    #[test]
    fn advised_memory_replaces_memory_per_cpu_and_leaves_the_rest() {
        let words = ["--mem-per-cpu=2G", "-c4", "--no-requeue"].map(String::from);
        let request = Request { words: Some(words.into()), ..Request::default() };
        let advice =
            Advice { mem: Some("400M".into()), time_minutes: Some(10), ..Advice::default() };
        let draft = Draft::from_job(&Job::default(), &request).unwrap().resized(&advice);
        assert_eq!(
            [draft.memory, draft.cpus, draft.time, draft.options],
            ["400M", "4", "10", "--no-requeue"]
        );
    }

    #[test]
    fn task_that_is_run_again_comes_without_the_rest_of_its_array() {
        let request = Request { words: Some(vec!["--array=1-900".into()]), ..Request::default() };
        let task = Job { kind: onequeue_model::JobKind::adopted(Some(7)), ..Job::default() };
        let options = Draft::from_job(&task, &request).unwrap().options;
        assert_eq!(shlex::split(&options).unwrap(), ["--array=7"]);
    }
}
