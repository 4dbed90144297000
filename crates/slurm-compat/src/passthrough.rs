//! Aims a call at a cluster's real command, which the caller then runs.

use onequeue_api as api;
use onequeue_broker::query::ClusterScope;
use onequeue_config::Commands;
use onequeue_shims::{Id, NO_SUCH_JOB, Output};

use crate::{Answer, Shim};

/// The place of the first value of one of these options, and how many of its bytes are the option's.
fn value_of(words: &[String], short: Option<&str>, long: &[&str]) -> Option<(usize, usize)> {
    words.iter().take_while(|word| *word != "--").enumerate().find_map(|(place, word)| {
        let joined = long.iter().map(|name| format!("{name}=")).chain(short.map(str::to_owned));
        match long.contains(&word.as_str()) || short == Some(word) {
            true => (place + 1 < words.len()).then_some((place + 1, 0)),
            false => joined.into_iter().find(|it| word.starts_with(it)).map(|it| (place, it.len())),
        }
    })
}

impl Shim<'_> {
    /// Gives the job that the words name its native id. Returns its cluster.
    async fn aim_at_job(
        &self,
        words: &mut [String],
        operand: Option<&str>,
        scope: &ClusterScope,
    ) -> Result<Option<String>, Output> {
        let place = match self.command {
            "sstat" | "sbcast" => value_of(words, Some("-j"), &["--jobs", "--job", "--jobid"]),
            "srun" => value_of(words, None, &["--jobid"]),
            _ => operand.and_then(|it| Some((words.iter().position(|word| word == it)?, 0))),
        };
        let Some((place, skipped)) = place else { return Ok(None) };
        let (mut cluster, mut native_ids) = (None, Vec::new());
        for text in words[place][skipped..].split(',') {
            let Some(id) = Id::parse(text) else { return Ok(None) };
            let missing = || {
                Output::failure(format_args!(
                    "{}: error: {NO_SUCH_JOB} for job {text}",
                    self.command
                ))
            };
            let found = self.find(&id, scope, false).await?.ok_or_else(missing)?;
            for job in found.entries.iter().map(|it| &it.job).filter(|job| !job.is_array()) {
                // The id of a job that has ended may be another's by now.
                let native_id = job.native_id().filter(|_| {
                    !job.state.is_final()
                        && *cluster.get_or_insert(job.cluster.clone()) == job.cluster
                });
                native_ids.extend(native_id.map(|it| {
                    format!("{it}{}", id.step.iter().map(|it| format!(".{it}")).collect::<String>())
                }));
            }
        }
        if native_ids.is_empty() {
            return Err(Output::failure(format_args!(
                "{}: error: no scheduler has that job now",
                self.command
            )));
        }
        words[place].replace_range(skipped.., &native_ids.join(","));
        Ok(cluster)
    }

    /// `operand` is a word that may name a job.
    pub(crate) async fn real(&self, operand: Option<&str>) -> Result<Answer, Output> {
        let (command, mut words, mut named) = (self.command, self.call.arguments.clone(), None);
        // A word that names no cluster may be of the command that srun is to run.
        if let Some((place, skipped)) = value_of(&words, Some("-M"), &["--clusters", "--cluster"])
            && let Ok(clusters) = self.clusters_of(&words[place][skipped..])
        {
            words.drain(place - usize::from(skipped == 0)..=place);
            named = Some(clusters);
        }
        let of_job =
            self.aim_at_job(&mut words, operand, &ClusterScope { clusters: named.clone() }).await?;
        let names = of_job.map(|it| vec![it]).or(named).unwrap_or_else(|| self.home());
        let refusal = |why: String| {
            Output::failure(format_args!(
                "{command}: error: this needs Slurm's own {command}, and {why}"
            ))
        };
        let mut clusters: Vec<_> =
            names.iter().filter_map(|name| self.site.clusters.get(name)).collect();
        clusters.sort_by_key(|it| {
            (it.spec.scheduler.slurm_commands().is_none(), it.spec.file.submit_host.is_some())
        });
        let managed = clusters
            .first()
            .ok_or_else(|| refusal("no cluster is chosen; set ONEQUEUE_CLUSTER".to_owned()))?;
        let (name, spec) = (&managed.cluster.name, &managed.spec);
        let settings = match (
            spec.scheduler.slurm_commands(),
            &spec.file.submit_host,
            self.site.objection(&self.caller.user, name),
        ) {
            (.., Some(why)) => return Err(refusal(format!("{name} is closed to you: {why}"))),
            (Some(_), Some(host), _) if !self.caller.is_remote => {
                return Err(refusal(format!("that of {name} is on {host}; run it there")));
            }
            (Some(settings), ..) => settings,
            _ => {
                let instead = match command {
                    "salloc" | "srun" => "use sbatch, or srun without --pty",
                    _ => "set ONEQUEUE_CLUSTER to one that is",
                };
                return Err(refusal(format!("{name} is not a Slurm cluster; {instead}")));
            }
        };
        let aim = spec
            .member
            .as_ref()
            .or(settings.cluster.as_ref())
            .filter(|_| matches!(command, "salloc" | "scontrol" | "srun"));
        let Commands { bin, bin_overrides, env } = &settings.commands;
        let program =
            bin_overrides.get(command).cloned().or(bin.as_ref().map(|bin| bin.join(command)));
        let conf =
            settings.conf.iter().map(|it| ("SLURM_CONF".to_owned(), it.display().to_string()));
        // A cluster's other variables may be secrets of the daemon's.
        let own = env
            .clone()
            .into_iter()
            .filter(|(name, _)| !self.broker.users.is_multi_user || name.starts_with("SLURM_CONF"));
        Ok(Answer::RealCommand(api::RealCommand {
            program: program.map(|it| it.display().to_string()),
            arguments: aim
                .map(|name| format!("--clusters={name}"))
                .into_iter()
                .chain(words)
                .collect(),
            environment: conf.chain(own).collect(),
        }))
    }
}
