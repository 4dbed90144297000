//! Notifications to a site's webhook and command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Home, free_address, until};

fn with_command(script: &str, more: &str) -> Home {
    let home = Home::new();
    home.write("oq/tell", format!("#!/bin/bash\ncd {}\n{script}\n", home.dir()));
    home.settings(&format!("notify: {{command: tell, {more}}}"));
    home
}

/// Waits until the command has had this many notifications, and returns them.
fn told(home: &Home, count: usize) -> Vec<Value> {
    until("the command is run", || home.read("told").matches('\n').count() >= count);
    home.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn command_hears_once_of_a_whole_array_and_a_name_stays_text() {
    let home = with_command("cat >>told", "");
    let array = home.submit("-a 0-2 -J '$(touch ran) \"<b>' --wrap 'exit $SLURM_ARRAY_TASK_ID'");
    told(&home, 1);
    let last = home.submit("--wrap true");
    let [first, second] = told(&home, 2).try_into().unwrap();
    assert_eq!([first["job"].to_string(), second["job"].to_string()], [array, last]);
    assert_eq!(first["name"], "$(touch ran) \"<b>");
    assert_eq!(first["tasks"], json!({ "completed": 1, "failed": 2 }));
    assert_eq!([&second["event"], &second["state"]], ["ended", "completed"]);
    home.ok("test ! -e ran");
}

#[test]
fn receiver_that_hangs_delays_no_job_and_is_told_again_after_a_crash() {
    let hang = "touch asked; while [[ -e asked && ! -e free ]]; do sleep 0.1; done; exit 1";
    let home = with_command(&format!("[[ -e free ]] || {{ {hang}; }}; cat >>told"), "");
    let first = home.submit("--wrap true");
    home.until_file("asked");
    let second = home.submit("--wrap 'exit 4'");
    home.ends(&second, "failed", Some(4));
    home.kill_daemon();
    home.ok("touch free; onequeue clusters");
    let mut jobs: Vec<_> = told(&home, 2).iter().map(|news| news["job"].to_string()).collect();
    jobs.sort();
    assert_eq!(jobs, [first, second]);
}

#[test]
fn owner_is_warned_before_the_time_limit() {
    let home = with_command("cat >>told", "minutes_before_limit: 1");
    let id = home.submit("-t 1 job.sh");
    let news = &told(&home, 1)[0];
    assert_eq!((&news["event"], news["job"].to_string()), (&json!("near_time_limit"), id));
    assert_eq!(news["state"], "running");
    home.let_jobs_end();
}

#[test]
fn webhook_that_refuses_gets_the_same_notification_again() {
    let address = free_address();
    let listener = TcpListener::bind(address).unwrap();
    let home = Home::new();
    home.settings(&format!("notify: {{webhook: 'http://{address}/hook'}}"));
    let id = home.submit("--wrap true");
    let [first, second] = ["503 Busy", "200 OK"].map(|status| {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let head = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.max().unwrap()];
        stream.read_exact(&mut body).unwrap();
        write!(stream.get_mut(), "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").unwrap();
        serde_json::from_slice::<Value>(&body).unwrap()
    });
    assert_eq!(first, second);
    assert_eq!(first["text"], format!("Job {id} completed on local."));
}
