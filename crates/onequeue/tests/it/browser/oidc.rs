//! Signing in to a site at a real OpenID Connect provider.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::slurm::site::Site;
use crate::support::assert_has;
use crate::support::browser::{Browser, tools};
use crate::support::free_address;

#[test]
#[ignore = "needs the lab and the browser"]
fn provider_signs_in_those_who_have_an_ordinary_account_and_only_in_the_browser_that_asked() {
    let address = free_address();
    let portal = format!("http://{address}");
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/browser/provider.mjs"));
    node.arg(tools()).arg(&portal).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut provider = node.stderr(Stdio::null()).spawn().unwrap();
    let mut said = BufReader::new(provider.stdout.take().unwrap()).lines();
    let issuer = said.find_map(|it| Some(it.unwrap().strip_prefix("issuer ")?.to_owned())).unwrap();
    let site = Site::serving(
        &[],
        &format!(
            "portal:\n  listen: '{address}'\n  users: {{domain: uni.example}}\n  oidc: \
             {{issuer: '{issuer}', client_id: portal, client_secret_file: secret, claim: campus_name}}"
        ),
    );
    let browser = Browser::start();
    let sign_in = |name: &str, secret: &str| {
        site.write("oq/secret", secret);
        browser.forget_cookies();
        browser.open(&format!("{portal}/account"));
        browser.press("Sign in with your site account");
        browser.fill("[name=login]", name);
        browser.fill("[name=password]", "any\n");
        browser.press("Continue");
        browser.text("main")
    };
    assert_has(&sign_in("stranger", "sesame"), &["stranger@uni.example", "no account here"]);
    assert_has(&sign_in("root", "sesame"), &["system account"]);
    assert_has(&sign_in("labuser2", "wrong"), &["provider has failed", "invalid_client"]);
    browser.errors();
    browser.inspect("failure");
    let answer = browser.url();
    assert_has(
        &site.ok(&format!("curl -si '{answer}'")),
        &[" 403 ", "did not begin in this browser"],
    );
    assert_has(&sign_in("labuser2", "sesame\n"), &["Account", "labuser2"]);
    let is_his = |line: &&serde_json::Value| line["user"] == "labuser2" && line["status"] == 303;
    assert_eq!(site.audit().iter().filter(is_his).count(), 1);
    drop(provider.stdin.take());
    provider.wait().unwrap();
}
