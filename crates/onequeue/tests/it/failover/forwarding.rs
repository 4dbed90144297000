//! A standby serves its socket and its ports through the leader.

use super::{A, B, Pair, SERVICE};
use crate::support::app::Backend;
use crate::support::lab::DIR;
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn each_user_of_a_standby_keeps_their_own_rights_and_all_are_told_who_leads() {
    let mut pair = Pair::serving("");
    pair.log_ann_in(B);
    let (ann, bob) = (&pair.ann, &pair.bob);
    assert_eq!(ann.ok("onequeue run -- sh -c 'id -un; echo $SLURM_SUBMIT_HOST'"), "labuser1\nb");
    let id = ann.submit("-H job.sh");
    bob.sh(&pair.at(B, &format!("onequeue cancel {id}"))).refused(&["it is labuser1's"]);
    bob.sh(&pair.at(B, "onequeue clusters drain dev")).refused(&["admin"]);
    bob.sh(&pair.at(B, "onequeue stop")).refused(&["this daemon is a standby"]);
    pair.nodes[B].ok(&format!("onequeue cancel {id}"));
    assert_has(
        &pair.nodes[A].read("oq/audit.log"),
        &[r#""from":"socket on b""#, r#""user":"labuser2""#],
    );

    assert_has(
        &ann.sh("onequeue doctor").stdout,
        &["note[leader]: the daemons: leader: a; standby: b"],
    );
    assert_has(
        &ann.ok("curl -sS --unix-socket oq/onequeue.sock http://x/metrics"),
        &[
            r#"onequeue_daemons{host="a",role="leader"} 1"#,
            r#"onequeue_daemons{host="b",role="leader"} 0"#,
        ],
    );

    pair.host(B).on(|| pair.nodes[B].ok("onequeue stop"));
    assert_eq!(pair.nodes[B].first_process.as_mut().unwrap().wait().unwrap().code(), Some(0));
    pair.until_roles(A, "leader: a; no standby");
}

#[test]
#[ignore = "needs the lab"]
fn uid_that_is_another_user_on_the_leaders_host_is_refused() {
    let mut pair = Pair::new("");
    pair.start(A, "");
    let rename =
        "sed s/^labuser2:/mallory:/ /etc/passwd >passwd && mount --bind passwd /etc/passwd";
    let serve = format!(
        "exec {} unshare --mount sh -c '{rename} && exec onequeue serve' 2>>oq/daemon.log",
        pair.host(B).enter()
    );
    pair.nodes[B].first_process = Some(pair.nodes[B].command(&serve).spawn().unwrap());
    pair.until_roles(B, "leader: a; standby: b");
    pair.bob.sh(&pair.at(B, "onequeue jobs")).refused(&["is not the same user on b and on a"]);
    pair.ann.ok(&pair.at(B, "onequeue jobs"));
}

#[test]
#[ignore = "needs the lab"]
fn sign_in_and_running_app_on_a_standbys_portal_outlive_the_leader() {
    let pair = Pair::serving("portal: {listen: '127.0.0.1:8470'}");
    let backend = Backend::start();
    for node in [A, B] {
        pair.host(node).relay(backend.port);
        pair.nodes[node].echo_app("cluster: dev", &backend);
    }
    pair.log_ann_in(B);
    let (id, path) = pair.ann.launch("echo");
    pair.host(B).on(|| {
        let tab = Tab::of(&pair.ann);
        let works = || {
            assert_has(&tab.get("/jobs").1, &[&id]);
            let mut socket = tab.socket(&format!("{path}socket")).unwrap();
            socket.send("hello".into()).unwrap();
            assert_eq!(socket.read().unwrap().to_text().unwrap(), "hello");
            socket
        };
        let mut socket = works();
        assert_eq!(tab.visitor().get("/api/v1/jobs").0, 401);
        pair.network.plug(pair.host(A), false);
        // The standby closes what the leader no longer can, so that the page connects again.
        assert!(socket.read().is_err());
        until("the app answers", || tab.get(&path).0 == 200);
        works();
    });
    pair.ann.ok(&format!("onequeue cancel {id}"));
}

#[test]
#[ignore = "needs the lab"]
fn client_with_several_urls_gets_past_a_daemon_that_is_frozen_or_gone() {
    let munge = format!("{}/munge/socket", *DIR);
    let api = format!(
        "api: {{listen: '0.0.0.0:8471', certificate: api.pem, key: api.key, munge_socket: {munge}}}"
    );
    let mut pair = Pair::new(&api);
    pair.nodes[A].ok(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site \
         -addext subjectAltName=IP:10.99.0.1,IP:10.99.0.2 -addext basicConstraints=critical,CA:FALSE \
         -keyout oq/api.key -out oq/api.pem && chown {SERVICE} oq/api.key && cp -a oq/api.* {}/oq && cp oq/api.pem {}",
        pair.nodes[B].dir(),
        pair.ann.dir()
    ));
    pair.start(A, "ONEQUEUE_FREEZE_AT=answered");
    pair.start(B, "");
    let remote = format!(
        "ONEQUEUE_HOME=/nowhere ONEQUEUE_CA=api.pem ONEQUEUE_MUNGE_SOCKET={munge} \
         ONEQUEUE_URL='https://10.99.0.9:8471, https://10.99.0.1:8471,https://10.99.0.2:8471'"
    );
    let id = pair.network.switch.on(|| pair.ann.ok(&format!("{remote} onequeue submit job.sh")));
    pair.log_ann_in(B);
    pair.ann.let_jobs_end();
    pair.ann.ends(&id, "completed", Some(0));
    assert_eq!((pair.ann.runs(), pair.ann.read("submits")), (1, "a\n".to_owned()));
}
