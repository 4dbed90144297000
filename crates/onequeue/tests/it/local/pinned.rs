//! What programs and stored ledgers rely on. `UPDATE_EXPECT=1` rewrites the pinned files, after which
//! their diff may only add.

use std::collections::BTreeSet;
use std::fmt::Write;

use expect_test::expect_file;
use onequeue_apps::Launch;
use onequeue_ledger::Ledger;
use onequeue_model::JobId;
use serde_json::Value;

use super::tiers::TIERS;
use crate::support::{Home, assert_has};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/local/pinned");

#[test]
fn openapi_description_is_the_committed_one() {
    let home = Home::on_sqlite();
    home.ok("onequeue clusters");
    let served = home.json("curl -sS --unix-socket oq/onequeue.sock http://x/api/v1/openapi.json");
    expect_file![format!("{ROOT}/docs/openapi.json")].assert_eq(&format!("{served:#}\n"));
}

fn describe(home: &Home, command: &str, page: &mut String) {
    let help = home.ok(&format!("{command} --help"));
    writeln!(page, "\n## {command}\n\n```text\n{help}\n```").unwrap();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    for name in
        listed.filter_map(|line| line.split_whitespace().next()).filter(|word| *word != "help")
    {
        describe(home, &format!("{command} {name}"), page);
    }
}

#[test]
fn reference_is_the_help_of_every_command() {
    let mut page = "# Reference\n\nEach command's `--help`. A test makes this page, and \
        [the API's description](../openapi.json).\n"
        .to_owned();
    describe(&Home::on_sqlite(), "onequeue", &mut page);
    expect_file![format!("{ROOT}/docs/users/reference.md")].assert_eq(&page);
}

/// A line for each path to a value, with that value's type.
fn shape(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(map) => {
            return map.iter().for_each(|(key, item)| shape(&format!("{path}.{key}"), item, lines));
        }
        Value::Array(items) if !items.is_empty() => {
            return items.iter().for_each(|item| shape(&format!("{path}[]"), item, lines));
        }
        Value::Array(_) => "list",
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    lines.insert(format!("{path} {kind}\n"));
}

/// The other commands print what the API answers.
#[test]
fn json_that_commands_make_themselves_keeps_its_shape() {
    let home = Home::on_sqlite();
    let mut lines = BTreeSet::new();
    home.write("a.conf", TIERS);
    home.write("b.conf", TIERS);
    home.write("jobs.csv", "id,submit,partition,cpus,runtime\n1,0,windfall,2,99\n2,9,defq,2,9\n");
    home.app("x", &[("form.yml", "cluster: other\nform: []")]);
    for command in [
        "simulate --slurm-conf a.conf --compare b.conf --jobs jobs.csv",
        "simulate --slurm-conf a.conf --slurm-conf b.conf --jobs jobs.csv",
        "apps check oq/apps/x",
        "shims install shims",
        "backup saved",
        "stop",
        "restore saved",
    ] {
        let name = command.split(' ').next().unwrap();
        shape(&format!("{name} "), &home.json(&format!("onequeue --json {command}")), &mut lines);
    }
    expect_file![format!("{PINNED}/shapes.txt")].assert_eq(&lines.into_iter().collect::<String>());
}

#[test]
fn committed_ledger_opens_with_a_job_in_every_state_and_its_launch() {
    let mut home = Home::with_clusters(&["spare"]);
    home.use_sqlite();
    home.settings("retention_days: 36500");
    home.ok(&format!("cp {ROOT}/crates/ledger/tests/formats/5.db oq/ledger.db"));
    let jobs = home.jobs("--all");
    for state in "pending held running suspended ending completed failed cancelled timeout \
                  out_of_memory preempted node_fail lost"
        .split(' ')
    {
        let job = jobs.iter().find(|job| job["name"] == state).unwrap();
        assert_eq!(home.show(&job["id"].to_string())["state"], state);
    }
    assert_eq!(home.show("100000015_1999")["state"], "held");
    assert_eq!(home.show("teach:7")["adopted"], true);
    assert_has(&home.ok("onequeue clusters && onequeue tokens"), &["new disks", "laptop"]);

    home.ok("onequeue stop");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ledger =
        runtime.block_on(Ledger::open(format!("{}/oq/ledger.db", home.dir()).as_ref(), 1)).unwrap();
    let launch = ledger.read(|records| records.launch::<Launch>(JobId(100_002_016)));
    let launch = runtime.block_on(launch).unwrap().unwrap();
    assert_eq!(launch.values["note"], "kept");
}
