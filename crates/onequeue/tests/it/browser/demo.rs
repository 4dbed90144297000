//! `onequeue demo`, and the look of the pages that its jobs fill.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::browser::{Browser, assets};
use crate::support::{Home, until};

struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id().try_into().unwrap()), Signal::SIGINT);
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs the browser"]
fn demo_has_real_jobs_and_a_cluster_to_switch_off_and_leaves_nothing() {
    let home = Home::new();
    let line = format!("TMPDIR=$PWD ONEQUEUE_ASSETS={} exec onequeue demo --json", assets());
    let mut demo = Demo(home.command(&line).stdout(Stdio::piped()).spawn().unwrap());
    let output = BufReader::new(demo.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output: Value = serde_json::from_str(&output).unwrap();
    let browser = Browser::start();
    browser.open(output["url"].as_str().unwrap());
    browser.until_text("#attention", "Failed");
    browser.until_text("#attention", "Preempted");
    browser.inspect("home");
    browser.press("Jobs");
    browser.until_text("#jobs", "Completed");
    browser.inspect("jobs");
    browser.press("mesh-wing");
    browser.until_text("#stdout", "negative volume");
    browser.inspect("job-failed");
    browser.press("Clusters");
    browser.click("#examine");
    browser.until_text("#doctor", "As of");
    browser.inspect("clusters");

    browser.press("Gamma");
    browser.until_there("#load canvas");
    browser.until_text("#partitions", "windfall");
    browser.inspect("cluster");
    browser.press("Switch off");
    browser.until_text("#health", "Not answering");
    browser.go("/jobs?state=stale");
    browser.until_text("#jobs", "Last known");
    browser.go("/clusters/gamma");
    browser.press("Switch on");
    browser.until_text("#health", "Up");
    browser.fill("#drain input", "new disks");
    browser.press("Drain");
    browser.until_text("#summary", "drained: new disks");
    browser.press("Resume");
    browser.until_text("#health", "Up");
    browser.run("document.querySelector('#drain [name=from]').value = '2099-03-01T08:00'");
    browser.until("new FormData(document.querySelector('#drain')).get('from').endsWith('Z')");
    browser.press("Drain");
    browser.until_text("#summary", "will be drained from");
    browser.inspect("scheduled-drain");
    browser.press("Cancel this drain");
    browser.until("!document.querySelector('#summary .notice')");

    let file = format!("?path={}/job.sh", home.dir());
    let forms = ["rename", "delete"].map(|page| (page, format!("/files/{page}{file}")));
    for (name, path) in
        forms.into_iter().chain(["shell", "account"].map(|page| (page, format!("/{page}"))))
    {
        browser.go(&path);
        browser.inspect(&format!("page-{name}"));
    }
    browser.press("Sign out");
    browser.until_text("h1", "Sign in");
    browser.errors();
    browser.inspect("sign-in");

    drop(demo);
    assert!(!Path::new(output["home"].as_str().unwrap()).exists());
    let busy_here = "find /proc/[0-9]*/cwd -lname \"$PWD/onequeue-demo*\" 2>/dev/null";
    until("its processes have ended", || home.sh(busy_here).stdout.is_empty());
}
