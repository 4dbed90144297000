//! The form of a new job, and the submission that it stands for.

use std::collections::BTreeMap;

use onequeue_api::Submission;
use onequeue_model::{Bytes, Job, NativeOption, Problem, Request};
use onequeue_slurm_syntax::sbatch::{self, COMMAND_LINE};
use serde::Deserialize;

/// A login shell, since a browser has no environment to pass on.
const FIRST_SCRIPT: &str = "#!/bin/bash -l\n\necho \"Hello from $(hostname)\"\n";
/// What messages call the script, and the job's name unless it is given one.
const SCRIPT_NAME: &str = "script";

/// As it was typed.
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
    /// The job whose variables and arguments it takes over.
    pub again: String,
    /// A form that is sent twice makes one job.
    pub key: String,
}

impl Draft {
    pub fn new(directory: &str) -> Self {
        Self { script: FIRST_SCRIPT.into(), directory: directory.into(), ..Self::default() }
    }

    /// Each field that is an option, with that option's name.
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

    /// The form that would submit a job again.
    pub fn like(job: &Job, request: &Request) -> Result<Self, Problem> {
        let script = String::from_utf8(request.script.to_vec()).map_err(|_| {
            let hint = format!("'onequeue requeue {}' runs it again as it is", job.label());
            Problem::new("the job's script is not UTF-8 text, so a form would change it", hint)
        })?;
        let mut draft = Self { script, again: job.id.to_string(), ..Self::default() };
        // A job from before the words were kept has only the options that are its scheduler's.
        let (options, directory) = match &request.words {
            Some(words) => (sbatch::parse_words(words, &[])?.options, &request.submit_dir),
            None => {
                let given = request.options.iter().filter(|it| it.place == COMMAND_LINE);
                draft.cluster = job.routing.candidates.join(",");
                (given.cloned().collect(), &job.workdir)
            }
        };
        (draft.name, draft.directory) = (job.name.clone(), directory.clone());
        let mut others = Vec::new();
        for option in options {
            match (draft.fields().into_iter().find(|it| it.0 == option.name), &option.value) {
                (Some((_, field)), Some(value)) => field.clone_from(value),
                _ => others.push(option),
            }
        }
        // A browser has nobody to wait, and those jobs are over.
        others.retain(|it| !["wait", "dependency"].contains(&it.name.as_str()));
        let task = job.array_index().map(|index| format!("--array={index}"));
        others.retain(|it| task.is_none() || it.name != "array");
        let words: Vec<String> = others.iter().map(NativeOption::word).chain(task).collect();
        draft.options = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        Ok(draft)
    }

    /// `earlier` is the request of the job that is run again.
    pub fn submission(
        &self,
        (home, mut environment): (&str, BTreeMap<String, Bytes>),
        earlier: Option<Request>,
    ) -> Result<Submission, Problem> {
        let mut options = shlex::split(&self.options).ok_or_else(|| {
            Problem::new("a quote in the other options is not closed", "close it, or remove it")
        })?;
        let mut own = self.clone();
        let given = own.fields().into_iter().filter(|(_, value)| !value.trim().is_empty());
        options.splice(..0, given.map(|(name, value)| format!("--{name}={}", value.trim())));
        let directory = match self.directory.trim() {
            whole if whole.starts_with('/') => whole.to_owned(),
            "" | "~" => home.to_owned(),
            within => format!("{home}/{}", within.trim_start_matches("~/")),
        };
        let Request { arguments, environment: theirs, umask, .. } = earlier.unwrap_or_default();
        environment.extend(theirs);
        Ok(Submission {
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

/// Whether the job says itself where it is to go.
pub(super) fn names_clusters(job: &Submission) -> bool {
    let read = sbatch::read(SCRIPT_NAME, &job.script, &job.environment, &job.options);
    read.is_ok_and(|it| it.options.clusters.is_some())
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
        let draft = Draft::like(&Job { name: "x y".into(), ..Job::default() }, &request).unwrap();
        let again =
            draft.submission(("/home/ann", BTreeMap::new()), Some(request.clone())).unwrap();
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
    fn task_that_is_run_again_comes_without_the_rest_of_its_array() {
        let request = Request { words: Some(vec!["--array=1-900".into()]), ..Request::default() };
        let task = Job { kind: onequeue_model::JobKind::adopted(Some(7)), ..Job::default() };
        let options = Draft::like(&task, &request).unwrap().options;
        assert_eq!(shlex::split(&options).unwrap(), ["--array=7"]);
    }
}
