//! Valid and invalid cluster files.

use serde_json::Value;

use crate::support::{Home, assert_has};

fn listed(home: &Home, name: &str) -> Value {
    let clusters = home.json("onequeue clusters --json");
    clusters.as_array().unwrap().iter().find(|cluster| cluster["name"] == name).unwrap().clone()
}

#[test]
fn cluster_that_cannot_be_used_is_listed_with_the_reason_and_hinders_no_other() {
    let home = Home::new();
    home.cluster("good", "adapter: local");
    let files = [
        ("lsf", "v2: {job: {adapter: lsf}}".into(), "the adapter 'lsf' is not supported"),
        ("far", "v2: {job: {adapter: local, submit_host: far.test}}".into(), "is this machine"),
        ("login", "v2: {login: {host: login.test}}".into(), "no 'job.adapter'"),
        ("torn", "v2:\n  job:\n\tadapter: slurm\n".into(), "torn.yml:3"),
        ("typed", "v2:\n  job: [slurm]\n".into(), "typed.yml:2"),
        ("empty", String::new(), "no 'v2' section"),
        ("huge", "#".repeat(2 << 20), "limit of 1 MiB"),
    ];
    files.iter().for_each(|(name, text, _)| home.write(&format!("oq/clusters.d/{name}.yml"), text));
    for (name, _, cause) in files {
        let cluster = listed(&home, name);
        assert_eq!((&cluster["usable"], &cluster["reachable"]), (&false.into(), &false.into()));
        assert_has(&cluster["reason"].to_string(), &[cause]);
        home.sh(&format!("onequeue submit -M {name} job.sh")).refused(&[cause]);
    }
    home.sh("onequeue submit job.sh").refused(&["no cluster is chosen among", "torn"]);
    home.ok("cd oq/clusters.d && rm torn.yml typed.yml empty.yml huge.yml");
    assert_eq!(home.ok("onequeue run -- echo fine"), "fine");
}

#[test]
fn job_for_a_cluster_that_hangs_waits_with_the_reason_and_can_be_cancelled() {
    let home = Home::new();
    home.settings("command_timeout_seconds: 8");
    for program in ["squeue", "scontrol", "sinfo"] {
        home.write(&format!("hung/{program}"), "#!/bin/sh\nexec sleep 100\n");
    }
    home.cluster("hung", &format!("adapter: slurm, bin: {}/hung", home.dir()));
    home.cluster("bare", "adapter: slurm, conf: /no/slurm.conf");
    home.cluster("good", "adapter: local");
    assert_eq!(home.ok("onequeue run -M good -- echo fine"), "fine");

    let id = home.submit("-M hung job.sh");
    let job = home.until_job(&id, "stale", |job| job["stale"] == true);
    assert_eq!(job["state"], "pending");
    assert_has(&listed(&home, "hung")["reason"].to_string(), &["8 s"]);
    assert_has(&listed(&home, "bare")["reason"].to_string(), &["/no/slurm.conf"]);
    home.ok(&format!("onequeue cancel {id}"));
    home.ends(&id, "cancelled", None);
}

#[test]
fn unknown_key_gives_a_warning_and_open_ondemands_keys_do_not() {
    let home = Home::new();
    let file = "\u{feff}---\nv2:\n  metadata: {title: Own, url: x}\n  login: {host: h}\n  \
        job: {adapter: local, colour: red}\n  batch_connect: {basic: {script_wrapper: '%s'}}\n  \
        custom: {grafana: {}, onequeue: {features: [gpu]}}\n";
    home.write("shared/own.yaml", file.replace('\n', "\r\n"));
    home.settings("clusters_dir: ~/shared\npol_seconds: 3");
    assert_has(&home.sh("onequeue submit -H job.sh").stderr, &["'v2.job.colour'"]);
    let result = home.sh("onequeue clusters");
    assert_eq!(result.stderr.matches("warning: ").count(), 2, "{result:?}");
    assert_has(&result.stderr, &["own.yaml", "'v2.job.colour'", "'pol_seconds'"]);
    let own = listed(&home, "own");
    assert_eq!((&own["title"], &own["features"][0]), (&"Own".into(), &"gpu".into()));
    assert_eq!(own["usable"], true);
}

#[test]
fn acls_allow_and_deny_groups() {
    let home = Home::new();
    let mine = home.ok("id -gn");
    for (name, group, kind) in [
        ("in", mine.as_str(), "allowlist"),
        ("out", "nosuch", "whitelist"),
        ("barred", &mine, "blocklist"),
    ] {
        let acl = format!("{{adapter: group, groups: [{group}], type: {kind}}}");
        let file = format!("v2: {{job: {{adapter: local}}, acls: [{acl}]}}");
        home.write(&format!("oq/clusters.d/{name}.yml"), file);
    }
    home.sh("onequeue submit -M out job.sh").refused(&["admits only the groups nosuch"]);
    home.sh("onequeue submit -M barred job.sh").refused(&["denies the group"]);
    assert_eq!(home.show(&home.submit("-H job.sh"))["cluster"], "in");
}

#[test]
fn broken_settings_keep_a_daemon_from_starting_and_name_the_line() {
    let home = Home::new();
    home.settings("retention_days: soon");
    home.sh("onequeue jobs").refused(&["onequeue.yml:4", "'retention_days'"]);
    home.settings("confirm_seconds: 31");
    home.sh("onequeue jobs").refused(&["onequeue.yml:4", "'confirm_seconds'", "1 to 30 seconds"]);
}

#[test]
fn daemon_starts_with_empty_keys_quoted_numbers_capitals_and_utf16() {
    let home = Home::new();
    home.settings("portal:\nretention_days: '30'\nfederations:\n  all-of-them: {clusters: own}");
    let file = "\u{feff}v2:\r\n  metadata:\r\n    title:\r\n  job: {adapter: LOCAL}\r\n";
    let utf16: Vec<u8> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    home.write("oq/clusters.d/own.yml", utf16);
    let result = home.sh("onequeue run -M all-of-them -- echo fine");
    assert_eq!((result.stdout.as_str(), result.stderr.as_str()), ("fine\n", ""));
    assert_eq!(listed(&home, "own")["adapter"], "local");
}
