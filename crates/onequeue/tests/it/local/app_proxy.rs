//! The proxy to apps.

use std::io::{BufRead, BufReader, Write};

use tungstenite::Message;

use crate::support::app::Backend;
use crate::support::tab::Tab;
use crate::support::{Home, assert_has};

/// Launches an app. Returns its job's id and its URL prefix.
fn running(home: &Home, backend: &Backend) -> (String, String) {
    home.echo_app("form: []", backend);
    let (id, path) = home.launch("echo");
    assert_eq!(path, format!("/node/{}/{}/", home.ok("hostname"), backend.port));
    (id, path.trim_end_matches('/').to_owned())
}

#[test]
fn request_reaches_the_app_as_it_was_sent_but_for_the_portals_credentials() {
    let home = Home::new();
    let backend = Backend::start();
    let (_, node) = running(&home, &backend);
    let mut tab = Tab::of(&home);
    let rnode = node.replace("/node", "/rnode");
    let odd = "/t/a%2Fb.css?dark=0&r=1";
    assert_has(&tab.get(&format!("{node}{odd}")).1, &[&format!("GET {node}{odd} HTTP/1.1\r\n")]);
    assert_has(&tab.get(&format!("{rnode}?a=%20")).1, &["GET /?a=%20 HTTP"]);
    assert_has(&tab.send(&format!("{rnode}//a/../b"), "--path-as-is").1, &["GET //a/../b HTTP"]);

    tab.cookie = format!("a=1; {}; mod_auth_openidc_session=hush; b=2", tab.cookie);
    let args = "-H 'Authorization: hush' -H 'OIDC_access_token: hush' -H 'X-Forwarded-User: root-not' \
                 -H 'X-Own: a,  b' -X PATCH -d body";
    let seen = tab.send(&format!("{rnode}{odd}"), args).1;
    let user = format!("X-Forwarded-User: {}\r\n", home.ok("id -un"));
    let host = format!("Host: {}\r\n", tab.host);
    let uri = format!("Escaped-Uri: {rnode}/t/a%2Fb.css\r\n");
    assert_has(
        &seen,
        &[&format!("PATCH {odd} "), "Cookie: a=1; b=2\r\n", "X-Own: a,  b\r\n", &user, &host, &uri],
    );
    assert_has(&seen, &["X-Forwarded-Proto: http\r\n", "\r\n\r\nbody"]);
    assert!(!["hush", "onequeue", "root-not"].iter().any(|secret| seen.contains(secret)), "{seen}");

    let replies = "-o /dev/null -D - -H 'X-Reply: Location: /in' -H 'X-Reply: Set-Cookie: a=1; Domain=x; Path=/' \
                   -H 'X-Reply: Set-Cookie: b=2' -H 'X-Reply: Service-Worker-Allowed: /'";
    let head = tab.send(&rnode, replies).1;
    let cookies = ["a=1", "b=2"].map(|cookie| format!("set-cookie: {cookie}; Path={rnode}\r\n"));
    assert_has(&head, &[&format!("location: {rnode}/in\r\n"), &cookies[0], &cookies[1]]);
    assert_has(&head, &["referrer-policy: same-origin\r\n"]);
    assert!(!head.contains("security-policy") && !head.contains("worker"), "{head}");
}

#[test]
fn bodies_stream_both_ways_and_a_connection_admits_only_whom_it_was_opened_for() {
    let home = Home::new();
    let backend = Backend::start();
    let (_, node) = running(&home, &backend);
    let tab = Tab::of(&home);
    let mut stream = tab.connect();
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    let head = |cookie| {
        format!(
            "POST {node}/ HTTP/1.1\r\nHost: {}\r\nCookie: {cookie}\r\nContent-Length: 8\r\n\r\n",
            tab.host
        )
    };
    for _ in 0..2 {
        stream.write_all(head(tab.cookie.as_str()).as_bytes()).unwrap();
        for word in ["one", "two"] {
            writeln!(stream, "{word}").unwrap();
            assert!(lines.any(|line| line == word));
        }
    }
    stream.write_all(head("none=1").as_bytes()).unwrap();
    assert_has(&lines.next().unwrap(), &["401"]);
}

#[test]
fn websocket_carries_32_mb_and_closes_at_the_sign_out_and_a_dead_app_gives_503() {
    let home = Home::new();
    let backend = Backend::start();
    let (_, node) = running(&home, &backend);
    let tab = Tab::of(&home);
    let mut socket = tab.socket(&format!("{node}/api/kernels?session=1")).unwrap();
    let large = Message::binary((0..=250).collect::<Vec<u8>>().repeat((32 << 20) / 250));
    socket.send(large.clone()).unwrap();
    assert!(socket.read().unwrap() == large);
    tab.send("/sign-out", "-d ''");
    assert!(socket.read().is_err());

    let tab = Tab::of(&home);
    drop(backend);
    let (status, page) = tab.get(&node);
    assert_has(&page, &["The app does not answer at", "refused"]);
    assert_eq!((status, tab.socket(&node).err()), (503, Some(503)));
}

#[test]
fn visitor_a_foreign_page_another_port_and_an_ended_app_are_refused() {
    let home = Home::new();
    let backend = Backend::start();
    let other = Backend::start();
    let (id, node) = running(&home, &backend);
    let tab = Tab::of(&home);
    assert_eq!([tab.get(&node).0, tab.visitor().get(&node).0], [200, 401]);
    assert_eq!(tab.send(&node, "-H 'Sec-Fetch-Site: same-site' -d x").0, 403);
    assert_eq!(tab.send(&node, "-H 'Host: rebound.example'").0, 400);
    assert_eq!(tab.get(&node.replace(&backend.port.to_string(), &other.port.to_string())).0, 403);
    assert_eq!(tab.get(&format!("/node/127.0.0.2/{}/", backend.port)).0, 403);

    let mut socket = tab.socket(&node).unwrap();
    home.ok(&format!("onequeue cancel {id}"));
    home.until_state(&id, "cancelled");
    assert!(socket.read().is_err());
    let (status, page) = tab.get(&node);
    assert_has(&page, &["You have no running app at"]);
    assert_eq!(status, 403);
}

#[test]
fn connection_with_no_host_or_a_strange_one_is_not_ready_and_says_why() {
    let home = Home::new();
    let backend = Backend::start();
    let tab = Tab::of(&home);
    for (host, why) in
        [("", "names no host"), ("127.0.0.2", "127.0.0.2, which is not among the job's nodes")]
    {
        let before = format!("host={host} port={}", backend.port);
        home.app("odd", &[("form.yml", "form: []"), ("template/before.sh", &before)]);
        let id = home.ok("onequeue apps launch odd");
        let launch = home.until_launch(&id, why, |launch| {
            launch["reason"].as_str().is_some_and(|reason| reason.contains(why))
        });
        assert_eq!((launch["phase"].as_str(), launch["url"].as_str()), (Some("starting"), None));
        let card = tab.get(&format!("/cards/{id}")).1;
        assert!(
            card.contains("Not ready: its connection.yml") && !card.contains("/node/"),
            "{card}"
        );
        assert_eq!(tab.get(&format!("/node/127.0.0.2/{}/", backend.port)).0, 403);
        home.ok(&format!("onequeue cancel {id}"));
    }
}

#[test]
fn safe_request_is_repeated_if_the_app_closes_a_connection_that_was_kept() {
    let home = Home::new();
    let backend = Backend::start();
    let (_, node) = running(&home, &backend);
    let tab = Tab::of(&home);
    let twice = format!("'http://{}{node}/[1-2]'", tab.host);
    let output = home.ok(&format!("curl -sSf -b '{}' -H 'X-Hang-Up: 1' {twice}", tab.cookie));
    assert_has(&output, &["/1 HTTP", "/2 HTTP"]);
}
