//! Launching apps, and their cards.

use crate::support::app::{Backend, FORM_BY_CLUSTER};
use crate::support::tab::Tab;
use crate::support::{Home, assert_has, until};

fn posted(pairs: &str) -> String {
    let each = |pair: &str| {
        format!("--data-urlencode 'batch_connect_session_context[{}' ", pair.replacen('=', "]=", 1))
    };
    pairs.split('&').map(each).collect()
}

#[test]
fn apps_are_listed_with_their_sub_apps_and_those_without_a_cluster_are_not() {
    let home = Home::with_clusters(&["a1", "a2", "b"]);
    home.app(
        "globbed",
        &[("form.yml.erb", "<% raise 'never run' %>\ncluster: a*"), ("manifest.yml", "name: Many")],
    );
    home.app("far", &[("form.yml", "cluster: gone")]);
    home.app(
        "desk",
        &[
            ("form.yml", "form: []"),
            ("local/big.yml", "cluster: b"),
            ("local/small.yml", "title: Wee"),
        ],
    );
    let listed = home.ok("onequeue apps | tr -s ' '");
    assert_has(
        &listed,
        &["globbed Many a1,a2", "desk/big Desk: Big b", "desk/small Wee", "jupyterlab JupyterLab"],
    );
    assert!(!listed.contains("far"), "{listed}");
    home.sh("onequeue apps launch desk").refused(&["desk/big, desk/small"]);
    home.sh("onequeue apps launch far").refused(&["form.yml:1", "named gone"]);
    home.sh("onequeue apps launch ../apps/far").refused(&["no app named"]);
}

#[test]
fn app_without_erb_needs_no_ruby_and_gets_its_values_as_they_were_typed() {
    let home = Home::new();
    home.write("path/ruby", "#!/bin/sh\nexit 1");
    let script = "#!/bin/bash\necho \"<$ONEQUEUE_FORM_WORDS> $(create_passwd 5 | wc -c)\"; exit 3";
    home.app(
        "plain",
        &[("form.yml", "form: [words, bc_num_hours]"), ("template/script.sh", script)],
    );
    let id = home
        .ok(r#"onequeue apps launch plain --set 'words=$(touch x); "a: b"' --set bc_num_hours=2"#);
    assert_eq!(home.ends(&id, "failed", Some(1))["time_limit_minutes"], 120);
    let card = Tab::of(&home).get(&format!("/cards/{id}")).1;
    assert_has(&card, &["Failed", "&#60;$(touch x); &#34;a: b&#34;&#62; 5", "Launch again"]);
    let waited = home.sh("onequeue apps launch plain --wait --set words=x");
    assert_has(&waited.stderr, &["the app ended before it was ready", "failed"]);
    assert_eq!(waited.code, 1);
}

#[test]
fn each_cluster_renders_its_own_files_and_a_choice_of_one_narrows_the_route() {
    let home = Home::new();
    let backend = Backend::start();
    for name in ["old", "new"] {
        let keys = format!(
            "{{basic: {{script_wrapper: \"echo 100%% {name}\\n%s\", set_host: host=localhost}}}}"
        );
        home.write(
            &format!("oq/clusters.d/{name}.yml"),
            format!("v2: {{job: {{adapter: local}}, batch_connect: {keys}}}"),
        );
    }
    home.echo_app(FORM_BY_CLUSTER, &backend);
    home.app("echo", &[
        ("template/after.sh.erb", "echo <%= context.version %> on <%= session.cluster_id %> in <%= session.staged_root %>"),
        ("submit.yml.erb", "script: {native: [-t, <%= cluster == 'old' ? 11 : 22 %>]}"),
    ]);
    let (id, path) = home.launch("echo --set version=3.13");
    let job = home.show(&id);
    let dir = home.launch_file(&id, "");
    assert_eq!(
        (home.viable(&id), path),
        ("new".to_owned(), format!("/node/localhost/{}/", backend.port))
    );
    assert_has(
        &home.ok(&format!("onequeue logs {id}")),
        &["100% new", &format!("3.13 on new in {}", dir.trim_end_matches('/'))],
    );
    assert_eq!((&job["time_limit_minutes"], &job["app"]), (&22.into(), &"echo".into()));
    assert_has(&home.why(&id), &["old", "'3.13' is not one of 3.9, 3.11"]);

    home.ok("onequeue clusters drain old; onequeue clusters drain new");
    let id = home.ok("onequeue apps launch echo --set version=3.11");
    assert_eq!(home.viable(&id), "old,new");
    home.ok("onequeue clusters resume new");
    home.until_launch(&id, "ready", |launch| launch["phase"] == "ready");
    assert_has(&home.ok(&format!("onequeue logs {id}")), &["100% new", "3.11 on new"]);
    assert_eq!(home.show(&id)["time_limit_minutes"], 22);
    home.let_jobs_end();
}

#[test]
fn submit_file_routes_by_its_cluster_key_or_by_its_native_options() {
    let home = Home::with_clusters(&["a", "b", "c"]);
    let submit = "cluster: <%= size == 'big' ? 'b' : 'a' %>\nscript: {native: [<%= '-M, c' if size == 'odd' %>]}";
    home.app("routed", &[("form.yml", "form: [size]"), ("submit.yml.erb", submit)]);
    home.write("go", "0");
    for (size, cluster) in [("small", "a"), ("big", "b"), ("odd", "c")] {
        let id = home.ok(&format!("onequeue apps launch routed --set size={size}"));
        assert_eq!(home.ends(&id, "completed", Some(0))["cluster"], cluster);
    }
}

#[test]
fn values_that_break_the_rules_are_refused_and_the_last_good_ones_are_remembered() {
    let home = Home::with_clusters(&["old", "new"]);
    let backend = Backend::start();
    home.echo_app(FORM_BY_CLUSTER, &backend);
    home.app("echo", &[("template/after.sh.erb", "echo \"<%= context.note %>\"")]);
    let tab = Tab::of(&home);
    for (values, why) in [
        ("cluster=old&cores=3", "is more than 2"),
        ("cluster=old&version=3.13", "is not one of 3.9, 3.11"),
        ("cluster=any&version=3.9&cores=4", "No cluster has all"),
        ("cluster=elsewhere", "is not one of"),
        ("cores=1; id", "is not a number"),
        ("note=$(id)", "would paste into a script"),
    ] {
        let (status, page) = tab.send("/apps/echo", &posted(values));
        assert_has(&page, &[why, "role=\"alert\"", "<form"]);
        assert_eq!(status, 400, "{values}");
    }
    home.sh("onequeue apps launch echo --set core=2").refused(&["no field 'core'", "cores"]);
    assert_eq!(home.ok("onequeue jobs --all --json; ls oq | grep -c launches || true"), "[]\n0");

    let good = format!("-d key=k {}", posted("cluster=new&version=3.11&cores=7&note=kept"));
    assert_eq!([(); 2].map(|()| tab.send("/apps/echo", &good).0), [303, 303]);
    assert_eq!(home.jobs("--all").len(), 1);
    assert_has(
        &tab.get("/apps/echo").1,
        &["value=\"7\"", "value=\"kept\"", "value=\"new\" selected", "Up to eight"],
    );
    home.let_jobs_end();
}

#[test]
fn template_that_raises_or_hangs_fails_its_own_launch_and_no_other() {
    let home = Home::new();
    let backend = Backend::start();
    home.settings("apps: {render_seconds: 600}");
    home.echo_app("form: []", &backend);
    let with = |name, erb| home.app(name, &[("form.yml", "form: []"), ("template/x.erb", erb)]);
    with("raises", "\n<% raise 'Pick fewer cores' %>");
    with("floods", "<%= 'x' * 5_000_000 %>");
    with("waits", "<% File.write('DIR/began', ''); sleep 0.1 until File.exist?('DIR/on'); exit %>");
    with("hangs", "<% loop {} %>");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| home.sh("onequeue apps launch waits"));
        home.until_file("began");
        home.sh("onequeue apps launch raises").refused(&["template/x.erb:2", "Pick fewer cores"]);
        home.sh("onequeue apps launch floods").refused(&["limit of 4 MiB"]);
        home.launch("echo");
        home.write("on", "");
        waiting.join().unwrap().refused(&["template/x.erb:1", "exit"]);
    });
    home.settings("apps: {render_seconds: 2}");
    home.sh("onequeue apps launch hangs").refused(&["did not finish in 2 s"]);
    assert_eq!(
        (home.jobs("--all").len(), &*home.ok("ls -d oq/launches/*/sys/*/output/* | wc -l")),
        (1, "1")
    );
    home.let_jobs_end();
}

#[test]
fn card_has_the_apps_panels_survives_a_restart_and_tells_the_true_end() {
    let home = Home::new();
    let backend = Backend::start();
    home.app("echo", &[
        ("form.yml", "form: [mode, secret]\nattributes: {mode: {value: calm, display: true}, secret: {widget: password_field}}"),
        ("submit.yml", "batch_connect: {conn_params: [token]}"),
        ("template/before.sh", &format!("port={} password=007 token=t0k", backend.port)),
        ("view.html.erb", "<form action=\"/rnode/<%= host %>/<%= port %>/in\"><%= password %>-<%= token %></form>"),
        ("info.md.erb", "**<%= user_context['mode'] %> on <%= cluster_id %>**"),
        ("completed.html.erb", "<p>over: <%= completed? %></p>"),
    ]);
    let (id, path) = home.launch("echo --set secret=hush");
    let tab = Tab::of(&home);
    assert!(path.starts_with("/rnode/"), "{path}");
    let shows = |parts: &[&str]| {
        until(format_args!("the card has {parts:?}"), || {
            let page = tab.get("/apps").1;
            parts.iter().all(|part| page.contains(part))
        });
    };
    let ready =
        ["Ready", "007-t0k</form>", "<strong>calm on local</strong>", "<dd>calm</dd>", "Shell"];
    shows(&ready);
    home.kill_daemon();
    home.ok("onequeue jobs");
    assert_eq!(tab.get(&path).0, 200);
    shows(&ready);
    assert!(!tab.get(&format!("/apps/echo?again={id}")).1.contains("hush"));
    assert_eq!(tab.send(&format!("/cards/{id}/dismiss"), "-d ''").0, 409);

    home.write("go", "9");
    shows(&["badge failed", "running-now", "over: true"]);
    assert!(!tab.get("/apps").1.contains("007"));
    tab.send(&format!("/cards/{id}/dismiss"), "-d ''");
    shows(&["You have no running apps"]);
}

#[test]
fn requeued_app_is_ready_only_where_its_new_run_says() {
    let home = Home::new();
    let first = Backend::start();
    let second = Backend::start();
    home.app("echo", &[("form.yml", "form: []"), ("template/before.sh", "port=$(cat DIR/port)")]);
    home.write("port", first.port.to_string());
    let (id, old) = home.launch("echo");
    let tab = Tab::of(&home);
    home.write("port", second.port.to_string());
    home.ok(&format!("onequeue requeue {id}"));
    let new = old.replace(&first.port.to_string(), &second.port.to_string());
    home.until_launch(&id, "at its new port", |launch| {
        launch["url"].as_str().is_some_and(|url| url.ends_with(&new))
    });
    assert_eq!([tab.get(&old).0, tab.get(&new).0], [403, 200]);
    home.let_jobs_end();
}

#[test]
fn rules_and_card_are_those_of_the_cluster_that_runs_it() {
    let home = Home::with_clusters(&["old", "new"]);
    let form = "cluster: [old, new]\nform: [cores, module, bc_num_hours]\nattributes:\n  \
        cluster: {options: [[old, data-max-cores: 2, data-set-module: py-old], [new]]}\n  \
        cores: {widget: number_field, value: 1}\n  module: {value: none, display: true}\n  \
        bc_num_hours: {min: 0.5, step: 0.5}";
    home.app(
        "x",
        &[("form.yml", form), ("submit.yml", "cluster: old"), ("template/before.sh", "set -e")],
    );
    for cluster in ["any", "new"] {
        let launch = format!("onequeue apps launch x --set cluster={cluster} --set cores=8");
        home.sh(&launch).refused(&["sends this to old", "is more than 2"]);
    }
    home.write("go", "0");
    let half = home.ok("onequeue apps launch x --set bc_num_hours=0.5");
    assert_eq!(home.ends(&half, "completed", Some(0))["time_limit_minutes"], 30);
    let id = home.ok("onequeue apps launch x --set bc_num_hours=1.5");
    assert_eq!(home.ends(&id, "completed", Some(0))["time_limit_minutes"], 90);
    assert_has(&Tab::of(&home).get(&format!("/cards/{id}")).1, &["<dd>py-old</dd>"]);
}
