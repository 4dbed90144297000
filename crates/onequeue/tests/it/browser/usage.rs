//! What a job used, on its page, on the Usage page and in a notification.

use serde_json::json;

use super::signed_in;
use crate::support::usage::write_burn;
use crate::support::{Home, assert_has};

#[test]
#[ignore = "needs the browser"]
fn job_is_plotted_announced_reported_and_offered_again_in_the_right_size() {
    let home = Home::new();
    write_burn(&home);
    let quota = json!({ "user": home.ok("id -un"), "path": "/<b>", "total_block_usage": 99,
        "block_limit": 100, "total_file_usage": 1, "file_limit": 10 });
    home.write("oq/quotas.json", json!({ "version": 1, "quotas": [quota] }).to_string());
    home.settings("usage: {quota_files: [quotas.json]}");
    let browser = signed_in(&home);
    browser.until_text(".allowance", "The quota of /<b> is nearly used up");

    let id = home
        .submit("-J '<i>fit' -A chem -t 600 --mem=1G --wrap './burn 100 2; sleep 11; ./job.sh'");
    browser.allow_notifications();
    browser.go(&format!("/jobs/{id}"));
    browser.press("Notify me");
    browser.until("document.documentElement.dataset.notifications == 'on'");
    browser.run(
        "window.shown = []; window.Notification = class extends Notification {
            constructor(title, options) { super(title, options); shown.push([this.title, this.body]); } }",
    );
    browser.until_text("#usage", "Usage so far");
    browser.until("document.querySelectorAll('#usage .plot').length == 2");
    home.until_runs(1);
    home.let_jobs_end();
    browser.until_text("#why", "of 1 GB; --mem=200M would do");
    browser.until("shown.length > 0");
    let news = json!([["<i>fit", format!("Job {id} completed on local.")]]);
    assert_eq!(browser.run("return shown"), news);
    browser.inspect("job-usage");

    browser.press("Run again");
    browser.until_text("#advice", "--mem=200M would do");
    assert_eq!(browser.value("[name=memory]"), "1G");
    browser.press("Use this size");
    browser.until_text("#advice", "The form has this size");
    assert_eq!(["[name=memory]", "[name=time]"].map(|css| browser.value(css)), ["200M", "10"]);

    browser.press("Usage");
    browser.until_text("#report", "1 completed");
    assert_has(&browser.text("#over-time"), &["CPU hours", "Jobs"]);
    assert_has(&browser.text("#wasters"), &["<i>fit"]);
    browser.choose("[name=by]", "account");
    browser.press("Show");
    browser.until_text("#report", "chem");
    browser.inspect("usage");
    browser.click("#csv");
    assert!(browser.downloaded("usage.csv").starts_with(b"account,jobs,cpu_hours"));
    browser.go("/usage?since=soon");
    browser.until_text("[role=alert]", "soon");
    browser.errors();
}
