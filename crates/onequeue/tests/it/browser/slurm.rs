//! A user's day, on the lab's Slurm federation.

use super::signed_in;
use crate::support::assert_has;
use crate::support::lab::Lab;

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab and the browser"]
    fn job_is_followed_on_a_sibling_through_its_outage_and_files_and_a_shell_are_at_hand() {
        let lab = Lab::owning(&["alpha"]);
        for full in ["alpha", "gamma"] {
            lab.fill(full);
        }
        let browser = signed_in(&lab);
        browser.press("New job");
        browser.edit("#!/bin/bash\necho first; ./job.sh; echo second; sleep 900\n");
        browser.fill("[name=name]", "from-browser");
        browser.fill("[name=time]", "soon");
        browser.click("#submit");
        browser.until_text("[role=alert]", "soon");
        browser.errors();
        browser.fill("[name=time]", "20");
        browser.until_text("#estimates", "beta\nIt would go here");
        browser.inspect("submit");
        browser.click("#submit");
        browser.until_text("#state", "Running");
        browser.until_text("#cluster", "beta");
        browser.until_text("#stdout pre", "first");
        let id = browser.url().rsplit('/').next().unwrap().to_owned();
        browser.run("window.isSamePage = true");
        browser.inspect("job");

        lab.control("stop", "beta");
        browser.until_text("#stale", "last known state, as of");
        assert_has(&browser.text("#state"), &["Running", "Stale"]);
        lab.let_jobs_end();
        browser.until_text("#stdout pre", "first\nsecond");
        browser.inspect("job-stale");
        lab.control("start", "beta");
        browser.until("window.isSamePage && !document.getElementById('stale')");

        browser.click("#summary a[href^='/shell']");
        browser.until_text(".xterm-rows", "$");
        browser.type_in(".xterm-helper-textarea", "echo on-$SLURM_CLUSTER_NAME-$((6 * 7))\n");
        browser.until_text(".xterm-rows", "on-beta-42");
        browser.inspect("shell");

        browser.go(&format!("/jobs/{id}"));
        browser.press("Cancel job");
        browser.until_text("h1", "Cancel this job?");
        browser.until_text("tbody", "beta:");
        browser.inspect("cancel");
        browser.click("#confirm");
        browser.go(&format!("/jobs/{id}"));
        browser.until_text("#state", "Cancelled");
        assert_eq!((lab.show(&id)["state"].as_str(), lab.runs()), (Some("cancelled"), 1));

        browser.press("Files");
        browser.press("Upload");
        let other = crate::support::Home::new();
        other.write("notes <b>.txt", "sent\n");
        browser.upload("#upload [type=file]", format!("{}/notes <b>.txt", other.dir()));
        browser.until_text("#entries", "notes <b>.txt");
        // The page has asked first whether the name is taken.
        assert_has(&browser.errors().concat(), &["404"]);
        assert_eq!(lab.read("notes <b>.txt"), "sent\n");
        browser.inspect("files");
        browser.press("notes <b>.txt");
        browser.until_text("pre", "sent");
        browser.inspect("file");
        browser.press("Edit");
        browser.edit("edited");
        browser.inspect("edit");
        browser.run(
        "return fetch('/sign-out', {method: 'POST', body: new URLSearchParams()}).then(() => 0)",
    );
        browser.click("#save");
        browser.until_text("#offline", "You are signed out");
        browser.errors();
        let link = lab.ok("onequeue portal");
        browser.run(&format!("return fetch('{link}').then(() => 0)"));
        browser.click("#save");
        browser.until_text("main", "aved");
        assert_eq!(lab.read("notes <b>.txt"), "edited");
    }
}
