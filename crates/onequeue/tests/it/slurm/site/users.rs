//! What one user can and cannot do to another's jobs.

use super::{Site, call};
use crate::support::assert_has;

#[test]
#[ignore = "needs the lab"]
fn user_can_neither_read_nor_change_anothers_job_by_any_command_or_route() {
    let site = Site::serving(&["dev"], "default: dev");
    site.cluster("here", "adapter: local");
    let ann = &site.ann;
    let bob = &site.bob;
    let running = ann.ok("TOP=secret onequeue submit --wrap 'echo secret; ./job.sh'");
    let held = ann.submit("-H job.sh");
    let array = ann.submit("-H -a 1-3 job.sh");
    let adopted = format!("dev:{}", ann.sbatch("dev", "-H job.sh"));
    ann.until_runs(1);
    ann.until_state(&adopted, "held");

    for id in
        [&running, &held, &array, &format!("{array}_2"), &format!("'{array}_[1-2]'"), &adopted]
    {
        for command in
            ["cancel", "cancel --dry-run", "hold", "release", "requeue", "move -M here", "logs"]
        {
            bob.sh(&format!("onequeue {command} {id}")).refused(&["it is labuser1's"]);
        }
    }
    for command in ["cancel -u labuser1", "release -u labuser1,labuser2 -M dev"] {
        bob.sh(&format!("onequeue {command}")).refused(&["it is labuser1's"]);
    }
    for command in ["clusters drain dev", "clusters resume dev", "backup", "stop"] {
        bob.sh(&format!("onequeue {command}")).refused(&["only the site's admins"]);
    }
    let mut changes = vec![
        format!("jobs/{running}/logs"),
        "stop -XPOST".to_owned(),
        "clusters/dev/drain --json {}".to_owned(),
        "clusters/dev/cancel-drain --json {}".to_owned(),
    ];
    changes.extend(
        ["cancel", "hold", "release", "requeue"]
            .map(|verb| format!(r#"orders/{verb} --json '{{"jobs":["{held}"]}}'"#)),
    );
    changes.push(format!(r#"orders/move --json '{{"jobs":["{held}"],"to":"here"}}'"#));
    for request in changes {
        assert_eq!(call(bob, &format!("/api/v1/{request}")).0, 403, "{request}");
    }
    for route in ["", "/why", "/wait"]
        .map(|rest| format!("/api/v1/jobs/{running}{rest}"))
        .iter()
        .map(String::as_str)
        .chain(["/api/v1/jobs?all=true", "/metrics", "/api/v1/clusters"])
    {
        let (status, body) = call(bob, route);
        assert!(status == 200 && !body.contains("secret"), "{route}: {body}");
    }
    assert_eq!(bob.sh("grep -rsl secret oq/ ~labuser1/.onequeue/spool").stdout, "");
    assert_eq!(
        [&running, &held, &array, &adopted].map(|id| ann.show(id)["state"].clone()),
        ["running", "held", "held", "held"]
    );
    assert_eq!(ann.ok(&format!("onequeue logs {running}")), "secret");
}

#[test]
#[ignore = "needs the lab"]
fn private_jobs_are_as_if_they_were_not_there_except_to_admins() {
    let site = Site::serving(&["dev"], "private_jobs: true\nadmins: [labgroup]");
    let ann = &site.ann;
    let bob = &site.bob;
    let anns = ann.submit("-H job.sh");
    let bobs = bob.submit("--wrap 'echo mine; ./job.sh'");
    for id in [anns.clone(), format!("dev:{}", ann.native_id(&anns))] {
        for command in
            ["show", "why", "wait", "logs", "jobs", "cancel", "submit --wrap true -d afterok:"]
        {
            let gap = if command.ends_with(':') { "" } else { " " };
            bob.sh(&format!("onequeue {command}{gap}{id}")).refused(&["there is no job"]);
        }
    }
    assert!(bob.jobs("--all").iter().all(|job| job["user"] == "labuser2"));
    assert!(!bob.sh("onequeue cancel -u labuser1").stderr.contains(&anns));

    bob.until_runs(1);
    assert_eq!(ann.ok(&format!("onequeue logs {bobs}")), "mine");
    ann.ok(&format!("onequeue cancel {bobs} && onequeue clusters drain dev"));
    bob.until_state(&bobs, "cancelled");
    assert_has(&bob.ok(&format!("onequeue show {bobs}")), &["labuser1 asked to cancel it"]);
    assert_has(&bob.ok("onequeue clusters"), &["drained", "by labuser1"]);
    assert!(
        site.audit()
            .iter()
            .any(|event| event["user"] == "labuser1" && event["detail"]["owner"] == "labuser2")
    );
}

#[test]
#[ignore = "needs the lab"]
fn acl_is_checked_for_each_caller() {
    let site = Site::serving(&[], "");
    site.cluster("club", "adapter: local, acls: [{adapter: group, groups: [labgroup]}]");
    site.cluster("open", "adapter: local");
    site.bob.sh("onequeue submit -M club job.sh").refused(&["admits only the groups labgroup"]);
    assert_eq!(site.ann.viable(&site.ann.submit("-H -M club,open job.sh")), "club,open");
    let id = site.bob.submit("-H job.sh");
    site.sh(&format!("onequeue move {id} -M club")).refused(&["admits only"]);
}

#[test]
#[ignore = "needs the lab"]
fn forged_field_does_not_make_a_user_another() {
    let site = Site::serving(&["dev"], "");
    let ann = &site.ann;
    let bob = &site.bob;
    let script = format!(r##""script":"#!/bin/sh\nid -un >who","directory":"{}""##, bob.dir());
    for field in [r#""user":"labuser1""#, r#""options":["--uid=labuser1"]"#] {
        assert_eq!(call(bob, &format!("/api/v1/jobs --json '{{{script},{field}}}'")).0, 400);
    }
    let token = ann.ok("onequeue tokens create");
    let headers = format!(
        "-H 'X-Remote-User: labuser1' -H 'Authorization: Bearer {token}' -H 'Idempotency-Key: k'"
    );
    let anns = ann.submit("-H --idempotency-key k job.sh");
    let (_, job) = call(
        bob,
        &format!(
            r#"/api/v1/jobs {headers} --json '{{{script},"environment":{{"USER":"labuser1","SBATCH_UID":"labuser1"}}}}'"#
        ),
    );
    let job: serde_json::Value = serde_json::from_str(&job).unwrap();
    assert_eq!(bob.ends(&job["id"].to_string(), "completed", Some(0))["user"], "labuser2");
    assert_eq!(
        (bob.read("who").as_str(), &ann.show(&anns)["state"]),
        ("labuser2\n", &"held".into())
    );
}

#[test]
#[ignore = "needs the lab"]
fn symlink_or_receipt_reaches_nothing_of_anothers() {
    let site = Site::serving(&["dev"], "default: dev");
    let ann = &site.ann;
    let bob = &site.bob;
    ann.write("private", "secret\n");
    let private = format!("{}/private", ann.dir());
    let victim = ann.submit("job.sh 3");
    ann.until_runs(1);

    // The output, log and receipt of Bob's job all become links to Ann's file, and to the ledger.
    for target in [&private, &format!("{}/oq/ledger.db", site.dir())] {
        let swap = format!(
            "for f in out $(dirname $0)/copy-*.log $(dirname $0)/receipt.1; do ln -sf {target} $f; done"
        );
        bob.write("swap.sh", format!("#!/bin/bash\n{swap}\ntouch swapped\nsleep 900"));
        let id = bob.submit("-o out swap.sh");
        bob.until_file("swapped");
        bob.until_state(&id, "running");
        bob.ok(&format!("onequeue cancel {id}"));
        assert!(!bob.until_state(&id, "cancelled").to_string().contains("secret"));
        for reader in [bob, &*site] {
            reader.sh(&format!("onequeue logs {id}")).refused(&["Permission denied"]);
        }
        bob.ok("rm out swapped");
    }
    assert_eq!(ann.read("private"), "secret\n");

    // A job of Bob's that has the submission id of Ann's attempt stays his, and does not end her
    // job.
    let log = ann.slurm(
        "dev",
        &format!("squeue -h -j {} -O stdout:500 | xargs basename", ann.native_id(&victim)),
    );
    let forged = bob
        .ok(&format!("SLURM_CONF={} sbatch --parsable -o $PWD/{log} --wrap true", ann.conf("dev")));
    assert_eq!(bob.until_state(&format!("dev:{forged}"), "completed")["user"], "labuser2");
    assert_eq!(ann.show(&victim)["state"], "running");
    ann.let_jobs_end();
    ann.ends(&victim, "failed", Some(3));

    // Bob creates Ann's spool before she does, in a place where anyone can.
    site.ok("mkdir -m 1777 scratch");
    site.add_onequeue_keys("dev", &format!("spool: {}/scratch/%u/spool", site.dir()));
    bob.ok(&format!("mkdir -m 777 {}/scratch/labuser1", site.dir()));
    ann.sh("onequeue submit job.sh").refused(&["scratch/labuser1 belongs to another user"]);
    bob.ok("onequeue run -- true");
}
