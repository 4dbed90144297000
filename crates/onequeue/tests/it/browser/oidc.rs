//! Signing in to a site at a real OpenID Connect provider.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;

use crate::slurm::site::Site;
use crate::support::browser::{Browser, tools};
use crate::support::lab::Lab;
use crate::support::{assert_has, free_address, until};

struct Campus {
    browser: Browser,
    site: Site,
    provider: Child,
    portal: String,
    issuer: String,
}

impl Campus {
    fn start() -> Self {
        let mut site = Site::of(Lab::sharing(&[]));
        let address = free_address();
        let portal = format!("http://{address}");
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/browser/provider.mjs"));
        node.arg(tools()).arg(&portal).current_dir(site.dir());
        node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut provider = node.spawn().unwrap();
        let mut output = BufReader::new(provider.stdout.as_mut().unwrap()).lines();
        let issuer = output
            .find_map(|line| Some(line.unwrap().strip_prefix("issuer ")?.to_owned()))
            .unwrap();
        site.set(&format!(
            "portal:\n  listen: '{address}'\n  users: {{domain: uni.example}}\n  oidc: \
             {{issuer: '{issuer}', client_id: portal, client_secret_file: secret, claim: campus_name}}"
        ));
        site.write("oq/secret", "sesame\n");
        site.start();
        Self { browser: Browser::start(), site, provider, portal, issuer }
    }

    /// Signs out at the provider only, and in again as this subject. Returns the page that follows.
    fn sign_in(&self, subject: &str) -> String {
        let browser = &self.browser;
        browser.open(&format!("{}/.well-known/openid-configuration", self.issuer));
        browser.forget_cookies_of_this_host();
        browser.open(&format!("{}/sign-in/oidc?next=/account", self.portal));
        browser.fill("[name=login]", subject);
        browser.fill("[name=password]", "any\n");
        browser.press("Continue");
        browser.text("main")
    }
}

impl Drop for Campus {
    fn drop(&mut self) {
        drop(self.provider.stdin.take());
        let _ = self.provider.wait();
    }
}

#[test]
#[ignore = "needs the lab and the browser"]
fn provider_signs_in_those_who_have_an_ordinary_account_and_only_in_the_browser_that_asked() {
    let campus = Campus::start();
    let Campus { browser, site, portal, .. } = &campus;
    browser.open(&format!("{portal}/account"));
    browser.press("Sign in with your site account");
    browser.until_there("[name=login]");
    assert_has(&campus.sign_in("stranger"), &["stranger@uni.example", "no account here"]);
    assert_has(&campus.sign_in("root"), &["system account"]);
    site.write("oq/secret", "wrong");
    assert_has(&campus.sign_in("labuser2"), &["provider has failed", "invalid_client"]);
    browser.errors();
    browser.inspect("failure");
    let answer = browser.url();
    assert_has(
        &site.ok(&format!("curl -si '{answer}'")),
        &[" 403 ", "did not begin in this browser"],
    );
    site.write("oq/secret", "sesame\n");
    assert_has(&campus.sign_in("labuser2"), &["Account", "labuser2"]);
    let is_his = |line: &&serde_json::Value| line["user"] == "labuser2" && line["status"] == 303;
    assert_eq!(site.audit().iter().filter(is_his).count(), 1);
}

#[test]
#[ignore = "needs the lab and the browser"]
fn account_stays_with_its_first_subject_until_an_admin_resets_it() {
    let mut campus = Campus::start();
    assert_has(&campus.sign_in("labuser2/1"), &["Account", "labuser2"]);
    campus.site.end(Signal::SIGTERM);
    campus.site.start();
    let Campus { browser, site, issuer, .. } = &campus;
    assert_has(
        &campus.sign_in("labuser2/2"),
        &["bound to another identity", "identities reset labuser2"],
    );
    browser.screenshot("bound-to-another");
    browser.go("/account");
    browser.until_text("h1", "Sign in");

    // A renamed subject keeps its account, and does not get the unclaimed account of its new name.
    site.write("renamed", "labuser1");
    assert_has(&campus.sign_in("labuser2/1"), &["Account", "labuser2"]);
    site.ok("rm renamed");
    assert_has(&site.bob.ok("onequeue identities"), &["labuser2/1", issuer]);
    assert_eq!(site.ann.ok("onequeue identities --json"), "[]");

    site.bob.sh("onequeue identities reset labuser2").refused(&["only the site's admins"]);
    site.sh("onequeue identities reset labuser1").refused(&["bound to no identity"]);
    site.ok("onequeue identities reset labuser2");
    browser.go("/account");
    browser.until_text("h1", "Sign in");
    assert_has(&campus.sign_in("labuser2/2"), &["Account", "labuser2"]);
}

#[test]
#[ignore = "needs the lab and the browser"]
fn second_users_sign_in_ends_the_first_users_in_that_browser() {
    let campus = Campus::start();
    let Campus { browser, site, portal, .. } = &campus;
    campus.sign_in("labuser1");
    let curl = format!("curl -sSfN -b '{}' {portal}", browser.cookies());
    let mut stream = site.command(&format!("{curl}/live?page=/ >seen")).spawn().unwrap();
    until("her page is live", || site.read("seen").contains("data:"));
    assert_has(&campus.sign_in("labuser2"), &["Account", "labuser2"]);
    assert_has(&site.sh(&format!("{curl}/account")).stderr, &["401"]);
    until("her stream is closed", || stream.try_wait().unwrap().is_some());
}
