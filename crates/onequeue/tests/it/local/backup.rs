//! `onequeue backup` and `onequeue restore`

use crate::support::{Home, assert_has};

#[test]
fn restore_runs_nothing_twice_and_reissues_no_id() {
    let home = Home::with_clusters(&["one", "two"]);
    let running = home.submit("-M one job.sh");
    home.until_runs(1);
    home.ok("onequeue clusters drain two");
    let waiting = home.submit("-M two --wrap 'echo >>waited'");
    let array = home.submit(&format!("-M two -d afterany:{waiting} -a 1-3 --wrap 'echo >>tasks'"));
    home.ok("onequeue tokens create && onequeue backup saved");
    assert_eq!(home.ok("stat -c %a saved; ls oq | grep -c backup || true"), "600\n0");

    home.ok("onequeue clusters resume two");
    home.ends(&array, "completed", Some(0));
    let last = home.submit("-M one --wrap true");
    home.sh("onequeue restore saved").refused(&["already running", "stop the daemon"]);
    home.ok("onequeue stop && printf rubbish >oq/ledger.db && onequeue restore saved");
    assert_eq!(home.ok("cat oq/ledger.db.replaced-*[0-9]"), "rubbish");

    home.ok("onequeue clusters resume two");
    let next = home.submit("-M two --wrap true");
    assert!(next.parse::<u64>().unwrap() > last.parse().unwrap());
    home.ends(&next, "completed", Some(0));
    for id in [&waiting, &array] {
        assert_has(&home.why(id), &["is held", "may have run since"]);
    }
    assert_eq!([home.read("waited"), home.read("tasks")], ["\n", "\n\n\n"]);
    assert_eq!(home.ok("onequeue tokens --json"), "[]");
    home.go();
    home.ends(&running, "completed", Some(0));
    assert_eq!(home.runs(), 1);

    home.ok(&format!("onequeue release {waiting} {array}"));
    home.ends(&array, "completed", Some(0));
    assert_eq!([home.read("waited").len(), home.read("tasks").len()], [2, 6]);
}

#[test]
fn backup_that_is_copied_back_by_hand_is_known_for_one() {
    let home = Home::new();
    home.ok("onequeue clusters drain local");
    let id = home.submit("job.sh");
    let backup = home.json("onequeue backup --json");
    home.ok(&format!("onequeue stop && cp {} oq/ledger.db", backup["file"]));
    assert_has(&home.why(&id), &["may have run since"]);
    home.ok(&format!("onequeue cancel {id}"));
    home.ends(&id, "cancelled", None);
}

#[test]
fn file_that_is_no_sound_backup_is_refused_and_changes_nothing() {
    let home = Home::new();
    home.submit("-H job.sh");
    home.ok("onequeue backup saved");
    home.sh("onequeue backup saved").refused(&["saved", "taken"]);
    home.sh("onequeue backup no/such").refused(&["no/such", "not found"]);
    home.ok("onequeue stop && cp oq/ledger.db plain && head -c 9000 saved >cut && : >empty");
    for (file, cause) in [
        ("missing", "No such file"),
        ("job.sh", "not a database"),
        ("empty", "empty"),
        ("cut", "damaged"),
        ("plain", "no backup"),
    ] {
        home.sh(&format!("onequeue restore {file}")).refused(&[file, cause]);
    }
    home.ok("cmp plain oq/ledger.db");
}
