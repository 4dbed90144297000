//! Signing in to the portal, and the requests that it rejects.

use crate::support::tab::{Tab, assert_cut_short};
use crate::support::{Home, assert_has, free_address, until};

/// Runs curl. Returns the status line, the headers and the body.
fn fetch(home: &Home, args: &str) -> String {
    home.ok(&format!("curl -sSi {args}"))
}

#[test]
fn link_is_on_the_set_address_works_once_and_expires() {
    let home = Home::new();
    let address = free_address();
    home.settings(&format!("portal: {{listen: '{address}'}}"));
    let link = home.ok("onequeue portal");
    let (origin, _) = link.split_once("/sign-in?key=").unwrap();
    assert!(origin.ends_with(&format!(".localhost:{}", address.port())), "{link}");
    assert!(!fetch(&home, &format!("-I '{link}'")).contains("set-cookie"));
    for source in ["cross-site", "same-site"] {
        let led = fetch(&home, &format!("-H 'Sec-Fetch-Site: {source}' '{link}'"));
        assert_has(&led, &[" 401 ", "Another site has led you"]);
    }
    let first = fetch(&home, &format!("-c jar '{link}'"));
    assert_has(&first, &[" 303 ", "set-cookie: onequeue-", "HttpOnly", "SameSite=Lax"]);
    assert_has(&fetch(&home, &format!("'{link}'")), &[" 401 ", "has been used"]);
    let page = fetch(&home, &format!("-b jar {origin}/"));
    assert_has(&page, &[" 200 ", "content-security-policy: default-src 'self'", "My jobs"]);

    home.settings(&format!("portal: {{listen: '{address}', link_seconds: 1}}"));
    let late = home.json("onequeue portal --json");
    let end: jiff::Timestamp = late["expires_at"].as_str().unwrap().parse().unwrap();
    until("the link has expired", || jiff::Timestamp::now() > end);
    assert_has(&fetch(&home, &late["url"].to_string()), &[" 401 ", "expired"]);
}

#[test]
fn sign_in_outlasts_the_daemon_and_ends_everywhere_on_request() {
    let home = Home::new();
    let [one, two, three] = [(); 3].map(|()| Tab::of(&home));
    let unused = home.ok("onequeue portal");
    assert_eq!(one.send("/sign-out", "-d ''").0, 303);
    assert_eq!([&one, &two].map(|tab| tab.get("/").0), [401, 200]);
    let stream = three.begin("GET", "/live?page=/", "");
    assert_eq!(two.send("/sign-out", "-d everywhere=1").0, 303);
    std::io::read_to_string(stream).unwrap();
    assert_has(&fetch(&home, &format!("'{unused}'")), &[" 401 "]);

    let four = Tab::of(&home);
    home.kill_daemon();
    home.ok("onequeue jobs");
    assert_eq!([&two, &three, &four].map(|tab| tab.get("/").0), [401, 401, 200]);
}

#[test]
fn request_from_another_site_or_for_another_host_is_refused() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let id = home.submit("--hold job.sh");
    let send =
        |path, args| fetch(&home, &format!("-b '{}' {args} http://{}{path}", tab.cookie, tab.host));
    let cancel = format!("-d 'verb=cancel&id={id}'");
    let upgrade = "-H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' \
                   -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
    for source in ["", "-H 'Origin: http://127.0.0.1:1'", "-H 'Sec-Fetch-Site: same-site'"] {
        assert_has(&send("/orders", format!("{source} {cancel}")), &[" 403 "]);
        assert_has(&send("/api/v1/stop", format!("{source} -X POST")), &[" 403 "]);
        assert_has(&send("/shell/socket?cluster=local", format!("{source} {upgrade}")), &[" 403 "]);
    }
    assert_has(&send("/", "-H 'Host: rebound.example'".to_owned()), &[" 400 ", "portal.url"]);
    assert_eq!(home.show(&id)["state"], "held");
    tab.send("/orders", &cancel);
    home.ends(&id, "cancelled", None);
}

#[test]
fn cookie_is_secure_under_tls_and_plain_http_stays_on_loopback() {
    let home = Home::new();
    home.settings("portal: {listen: '0.0.0.0:0'}");
    home.sh("onequeue portal").refused(&["plain HTTP", "allow_http"]);
    home.ok(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=portal \
             -addext subjectAltName=IP:127.0.0.1 -keyout oq/portal.key -out oq/portal.pem",
    );
    home.settings("portal: {certificate: portal.pem, key: portal.key}");
    let link = home.ok("onequeue portal");
    assert!(link.starts_with("https://127.0.0.1:"), "{link}");
    let answer = fetch(&home, &format!("--cacert oq/portal.pem -L -c jar '{link}'"));
    assert_has(&answer, &["set-cookie: __Host-onequeue-", "; Secure", "My jobs"]);
}

#[test]
fn header_names_the_user_only_from_the_trusted_peer_with_its_secret() {
    let home = Home::new();
    home.write("oq/secret", "sesame\n");
    home.settings(&format!(
        "portal:\n  proxy: {{header: X-User, peers: [127.0.0.2], secret_file: secret}}\n  \
         users: {{domain: uni.example, map: {{ann@far.example: {}}}}}",
        home.ok("id -un")
    ));
    let host = Tab::of(&home).host;
    let status = |peer, secret, names: &[&str]| {
        let names: String = names.iter().map(|name| format!(" -H 'X-User: {name}'")).collect();
        let args = format!("--interface {peer} -H 'Onequeue-Proxy-Secret: {secret}'{names}");
        fetch(&home, &format!("{args} http://{host}/jobs"))[9..12].to_owned()
    };
    let ann = "ann@far.example";
    assert_eq!(status("127.0.0.2", "sesame", &[ann]), "200");
    assert_eq!(status("127.0.0.1", "sesame", &[ann]), "401");
    assert_eq!(status("127.0.0.2", "guess", &[ann]), "401");
    assert_eq!(status("127.0.0.2", "sesame", &[ann, ann]), "401");
    assert_eq!(status("127.0.0.2", "sesame", &["root@far.example"]), "403");
    assert_eq!(status("127.0.0.2", "sesame", &["nobody@uni.example"]), "403");

    let curl = format!(
        "curl -sSf --interface 127.0.0.2 -H 'Onequeue-Proxy-Secret: sesame' -H 'X-User: {ann}' \
         -H 'Origin: http://{host}' http://{host}"
    );
    let mut stream = home.command(&format!("{curl}/live?page=/ -N >seen")).spawn().unwrap();
    until("the page is live", || home.sh("grep -q data: seen").code == 0);
    assert_has(&home.ok(&format!("{curl}/sign-out -d ''")), &["still stands"]);
    until("its stream is closed", || stream.try_wait().unwrap().is_some());
}

#[test]
fn wrong_settings_leave_the_open_portal_alone_and_the_doctor_names_them() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    home.settings(&format!("portal: {{listen: '{}'}}", taken.local_addr().unwrap()));
    home.sh("onequeue portal").refused(&["cannot listen on"]);
    assert_eq!(tab.get("/").0, 200);

    home.settings("portal: {key: k.pem, proxy: {header: X-User, peers: [127.0.0.0/8]}}");
    let findings = home.sh("onequeue doctor --json").stdout;
    assert_has(&findings, &["only one of", "cannot read 'portal.key'", "header signs nobody in"]);
    assert_has(&tab.send("/sign-out", "-d ''").1, &["your sign-in with the site still stands"]);
}

#[test]
fn header_counts_for_nothing_without_a_secret() {
    let home = Home::new();
    home.write("oq/empty", "\n");
    let user = home.ok("id -un");
    for secret in ["", "secret_file: empty", "secret_file: missing"] {
        home.settings(&format!(
            "portal: {{proxy: {{header: X-User, peers: [127.0.0.1], {secret}}}}}"
        ));
        let visitor = Tab::of(&home).visitor();
        for proof in ["", "-H 'Onequeue-Proxy-Secret;'", "-H 'Onequeue-Proxy-Secret: guess'"] {
            let (status, page) = visitor.send("/jobs", &format!("-H 'X-User: {user}' {proof}"));
            assert_eq!(status, 401, "{secret} {proof}");
            assert_has(&page, &["did not prove"]);
        }
        assert_has(&home.sh("onequeue doctor --json").stdout, &["header signs nobody in"]);
    }
}

#[test]
fn second_link_in_a_browser_ends_its_first_sign_in_with_the_terminal_and_the_download() {
    let home = Home::new();
    let first = Tab::of(&home);
    let elsewhere = Tab::of(&home);
    let mut terminal = first.terminal("cluster=local");
    terminal.answers("echo $$ >pid", "");
    let download = first.begin_large_download();

    let second = Tab::signing_in(&home, &format!("-b '{}'", first.cookie));
    assert_eq!([&first, &second, &elsewhere].map(|tab| tab.get("/").0), [401, 200, 200]);
    assert_has(&terminal.end(), &["signed out"]);
    until("the shell has ended", || home.sh("kill -0 $(<pid)").code != 0);
    assert_cut_short(download);
    home.kill_daemon();
    home.ok("onequeue jobs");
    assert_eq!([&first, &second].map(|tab| tab.get("/").0), [401, 200]);
}

#[test]
fn personal_portal_signs_in_only_under_a_name_that_no_visitor_is_told() {
    let home = Home::new();
    let other = Home::new();
    let tab = Tab::of(&home);
    let (name, port) = tab.host.split_once(':').unwrap();
    assert!(name.ends_with(".localhost") && !Tab::of(&other).host.starts_with(name), "{name}");

    let link = home.ok("onequeue portal");
    for plain in ["127.0.0.1", "localhost", "guess.localhost"] {
        let refusal = fetch(&home, &format!("'{}'", link.replace(name, plain)));
        assert_has(&refusal, &[" 401 ", "only under the host name"]);
        let page = fetch(&home, &format!("-b '{}' http://{plain}:{port}/", tab.cookie));
        assert_has(&page, &[" 401 "]);
        assert!(
            ![name, "set-cookie"]
                .iter()
                .any(|secret| refusal.contains(secret) || page.contains(secret))
        );
    }
    // The link is not used up. As through `ssh -L`, the browser has another port.
    let forwarded = link.replace(&tab.host, &format!("{name}:9"));
    let args = format!("--connect-to :9:127.0.0.1:{port} -L -c jar '{forwarded}'");
    assert_has(&fetch(&home, &args), &["My jobs"]);

    // Browsers try ::1 first for such a name, so nobody else may have the port there.
    assert!(std::net::TcpListener::bind(format!("[::1]:{port}")).is_err());
}
