//! The HTTP API, spoken to without the CLI.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::{Home, assert_has};

fn serving() -> Home {
    let home = Home::new();
    home.ok("onequeue clusters");
    home
}

/// Sends a request. Returns the status, and the body as JSON or else as a string. `headers` end in
/// CRLF.
fn call(home: &Home, method_and_path: &str, headers: &str, body: &str) -> (u16, Value) {
    let mut socket = UnixStream::connect(format!("{}/oq/onequeue.sock", home.dir())).unwrap();
    let (method, path) = method_and_path.split_once(' ').unwrap();
    let head = format!(
        "{method} /api/v1/{path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    // A refusal may come before all of the body is sent.
    let _ = socket.write_all((head + body).as_bytes());
    let mut reply = Vec::new();
    let _ = socket.read_to_end(&mut reply);
    let reply = String::from_utf8(reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}

fn submission(home: &Home, script: &str) -> String {
    json!({"script": script, "directory": home.dir(), "options": ["-J", "api"]}).to_string()
}

#[test]
fn job_is_submitted_followed_and_read_with_the_shapes_of_the_cli() {
    let home = serving();
    let (status, reply) = call(&home, "POST jobs", "", &submission(&home, "#!/bin/sh\r\necho hi"));
    assert_eq!((status, &reply["id"]), (201, &json!(100_000_001)), "{reply:#}");
    let ended = call(&home, "GET jobs/100000001/wait?timeout_ms=60000", "", "").1;
    assert_eq!((&ended["state"], &ended["name"]), (&json!("completed"), &json!("api")));
    assert_eq!(call(&home, "GET jobs/100000001/logs?offset=1", "", ""), (200, json!("i\n")));

    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let get = |path: &str| call(&home, &format!("GET {path}"), "", "").1;
    assert_eq!(keys(&get("jobs?all=true")[0]), keys(&home.jobs("--all")[0]));
    assert_eq!(keys(&get("jobs/100000001")), keys(&home.show("100000001")));
    assert_eq!(keys(&get("clusters")[0]), keys(&home.json("onequeue clusters --json")[0]));
}

#[test]
fn submits_at_once_with_one_key_make_one_job() {
    let home = serving();
    let post =
        |script| call(&home, "POST jobs", "Idempotency-Key: k\r\n", &submission(&home, script));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(post("#!/bin/sh\necho >>runs").1["id"], 100_000_001));
        }
    });
    assert_eq!(post("#!/bin/sh\nother").0, 409);
    home.ends("100000001", "completed", Some(0));
    assert_eq!((home.runs(), home.jobs("--all").len()), (1, 1));
}

#[test]
fn every_failure_has_a_status_a_cause_and_a_hint() {
    let home = serving();
    let huge = submission(&home, &"#".repeat(40 << 20));
    let relative = r##"{"script": "#!/bin/sh", "directory": "here"}"##;
    for (request, body, status, cause) in [
        ("POST jobs", "{", 400, "EOF"),
        ("POST jobs", r#"{"scirpt": ""}"#, 400, "scirpt"),
        ("POST jobs", relative, 400, "not an absolute path"),
        ("POST jobs", &submission(&home, "#!/bin/sh\n#SBATCH -N9"), 422, "9 nodes"),
        ("POST jobs", &huge, 413, "limit"),
        ("GET jobs?al=true", "", 400, "al"),
        ("GET jobs/7", "", 404, "no job 7"),
        ("GET jobs/%ff", "", 400, "UTF-8"),
        ("POST orders/burn", "{}", 400, "burn"),
        ("DELETE jobs", "", 405, "DELETE"),
        ("GET nothing", "", 404, "no route"),
    ] {
        let (got, reply) = call(&home, request, "", body);
        assert_eq!(got, status, "{request}: {reply}");
        assert_has(reply["error"]["message"].as_str().unwrap(), &[cause]);
        assert_ne!(reply["error"]["hint"].as_str().unwrap(), "");
    }
    assert!(home.jobs("--all").is_empty());
}

#[test]
fn description_names_real_routes_and_every_key_of_a_job() {
    let home = serving();
    let id = home.submit("--wrap true");
    home.ends(&id, "completed", Some(0));
    let description = call(&home, "GET openapi.json", "", "").1;
    let described = description["components"]["schemas"]["Job"]["properties"].as_object().unwrap();
    assert!(described.keys().eq(home.jobs("--all")[0].as_object().unwrap().keys()));

    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 30);
    home.ok("onequeue tokens create");
    let mut paths: Vec<_> = paths.iter().collect();
    paths.sort_by_key(|(path, _)| path.ends_with("stop"));
    for (path, methods) in paths {
        let path = path
            .replace("tokens/{id}", "tokens/1")
            .replace("launches/{id}", "launches/none")
            .replace("{id}", &id)
            .replace("{verb}", "cancel")
            .replace("/api/v1/", "");
        let path = path.replace("{name}", "local").replace("{command}", "squeue");
        for method in methods.as_object().unwrap().keys() {
            let (status, body) = call(&home, &format!("{} {path}", method.to_uppercase()), "", "");
            // Only a sign-in through OIDC would give that route something to remove.
            let was_reached = body.to_string().contains("is bound to no identity");
            assert!(was_reached || !matches!(status, 404 | 405), "{method} {path}");
        }
    }
}
