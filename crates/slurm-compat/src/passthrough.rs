//! Handles the commands that only Slurm itself can answer, such as `sstat` and `sinfo -T`. The daemon
//! chooses a cluster and translates job ids. The client then runs that cluster's own command.

use std::collections::BTreeSet;

use onequeue_api as api;
use onequeue_broker::query::ClusterScope;
use onequeue_config::Commands;
use onequeue_shims::{Id, NO_SUCH_JOB, Output, scancel};

use crate::Answer;
use crate::invocation::Invocation;

/// Where an option's value begins among a command's arguments.
struct ValuePosition {
    index: usize,
    /// The byte at which the value begins within that argument. It is 0 unless the option is joined
    /// to its value, as in `-j7` or `--jobid=7`.
    offset: usize,
}

/// Finds the value of the first of these options. Arguments after `--` are not searched.
fn find_value(arguments: &[String], short: Option<&str>, long: &[&str]) -> Option<ValuePosition> {
    let options = arguments.iter().take_while(|argument| *argument != "--");
    options.enumerate().find_map(|(index, argument)| {
        if long.contains(&argument.as_str()) || short == Some(argument) {
            let index = index + 1;
            return (index < arguments.len()).then_some(ValuePosition { index, offset: 0 });
        }
        let mut prefixes =
            long.iter().map(|name| format!("{name}=")).chain(short.map(str::to_owned));
        let prefix = prefixes.find(|prefix| argument.starts_with(prefix))?;
        Some(ValuePosition { index, offset: prefix.len() })
    })
}

/// Returns where the arguments have lists of job ids. `job_operand` is one such list.
fn id_positions(
    command: &str,
    arguments: &[String],
    job_operand: Option<&str>,
) -> Vec<ValuePosition> {
    let is_id = |text: &str| text.split(',').all(|item| Id::parse(item).is_some());
    let option = match command {
        "sacct" | "sbcast" | "sprio" | "squeue" | "sstat" => {
            find_value(arguments, Some("-j"), &["--jobs", "--job", "--jobid"]).or_else(|| {
                find_value(arguments, Some("-s"), &["--steps"]).filter(|_| command == "squeue")
            })
        }
        "srun" => find_value(arguments, None, &["--jobid"]),
        "scancel" => {
            let takes_value = |word: &String| scancel::takes_next_word(word);
            let is_operand = |index: &usize| {
                is_id(&arguments[*index]) && !arguments[..*index].last().is_some_and(takes_value)
            };
            let operands = (0..arguments.len()).filter(is_operand);
            return operands.map(|index| ValuePosition { index, offset: 0 }).collect();
        }
        _ => arguments.iter().enumerate().find_map(|(index, argument)| {
            let before = argument.strip_suffix(job_operand?)?;
            let is_key = before.to_lowercase().starts_with("job") && before.ends_with('=');
            (before.is_empty() || is_key).then_some(ValuePosition { index, offset: before.len() })
        }),
    };
    option.into_iter().filter(|at| is_id(&arguments[at.index][at.offset..])).collect()
}

impl Invocation<'_> {
    /// Replaces the job ids in the arguments with native ids. Returns the jobs' cluster, or `None` if
    /// no job is named. Fails if the jobs are on several clusters.
    async fn translate_job_ids(
        &self,
        arguments: &mut [String],
        job_operand: Option<&str>,
        scope: &ClusterScope,
    ) -> Result<Option<String>, Output> {
        let command = self.command;
        let failure = |why: &str| Output::failure(format_args!("{command}: error: {why}"));
        let mut clusters = BTreeSet::new();
        for ValuePosition { index, offset } in id_positions(command, arguments, job_operand) {
            let mut native_ids = Vec::new();
            for id in arguments[index][offset..].split(',').filter_map(Id::parse) {
                let Some(found) = self.find(&id, scope, false).await? else {
                    // A personal daemon does not follow other users' jobs.
                    if self.broker.users.is_multi_user {
                        return Err(failure(&format!("{NO_SUCH_JOB} for job {}", id.text)));
                    }
                    native_ids.push(id.text);
                    continue;
                };
                // The native id of a job that has ended may be another job's by now.
                let is_read_only = matches!(command, "sacct" | "squeue") || self.only_shows();
                let jobs = found.jobs.iter().map(|selected| &selected.job);
                for job in jobs.filter(|job| is_read_only || !job.state.is_final()) {
                    let Some(native_id) = job.native_id() else { continue };
                    clusters.insert(job.cluster.clone());
                    let native_id = match &id.step {
                        _ if job.offered_number() == Some(id.number) => id.text.clone(),
                        _ if job.component().is_some() && job.id.0 != id.number => id.text.clone(),
                        Some(step) => format!("{native_id}.{step}"),
                        None => native_id.to_owned(),
                    };
                    native_ids.push(native_id);
                }
            }
            native_ids.dedup();
            if native_ids.is_empty() {
                return Err(failure("no scheduler has that job now"));
            }
            arguments[index].replace_range(offset.., &native_ids.join(","));
        }
        if clusters.len() > 1 {
            return Err(failure(
                "those jobs are on different clusters; name one cluster's at a time",
            ));
        }
        Ok(clusters.pop_first())
    }

    fn only_shows(&self) -> bool {
        self.command == "scontrol" && self.call.arguments.iter().any(|word| word.starts_with("sho"))
    }

    /// Removes `-M` from the arguments, and returns the clusters that it names. A value that names
    /// no cluster is left alone, since the option may belong to the program that `srun` is to run.
    fn take_clusters_option(&self, arguments: &mut Vec<String>) -> Option<Vec<String>> {
        let ValuePosition { index, offset } =
            find_value(arguments, Some("-M"), &["--clusters", "--cluster"])?;
        let clusters = self.clusters_of(&arguments[index][offset..]).ok()?;
        let option_index = if offset == 0 { index - 1 } else { index };
        arguments.drain(option_index..=index);
        Some(clusters)
    }

    /// Returns the real command to run. Its cluster is that of the named job, else one that `-M`
    /// names, else one of the caller's home. `job_operand` is an argument that may be a job's id.
    pub async fn pass_through(&self, job_operand: Option<&str>) -> Result<Answer, Output> {
        let mut arguments = self.call.arguments.clone();
        let scope = ClusterScope { clusters: self.take_clusters_option(&mut arguments) };
        let names = match self.translate_job_ids(&mut arguments, job_operand, &scope).await? {
            Some(cluster) => vec![cluster],
            None => scope.clusters.unwrap_or_else(|| self.home_clusters()),
        };
        self.real_command(&names, arguments).map(Answer::RealCommand)
    }

    /// Returns the real command of the first of these clusters that the caller can run it for.
    pub fn real_command(
        &self,
        names: &[String],
        mut arguments: Vec<String>,
    ) -> Result<api::RealCommand, Output> {
        let command = self.command;
        let refusal = |why: &str| {
            Output::failure(format_args!(
                "{command}: error: this needs Slurm's own {command}, and {why}"
            ))
        };
        // A Slurm cluster is preferred, and among those one whose commands are on this host.
        let candidates = names.iter().filter_map(|name| self.site.clusters.get(name));
        let best = candidates.min_by_key(|managed| {
            let spec = &managed.spec;
            (spec.scheduler.slurm_commands().is_none(), spec.file.submit_host.is_some())
        });
        let managed = best.ok_or_else(|| refusal("no cluster is chosen; set ONEQUEUE_CLUSTER"))?;
        let name = &managed.cluster.name;
        let spec = &managed.spec;
        if let Some(why) =
            self.site.objection(&self.caller.user, name).filter(|_| !self.caller.is_admin)
        {
            return Err(refusal(&format!("{name} is closed to you: {why}")));
        }
        let Some(settings) = spec.scheduler.slurm_commands() else {
            return Err(refusal(&format!("{name} is not a Slurm cluster")));
        };
        // A client on another host may well be on the submit host.
        if let Some(host) = &spec.file.submit_host
            && !self.caller.is_remote
        {
            return Err(refusal(&format!("that of {name} is on {host}; run it there")));
        }

        if let Some(native_name) = spec.member.as_ref().or(settings.cluster.as_ref())
            && !matches!(command, "sacctmgr" | "sbcast" | "sstat")
        {
            arguments.insert(0, format!("--clusters={native_name}"));
        }
        let Commands { bin, bin_overrides, env } = &settings.commands;
        let program =
            bin_overrides.get(command).cloned().or(bin.as_ref().map(|bin| bin.join(command)));
        let conf =
            settings.conf.iter().map(|path| ("SLURM_CONF".to_owned(), path.display().to_string()));
        // In site mode, the cluster's other variables may be secrets of the daemon's.
        let variables = env
            .clone()
            .into_iter()
            .filter(|(name, _)| !self.broker.users.is_multi_user || name.starts_with("SLURM_CONF"));
        Ok(api::RealCommand {
            program: program.map(|path| path.display().to_string()),
            arguments,
            environment: conf.chain(variables).collect(),
            messages: Vec::new(),
        })
    }
}
