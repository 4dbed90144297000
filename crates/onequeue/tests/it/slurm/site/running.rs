//! The daemon's processes, whom jobs run as, and what monitoring sees.

use nix::sys::signal::Signal;

use super::hidden_jobs::{MARKED, PORTAL, assert_hidden_from_bob};
use super::{SERVICE, Site, call};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn job_has_its_owners_ids_groups_and_variables_and_none_of_the_daemons() {
    let site = Site::serving(&["dev"], "");
    site.cluster("here", "adapter: local");
    assert_eq!(site.ok(&format!("ps -o user:20= -p {}", site.daemon().unwrap())), SERVICE);
    for (user, name) in [(&*site.ann, "labuser1"), (&site.bob, "labuser2")] {
        for (cluster, export) in
            [("dev", "ALL"), ("here", "ALL"), ("dev", "MINE"), ("here", "MINE")]
        {
            let run = format!(
                "MINE=x onequeue run -M {cluster} --export={export} -- sh -c 'id; env; touch made'"
            );
            let seen = user.ok(&run);
            assert_has(
                &seen,
                &[&site.ok(&format!("id {name}")), "\nMINE=x", &format!("\nUSER={name}")],
            );
            assert!(!seen.contains("SECRET_OF_ROOT") && !seen.contains(SERVICE), "{seen}");
            assert_eq!(user.ok("stat -c %U made && rm made"), name);
        }
    }
    let written = site.ann.sh("onequeue run -M here -- bash -c 'echo x >&7'");
    assert_eq!((written.code, site.read("of-root").as_str()), (1, ""), "{written:?}");
    site.sh("onequeue submit -M here --wrap true").refused(&["root is root or a system account"]);
    site.sh(
        "setpriv --reuid munge --regid munge --clear-groups onequeue submit -M dev --wrap true",
    )
    .refused(&["system account"]);
}

#[test]
#[ignore = "needs the lab"]
fn clients_fail_at_once_while_the_daemon_is_down_and_jobs_outlive_it() {
    let mut site = Site::serving(&["dev"], "");
    site.cluster("here", "adapter: local");
    site.sh("onequeue serve").refused(&["already running"]);
    let ids = ["dev", "here"].map(|cluster| site.ann.submit(&format!("-M {cluster} job.sh 3")));
    site.ann.until_runs(2);
    for (signal, code) in [(Signal::SIGTERM, Some(0)), (Signal::SIGKILL, None)] {
        assert_eq!(site.end(signal), code);
        for user in [&*site.ann, &*site] {
            user.sh("onequeue jobs").refused(&["the site's daemon is not running"]);
        }
        site.ann.sh("onequeue serve").refused(&["root starts"]);
        site.start();
    }
    site.ann.let_jobs_end();
    ids.iter().for_each(|id| drop(site.ann.ends(id, "failed", Some(3))));
    assert_eq!(site.ann.runs(), 2);
    site.end(Signal::SIGTERM);
    for (name, cause) in [("root", "does not run as root"), ("nosuch", "no account nosuch")] {
        site.settings(&format!("service_user: {name}"));
        site.sh("onequeue serve").refused(&[cause]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn one_user_cannot_take_more_than_a_share_of_jobs_or_requests() {
    let site = Site::serving(&[], "max_jobs_per_user: 3");
    site.cluster("here", "adapter: local");
    site.ann.submit("-H -a 1-2 job.sh");
    site.ann.sh("onequeue submit -H -a 1-2 job.sh").refused(&["2 unfinished jobs", "limit of 3"]);
    site.ann.sh("for n in 1 2 3 4; do onequeue submit -H job.sh & done; wait");
    assert_eq!(site.ann.jobs("").len(), 2);
    let long_paths = "--copy-in=$(printf %04000d 0){1..9}";
    site.bob.sh(&format!("onequeue submit -H -a 1-2 {long_paths} job.sh")).refused(&["as 6 more"]);
    let over = site.bob.submit("-H -a 1-3 job.sh");
    site.bob.ok(&format!("onequeue cancel {over}"));
    let single = site.bob.submit("job.sh");
    site.bob.sh(&format!("onequeue requeue {over}")).refused(&["1 unfinished jobs", "limit of 3"]);
    site.bob.ok(&format!("onequeue cancel {single}"));
    site.bob.until_state(&single, "cancelled");
    site.bob.ok(&format!("onequeue requeue {over}"));
    site.bob.sh(&format!("onequeue requeue {single}")).refused(&["3 unfinished jobs"]);
    site.bob.let_jobs_end();
    site.bob.until_state(&over, "completed");
    site.bob.submit("-H job.sh");

    site.set("requests_per_second: 2");
    let mut reply = (0, String::new());
    until("ann is slowed", || {
        reply = call(&site.ann, "/api/v1/jobs'?[1-20]' -o /dev/null");
        reply.0 == 429
    });
    assert_eq!(call(&site.bob, "/api/v1/jobs").0, 200);
    assert_eq!(site.ann.jobs("").len(), 3);
}

#[test]
#[ignore = "needs the lab"]
fn health_metrics_and_the_audit_log_show_the_current_state_and_who_did_what() {
    let site = Site::serving(&["dev"], "");
    site.cluster("gone", "adapter: slurm, conf: /nowhere");
    let id = site.bob.ok("TOP=secret onequeue submit -M dev -H --wrap 'echo secret'");
    site.ann.sh(&format!("onequeue cancel {id}"));
    assert_eq!(call(&site.ann, "/healthz"), (200, r#"{"status":"ok"}"#.to_owned()));
    let metrics = call(&site.ann, "/metrics").1;
    let up = |name, value| format!("onequeue_cluster_up{{cluster=\"{name}\"}} {value}");
    assert_has(
        &metrics,
        &[&up("dev", 1), &up("gone", 0), "onequeue_requests_total{status=\"403\"} 1"],
    );
    assert!(!metrics.contains("onequeue_jobs{cluster=\"dev\",state=\"held\"} 0"), "{metrics}");

    site.ok(&format!("onequeue cancel {id}"));
    let lines = site.audit().into_iter().map(|event| {
        format!("{} {} {} {}", event["user"], event["request"], event["status"], event["detail"])
            .replace('"', "")
    });
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            format!("labuser2 POST /api/v1/jobs 201 {{job:{id}}}"),
            format!("labuser1 POST /api/v1/orders/cancel 403 {{asked:[{id}]}}"),
            format!(
                "root POST /api/v1/orders/cancel 200 [{{job:{id},owner:labuser2,verdict:done}}]"
            ),
        ]
    );
    assert_eq!(site.sh("grep secret oq/*.log").code, 1);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn cluster_that_hides_jobs_from_the_service_is_polled_as_each_user_and_hides_them_from_others()
    {
        let lab = Lab::owning(&["dev"]);
        let set = |edit: &str| {
            lab.slurm_as("root", "dev", &format!("sed -i '{edit}' $SLURM_CONF"));
            ["stop", "start"].into_iter().for_each(|verb| lab.control(verb, "dev"));
        };
        set("$aPrivateData=jobs");
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut site = Site::of(Lab::sharing(&[]));
            site.cluster("dev", &format!("adapter: slurm, conf: {}", lab.conf("dev")));
            site.set(PORTAL);
            site.start();
            let ids = [(&*site.ann, MARKED), (&site.bob, "")]
                .map(|(user, args)| (user, user.submit(&format!("{args} job.sh"))));
            for (user, id) in &ids {
                user.until_state(id, "running");
            }
            assert_hidden_from_bob(&site, &ids[0].1);
            // `why` must not claim that no job is ahead, since Bob cannot see the queue.
            let waits = site.bob.submit("-N2 --exclusive --wrap true");
            until("its place is explained", || site.bob.why(&waits).contains("hidden from you"));
            site.bob.ok(&format!("onequeue cancel {waits}"));
            for (user, id) in &ids {
                user.let_jobs_end();
                assert_eq!(
                    user.ends(id, "completed", Some(0))["copies"].as_array().unwrap().len(),
                    1
                );
            }
            site.bob.sh(&format!("onequeue show {}", ids[0].1)).refused(&["there is no job"]);
        }));
        set("/^PrivateData/d");
        outcome.unwrap();
    }
}
