//! Collects the evidence that the crate `doctor` checks: which clusters are asked and as whom, and
//! what is wrong with the daemon itself.
//!
//! For an admin, the clusters are asked as the user that polls them. For anybody else they are asked as
//! that user, so the result shows nothing that the user could not find out alone, and it adds nothing to
//! a cluster's history.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod collect;
mod history;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use onequeue_api::{self as api, Finding, Severity};
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{Role, SiteSnapshot, federation, items, unknown_cluster};
use onequeue_broker::keyed_lock::KeyedLock;
use onequeue_doctor::Code;
use onequeue_doctor::evidence::Case;
use onequeue_model::{ErrorKind, Poll, Problem, RequestError};
use tokio::time::{Instant, timeout_at};

use crate::collect::{Visit, identity};
use crate::history::Chronicles;

/// Less than a client waits for its answer.
const LONGEST: Duration = Duration::from_secs(75);
const AT_ONCE: usize = 32;

pub struct Doctor {
    broker: Arc<Broker>,
    histories: Chronicles,
    /// The users for whom the doctor is running.
    runs: KeyedLock<u32>,
}

/// The configured clusters that a list of clusters and federations stands for.
fn chosen<'a>(site: &'a SiteSnapshot, list: Option<&str>) -> Result<BTreeSet<&'a String>, Problem> {
    let all = site.config.clusters.keys();
    let Some(names) = items(list) else { return Ok(all.collect()) };
    let mut chosen = BTreeSet::new();
    for name in names {
        let members = federation(site, name).map_or(&[][..], |it| &it.clusters);
        let meant: Vec<_> = all
            .clone()
            .filter(|it| name == "all" || **it == name || members.contains(it))
            .collect();
        if meant.is_empty() {
            return Err(unknown_cluster(site, name));
        }
        chosen.extend(meant);
    }
    Ok(chosen)
}

impl Doctor {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            histories: Chronicles::default(),
            runs: KeyedLock::default(),
        }
    }

    /// Starts to record the history of each cluster that one user polls for all.
    pub fn start(self: &Arc<Self>) {
        let doctor = Arc::clone(self);
        self.broker.clusters.on_each_start(move |cluster| {
            if cluster.access.has_poller() {
                let clusters = &doctor.broker.clusters;
                cluster.spawn(clusters.supervised(
                    "chronicler",
                    &doctor,
                    cluster,
                    Self::keep_chronicle,
                ));
            }
        });
    }

    pub async fn diagnose(
        self: &Arc<Self>,
        caller: &Caller,
        checkup: &api::Checkup,
    ) -> Result<api::Diagnosis, RequestError> {
        let deadline = Instant::now() + LONGEST;
        // One at a time, so that no user can flood a controller through the daemon.
        let turn = timeout_at(deadline, self.runs.wait_for(caller.owner().uid)).await;
        let _turn = turn.map_err(|_| {
            ErrorKind::Unavailable.because("your earlier checkups are still under way", "try again")
        })?;
        self.broker.clusters.reload().await;
        let site = self.broker.clusters.warmed_up().await;
        let names =
            chosen(&site, checkup.cluster.as_deref()).map_err(|it| ErrorKind::Refused.of(it))?;

        let (mut findings, mut visits) = (self.own_findings(&site).await, Vec::new());
        for name in &names {
            match self.visits(&site, caller, name) {
                Ok(more) => visits.extend(more),
                Err(finding) => findings.push(*finding),
            }
            let config = site.config.clusters.get(*name);
            let config = config.filter(|it| it.readers.include(&caller.user.account()));
            let file = config.and_then(|it| it.file.as_ref().ok());
            let doubts = file.into_iter().flat_map(|file| &file.warnings);
            findings.extend(doubts.map(|doubt| Code::CONFIG_DOUBTFUL.of(name, doubt)));
        }
        let cases: Vec<_> =
            visits.iter().map(|visit| self.case_of(caller, visit, deadline)).collect();
        let cases: Vec<Case> = stream::iter(cases).buffered(AT_ONCE).collect().await;

        let unasked = site.clusters.iter().filter(|(name, it)| {
            !names.contains(name)
                && caller.usable_cluster(&site, name).is_ok()
                && matches!(it.cluster.poll(), Poll::Answered(_))
        });
        let others: Vec<_> = unasked
            .filter_map(|(name, it)| Some((name.clone(), identity(it.spec.description.as_ref()?))))
            .collect();
        let clusters = cases.iter().filter(|case| case.via.is_none()).map(|case| api::Examined {
            name: case.name.clone(),
            takes_jobs: case.answer.is_ok() && case.closed.is_none(),
        });
        let clusters = clusters.collect();
        // A large site's file takes a while to check.
        let check = move || onequeue_doctor::cluster::check(&cases, &others);
        let checked = tokio::task::spawn_blocking(check).await;
        findings
            .extend(checked.map_err(|error| ErrorKind::Unavailable.because(error, "try again"))?);
        Ok(api::Diagnosis { findings: onequeue_doctor::in_order(findings), clusters })
    }

    /// What is amiss with the daemon and its own files.
    async fn own_findings(&self, site: &SiteSnapshot) -> Vec<Finding> {
        let policy = self.broker.admission.policy_fault(site).await;
        let (config, settings) =
            (&site.config, self.broker.clusters.paths.settings().display().to_string());
        let is_unknown = |name: &&String| {
            !config.clusters.contains_key(*name) && federation(site, name).is_none()
        };
        let default = config.settings.default.as_ref().filter(is_unknown).map(|name| {
            let Problem { message, hint, .. } = unknown_cluster(site, name);
            Problem::new(format!("in 'default', {message}"), hint)
        });
        let portal = &config.settings.portal;
        let unread = portal.files().filter_map(|(key, file)| {
            let file = self.broker.clusters.paths.config.join(file);
            let error = std::fs::File::open(&file).err()?;
            let message = format!("the daemon cannot read 'portal.{key}': {error}");
            Some(Problem::new(message, "correct the path or the file's mode").at(file.display()))
        });
        let faults: Vec<_> = portal
            .check()
            .err()
            .into_iter()
            .chain(unread)
            .chain(portal.proxy_fault(&self.broker.clusters.paths.config))
            .collect();
        let invalid = config.broken.iter().chain(&policy).chain(&default).chain(&faults);
        let ledger = self
            .broker
            .maintenance
            .ledger_trouble()
            .await
            .map(|it| Code::DAEMON_FAULT.of("the ledger", &it));
        let doubts = config.warnings.iter();
        (ledger.into_iter())
            .chain(invalid.map(|it| Code::CONFIG_INVALID.of(&settings, it)))
            .chain(doubts.map(|it| Code::CONFIG_DOUBTFUL.of(&settings, it)))
            .collect()
    }

    /// A cluster, with the siblings that its file stands for. Or why it is not asked.
    fn visits<'a>(
        &self,
        site: &'a SiteSnapshot,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Visit<'a>>, Box<Finding>> {
        let config = site.config.clusters.get(name);
        let file =
            config.filter(|it| it.readers.include(&caller.user.account())).map(|it| &it.file);
        let managed = caller.accessible_cluster(site, name).map_err(|problem| {
            let noted = || Code::NOT_EXAMINED.finding(name, &problem, &problem.hint);
            match file {
                Some(Err(_)) => Code::CONFIG_INVALID.of(name, &problem),
                // A portal's directory has files for login hosts, and for other schedulers.
                Some(Ok(file)) if file.scheduler.is_err() && file.adapter.is_some() => {
                    Finding { severity: Severity::Warning, ..noted() }
                }
                _ => noted(),
            }
        })?;
        let access = &managed.cluster.access;
        let as_poller = !access.acts_as_owners || (caller.is_admin && access.has_poller());
        if let Some(why) = caller.user.why_not_ordinary.as_ref().filter(|_| !as_poller) {
            let hint = "run the doctor as an ordinary user, or set 'custom.onequeue.poll_user'";
            return Err(Code::NOT_EXAMINED
                .finding(name, format!("it would be asked as you, and {why}"), hint)
                .into());
        }
        let runner = match as_poller {
            true => self.broker.clusters.runners.get(
                access.poller,
                access.host.as_deref(),
                access.deadline,
            ),
            false => self.broker.clusters.runner(caller.owner(), access.host.as_deref()),
        };
        let via = Role::Sibling { via: name.to_owned() };
        let siblings = site.clusters.values().filter(|it| it.spec.role == via && it.spec.adopts);
        let visit = |managed| Visit { managed, runner: runner.clone(), as_poller };
        Ok([managed].into_iter().chain(siblings).map(visit).collect())
    }
}
