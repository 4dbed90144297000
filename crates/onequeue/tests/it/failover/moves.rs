//! A ledger is moved between SQLite and PostgreSQL, and is backed up and restored there.

use super::{A, B, Pair};
use crate::support::postgres::Database;
use crate::support::{Home, assert_has};

#[test]
#[ignore = "needs the lab"]
fn released_ledger_moves_to_postgres_and_back_whole_while_a_job_runs() {
    let (home, database) = (Home::on_sqlite(), Database::new());
    home.ok(&format!(
        "cp {}/../ledger/tests/formats/5.db oq/ledger.db",
        env!("CARGO_MANIFEST_DIR")
    ));
    home.cluster("here", "adapter: local");
    let id = home.submit("-M here job.sh");
    home.until_runs(1);
    home.ok("onequeue stop");
    // The last commit's count is in the file's header, and SQLite does not count the ids of all tables.
    let dump = "python3 -c 'import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).iterdump(), sep=chr(10))' oq/ledger.db \
                | grep -av 'sqlite_sequence\\|last-move' | sort";
    let before = home.ok(dump);
    let last_token = r#"python3 -c "import sqlite3; print(*sqlite3.connect('oq/ledger.db').execute('SELECT seq FROM sqlite_sequence WHERE name = ?', ['passes']).fetchone())""#;
    let last_token_before = home.ok(last_token);
    assert_ne!(last_token_before, "0");
    assert!(before.matches("INSERT").count() > 100);

    home.sh("onequeue ledger move postgres").refused(&["'ledger.url' is not set"]);
    home.settings(&database.settings());
    home.sh("onequeue jobs").refused(&["have not been moved", "onequeue ledger move postgres"]);
    assert_has(&home.ok("onequeue ledger move postgres"), &["jobs, to PostgreSQL"]);
    home.ok("onequeue ledger move sqlite");
    assert!(home.ok(dump) == before);
    assert_eq!(home.ok(last_token), last_token_before);
    home.ok("cp oq/ledger.db earlier && onequeue ledger move postgres");

    assert_has(&home.ok("onequeue tokens"), &["laptop"]);
    home.let_jobs_end();
    home.ends(&id, "completed", Some(0));
    let next = home.submit("-M here -H job.sh");
    assert_eq!(next.parse::<u64>().unwrap(), id.parse::<u64>().unwrap() + 1);
    home.sh("onequeue ledger move sqlite").refused(&["already running"]);
    home.ok("onequeue stop && cp earlier oq/ledger.db");
    home.sh("onequeue ledger move postgres").refused(&["already holds a ledger"]);
    home.ok("rm oq/ledger.db oq/ledger.db.moved");
    home.settings("");
    home.sh("onequeue jobs").refused(&["this host's ledger is in PostgreSQL"]);

    home.settings(&database.settings());
    home.ok("onequeue ledger move sqlite && mv oq/ledger.db aside");
    home.sh("onequeue jobs").refused(&["has been moved from PostgreSQL to a file"]);
    home.ok("onequeue stop && cp earlier oq/ledger.db");
    home.sh("onequeue ledger move postgres").refused(&["already holds a ledger"]);
    home.ok("mv aside oq/ledger.db");
    home.settings("");
    assert_eq!((home.show(&next)["state"].as_str(), home.runs()), (Some("held"), 1));
}

#[test]
#[ignore = "needs the lab"]
fn backup_of_either_store_is_restored_to_the_other() {
    let (home, database) = (Home::on_sqlite(), Database::new());
    let first = home.submit("-H -J first job.sh");
    home.ok("onequeue backup of-sqlite && onequeue stop && rm oq/ledger.db");
    home.settings(&database.settings());
    home.ok("onequeue restore of-sqlite");
    let second = home.submit("-H -J second job.sh");
    let of_postgres = home.ok("onequeue backup");
    assert_eq!(database.sql("SELECT count(*) FROM jobs"), "2");
    home.ok("onequeue stop");
    home.settings("");
    home.ok(&format!("onequeue restore {of_postgres}"));
    assert_eq!([&first, &second].map(|id| home.show(id)["name"].clone()), ["first", "second"]);
    home.let_jobs_end();
    home.ok(&format!("onequeue release {first}"));
    home.ends(&first, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn site_is_backed_up_from_a_standbys_host_and_restored_once_every_daemon_has_stopped() {
    let mut pair = Pair::serving("");
    pair.log_ann_in(A);
    let id = pair.ann.submit("-H job.sh");
    let as_root =
        |pair: &Pair, node: usize, line: &str| pair.host(node).on(|| pair.nodes[node].sh(line));
    as_root(&pair, B, "onequeue backup saved").ok();
    pair.ann.sh("onequeue backup mine").refused(&["only root"]);
    let metrics = pair.ann.ok("curl -sS --unix-socket oq/onequeue.sock http://x/metrics");
    assert!(!metrics.contains("onequeue_last_backup_timestamp_seconds 0"));
    pair.ann.ok("onequeue tokens create");

    as_root(&pair, B, "onequeue stop && onequeue restore saved >&2")
        .stderr
        .find("stop the daemon on every host")
        .unwrap();
    as_root(&pair, A, "onequeue stop").ok();
    assert_has(&as_root(&pair, B, "onequeue restore saved").stderr, &["ledger.db.replaced-"]);
    pair.nodes[A].first_process.take().unwrap().wait().unwrap();
    pair.start(A, "");
    assert_eq!(pair.ann.ok("onequeue tokens --json"), "[]");
    assert_eq!(pair.ann.show(&id)["history"].to_string().matches("backup of").count(), 1);
    pair.ann.ok(&format!("onequeue cancel {id}"));
}

#[test]
#[ignore = "needs the lab"]
fn move_that_is_cut_short_before_or_after_its_commit_starts_no_daemon_and_can_be_completed() {
    let (home, database) = (Home::on_sqlite(), Database::new());
    let id = home.submit("-H job.sh");
    home.ok("onequeue stop");
    home.settings(&database.settings());
    home.ok("onequeue ledger move postgres");
    for has_committed in [true, false] {
        home.ok("mv oq/ledger.db.moved oq/ledger.db.moving");
        if !has_committed {
            database.sql("DROP OWNED BY onequeue");
        }
        home.settings("");
        home.sh("onequeue jobs").refused(&["this host's ledger is in PostgreSQL"]);
        home.settings(&database.settings());
        home.sh("onequeue jobs").refused(&["was interrupted"]);
        home.ok("onequeue ledger move postgres");
        assert_eq!(home.show(&id)["state"], "held");
        home.ok("onequeue stop");
    }
}
