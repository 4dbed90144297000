//! A user's fair share on each cluster, disk quotas and balances.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::SignedDuration;
use onequeue_adapters::AdapterError;
use onequeue_api::{Balance, FairShare, Quota, Standing};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, Recency, SiteSnapshot};
use onequeue_config::read_saved_text;
use onequeue_model::text::{sentence, size};

use crate::Usage;
use crate::site_files::{self, FileError, Kind, SiteFile};

/// Slurm recalculates shares every five minutes, and sites write their files less often.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(60);
const MAX_FILE_BYTES: u64 = 64 << 20;

async fn download(url: &str, timeout: Duration) -> Result<String, FileError> {
    let client = reqwest::Client::builder().timeout(timeout).build()?;
    let mut reply = client.get(url).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(FileError::TooLarge(size(MAX_FILE_BYTES)));
        }
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A relative path starts from `base`.
async fn read(
    kind: Kind,
    place: String,
    base: PathBuf,
    timeout: Duration,
) -> Result<SiteFile, FileError> {
    let is_url = place.starts_with("http://") || place.starts_with("https://");
    let downloaded = if is_url { Some(download(&place, timeout).await?) } else { None };
    let parse = move || {
        let from_disk = || read_saved_text(File::open(base.join(place))?, MAX_FILE_BYTES);
        site_files::parse(kind, &downloaded.map_or_else(from_disk, Ok)?)
    };
    tokio::task::spawn_blocking(parse).await.map_err(std::io::Error::other)?
}

fn number_in(variable: &str) -> Option<f64> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// Returns a warning for each limit of a quota that is at least this full.
fn quota_warnings(quota: &Quota, fraction: f64) -> Vec<String> {
    let warn = |used: u64, limit: Option<u64>, format: fn(u64) -> String, unit: &str| {
        let limit = limit.filter(|limit| used as f64 >= fraction * *limit as f64)?;
        let (path, how) = (&quota.path, if used < limit { "nearly used up" } else { "used up" });
        Some(format!(
            "The quota of {path} is {how}: it holds {} of {}{unit}.",
            format(used),
            format(limit)
        ))
    };
    let space = warn(quota.bytes, quota.byte_limit, size, "");
    let count = warn(quota.files, quota.file_limit, |count| count.to_string(), " files");
    space.into_iter().chain(count).collect()
}

fn balance_warning(Balance { project, value, unit, .. }: &Balance) -> String {
    let whose =
        project.as_ref().map_or("Your balance".to_owned(), |name| format!("The balance of {name}"));
    format!(
        "{whose} is down to {value}{}.",
        unit.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default()
    )
}

impl Usage {
    /// All readers share the poller's answer. A user who is not in it is asked for, since the cluster
    /// may keep usage private.
    async fn shares_on(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        managed: &ManagedCluster,
    ) -> Result<Vec<FairShare>, AdapterError> {
        let cluster = &managed.cluster;
        let as_of = onequeue_clock::now().checked_sub(MAX_AGE).ok();
        let uid = caller.owner().uid;
        let askers = [
            cluster.access.has_poller().then_some(None),
            cluster.access.acts_as_owners.then_some(Some(uid)),
        ];
        for asker in askers.into_iter().flatten() {
            let adapter = cluster.adapter_as(asker);
            let ask = || async move {
                match adapter.fair_share() {
                    Some(scheduler) => scheduler.shares().await,
                    None => Ok(Vec::new()),
                }
            };
            let shares = self.shares.get(site, (cluster.name.clone(), asker), as_of, ask).await?;
            // Over SSH, the user's login can have another name.
            let is_own_login = asker.is_some() || !self.broker.users.is_multi_user;
            let login =
                self.broker.clusters.polling_user(cluster, asker).await.filter(|_| is_own_login);
            let name = login.map_or(caller.name(), |(_, login)| login.name);
            let own = shares.iter().filter(|share| share.user == name).map(|share| FairShare {
                cluster: cluster.name.clone(),
                account: share.account.clone(),
                share: share.share,
                usage: share.usage,
                factor: share.factor,
            });
            let own: Vec<_> = own.collect();
            if !own.is_empty() {
                return Ok(own);
            }
        }
        Ok(Vec::new())
    }

    async fn file(
        &self,
        site: &SiteSnapshot,
        key: (Kind, String),
        recency: Recency,
    ) -> Result<Arc<SiteFile>, AdapterError> {
        let as_of = onequeue_clock::now().checked_sub(MAX_AGE).ok();
        let (kind, place) = key.clone();
        let reading = read(kind, place, site.paths.config.clone(), site.deadline());
        let ask = || async { reading.await.map_err(|error| AdapterError(error.to_string())) };
        self.files.get_within(recency.wait(site), key, as_of, ask).await
    }

    /// Returns the caller's quotas and balances, which takes no call of a scheduler.
    pub async fn allowances(&self, caller: &Caller, recency: Recency) -> Standing {
        let site = self.broker.clusters.snapshot();
        let settings = &site.config.settings.usage;
        let places = |kind, given: &Option<Vec<String>>, variable| {
            let inherited =
                || site_files::split_paths(&std::env::var(variable).unwrap_or_default());
            given.clone().unwrap_or_else(inherited).into_iter().map(move |place| (kind, place))
        };
        let mut seen = HashSet::new();
        let files: Vec<_> = places(Kind::Quotas, &settings.quota_files, "OOD_QUOTA_PATH")
            .chain(places(Kind::Balances, &settings.balance_files, "OOD_BALANCE_PATH"))
            .filter(|file| seen.insert(file.clone()))
            .collect();
        let answers =
            join_all(files.iter().map(|key| self.file(&site, key.clone(), recency))).await;

        let mut standing = Standing::default();
        let user = &caller.owner().name;
        for ((kind, place), answer) in files.iter().zip(answers) {
            let what = if *kind == Kind::Quotas { "quotas" } else { "balances" };
            // A URL can hold a secret.
            let which = if caller.is_admin { format!(" {place}") } else { String::new() };
            let fault = match &answer {
                Ok(file) => {
                    standing.quotas.extend(file.quotas.get(user).into_iter().flatten().cloned());
                    standing
                        .balances
                        .extend(file.balances.get(user).into_iter().flatten().cloned());
                    let wrong = |key| {
                        format!("has an entry of yours with no proper '{key}', which is left out")
                    };
                    file.faults.get(user).map(wrong)
                }
                Err(error) => Some(format!("cannot be read: {error}")),
            };
            let note = |fault| format!("The file of {what}{which} {fault}.");
            standing.notes.extend(fault.map(note));
        }
        let percent = settings.quota_warning_percent.map(|percent| f64::from(percent) / 100.0);
        let fraction = percent.or(number_in("OOD_QUOTA_THRESHOLD")).unwrap_or(0.95);
        for quota in &mut standing.quotas {
            let warnings = quota_warnings(quota, fraction);
            quota.near_limit = !warnings.is_empty();
            standing.warnings.extend(warnings);
        }
        let least = settings.balance_warning.map(|value| value as f64);
        let least = least.or(number_in("OOD_BALANCE_THRESHOLD")).unwrap_or(0.0);
        for balance in &mut standing.balances {
            balance.near_limit = balance.value <= least;
            standing.warnings.extend(balance.near_limit.then(|| balance_warning(balance)));
        }
        standing
    }

    pub async fn standing(&self, caller: &Caller) -> Standing {
        let site = self.broker.clusters.await_first_polls().await;
        let has_shares = |(name, managed): &(&String, &ManagedCluster)| {
            let description = managed.description(caller.owner());
            let has_accounting = description.is_some_and(|scheduler| scheduler.has_accounting);
            ((managed.spec.adopts && has_accounting) || managed.spec.scheduler.is_embedded())
                && site.objection(&caller.user, name).is_none()
        };
        let clusters: Vec<_> = site.clusters.iter().filter(has_shares).collect();
        let asks: Vec<_> =
            clusters.iter().map(|(_, managed)| self.shares_on(&site, caller, managed)).collect();
        let (mut standing, answers) =
            tokio::join!(self.allowances(caller, Recency::Fresh), join_all(asks));
        for ((name, _), answer) in clusters.iter().zip(answers) {
            match answer {
                Ok(shares) => standing.shares.extend(shares),
                Err(why) => standing
                    .notes
                    .push(sentence(&format!("the fair share on {name} cannot be read: {why}"))),
            }
        }
        standing
    }
}
