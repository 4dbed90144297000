//! Checks the daemon itself: its ledger, its settings, and the files that the settings name.

use std::fs::File;
use std::path::Path;

use onequeue_api::Finding;
use onequeue_broker::clusters::{SiteSnapshot, federation, unknown_cluster};
use onequeue_config::Portal;
use onequeue_doctor::Code;
use onequeue_model::Problem;

use crate::Doctor;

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

impl Doctor {
    pub(crate) async fn daemon_findings(&self, site: &SiteSnapshot) -> Vec<Finding> {
        let config = &site.config;
        let paths = &self.broker.clusters.paths;
        let policy = self.broker.admission.policy_fault(site).await;
        let default = unknown_default(site);
        let portal = portal_problems(&config.settings.portal, &paths.config);

        let mut findings = Vec::new();
        if let Some(problem) = self.broker.maintenance.ledger_problem().await {
            findings.push(Code::DAEMON_FAULT.of("the ledger", &problem));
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
