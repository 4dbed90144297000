//! Clients that reach the daemon over TLS.

use nix::sys::signal::Signal;

use super::{SERVICE, Site, curl};
use crate::support::lab::{DIR, Lab};
use crate::support::{assert_has, free_address, until};

/// Starts a site. Also returns the daemon's URL, and the variables that point a command at it.
fn serving() -> (Site, String, String) {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    site.ok(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE \
         -keyout oq/api.key -out oq/api.pem && chown {SERVICE} oq/api.key"
    ));
    let address = free_address();
    let munge = format!("{}/munge/socket", *DIR);
    site.set(&format!(
        "api: {{listen: '{address}', certificate: api.pem, key: api.key, munge_socket: {munge}}}"
    ));
    site.start();
    let url = format!("https://localhost:{}", address.port());
    let remote_env = format!(
        "ONEQUEUE_HOME=/nowhere ONEQUEUE_URL={url} ONEQUEUE_CA=oq/api.pem ONEQUEUE_MUNGE_SOCKET={munge}"
    );
    (site, url, remote_env)
}

#[test]
#[ignore = "needs the lab"]
fn munge_says_who_a_client_is_once_and_for_one_request() {
    let (mut site, url, remote_env) = serving();
    let ann = &site.ann;
    let bob = &site.bob;
    assert_eq!(
        ann.ok(&format!("{remote_env} onequeue run -- sh -c 'id -un; onequeue tokens --json'")),
        "labuser1\n[]"
    );
    let id = ann.submit("-H job.sh");
    bob.sh(&format!("{remote_env} onequeue cancel {id}")).refused(&["it is labuser1's"]);

    let credential = |args: &str| ann.ok(&format!("munge -S {}/munge/socket {args}", *DIR));
    let with = |credential: &str, route: &str| {
        curl(
            bob,
            &format!("--cacert oq/api.pem -H 'Authorization: Munge {credential}' {url}{route}"),
        )
    };
    let refused = |credential: &str, cause: &str| {
        let (status, body) = with(credential, "/api/v1/jobs");
        assert_eq!(status, 401, "{body}");
        assert_has(&body, &[cause]);
    };
    let good = credential("-s 'onequeue GET /api/v1/jobs'");
    assert_eq!(with(&good, "/api/v1/jobs").0, 200);
    refused(&good, "used before");
    refused(&credential("-s 'onequeue GET /api/v1/status'"), "not made for this request");
    refused(&credential("-n"), "not made for this request");
    refused("MUNGE:AAAA:", "refused");
    let brief = credential("-t 1 -s 'onequeue GET /api/v1/jobs'");
    let made = std::time::Instant::now();
    until("its second is over", || made.elapsed().as_secs() >= 2);
    refused(&brief, "expired");
    assert_eq!([with("", "/healthz").0, with("", "/metrics").0], [200, 401]);
    assert!(
        site.audit().iter().any(|event| event["status"] == 401 && event["from"] == "127.0.0.1")
    );

    ann.sh(&format!("{remote_env} ONEQUEUE_CA= onequeue jobs")).refused(&["no trusted connection"]);
    ann.sh(&format!("{remote_env} ONEQUEUE_URL=http://localhost onequeue jobs"))
        .refused(&["https://HOST:PORT"]);
    ann.sh(&format!("{remote_env} ONEQUEUE_MUNGE_SOCKET=none onequeue jobs"))
        .refused(&["no MUNGE credential", "ONEQUEUE_TOKEN"]);
    site.end(Signal::SIGTERM);
    site.ann.sh(&format!("{remote_env} onequeue jobs")).refused(&["cannot be reached", "run on"]);
}

#[test]
#[ignore = "needs the lab"]
fn token_stands_for_its_user_until_it_expires_or_is_revoked() {
    let (site, _, remote_env) = serving();
    let ann = &site.ann;
    let bob = &site.bob;
    let with = |token: &str, args: &str| {
        ann.sh(&format!("{remote_env} ONEQUEUE_TOKEN={token} onequeue {args}"))
    };
    let token = bob.ok("onequeue tokens create --name laptop");
    assert_eq!(site.sh(&format!("grep -rs {token} oq")).stdout, "");
    let id = with(&token, &format!("submit -H -D {} --wrap true", bob.dir())).ok();
    assert_eq!(bob.show(&id)["user"], "labuser2");
    assert_eq!(site.sh(&format!("grep -rls {token} oq ~labuser2/.onequeue/spool")).stdout, "");
    for (export, shown) in [("ALL", ""), ("ALL,ONEQUEUE_TOKEN", &token), ("ONEQUEUE_TOKEN", &token)]
    {
        let run = format!("run -D / --export={export} -- sh -c 'echo $ONEQUEUE_TOKEN'");
        assert_eq!(with(&token, &run).ok(), shown);
    }
    let run = "onequeue run -D / -- printenv SLURM_SUBMIT_HOST";
    let elsewhere = format!("unshare --uts sh -c 'hostname laptop && {run}'");
    assert_eq!(site.ok(&format!("{remote_env} ONEQUEUE_TOKEN={token} {elsewhere}")), "laptop");
    with(&token, "tokens create").refused(&["cannot create another"]);

    assert_eq!(ann.ok("onequeue tokens --json"), "[]");
    ann.sh("onequeue tokens revoke 1").refused(&["no token 1"]);
    assert_has(&site.ok("onequeue tokens"), &["labuser2", "laptop"]);
    bob.ok("onequeue tokens revoke 1");
    with(&token, "jobs").refused(&["revoked"]);

    let brief = bob.ok("onequeue tokens create --days 0.00001");
    until("the token has expired", || with(&brief, "jobs").stderr.contains("expired"));
    bob.sh("onequeue tokens create --days 400").refused(&["366 days"]);
}
