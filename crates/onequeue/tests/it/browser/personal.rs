//! A personal portal on a host that has other users' servers too.

use super::signed_in;
use crate::support::app::Backend;
use crate::support::lab::{DIR, home_of};
use crate::support::{assert_has, free_address, until};

#[test]
#[ignore = "needs the lab and the browser"]
fn other_server_on_the_host_gets_no_cookie_and_the_link_works_through_ssh() {
    let home = home_of("labuser1");
    let neighbour = Backend::start();
    let browser = signed_in(&home);
    for host in ["127.0.0.1", "localhost"] {
        browser.open(&format!("http://{host}:{}/", neighbour.port));
        let request = browser.text("body");
        assert_has(&request, &["GET / HTTP"]);
        assert!(!request.contains("onequeue") && !request.contains("oq-"), "{request}");
    }

    let mut link = url::Url::parse(&home.ok("onequeue portal")).unwrap();
    let near = free_address().port();
    let forward = format!("{near}:127.0.0.1:{}", link.port().unwrap());
    let ssh = format!("exec ssh -F {}/ssh/config -L {forward} lab-login cat", *DIR);
    let root = home_of("root");
    let mut ssh = root.command(&ssh).stdin(std::process::Stdio::piped()).spawn().unwrap();
    until("ssh listens", || std::net::TcpStream::connect(("127.0.0.1", near)).is_ok());
    link.set_port(Some(near)).unwrap();
    browser.open(link.as_str());
    browser.until_text("h1", "Home");
    browser.go("/shell?cluster=local");
    browser.until_text(".xterm-rows", "$");
    browser.type_in(".xterm-helper-textarea", "echo through-$USER\n");
    browser.until_text(".xterm-rows", "through-labuser1");
    browser.screenshot("through-ssh");
    ssh.kill().unwrap();
    ssh.wait().unwrap();
}
