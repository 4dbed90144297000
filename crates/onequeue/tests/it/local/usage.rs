//! Reports, filters, quotas and metrics. The conformance suite covers the figures of single jobs.

use serde_json::{Value, json};

use crate::support::usage::{assert_near, measured, true_sizes, write_burn};
use crate::support::{Home, assert_has, until};

fn ids(home: &Home, args: &str) -> Vec<String> {
    home.jobs(args).iter().map(|job| job["id"].to_string()).collect()
}

fn seconds(row: &Value, key: &str) -> f64 {
    3600.0 * row[key].as_f64().unwrap()
}

#[test]
fn report_has_each_accounts_jobs_and_outlives_them() {
    let home = Home::new();
    write_burn(&home);
    let busy = home.submit("-A chem --wrap './burn 1 2'");
    let failed = home.submit("-A '=1+1' --wrap 'exit 3'");
    let elapsed = measured(&home, &busy)["usage"]["elapsed_seconds"].as_f64().unwrap();
    measured(&home, &failed);
    let rows = || home.json("onequeue report --by account,cluster --json")["rows"].clone();
    let before = rows();
    let chem = before.as_array().unwrap().iter().find(|row| row["account"] == "chem").unwrap();
    assert_eq!([&chem["cluster"], &chem["jobs"]], [&json!("local"), &json!(1)]);
    assert_eq!(seconds(chem, "cpu_hours").round(), elapsed);
    assert_near(&json!(seconds(chem, "used_cpu_hours")), true_sizes(&home)[0].0);
    assert_has(&home.ok("onequeue report --by account --csv"), &["\n'=1+1,1,", "\nchem,1,"]);
    assert_eq!(home.json("onequeue report --json")["total"]["outcomes"]["failed"], 1);

    home.ok("onequeue stop; rm -r oq/local");
    home.settings("retention_days: 0");
    until("the jobs are removed", || {
        let are_gone = (0..10).any(|_| home.jobs("--all").is_empty());
        home.ok("onequeue stop");
        are_gone
    });
    assert_eq!(rows(), before);
}

#[test]
fn job_that_crosses_the_edge_of_a_period_is_split() {
    let home = Home::new();
    write_burn(&home);
    let job = measured(&home, &home.submit("--wrap './burn 1 3'"));
    let start: jiff::Timestamp = job["started_at"].as_str().unwrap().parse().unwrap();
    let edge = jiff::Timestamp::from_second(start.as_second() + 1).unwrap();
    let part = |side| {
        let total = &home.json(&format!("onequeue report --json --{side} {edge}"))["total"];
        seconds(total, "cpu_hours").round()
    };
    let whole = job["usage"]["elapsed_seconds"].as_f64().unwrap();
    assert_eq!([part("until"), part("since")], [1.0, whole - 1.0]);
}

#[test]
fn report_that_makes_no_sense_is_refused_with_the_cause() {
    let home = Home::new();
    home.sh("onequeue report --by acount").refused(&["acount", "account"]);
    home.sh("onequeue report --since 2026-03-01 --until 2026-02-01").refused(&["after its end"]);
    assert_has(&home.sh("onequeue report --since 2026-02-30").stderr, &["2026-02-30"]);
}

#[test]
fn jobs_are_listed_by_account_by_date_and_in_pages() {
    let home = Home::new();
    let all =
        ["chem", "bio", "chem"].map(|account| home.submit(&format!("-H -A {account} job.sh")));
    assert_eq!(ids(&home, "-A chem"), [&*all[0], &all[2]]);
    assert_eq!(ids(&home, "--limit 2"), all[..2]);
    assert_eq!(ids(&home, &format!("--limit 2 --after {}", all[1])), all[2..]);
    home.ok(&format!("onequeue cancel {}", all[0]));
    home.ends(&all[0], "cancelled", None);
    assert_eq!(ids(&home, "--since now-1hour"), all);
    assert_eq!(ids(&home, "--since now+1hour"), all[1..]);
    assert_eq!(ids(&home, "--until now-1hour"), [""; 0]);
}

#[test]
fn quotas_and_balances_come_from_open_ondemands_files_and_warn_near_the_limit() {
    let home = Home::new();
    let quota = |user: &str, path, blocks: u64| {
        json!({ "user": user, "path": path, "total_block_usage": blocks, "block_limit": 1 << 20,
                "total_file_usage": 5, "file_limit": 100 })
    };
    let me = home.ok("id -un");
    let quotas =
        [quota(&me, "/full", 1_040_000), quota(&me, "/roomy", 9), quota("other", "/theirs", 9)];
    let quotas = serde_json::to_string_pretty(&json!({ "version": 1, "quotas": quotas })).unwrap();
    home.write("quotas.json", format!("\u{feff}{}", quotas.replace('\n', "\r\n")));
    let balances = [json!({ "user": me, "project": "chem", "value": 0 })];
    home.write("balances.json", json!({ "version": 1, "balances": balances }).to_string());
    let variables =
        "OOD_QUOTA_PATH=$PWD/quotas.json:$PWD/job.sh OOD_BALANCE_PATH=$PWD/balances.json";
    let standing = home.json(&format!("{variables} onequeue usage --json"));
    let quotas = standing["quotas"].as_array().unwrap().iter();
    let quotas: Vec<_> = quotas.map(|quota| [&quota["path"], &quota["near_limit"]]).collect();
    assert_eq!(json!(quotas), json!([["/full", true], ["/roomy", false]]));
    assert_has(&standing["warnings"].to_string(), &["/full is nearly used up", "chem"]);
    assert_has(&standing["notes"].to_string(), &["job.sh cannot be read: it is not JSON"]);
}

#[test]
fn metrics_count_waits_outcomes_cpus_and_backups() {
    let home = Home::new();
    let metrics = || home.ok("curl -s --unix-socket oq/onequeue.sock http://x/metrics");
    home.ends(&home.submit("--wrap 'exit 1'"), "failed", Some(1));
    home.until_state(&home.submit("job.sh"), "running");
    let expected = [
        r#"onequeue_jobs_ended_total{cluster="local",state="failed"} 1"#,
        r#"onequeue_jobs_ended_total{cluster="local",state="lost"} 0"#,
        r#"onequeue_job_wait_seconds_count{cluster="local"} 2"#,
        r#"onequeue_cpus_in_use{cluster="local"} 1"#,
        "onequeue_last_backup_timestamp_seconds 0\n",
    ];
    assert_has(&metrics(), &expected);

    let backup = home.json("onequeue backup --json saved.db");
    let taken: jiff::Timestamp = backup["taken_at"].as_str().unwrap().parse().unwrap();
    home.ok("onequeue stop; onequeue clusters");
    let metrics = metrics();
    assert_has(&metrics, &[&format!("backup_timestamp_seconds {}\n", taken.as_second())]);
    let rules = include_str!("../../../../../packaging/alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("onequeue_")) {
        assert_has(&metrics, &[&format!("\n{name}")]);
    }
    home.let_jobs_end();
}
