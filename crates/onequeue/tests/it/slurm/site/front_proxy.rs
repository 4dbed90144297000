//! A front proxy that names users, played by curl.

use super::{SERVICE, Site};
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

const PROOF: &str = "-H 'Onequeue-Proxy-Secret: sesame'";

fn serving() -> Site {
    let proxy = "{header: X-User, peers: [127.0.0.1], secret_file: secret}";
    let site = Site::serving(&[], &format!("portal: {{listen: '127.0.0.1:0', proxy: {proxy}}}"));
    site.ok(&format!("echo sesame >oq/secret && chown {SERVICE} oq/secret && chmod 600 oq/secret"));
    site
}

#[test]
#[ignore = "needs the lab"]
fn secret_that_every_user_can_read_proves_nothing() {
    let site = serving();
    let bob = Tab::of(&site.bob).visitor();
    let status = |proof: &str| bob.send("/jobs", &format!("-H 'X-User: labuser1' {proof}")).0;
    assert_eq!([status(""), status(PROOF)], [401, 200]);
    site.ok("chmod 644 oq/secret");
    assert_eq!(status(PROOF), 401);
    assert_has(&site.sh("onequeue doctor --json").stdout, &["every user can read"]);
}

#[test]
#[ignore = "needs the lab"]
fn next_user_in_a_browser_ends_the_streams_and_the_sign_in_of_the_last() {
    let site = serving();
    let by_link = Tab::of(&site.ann);
    let curl = |jar: &str, user: &str, path: &str| {
        format!("curl -sSfN -b {jar} {PROOF} -H 'X-User: {user}' 'http://{}{path}'", by_link.host)
    };
    let [mut shared, mut other] = ["shared", "other"].map(|jar| {
        site.ok(&format!("{} -c {jar}", curl(jar, "labuser1", "/")));
        let follow = format!("exec {} >{jar}.seen", curl(jar, "labuser1", "/live?page=/"));
        let stream = site.command(&follow).spawn().unwrap();
        until("the page is live", || site.read(&format!("{jar}.seen")).contains("data:"));
        stream
    });
    assert_has(&site.ok(&curl("shared", "labuser2", "/account")), &["labuser2"]);
    until("her stream in that browser is closed", || shared.try_wait().unwrap().is_some());

    assert_eq!(by_link.get("/").0, 200);
    assert_eq!(by_link.send("/", &format!("{PROOF} -H 'X-User: labuser2'")).0, 200);
    assert_eq!(by_link.get("/").0, 401);
    assert!(other.try_wait().unwrap().is_none());
    other.kill().unwrap();
    other.wait().unwrap();
}
