//! Gathers fresh evidence from the clusters for the doctor's checks.
//!
//! An admin's checkup runs as the account that polls. Anybody else's runs as that user, so it shows
//! nothing that the user could not find out alone, and adds nothing to a cluster's chronicle.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use onequeue_adapters::{Adapter, Description, Examiner, Runner, Silence, ssh};
use onequeue_api::{self as api, Finding, Severity};
use onequeue_doctor::evidence::{Answer, Case, Failure, Host, Identity, Ping};
use onequeue_doctor::{Code, Snapshot};
use onequeue_model::route::Closure;
use onequeue_model::{Listing, Poll, Problem, Row};
use tokio::time::{Instant, timeout_at};

use crate::destination::{federation, unknown_cluster};
use crate::filter::items;
use crate::plan::Role;
use crate::site::{Followed, Site};
use crate::{Broker, BrokerError, Caller, ErrorKind};

/// Less than a client waits for its answer.
const LONGEST: Duration = Duration::from_secs(75);
const AT_ONCE: usize = 32;

/// A cluster, and the account as which it is asked.
struct Visit<'a> {
    followed: &'a Followed,
    runner: Runner,
    /// That is the account that polls.
    as_poller: bool,
}

fn identity(description: &Description) -> Identity {
    Identity { name: description.name.clone(), controller: description.controller.clone() }
}

/// The configured clusters that a list of clusters and federations stands for.
fn chosen<'a>(site: &'a Site, list: Option<&str>) -> Result<BTreeSet<&'a String>, Problem> {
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

impl Broker {
    pub async fn doctor(
        self: &Arc<Self>,
        caller: &Caller,
        checkup: &api::Checkup,
    ) -> Result<api::Diagnosis, BrokerError> {
        let deadline = Instant::now() + LONGEST;
        // One at a time, so that no user can flood a controller through the daemon.
        let turn = timeout_at(deadline, self.checkups.wait_for(caller.owner().uid)).await;
        let _turn = turn.map_err(|_| {
            ErrorKind::Unavailable.because("your earlier checkups are still under way", "try again")
        })?;
        self.reload().await;
        let site = self.warmed_up().await;
        let names =
            chosen(&site, checkup.cluster.as_deref()).map_err(|it| ErrorKind::Refused.of(it))?;

        let (mut findings, mut visits) = (self.own_findings(&site), Vec::new());
        for name in &names {
            match self.visits(&site, caller, name) {
                Ok(more) => visits.extend(more),
                Err(finding) => findings.push(*finding),
            }
            let file = site.config.clusters.get(*name).and_then(|it| it.file.as_ref().ok());
            let doubts = file.into_iter().flat_map(|file| &file.warnings);
            findings.extend(doubts.map(|doubt| Code::CONFIG_DOUBTFUL.of(name, doubt)));
        }
        let cases: Vec<_> =
            visits.iter().map(|visit| self.case_of(caller, visit, deadline)).collect();
        let cases: Vec<Case> = stream::iter(cases).buffered(AT_ONCE).collect().await;

        let unasked = site.clusters.iter().filter(|(name, it)| {
            !names.contains(name)
                && self.usable(&site, caller, name).is_ok()
                && matches!(it.cluster.poll(), Poll::Answered(_))
        });
        let others: Vec<_> = unasked
            .filter_map(|(name, it)| Some((name.clone(), identity(it.plan.description.as_ref()?))))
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
    fn own_findings(&self, site: &Site) -> Vec<Finding> {
        let (config, settings) = (&site.config, self.paths.settings().display().to_string());
        let is_unknown = |name: &&String| {
            !config.clusters.contains_key(*name) && federation(site, name).is_none()
        };
        let default = config.settings.default.as_ref().filter(is_unknown).map(|name| {
            let Problem { message, hint, .. } = unknown_cluster(site, name);
            Problem::new(format!("in 'default', {message}"), hint)
        });
        let policy = config.policy.as_ref().and_then(|policy| policy.as_ref().err());
        let invalid = config.broken.iter().chain(policy).chain(&default);
        let ledger = self.ledger_trouble().map(|it| Code::DAEMON_FAULT.of("the ledger", &it));
        (ledger.into_iter())
            .chain(invalid.map(|it| Code::CONFIG_INVALID.of(&settings, it)))
            .chain(config.warnings.iter().map(|it| Code::CONFIG_DOUBTFUL.of(&settings, it)))
            .collect()
    }

    /// A cluster, with the siblings that its file stands for. Or why it is not asked.
    fn visits<'a>(
        &self,
        site: &'a Site,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Visit<'a>>, Box<Finding>> {
        let file = site.config.clusters.get(name).map(|it| &it.file);
        // A cluster's ACLs are about jobs, and keep no admin from it.
        let for_admin = site
            .clusters
            .get(name)
            .filter(|it| caller.is_admin && it.plan.role == Role::Configured);
        let followed =
            for_admin.map_or_else(|| self.usable(site, caller, name), Ok).map_err(|problem| {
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
        let access = &followed.cluster.access;
        let as_poller = !access.acts_as_owners || (caller.is_admin && access.has_poller());
        if let Some(why) = caller.person.unfit.as_ref().filter(|_| !as_poller) {
            let hint = "run the doctor as an ordinary user, or set 'custom.onequeue.poll_user'";
            return Err(Code::NOT_EXAMINED
                .finding(name, format!("it would be asked as you, and {why}"), hint)
                .into());
        }
        let runner = match as_poller {
            true => followed.cluster.runner.clone(),
            false => self.runner(caller.owner(), access.host.as_deref()),
        };
        let via = Role::Sibling { via: name.to_owned() };
        let siblings = site.clusters.values().filter(|it| it.plan.role == via && it.plan.adopts);
        let visit = |followed| Visit { followed, runner: runner.clone(), as_poller };
        Ok([followed].into_iter().chain(siblings).map(visit).collect())
    }

    async fn case_of(&self, caller: &Caller, visit: &Visit<'_>, deadline: Instant) -> Case {
        let Followed { plan, cluster } = visit.followed;
        let late = format!("the checkup was given up after {} s", LONGEST.as_secs());
        let mut case = Case {
            name: cluster.name.clone(),
            via: if let Role::Sibling { via } = &plan.role { Some(via.clone()) } else { None },
            closed: match visit.followed.closure() {
                Some(Closure::Drained(why)) => Some(format!("it is drained ({why})")),
                Some(Closure::SetAside(why)) => Some(why),
                _ => None,
            },
            host: Host::default(),
            answer: Err(Failure::Partial(late)),
            slurm: None,
            chronicle: Default::default(),
        };
        if let Ok(answer) = timeout_at(deadline, self.examine(caller, visit, &mut case)).await {
            case.answer = answer;
        }
        case.host.name = cluster.access.host.clone();
        if let (Ok(answer), Ok(shared)) = (&case.answer, self.chronicle(&case.name).await) {
            let shared =
                if visit.as_poller { shared } else { Arc::new(shared.lock().clone().into()) };
            case.chronicle = {
                let (mut chronicle, now) = (shared.lock(), Timestamp::now());
                chronicle.observe_nodes(&answer.layout, now);
                chronicle.observe_settings(
                    case.slurm.as_ref().map(Snapshot::of).unwrap_or_default(),
                    now,
                );
                chronicle.clone()
            };
            if visit.as_poller {
                self.store_chronicle(&case.name, &shared).await;
            }
        }
        case
    }

    async fn examine(
        &self,
        caller: &Caller,
        visit: &Visit<'_>,
        case: &mut Case,
    ) -> Result<Answer, Failure> {
        let (Followed { plan, cluster }, runner) = (visit.followed, &visit.runner);
        // The siblings share the connection of their file's cluster.
        let account =
            if case.via.is_none() { runner.reconnect().await } else { runner.account().await };
        let account = account.map_err(|error| match error.to_string() {
            why if cluster.access.host.is_none() => Failure::Partial(why),
            why => Failure::Ssh {
                needs_login: ssh::needs_login(&why),
                hint: ssh::hint(&why, &case.name),
                why,
            },
        })?;

        // A local queue lives in its one adapter, and to list it is to give it a turn.
        let is_local = plan.file.adapter.as_deref() == Some(onequeue_config::LOCAL);
        let adapter_on = |runner: Runner| -> Arc<dyn Adapter> {
            if is_local {
                return Arc::clone(&cluster.adapter);
            }
            let file = onequeue_adapters::adapter(&case.name, &plan.scheduler, &self.paths, runner);
            plan.member.as_ref().and_then(|member| file.sibling(member)).unwrap_or(file)
        };
        let (hasty, adapter) = (adapter_on(Examiner::hasty(runner)), adapter_on(runner.clone()));
        let examiner = Examiner::new(&plan.scheduler, plan.member.as_deref(), runner.clone());
        let (first, probed) = tokio::join!(hasty.describe(), examiner.probe());
        (case.host, case.slurm) = probed;
        // An adapter learns from its own description, and one that is only slow gets its full time.
        let described = match (first, case.slurm.as_ref().map(|slurm| &slurm.ping)) {
            (Ok(_), None) | (Err(_), Some(Ping::Up)) => adapter.describe().await,
            (first, _) => first,
        };
        let followed_up = examiner.follow_up(case.slurm.as_mut(), described.as_ref().ok());
        let description = match &described {
            Ok(description) => description,
            Err(Silence(why)) => {
                return Err(followed_up
                    .await
                    .map_or_else(partial, |()| Failure::Silent(why.clone())));
            }
        };
        let listing = async {
            match cluster.poll() {
                _ if !is_local => adapter.list().await.map(Arc::new),
                Poll::Answered(listing) => Ok(listing),
                Poll::Silent(why) => Err(Silence(why)),
                Poll::NotAsked => Ok(Arc::new(Listing::new(Timestamp::now(), Vec::new(), false))),
            }
        };
        let (listing, layout, ()) =
            tokio::try_join!(listing, adapter.survey(true), followed_up).map_err(partial)?;

        let asker = if visit.as_poller { caller.owner() } else { &account.owner };
        let is_shown = |row: &&Row| {
            row.state.as_state().is_some_and(|state| state.is_waiting())
                && (caller.is_admin || row.owner.is(asker))
        };
        Ok(Answer {
            identity: identity(description),
            siblings: description.siblings.clone(),
            layout: Arc::new(layout),
            waiting: listing.rows().iter().filter(is_shown).cloned().collect(),
            ids: self.waiting_ids(caller, &case.name, &listing),
        })
    }

    fn waiting_ids(
        &self,
        caller: &Caller,
        cluster: &str,
        listing: &Listing,
    ) -> HashMap<String, String> {
        let jobs = self.ledger.open_jobs(|job| job.state.is_waiting() && caller.sees(job));
        let ids = jobs.iter().filter_map(|job| {
            let copy =
                job.live_copies().find(|copy| copy.via == cluster || copy.cluster == cluster)?;
            Some((listing.find(copy, &job.owner)?.native_id.clone(), job.label()))
        });
        ids.collect()
    }
}

fn partial(Silence(why): Silence) -> Failure {
    Failure::Partial(why)
}
