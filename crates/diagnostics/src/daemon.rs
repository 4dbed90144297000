//! Checks the daemon itself: its ledger, its settings, and the files that the settings name.

use std::fs::File;
use std::path::Path;

use jiff::SignedDuration;
use onequeue_api::{Finding, Role, describe_daemons};
use onequeue_broker::clusters::{SiteSnapshot, federation, unknown_cluster};
use onequeue_broker::env::SharedLedger;
use onequeue_config::Portal;
use onequeue_doctor::Code;
use onequeue_ledger::backup::Restore;
use onequeue_model::Problem;

use crate::Doctor;

const RESTORE_SHOWN: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Returns a problem if the setting `default` names neither a cluster nor a federation.
fn unknown_default(site: &SiteSnapshot) -> Option<Problem> {
    let name = site.config.settings.default.as_ref()?;
    if site.config.clusters.contains_key(name) || federation(site, name).is_some() {
        return None;
    }
    let Problem { message, hint, .. } = unknown_cluster(site, name);
    Some(Problem::new(format!("in 'default', {message}"), hint))
}

fn portal_problems(portal: &Portal, config_dir: &Path) -> Vec<Problem> {
    let unreadable = portal.files().filter_map(|(key, file)| {
        let file = config_dir.join(file);
        let error = File::open(&file).err()?;
        let message = format!("the daemon cannot read 'portal.{key}': {error}");
        Some(Problem::new(message, "correct the path or the file's mode").at(file.display()))
    });
    let invalid = portal.check().err();
    invalid.into_iter().chain(unreadable).chain(portal.proxy_fault(config_dir)).collect()
}

fn shared_ledger_findings(SharedLedger { daemons, replication }: &SharedLedger) -> Vec<Finding> {
    let Some(roles) = describe_daemons(daemons) else { return Vec::new() };
    let hint = "a standby takes over when the leader stops or falls silent";
    let mut findings = vec![Code::LEADER.finding("the daemons", roles, hint)];
    for daemon in daemons.iter().filter(|daemon| daemon.role == Role::Silent) {
        let hint =
            "start it, or see its log; a daemon that stays away leaves the list after 7 days";
        findings.push(Code::STANDBY_SILENT.finding(
            &daemon.host,
            "its daemon cannot take over, since it is silent",
            hint,
        ));
    }
    let risks = [
        (
            !replication.has_fsync,
            "PostgreSQL does not sync its commits, so a crash of its host can lose jobs",
            "set 'fsync = on'",
        ),
        (
            replication.has_replica && !replication.is_synchronous,
            "PostgreSQL does not wait for its replicas, so a failover can lose the newest jobs",
            "set 'synchronous_standby_names'",
        ),
    ];
    let risks = risks.into_iter().filter(|(applies, ..)| *applies);
    findings.extend(
        risks.map(|(_, message, hint)| Code::COMMITS_AT_RISK.finding("the ledger", message, hint)),
    );
    findings
}

impl Doctor {
    pub(crate) async fn daemon_findings(&self, site: &SiteSnapshot) -> Vec<Finding> {
        let config = &site.config;
        let paths = &self.broker.clusters.paths;
        let policy = self.broker.admission.policy_fault(site).await;
        let default = unknown_default(site);
        let portal = portal_problems(&config.settings.portal, &paths.config);

        let mut findings = shared_ledger_findings(&self.broker.maintenance.shared_ledger.borrow());
        if let Some(problem) = self.broker.maintenance.ledger_problem().await {
            findings.push(Code::DAEMON_FAULT.of("the ledger", &problem));
        }
        let restores =
            self.broker.jobs.ledger.read(|records| records.restores()).await.unwrap_or_default();
        let is_recent = |restore: &&Restore| {
            onequeue_clock::wall().duration_since(restore.restored_at) < RESTORE_SHOWN
        };
        if let Some(Restore { taken_at, restored_at, .. }) = restores.last().filter(is_recent) {
            let message = format!(
                "at {restored_at:.0} it went back to its state of {taken_at:.0}, by a restore or because its database lost commits"
            );
            let hint = "'onequeue jobs --state held' lists the jobs that may have run since";
            findings.push(Code::LEDGER_RESTORED.finding("the ledger", message, hint));
        }
        let settings_file = paths.settings().display().to_string();
        for problem in config.broken.iter().chain(&policy).chain(&default).chain(&portal) {
            findings.push(Code::CONFIG_INVALID.of(&settings_file, problem));
        }
        for warning in &config.warnings {
            findings.push(Code::CONFIG_DOUBTFUL.of(&settings_file, warning));
        }
        findings
    }
}
