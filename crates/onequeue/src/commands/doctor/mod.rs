//! `onequeue doctor`

mod test_jobs;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use onequeue_api::{Diagnosis, DoctorQuery, Finding, Severity};
use onequeue_config::{Paths, read_slurm_conf};
use onequeue_doctor::{Code, in_order};
use onequeue_model::text::counted;

use crate::client::Client;
use crate::error::Error;
use crate::{cli, terminal};

pub const HELP: &str = "\
This command queries each cluster now, and changes nothing unless you give --test-job. The exit code
is 1 if any finding is an error.

Examples:
  onequeue doctor
  onequeue doctor -M dev --test-job
  onequeue doctor --slurm-conf new-slurm.conf";

#[derive(Args)]
pub struct Options {
    /// Only these clusters or federations
    #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// Also run a small test job on each cluster, as you, to check that jobs work from start to end
    #[arg(long)]
    test_job: bool,
    /// Cancel a test job that has not ended after this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = cli::parse_seconds, requires = "test_job")]
    timeout: Duration,
    /// Check only this file, without contacting a cluster or the daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["clusters", "test_job"])]
    slurm_conf: Option<PathBuf>,
}

fn check_file(file: &Path) -> Diagnosis {
    let findings = match read_slurm_conf(file) {
        Ok(conf) => onequeue_doctor::conf::check(&conf),
        Err(problem) => vec![Code::CONF_MISSING.of("", &problem)],
    };
    Diagnosis { findings, ..Diagnosis::default() }
}

async fn check_clusters(options: &Options) -> Result<Diagnosis, Error> {
    let client = match Client::connect(Paths::from_environment(false)?).await {
        Ok(client) => client,
        Err(error) => {
            let findings = vec![Code::DAEMON_FAULT.of("the daemon", error.problem())];
            return Ok(Diagnosis { findings, ..Diagnosis::default() });
        }
    };
    let cluster = Some(options.clusters.join(",")).filter(|list| !list.is_empty());
    let mut diagnosis = client.doctor(&DoctorQuery { cluster }).await?;
    if options.test_job {
        let ready = diagnosis
            .clusters
            .iter()
            .filter(|cluster| cluster.takes_jobs)
            .map(|cluster| cluster.name.as_str());
        let findings = test_jobs::run(&client, ready.collect(), options.timeout).await?;
        diagnosis.findings.extend(findings);
    }
    Ok(diagnosis)
}

fn print(
    Finding { code, severity, subject, message, evidence, hint }: &Finding,
) -> Result<(), Error> {
    terminal::print_line(&format!("{}[{code}]: {subject}: {message}", severity.as_str()))?;
    evidence.iter().try_for_each(|line| terminal::print_line(&format!("  {line}")))?;
    terminal::print_line(&format!("hint: {hint}"))?;
    terminal::print("\n")
}

fn summary_line(Diagnosis { findings, clusters }: &Diagnosis, file: Option<&Path>) -> String {
    let count = |severity: Severity| {
        let count = findings.iter().filter(|finding| finding.severity == severity).count();
        (count > 0).then(|| counted(count as u64, severity.as_str()))
    };
    let counts: Vec<String> = [Severity::Error, Severity::Warning, Severity::Note]
        .into_iter()
        .filter_map(count)
        .collect();
    let counts = if counts.is_empty() { "no findings".to_owned() } else { counts.join(", ") };
    let names: Vec<&str> = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
    match file {
        Some(file) => format!("{counts} in {}", file.display()),
        None if names.is_empty() => format!("{counts}; no cluster was asked"),
        None => format!("{counts}; asked {}", names.join(", ")),
    }
}

pub async fn doctor(options: Options, json: bool) -> Result<u8, Error> {
    let mut diagnosis = match &options.slurm_conf {
        Some(file) => check_file(file),
        None => check_clusters(&options).await?,
    };
    diagnosis.findings = in_order(diagnosis.findings);
    if json {
        terminal::print_json(&diagnosis)?;
    } else {
        diagnosis.findings.iter().try_for_each(print)?;
        terminal::print_line(&summary_line(&diagnosis, options.slurm_conf.as_deref()))?;
    }
    Ok(u8::from(diagnosis.findings.iter().any(|finding| finding.severity == Severity::Error)))
}
