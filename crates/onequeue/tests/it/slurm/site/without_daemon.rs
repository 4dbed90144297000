//! The drop-in commands while a site's daemon is down, and what the daemon makes of that afterwards.

use nix::sys::signal::Signal;

use super::Site;
use crate::support::lab::Lab;
use crate::support::{CommandOutput, assert_has, until};

const FELL_THROUGH: &str = "warning: Onequeue's daemon cannot be reached, so Slurm's own";

/// Starts a site whose home is the first cluster. Ann has the drop-in commands, and her own spool.
pub fn site_of(lab: Lab, clusters: &[&str]) -> Site {
    let mut site = Site::of(lab);
    for name in clusters {
        site.add_onequeue_keys(name, &format!("spool: {}/spool", site.ann.dir()));
    }
    site.set(&format!("default: {}", clusters[0]));
    site.start();
    site.ann.ok("onequeue shims install shims");
    until("the summary has each cluster", || {
        let summary = site.read("oq/public/summary.json");
        clusters.iter().all(|name| summary.contains(&format!("\"{name}\":{{")))
    });
    site
}

pub fn run(site: &Site, line: &str) -> CommandOutput {
    site.ann.sh(&format!("PATH=$PWD/shims:$PATH; {line}"))
}

#[track_caller]
fn direct(site: &Site, line: &str) -> String {
    let result = run(site, line);
    assert_has(&result.stderr, &[FELL_THROUGH]);
    result.ok()
}

/// Runs the lines at once, since each waits a few seconds for the daemon to come back.
#[track_caller]
fn assert_refused(site: &Site, cases: &[(&str, &str)]) {
    let results = std::thread::scope(|scope| {
        let threads: Vec<_> =
            cases.iter().map(|(line, _)| scope.spawn(|| run(site, line))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
    });
    for ((line, reason), result) in cases.iter().zip(results) {
        assert_eq!((result.code, &*result.stdout), (1, ""), "{line}: {result:?}");
        assert_has(&result.stderr, &["Unable to contact slurm controller", reason]);
        assert!(!result.stderr.contains(FELL_THROUGH) && !result.stderr.contains("Invalid job"));
    }
}

#[test]
#[ignore = "needs the lab"]
fn jobs_go_straight_to_slurm_and_are_adopted_under_their_printed_ids() {
    let mut site = site_of(Lab::sharing(&["teach"]), &["teach"]);
    site.end(Signal::SIGKILL);
    let printed = direct(&site, "sbatch -H job.sh 3");
    let parent = printed.strip_prefix("Submitted batch job ").unwrap();
    let child = direct(&site, &format!("sbatch --parsable -d afternotok:{parent} --wrap true"));
    let array = direct(&site, "cat job.sh | sbatch --parsable -M teach -H -a 1-3 /dev/stdin");
    let waited = run(&site, "sbatch --parsable -W -o out-%j --wrap 'echo $SLURM_JOB_ID; exit 7'");
    let id = waited.stdout.trim();
    assert_eq!((waited.code, site.ann.read(&format!("out-{id}"))), (7, waited.stdout.clone()));
    let refused = run(&site, "sbatch -A nobody job.sh");
    assert_eq!((refused.code, &*refused.stdout), (1, ""));
    assert_has(&refused.stderr, &["Invalid account"]);

    direct(&site, &format!("scancel {array}_2 & scontrol release {parent} && wait $!"));
    let shown = direct(&site, "sinfo -ho %P >partitions & salloc printenv SLURM_JOB_ID && wait $!");
    assert_eq!(site.ann.read("partitions").trim(), site.ann.slurm("teach", "sinfo -ho %P"));
    site.ann.let_jobs_end();

    site.start();
    assert_has(&run(&site, "squeue --me -ho %i").ok(), &[&format!("{array}_[1,3]")]);
    site.ann.ends(parent, "failed", Some(3));
    site.ann.ends(&child, "completed", Some(0));
    site.ann.ends(id, "failed", Some(7));
    site.ann.until_state(&format!("{array}_2"), "cancelled");
    site.ann.until_state(&shown, "completed");
    let rows = run(&site, &format!("sacct -XnP -o jobid,state -j {id},{parent}")).ok();
    assert_eq!(rows, format!("{parent}|FAILED\n{id}|FAILED"));
    assert_eq!((site.ann.runs(), site.ann.ok("find spool -type f")), (1, String::new()));
}

#[test]
#[ignore = "needs the lab"]
fn nothing_falls_through_that_would_skip_a_rule_or_mislead() {
    let mut site = site_of(Lab::sharing(&["dev", "teach", "alpha"]), &["alpha", "dev", "teach"]);
    let waits = site.ann.submit("-H job.sh");
    let in_onequeue = site.ann.submit(&format!("-d afterok:{waits} job.sh"));
    site.ok("onequeue clusters drain alpha");
    site.end(Signal::SIGKILL);
    let closed = crate::support::free_address();
    assert_refused(
        &site,
        &[
            ("squeue", "so they would seem to have ended"),
            ("scontrol show job", "so they would seem to have ended"),
            ("sbatch job.sh", "because alpha is drained"),
            ("salloc true", "because alpha is drained"),
            ("srun true", "because alpha is drained"),
            ("sbatch -M dev job.sh", "since teach may give out the same ids"),
            ("sbatch --idempotency-key k job.sh", "may have received an earlier submit"),
            ("sbatch -n1 : -n1 job.sh", "a heterogeneous job needs the daemon"),
            ("sbatch --lab-flag job.sh 1", "whether --lab-flag takes a value"),
            ("scancel --me", "a filter would miss the jobs"),
            (&format!("scancel {in_onequeue}"), "only the daemon knows where job"),
            (&format!("ONEQUEUE_URL=https://{closed} sinfo"), "with ONEQUEUE_URL set"),
        ],
    );
    site.write("oq/policy.lua", "");
    assert_refused(&site, &[("sbatch job.sh", "would skip the site's submit policy")]);
    site.ok("rm oq/policy.lua && chmod 600 oq/clusters.d/alpha.yml");
    assert_refused(&site, &[("sbatch job.sh", "its cluster file is not readable by you")]);
    site.ok("chmod 644 oq/clusters.d/alpha.yml && chmod 700 oq/clusters.d");
    assert_refused(&site, &[("sbatch job.sh", "the configuration cannot be used")]);
    site.ok("chmod 755 oq/clusters.d");

    site.start();
    site.ok("onequeue clusters resume alpha");
    site.end(Signal::SIGKILL);
    let dependent = format!("sbatch -d afterok:{waits} job.sh");
    assert_refused(&site, &[(&dependent, "cannot be trusted with a dependency")]);
    site.ann.ok("chmod 500 spool");
    assert_refused(&site, &[("sbatch job.sh", "cannot be noted in your spool")]);
    site.ann.ok("chmod 700 spool");
    assert_eq!(site.ann.queue("alpha").len(), 1);
    assert_eq!([site.ann.queue("dev").len(), site.ann.queue("teach").len()], [0, 0]);

    // Of a federation's members, only the named one gets the job.
    let id = direct(&site, "sbatch --parsable -H job.sh");
    assert_eq!(site.ann.native_state("alpha", &id), "PENDING");
    site.start();
    site.ann.until_state(&id, "held");
}

#[test]
#[ignore = "needs the lab"]
fn cancel_reaches_the_job_where_it_is_and_the_daemon_never_undoes_it() {
    let mut site = site_of(Lab::sharing(&["dev", "teach"]), &["dev", "teach"]);
    let sbatch = |args: &str| run(&site, &format!("sbatch --parsable {args}")).ok();
    let later = "--begin=now+1day job.sh";
    let [moved, running, array] = [later, "job.sh", "-H -a 1-2 job.sh"].map(sbatch);
    let movable = site.ann.submit(&format!("-M dev,teach --route first-fit {later}"));
    let left = site.ann.queued_on(&movable, "dev");
    site.ann.ok(&format!("onequeue move {moved} -M teach"));
    let on_teach = site.ann.queued_on(&moved, "teach");
    site.ann.until_runs(1);
    site.end(Signal::SIGKILL);

    assert_refused(&site, &[(&format!("scontrol hold {movable}"), "the daemon may move job")]);
    assert_has(
        &direct(&site, &format!("scontrol show job {moved}")),
        &[&format!("JobId={on_teach} ")],
    );
    direct(&site, &format!("scancel {moved} {running} {array}"));
    let partly = run(&site, &format!("scancel {movable} 100000999"));
    assert_eq!(partly.code, 1);
    assert_has(&partly.stderr, &["left alone, because only the daemon knows where job 100000999"]);
    until("the queues are empty", || {
        site.ann.queue("dev").is_empty() && site.ann.queue("teach").is_empty()
    });

    // Without a record of the cancel, the job's cluster can say only that the job is gone.
    site.ann.until_native("dev", &left, "");
    site.start();
    for id in [&moved, &running, &array, &movable] {
        site.ann.until_state(id, "cancelled");
    }
    assert_eq!(site.ann.show(&movable)["copies"].as_array().unwrap().len(), 1);
    assert_eq!((site.ann.runs(), site.ann.queue("teach").len()), (1, 0));
}

#[test]
#[ignore = "needs the lab"]
fn personal_daemon_that_cannot_start_is_done_without_even_behind_a_sites_wrapper() {
    let lab = Lab::sharing(&["dev"]);
    lab.wrap_command("dev", "sbatch", r#"echo >>wrapped; exec sbatch "$@""#);
    lab.ok("onequeue shims install shims && onequeue clusters");
    until("the summary has dev", || lab.read("oq/public/summary.json").contains("\"dev\":{"));
    lab.ok("onequeue stop && mv oq/ledger.db saved && mkdir oq/ledger.db");
    let result = lab.sh("PATH=$PWD/shims:$PATH; sbatch --parsable -H job.sh");
    assert_has(&result.stderr, &[FELL_THROUGH]);
    assert_eq!(lab.read("wrapped"), "\n");
    lab.ok("rmdir oq/ledger.db && mv saved oq/ledger.db");
    lab.until_state(&result.ok(), "held");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_has_left_the_queue_keeps_its_id_with_or_without_accounting() {
        let lab = Lab::new(&["teach"], &["dev"]);
        let _forgets_soon = lab.configure("teach", "MinJobAge=2");
        // The daemon then polls for no user until it knows of a job of that user's.
        let _hides_jobs = lab.configure("teach", "PrivateData=jobs");
        let mut ended = [("teach", "failed"), ("dev", "lost")].map(|(cluster, state)| {
            let mut site = site_of(Lab::sharing(&[cluster]), &[cluster]);
            site.end(Signal::SIGKILL);
            let ids = ["", "-a 1-2"]
                .map(|args| direct(&site, &format!("sbatch --parsable {args} --wrap 'exit 3'")));
            (site, cluster, state, ids)
        });
        for (site, cluster, state, [job, array]) in &mut ended {
            for id in [job.clone(), format!("{array}_1"), format!("{array}_2")] {
                site.ann.until_native(cluster, &id, "");
            }
            site.set("lost_after_seconds: 1");
            site.start();
            assert_eq!(run(site, &format!("squeue -h -t all -o %i -j {job}")).ok(), *job);
            assert_eq!(site.ann.until_state(job, state)["id"].to_string(), *job);
            site.ann.until_state(&format!("{array}_2"), state);
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn id_that_a_controller_gives_out_again_is_not_printed() {
        let mut site = site_of(Lab::owning(&["dev"]), &["dev"]);
        site.ann.checkpoint("dev");
        let id = run(&site, "sbatch --parsable -H job.sh").ok();
        let free = format!("\"start\":{},", id.parse::<u64>().unwrap() + 1);
        until("the summary counts the id", || site.read("oq/public/summary.json").contains(&free));
        site.end(Signal::SIGKILL);
        site.ann.crash_controller("dev");
        assert_refused(&site, &[("sbatch job.sh", "the next id on dev is not known to be free")]);

        // The other job that has the id now is not the one that the id means.
        assert_eq!(site.ann.sbatch("dev", "-H job.sh"), id);
        direct(&site, &format!("scancel {id}"));
        assert_eq!(site.ann.native_state("dev", &id), "PENDING");
        // After such a crash, the daemon would submit the job again.
        site.start();
        site.ann.until_state(&id, "cancelled");
        assert_eq!(site.ann.queue("dev"), [id]);
    }
}
