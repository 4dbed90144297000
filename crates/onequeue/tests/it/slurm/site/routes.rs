//! Every route of the portal, as the router itself lists them, tried by a visitor and by another user.

use super::Site;
use crate::support::app::Backend;
use crate::support::tab::Tab;

const PUBLIC: [&str; 6] =
    ["/sign-in", "/sign-in/oidc", "/sign-in/oidc/callback", "/static/{file}", "/logo", "/healthz"];
const SETTINGS: &str = "requests_per_second: 100000\nportal: {listen: '127.0.0.1:0'}";
/// Texts that only Ann may see. The first is in every response from her app.
const SECRETS: [&str; 9] = [
    "X-Forwarded-User",
    "of-form",
    "of-refusal",
    "of-password",
    "of-script",
    "of-output",
    "of-file",
    "of-token",
    "of-variable",
];

fn routes() -> Vec<String> {
    let description = onequeue_portal::describe_routes();
    let quoted = description.split('"').skip(1).step_by(2);
    let paths = quoted.filter(|path| path.starts_with('/') && !path.contains("__private__"));
    paths.map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Each request that could lead a route to Ann's job, file or token: a method, a target and a body.
fn requests(
    route: &str,
    id: &str,
    (file, target): (&str, &str),
) -> Vec<(&'static str, String, String)> {
    let blanks = [
        ("tokens/{id}", "tokens/1"),
        ("{id}", id),
        ("{*app}", "echo"),
        ("{*target}", target),
        ("{name}", "dev"),
        ("{verb}", "cancel"),
        ("{command}", "scancel"),
        ("{file}", "portal.css"),
        ("{*file}", &format!("../../../../../../../..{file}")),
    ];
    let path =
        blanks.iter().fold(route.to_owned(), |path, (blank, value)| path.replace(blank, value));
    assert!(!path.contains('{'), "say here what of Ann's {route} could name");
    let queries = match route.ends_with("/wait") {
        true => "timeout_ms=1".to_owned(),
        false if route == "/live" => format!("page=/jobs/{id} page=/cards/{id} page=/apps page=/"),
        false => {
            format!(" path={file} job={id} again={id} id={id} user=* offset=0")
        }
    };
    let form = format!("verb=cancel&id={id}&again={id}&name=x&text=x&version=&script=%23!/bin/sh");
    let json = [format!(r#"{{"jobs": ["{id}"]}}"#), format!(r#"{{"arguments": ["{id}"]}}"#)];
    let mut ways = vec![("GET", String::new()), ("DELETE", String::new()), ("PUT", form.clone())];
    ways.extend([form, "{}".to_owned()].into_iter().chain(json).map(|body| ("POST", body)));
    let each = |query| ways.iter().map(move |(method, body)| (*method, query, body.clone()));
    let all = queries.split(' ').flat_map(each);
    all.map(|(method, query, body)| (method, format!("{path}?{query}"), body)).collect()
}

#[test]
#[ignore = "needs the lab"]
fn visitor_gets_nothing_and_a_user_nothing_private_of_anothers_on_any_route() {
    let site = Site::serving(&["dev"], SETTINGS);
    let ann = &site.ann;
    let file = format!("{}/secret", site.ann.dir());
    ann.write("secret", "of-file");
    ann.ok("onequeue tokens create --name of-token");
    let id =
        ann.ok("V=of-variable onequeue submit --wrap ': of-script; echo of-out\\put; ./job.sh'");
    ann.until_runs(1);
    let backend = Backend::start();
    site.set(&format!("{SETTINGS}\napps: {{render_seconds: 60, data: {}/data}}", ann.dir()));
    site.cluster("unfit", "adapter: local");
    site.app(
        "echo",
        &[
            ("form.yml", "cluster: [dev, unfit]\nform: [x]\nattributes: {x: {display: true}}"),
            ("template/before.sh", &format!("port={} password=of-password", backend.port)),
            ("template/after.sh.erb", "<% raise 'of-refusal' if session.cluster_id == 'unfit' %>"),
            ("manifest.yml", "connect: /node/{host}/{port}/?key={password}"),
        ],
    );
    let (launch, app) = ann.launch("echo --set x=of-form");
    let app = app["/node/".len()..].split('?').next().unwrap();
    let routes = routes();
    let hers = Tab::of(ann);
    assert!(
        routes.len() > 40 && PUBLIC.iter().all(|public| routes.contains(&(*public).to_owned()))
    );
    let his_link = site.bob.ok("onequeue portal");
    let switched = hers.get(&his_link[his_link.find("/sign-in").unwrap()..]).1;
    crate::support::assert_has(&switched, &["This link is not for labuser1"]);
    let try_routes = |routes: &[String]| {
        let mut bobs = Tab::of(&site.bob);
        let mut seen_by_her = String::new();
        for route in routes {
            let is_of_apps = ["/cards", "/apps", "/api/v1/launches"]
                .iter()
                .any(|prefix| route.starts_with(prefix));
            let ids = [&launch, &id].into_iter().take(if is_of_apps { 1 } else { 2 });
            for (method, target, body) in ids.flat_map(|id| requests(route, id, (&file, app))) {
                let (status, to_visitor) = hers.visitor().ask(method, &target, &body);
                let is_public = PUBLIC.contains(&route.as_str());
                assert!(is_public || status == 401, "{method} {target}: {to_visitor}");
                assert!(!to_visitor.contains("labuser"), "{method} {target}: {to_visitor}");
                let (status, to_bob) = bobs.ask(method, &target, &body);
                for secret in SECRETS {
                    assert!(!to_bob.contains(secret), "{method} {target}: {to_bob}");
                }
                assert!(
                    status < 500 && (status != 401 || is_public),
                    "{method} {target}: {to_bob}"
                );
                if route == "/sign-out" && status == 303 {
                    bobs = Tab::of(&site.bob);
                } else if method == "GET" {
                    seen_by_her += &hers.ask(method, &target, &body).1;
                }
            }
        }
        seen_by_her
    };
    // Each of the thousands of requests waits its turn on a busy machine, so several are sent at once.
    let seen_by_her: String = std::thread::scope(|scope| {
        let threads: Vec<_> =
            routes.chunks(12).map(|some| scope.spawn(|| try_routes(some))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    // Ann does see the secrets, which proves that the requests reach them. The last is left out,
    // since no page shows a job's variables.
    crate::support::assert_has(&seen_by_her, &SECRETS[..8]);
    assert_eq!((&*ann.read("secret"), ann.runs()), ("of-file", 1));
    assert_eq!(ann.json("onequeue clusters --json")[0]["drained"], false);
    assert_eq!(ann.json("onequeue tokens --json")[0]["name"], "of-token");
    assert!(site.bob.jobs("--all -u labuser2").iter().all(|job| job["adopted"] == true));
    assert_eq!(ann.show(&launch)["state"], "running");
    ann.let_jobs_end();
    ann.ends(&id, "completed", Some(0));
}
