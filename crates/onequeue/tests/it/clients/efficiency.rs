//! The tools that compute a job's efficiency from `sacct`.

use super::cases::{only_job, submitted};
use super::client::{Client, SNAKEMAKE, virtual_environment};
use crate::support::cells::Cells;
use crate::support::lab::Lab;
use crate::support::usage::{assert_near, measured, true_sizes, write_burn};
use crate::support::{Home, until};

fn reportseff(id: &str) -> String {
    let programs = virtual_environment("reportseff");
    format!("{programs}/bin/reportseff -p --format=State,CPUEff,MemEff,TimeEff {id} | tail -n 1")
}

/// Runs Snakemake's own report on the jobs of this name, and prints it without its column of job ids.
fn snakemake_report(name: &str) -> String {
    let programs = virtual_environment("snakemake");
    let code = format!(
        "import logging, snakemake_executor_plugin_slurm.efficiency_report as report\n\
         report.create_efficiency_report(0, \"{name}\", \".\", logging.getLogger())"
    );
    format!("{programs}/bin/python -c '{code}' && cut -d, -f3- efficiency_report_{name}.csv")
}

#[test]
#[ignore = "needs the clients and the lab"]
fn reportseff_and_snakemake_give_the_figures_that_they_give_on_slurm() {
    let lab = Lab::sharing(&["teach"]);
    Client::start(&lab, "snakemake", &format!("{SNAKEMAKE} first")).exits_with(0);
    let name = measured(&lab, &only_job(&lab))["name"].as_str().unwrap().to_owned();
    write_burn(&lab);
    lab.ok("sbatch -t 1 --mem=1G --acctg-freq=1 --wrap 'srun ./burn 200 3'");
    let id = submitted(&lab).pop().unwrap();
    measured(&lab, &id);
    for (own, real) in [
        (reportseff(&id), reportseff(&lab.native_id(&id))),
        (snakemake_report(&name), snakemake_report(&name)),
    ] {
        let real = || lab.slurm("teach", &real);
        until(format_args!("{own} prints {}", real()), || lab.ok(&own) == real());
    }
    assert_eq!(lab.ok(&snakemake_report(&name)).lines().count(), 2);
    assert!(!lab.ok(&reportseff(&id)).contains("---"));
}

fn reportseff_reads_a_job_of_known_size(home: &Home) {
    write_burn(home);
    home.ok("onequeue shims install path");
    let id = home.ok("sbatch --parsable -t 10 --mem=1000M --wrap './burn 300 2'");
    let elapsed = measured(home, &id)["usage"]["elapsed_seconds"].as_f64().unwrap();
    let (seconds, bytes) = true_sizes(home)[0];
    let line = home.ok(&reportseff(&id));
    let percent = |column| line.split('|').nth(column).unwrap().parse::<f64>().unwrap().into();
    assert_near(&percent(1), 100.0 * seconds / elapsed);
    assert_near(&percent(2), 100.0 * bytes / f64::from(1000 << 20));
}

#[test]
#[ignore = "needs the clients and the cells"]
fn reportseff_reads_a_job_on_grid_engine() {
    reportseff_reads_a_job_of_known_size(&Cells::sharing());
}

#[test]
#[ignore = "needs the clients and the lab"]
fn reportseff_reads_a_job_on_slurm_without_accounting() {
    reportseff_reads_a_job_of_known_size(&Lab::sharing(&["dev"]));
}
