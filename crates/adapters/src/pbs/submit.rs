//! Submits an attempt with qsub.

use onequeue_config::PbsKeys;
use onequeue_model::dispatch::Submitted;
use onequeue_model::{NativeOption, Problem, Resources, TimeLimit};
use onequeue_spool::job_directory;
use onequeue_spool::wrapper::{self, Node};

use super::{PHRASES, Pbs, SYNTAX};
use crate::SubmitRequest;
use crate::qsub::options::{self, is_plain};
use crate::qsub::{self, Mail, TaskLayout};

pub(super) fn gpu_resource(keys: &PbsKeys) -> &str {
    keys.gpu_resource.as_deref().unwrap_or("ngpus")
}

/// Returns pairs of a number of chunks and the tasks in each. The largest chunks come first.
fn chunks(layout: &TaskLayout) -> Vec<(u32, u32)> {
    let Some(nodes) = layout.nodes else { return vec![(layout.tasks, 1)] };
    let each = layout.tasks / nodes;
    let fuller = layout.tasks % nodes;
    let kinds = [(fuller, each.saturating_add(1)), (nodes - fuller, each)];
    kinds.into_iter().filter(|(count, _)| *count > 0).collect()
}

fn chunk(
    tasks: u32,
    layout: &TaskLayout,
    asked: &Resources,
    keys: &PbsKeys,
) -> Result<String, Problem> {
    let threads = layout.task_cpus;
    let cpus = u64::from(tasks) * u64::from(layout.task_cpus);
    let mut chunk = format!("ncpus={cpus}");
    if layout.tasks > 1 {
        chunk += &format!(":mpiprocs={tasks}:ompthreads={threads}");
    }
    chunk.extend(layout.megabytes_for(tasks, asked).map(|megabytes| format!(":mem={megabytes}mb")));
    for gres in layout.gres_for(tasks, asked)? {
        let is_gpu = gres.name == "gpu";
        if !is_plain(&gres.name) || gres.name.contains('+') {
            let message = format!("has no resource for --gres={}", gres.name);
            return Err(Problem::new(message, "'pbsnodes -a' lists its resources"));
        }
        chunk +=
            &format!(":{}={}", if is_gpu { gpu_resource(keys) } else { &gres.name }, gres.count);
        match (&gres.model, &keys.gpu_model_resource) {
            (None, _) => {}
            (Some(model), Some(resource)) if is_gpu && is_plain(model) && !model.contains('+') => {
                chunk += &format!(":{resource}={model}");
            }
            (Some(model), _) => {
                let hint = "if it has one, name it in 'custom.onequeue.pbspro.gpu_model_resource'";
                return Err(Problem::new(format!("has no resource for the model {model}"), hint));
            }
        }
    }
    Ok(chunk)
}

/// Returns the options that decide where and whether a job can run. An error is a clause that
/// follows the cluster's name.
pub(super) fn scheduling_options(
    asked: &Resources,
    given: &[NativeOption],
    keys: &PbsKeys,
) -> Result<Vec<String>, Problem> {
    SYNTAX.check(given)?;
    let layout = TaskLayout::of(asked)?;
    let native = SYNTAX.native_words(given)?;
    let mut select = Vec::new();
    for (count, tasks) in chunks(&layout) {
        select.push(format!("{count}:{}", chunk(tasks, &layout, asked, keys)?));
    }
    let mut requests = Vec::new();
    // A job that asks for nothing gets the queue's defaults.
    if select != ["1:ncpus=1"] {
        requests.push(format!("select={}", select.join("+")));
    }
    let place = [(layout.nodes > Some(1), "scatter"), (asked.exclusive, "excl")];
    let place: Vec<&str> =
        place.iter().filter(|(wanted, _)| *wanted).map(|(_, word)| *word).collect();
    if !place.is_empty() {
        requests.push(format!("place={}", place.join(":")));
    }
    match asked.time_limit {
        Some(TimeLimit::Minutes(all)) => {
            requests.push(format!("walltime={:02}:{:02}:00", all / 60, all % 60))
        }
        Some(TimeLimit::Unlimited) => {
            return Err(Problem::new(
                "does not support an unlimited --time",
                "give a time with -t",
            ));
        }
        Some(TimeLimit::Partition) | None => {}
    }

    let mut all: Vec<String> =
        requests.into_iter().flat_map(|request| ["-l".to_owned(), request]).collect();
    if let Some(queue) = &asked.partition {
        if queue.contains(',') {
            let message = format!("takes one queue, not --partition={queue}");
            return Err(Problem::new(message, "name one with -p"));
        }
        all.extend(["-q".to_owned(), queue.clone()]);
    }
    all.extend(options::account_and_mail_options(given, keys.account_option));
    let implied: &[&str] = if qsub::asks_for_cpus(asked) { &["-l select"] } else { &[] };
    SYNTAX.refuse_conflict(given, &all, implied, &str::to_ascii_lowercase)?;
    all.extend(native);
    Ok(all)
}

impl Pbs {
    pub(super) async fn send(&self, submit: &SubmitRequest<'_>) -> Result<Submitted, Problem> {
        let SubmitRequest { job, request, .. } = submit;
        let log = job_directory(job).join(submit.token.log_name()).display().to_string();
        let name = options::native_name(&job.name);
        let requeues = NativeOption::requeues(&request.options) == Some(true);
        let rerun = if requeues { "y" } else { "n" };
        let mail = Mail::of(submit, &self.client.commands)?;
        let points = if mail.points.is_empty() { "n" } else { &mail.points };
        // Without -f, qsub leaves a process behind, which serves later calls in its own environment.
        let fixed = [
            "-f",
            "-S",
            "/bin/bash",
            "-j",
            "oe",
            "-o",
            &log,
            "-N",
            &name,
            "-r",
            rerun,
            "-m",
            points,
        ];
        let mut arguments: Vec<String> = fixed.map(str::to_owned).into();
        if job.hold {
            arguments.push("-h".to_owned());
        }
        arguments.extend(scheduling_options(&request.resources, &request.options, &self.keys)?);

        let layout = TaskLayout::of(&request.resources)?;
        let tasks = chunks(&layout).first().map_or(1, |(_, tasks)| *tasks);
        let qstat =
            if requeues { self.client.commands.in_bin("qstat") } else { Default::default() };
        let settings = format!(
            "{}_oq_chunk_cpus={}\n_oq_qstat={}\n",
            qsub::settings(&self.name, submit),
            tasks.saturating_mul(layout.task_cpus),
            wrapper::words([qstat.as_os_str().as_encoded_bytes()]),
        );
        let code = &[&settings, qsub::NODE_CODE, include_str!("node.bash")];
        let node = Node {
            place: onequeue_spool::steps::Place::Elsewhere,
            native_id: "$PBS_JOBID",
            task: ("", ""),
            code,
        };
        let script = wrapper::script(&submit.run_spec(), &node, &mail.winner_command);
        let zone = request.time_zone.as_deref();
        Ok(PHRASES.submitted(self.client.qsub(arguments, script, zone).await))
    }
}
