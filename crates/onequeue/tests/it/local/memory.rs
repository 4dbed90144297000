//! Large answers and large requests, and the memory that the daemon needs for them.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::{Home, assert_has};

/// Starts a daemon that is limited to 2 GB of data, so that a failure here cannot hurt the machine.
fn serving() -> Home {
    let home = Home::new();
    home.ok("onequeue shims install path; ulimit -d 2000000; onequeue clusters");
    home
}

fn peak_megabytes(home: &Home) -> u64 {
    let line = format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", home.daemon().unwrap());
    home.ok(&line).parse::<u64>().unwrap() >> 10
}

fn send(home: &Home, method: &str, route: &str, length: usize, body: &str) -> UnixStream {
    let mut socket = UnixStream::connect(format!("{}/oq/onequeue.sock", home.dir())).unwrap();
    let head = format!(
        "{method} /api/v1/{route} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n\
         Content-Length: {length}\r\n\r\n"
    );
    socket.write_all((head + body).as_bytes()).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    socket
}

/// Reads only the status of a response.
fn status(socket: &mut UnixStream) -> String {
    let mut line = [0; 12];
    socket.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

fn post(home: &Home, route: &str, length: usize, body: &str) -> (String, UnixStream) {
    let mut socket = send(home, "POST", route, length, body);
    (status(&mut socket), socket)
}

#[test]
fn answer_that_is_too_large_is_refused_whole_and_the_daemon_lives() {
    let home = serving();
    let daemon = home.daemon();
    let id = home.ok("sbatch --parsable -H -a 0-99999 job.sh");
    assert_eq!(home.ok("squeue -rh -o %K | sed -n '1p;$p'"), "0\n99999");
    for line in [
        "squeue -r -o $(printf %%4000i%.0s {1..10})",
        "sacct --array -P -o jobid,state --delimiter $(printf %0100000d 0)",
    ] {
        let result = home.sh(line);
        assert_eq!((result.code, result.stdout.len()), (1, 0), "{line}");
        assert_has(&result.stderr, &["larger than the limit of 100 MiB"]);
    }
    let ranges = home.sh(&format!("squeue -j $(printf {id}_[%d-999999], {{1..2000}})"));
    assert_has(&ranges.stderr, &["more tasks than the limit"]);

    home.ok("sbatch -H -a 0-1000000 job.sh");
    assert_has(&home.sh("squeue -r").stderr, &["more rows than the limit"]);
    assert_eq!(home.ok("squeue -h -o %K"), "0-1000000\n0-99999");
    assert_eq!(home.daemon(), daemon);
    assert!(peak_megabytes(&home) < 700, "{} MB", peak_megabytes(&home));
}

#[test]
fn answers_that_nobody_reads_take_no_more_than_their_users_share() {
    let home = serving();
    home.ok("sbatch -H -a 1-1000 job.sh");
    // Each answer has 90 MB, nearly all of it this word.
    let call = format!(r#"{{"arguments": ["-r", "-o", "%i {}"]}}"#, "x".repeat(90_000));
    let ask = || post(&home, "slurm/squeue", call.len(), &call);
    let unread = [ask(), ask(), ask()];
    assert_eq!(unread.each_ref().map(|(status, _)| status.as_str()), ["200", "200", "429"]);
    assert_eq!(home.ok("squeue -h -o %K"), "1-1000");
    drop(unread);
    crate::support::until("there is room again", || ask().0 == "200");
}

#[test]
fn users_requests_for_many_jobs_take_turns_and_small_ones_pass_them() {
    let home = serving();
    let id = home.submit("-H -a 1-20000 job.sh");
    let list = || send(&home, "GET", &format!("jobs?id={id}_%5B1-10000%5D"), 0, "");
    let mut unread = list();
    assert_eq!(status(&mut unread), "200");
    let with_one = peak_megabytes(&home);

    let waiting = [(); 7].map(|()| list());
    assert_eq!(home.show(&format!("{id}_[2-10000]"))["display_id"], format!("{id}_2"));
    home.ok(&format!("onequeue cancel {id}_[19901-20000]"));
    // Each of these lists needs about 30 MB.
    assert!(
        peak_megabytes(&home) < with_one + 100,
        "{with_one} MB, then {}",
        peak_megabytes(&home)
    );
    drop(unread);
    std::thread::scope(|scope| {
        for mut socket in waiting {
            scope.spawn(move || assert_eq!(status(&mut socket), "200"));
        }
    });
}

#[test]
fn body_that_is_too_large_is_refused_before_it_is_parsed() {
    let home = serving();
    let before = peak_megabytes(&home);
    let args = r#""","#.repeat(6_000_000);
    let body = format!(r#"{{"script": "", "directory": "/", "arguments": [{args}""]}}"#);
    assert_eq!(post(&home, "jobs", body.len(), &body).0, "413");
    let ids = format!(r#"{{"arguments": ["-j", "{}"]}}"#, "1,".repeat(900_000));
    assert_eq!(post(&home, "slurm/squeue", ids.len(), &ids).0, "413");
    assert!(peak_megabytes(&home) < before + 40, "{before} MB, then {}", peak_megabytes(&home));
    // The `Content-Length` alone causes the refusal, since no body is sent.
    assert_eq!(post(&home, "jobs", 50 << 20, "").0, "413");
}

#[test]
fn long_history_is_listed_whole_and_in_order() {
    let home = serving();
    let id = home.submit("-H -a 1-10600 job.sh");
    home.ok(&format!("onequeue cancel {id}_[1-9000] {id}_[9001-10500] >/dev/null"));
    let ids = |args: &str| -> Vec<u64> {
        home.jobs(args).iter().map(|job| job["id"].as_u64().unwrap()).collect()
    };
    let first: u64 = id.parse().unwrap();
    assert_eq!(ids("--all"), (first..=first + 10_500).collect::<Vec<_>>());
    let named = format!("http://x/api/v1/jobs?id={id},{id}_7,{id}_10600");
    let named = home.json(&format!("curl -s --unix-socket oq/onequeue.sock '{named}'"));
    assert_eq!(named.as_array().unwrap().len(), 10_502);

    let tasks = (1..=10_500).map(|index| format!("{id}_{index}\n")).collect::<String>();
    for args in [String::new(), format!("-j {id}")] {
        let listed = home.ok(&format!("sacct -nP -o jobid {args}"));
        assert!(listed == format!("{tasks}{id}_[10501-10600]"), "{args}: {listed:.200}");
    }
    assert_eq!(home.ok(&format!("squeue -h -t all -o %T -j {id}_7")), "CANCELLED");
}
