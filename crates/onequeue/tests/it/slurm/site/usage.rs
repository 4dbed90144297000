//! Who sees whose usage on a site.

use serde_json::Value;

use super::{Site, call};
use crate::support::lab::Lab;
use crate::support::usage::{assert_near, measured, true_sizes, write_burn};
use crate::support::{Home, until};

/// The lab's `dev`, unless `PBS_LAB_EXEC` names the installation of a real PBS that may be used.
fn site() -> Site {
    let Ok(exec) = std::env::var("PBS_LAB_EXEC") else { return Site::serving(&["dev"], "") };
    let mut site = Site::of(Lab::sharing(&[]));
    site.cluster("pbs", &format!("adapter: pbspro, exec: {exec}"));
    site.start();
    site
}

fn users_in_report(home: &Home, account: &str) -> Vec<Value> {
    let report = home.json(&format!("onequeue report --json --by user -A {account}"));
    let mut users: Vec<_> =
        report["rows"].as_array().unwrap().iter().map(|row| row["user"].clone()).collect();
    users.sort_by_key(Value::to_string);
    users
}

#[test]
#[ignore = "needs the lab"]
fn users_get_their_own_figures_and_leaders_their_accounts() {
    let site = site();
    let (ann, bob): (&Home, &Home) = (&site.ann, &site.bob);
    let account = format!("group{}", std::process::id());
    write_burn(ann);
    let anns = ann.submit(&format!("-A {account} -a 1 --wrap './burn 300 2'"));
    let bobs = bob.submit(&format!("-A {account} --wrap true"));
    let usage = &measured(ann, &format!("{anns}_1"))["usage"];
    assert_near(&usage["cpu_seconds"], true_sizes(ann)[0].0);
    assert_near(&usage["max_rss_bytes"], true_sizes(ann)[0].1);
    measured(bob, &bobs);

    assert_eq!(users_in_report(ann, &account), ["labuser1"]);
    assert_eq!(users_in_report(bob, &account), ["labuser2"]);
    assert_eq!(bob.json("onequeue report --json -u labuser1")["total"]["jobs"], 0);
    assert_eq!(users_in_report(&site, &account), ["labuser1", "labuser2"]);
    let news = || call(bob, "/api/v1/notifications?after=0").1;
    until("Bob is told of his job", || news().contains(&bobs));
    assert!(!news().contains("labuser1"), "{}", news());

    site.set(&format!("usage: {{account_leaders: {{{account}: [labuser2]}}}}"));
    assert_eq!(users_in_report(bob, &account), ["labuser1", "labuser2"]);
    assert_eq!(users_in_report(ann, &account), ["labuser1"]);
}
