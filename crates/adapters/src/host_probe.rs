//! What a checkup asks of a cluster and of its host beyond the adapter's questions. It changes nothing.

use std::path::PathBuf;
use std::time::Duration;

use onequeue_config::{Commands, Scheduler};
use onequeue_doctor::Snapshot;
use onequeue_doctor::evidence::{self, Host, Slurm};

use crate::process::Command;
use crate::slurm::examine::SlurmExaminer;
use crate::{AdapterError, Description, Runner};

/// A controller that is well answers a simple question in a few milliseconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// Looks the commands up without running them, since a site's wrapper may do anything.
const LOOK_AROUND: &str = r#"
printf '%s\0' "$PATH" "$(PATH=$PATH:/usr/bin:/bin date '+%s %z')"
conf=$SLURM_CONF
for usual in /etc/slurm/slurm.conf /etc/slurm-llnl/slurm.conf /run/slurm/conf/slurm.conf; do
    [ -z "$conf$SLURM_CONF_SERVER" ] && [ -r "$usual" ] && conf=$usual
done
printf '%s\0' "$conf"
for name; do
    found=$(command -v -- "$name") && [ -f "$found" ] && [ -x "$found" ] || printf '%s\0' "$name"
done"#;

pub struct Examiner {
    scheduler: Scheduler,
    runner: Runner,
}

/// `like` has the variables that the programs would get.
pub(crate) async fn look_around(runner: &Runner, like: Command, programs: Vec<PathBuf>) -> Host {
    let first = ["-c", LOOK_AROUND, "sh"].map(str::to_owned).into_iter();
    let arguments = first.chain(programs.iter().map(|it| it.display().to_string())).collect();
    let (command, asked) =
        (Command { program: "/bin/sh".into(), arguments, ..like }, onequeue_clock::wall());
    let output = runner.run(&command).await.map(|it| it.stdout).unwrap_or_default();
    let output = String::from_utf8_lossy(&output);
    let mut fields = output.split_terminator('\0');
    let [search_path, clock, conf] = std::array::from_fn(|_| fields.next().unwrap_or_default());
    let clock = jiff::fmt::strtime::parse("%s %z", clock).ok();
    let told = clock.as_ref().and_then(|clock| clock.to_timestamp().ok());
    Host {
        name: None,
        search_path: search_path.to_owned(),
        ahead: told.map_or(0, |told| evidence::ahead(told, asked, onequeue_clock::wall())),
        zone: clock.and_then(|clock| clock.offset()),
        conf: Some(conf.to_owned()).filter(|conf| !conf.is_empty()),
        lacks: fields.map(str::to_owned).collect(),
    }
}

impl Examiner {
    /// `member` is the cluster's own name, if the file is a sibling's.
    pub fn new(scheduler: &Scheduler, member: Option<&str>, runner: Runner) -> Self {
        let mut scheduler = scheduler.clone();
        if let (Scheduler::Slurm(settings), Some(member)) = (&mut scheduler, member) {
            settings.cluster = Some(member.to_owned());
        }
        Self { scheduler, runner }
    }

    /// The same runner, which gives up soon.
    pub fn hasty(runner: &Runner) -> Runner {
        let mut hasty = runner.clone();
        hasty.deadline = runner.deadline.min(PATIENCE);
        hasty
    }

    fn slurm(&self) -> Option<SlurmExaminer> {
        let Scheduler::Slurm(settings) = &self.scheduler else { return None };
        Some(SlurmExaminer::new(settings.clone(), self.runner.clone()))
    }

    async fn look_for(&self, commands: &Commands, names: &[&str]) -> Host {
        let programs = names.iter().map(|name| commands.path_of(name)).collect();
        let (inherited, environment) =
            (vec!["PATH".into()], commands.env.clone().into_iter().collect());
        let like = Command { inherited, environment, ..Command::default() };
        Host { conf: None, ..look_around(&self.runner, like, programs).await }
    }

    /// What can be learnt whether or not the scheduler answers.
    pub async fn probe(&self) -> (Host, Option<Slurm>) {
        if let Some(examiner) = self.slurm() {
            let (host, slurm) = examiner.probe().await;
            return (host, Some(slurm));
        }
        let host = match &self.scheduler {
            Scheduler::GridEngine(commands, _) => {
                self.look_for(commands, &["qsub", "qstat", "qdel", "qconf", "qacct"]).await
            }
            Scheduler::Pbs(commands, _) => {
                self.look_for(commands, &["qsub", "qstat", "qselect", "qdel", "pbsnodes"]).await
            }
            Scheduler::Slurm(_) | Scheduler::Local(_) => Host::default(),
        };
        (host, None)
    }

    /// Adds what is worth asking, given how the first question went.
    pub async fn follow_up(
        &self,
        slurm: Option<&mut Slurm>,
        described: Option<&Description>,
    ) -> Result<(), AdapterError> {
        match self.slurm().zip(slurm) {
            Some((examiner, slurm)) => examiner.follow_up(slurm, described).await,
            None => Ok(()),
        }
    }

    /// Its settings, as far as they can be had.
    pub async fn snapshot(&self) -> Snapshot {
        match self.slurm() {
            Some(examiner) => Snapshot::of(&examiner.settings().await),
            None => Snapshot::default(),
        }
    }
}
