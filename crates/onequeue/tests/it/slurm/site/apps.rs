//! Apps on a site, with the lab's Slurm.

use super::Site;
use crate::support::app::Backend;
use crate::support::assert_has;
use crate::support::tab::Tab;

#[test]
#[ignore = "needs the lab"]
fn app_is_rendered_as_its_user_and_admits_nobody_else() {
    let site = Site::serving(&["dev"], "portal: {listen: '127.0.0.1:0'}");
    let backend = Backend::start();
    site.set(&format!(
        "portal: {{listen: '127.0.0.1:0'}}\napps: {{render_seconds: 60, data: {}/data}}",
        site.ann.dir()
    ));
    site.app(
        "echo",
        &[
            (
                "form.yml.erb",
                "form: [auto_queues, auto_accounts]\nform_header: for-<%= Etc.getpwuid.name %>",
            ),
            ("template/before.sh", &format!("port={}", backend.port)),
        ],
    );
    site.app("closed", &[("form.yml", "form: []")]);
    site.ok("chmod 700 oq/apps/closed");
    assert!(!site.ann.ok("onequeue apps").contains("closed"));
    let [ann, bob, root] = [&*site.ann, &site.bob, &*site].map(Tab::of);
    let partition = site.ann.slurm("dev", "sinfo -ho %P | grep -F '*' | tr -d '*'");
    assert_has(
        &ann.get("/apps/echo").1,
        &["for-labuser1", &format!("<option value=\"{partition}\" selected")],
    );
    assert_has(&bob.get("/apps/echo").1, &["for-labuser2"]);

    let (id, path) = site.ann.launch("echo");
    assert_eq!(
        site.ok(&format!("stat -c '%U %a' {}", site.ann.launch_file(&id, "connection.yml"))),
        "labuser1 600"
    );
    assert_has(&ann.get(&path).1, &["X-Forwarded-User: labuser1"]);
    for other in [&bob, &root] {
        assert_eq!([other.get(&path).0, other.get(&format!("/cards/{id}")).0], [403, 404]);
        assert!(!other.get("/apps").1.contains(&id));
    }
    assert!(
        site.audit()
            .iter()
            .any(|event| event["user"] == "labuser2" && event["request"] == format!("GET {path}"))
    );

    // The job has one of the cluster's two nodes.
    let own = site.ann.show(&id)["nodes"].as_str().unwrap().to_owned();
    let other = site.ann.slurm("dev", &format!("sinfo -hNo %N | grep -vx {own} | head -n 1"));
    for (host, status) in [(&other, 403), (&own, 200)] {
        site.ann.ok(&format!(
            "sed -i 's/^host: .*/host: {host}/' {}",
            site.ann.launch_file(&id, "connection.yml")
        ));
        assert_eq!(ann.get(&format!("/node/{host}/{}/", backend.port)).0, status, "{host}");
    }
    site.write("go", "0");
    site.ann.ends(&id, "completed", Some(0));
    assert_eq!(ann.get(&format!("/node/{own}/{}/", backend.port)).0, 403);
}
