//! Interactive apps: the real JupyterLab, a real desktop, and a form's rules.

use super::signed_in;
use crate::support::app::{Backend, FORM_BY_CLUSTER};
use crate::support::browser::{Browser, Key};
use crate::support::lab::{Lab, MEMBERS};
use crate::support::{Home, assert_has};

fn field(name: &str) -> String {
    format!("#batch_connect_session_context_{name}")
}

/// The directory where `lab/clients jupyter` has installed JupyterLab.
fn jupyter() -> String {
    std::env::var("JUPYTER_DIR").unwrap_or("/var/cache/onequeue-lab/jupyter".into())
}

fn keep_on_loopback(lab: &Lab, cluster: &str) {
    let file = format!("oq/clusters.d/{cluster}.yml");
    let keys = "{script_wrapper: 'export ONEQUEUE_APP_LISTEN=127.0.0.1; %s'}";
    lab.write(
        &file,
        format!("{}  batch_connect: {{basic: {keys}, vnc: {keys}}}\n", lab.read(&file)),
    );
}

fn run_cell(browser: &Browser, code: &str, answer: &str) {
    let cell = ".jp-Notebook .jp-Cell.jp-mod-active .cm-content";
    browser.click(cell);
    browser.type_in(cell, &format!("{code}{}{}", Key::Shift, Key::Enter));
    browser.until_text(".jp-Notebook", answer);
}

#[test]
#[ignore = "needs the lab and the browser"]
fn desktop_shows_a_window_that_takes_keys() {
    let lab = Lab::sharing(&["dev"]);
    keep_on_loopback(&lab, "dev");
    let browser = signed_in(&lab);
    let program =
        format!("cd {}; xterm -bg red -geometry 300x100+0+0 -e 'head -n 1 >typed'", lab.dir());
    let (id, path) = lab.launch(&format!("desktop --set \"program={program}\""));
    browser.go(&path);
    browser.until_text("#status", "Connected");
    browser.until("document.querySelector('#screen canvas').getContext('2d').getImageData(200, 200, 1, 1).data.join() == '255,0,0,255'");
    browser.screenshot("desktop");
    browser.assert_accessible();
    browser.click("#screen canvas");
    browser.type_in("#screen canvas", "hello\n");
    lab.ends(&id, "completed", Some(0));
    assert_eq!(lab.read("typed"), "hello\n");
    browser.until_text("#status", "has closed");
}

#[test]
#[ignore = "needs the browser"]
fn form_follows_the_cluster_and_the_apps_own_scripts_run() {
    let home = Home::with_clusters(&["old", "new"]);
    let backend = Backend::start();
    home.echo_app(FORM_BY_CLUSTER, &backend);
    home.app("echo", &[
        ("form.js", "$('#batch_connect_session_context_version').change(event => { document.title = event.target.value })"),
        ("view.html.erb", "<a id=in>In</a><script>$('#in').attr('href', '/rnode/<%= host %>/<%= port %>/there')</script>"),
    ]);
    let browser = signed_in(&home);
    browser.go("/apps/echo");
    let versions = || {
        browser.run(&format!(
            "return [...$('{} option:enabled')].map(option => option.value).join()",
            field("version")
        ))
    };
    let most = || browser.run(&format!("return $('{}').attr('max')", field("cores")));
    assert_eq!([versions(), most()], ["3.9,3.11,3.13", "2"]);
    browser.until_text("#cluster-note", "Only old");

    browser.choose(&field("cluster"), "new");
    browser.until_text("#help-cores", "Up to eight");
    assert_eq!([versions(), most()], ["3.11,3.13", "8"]);
    assert_eq!(
        [browser.text("#label-cores"), browser.value(&field("version"))],
        ["Fast cores", "3.11"]
    );
    browser.choose(&field("version"), "3.13");
    browser.until(&format!("$('{}').val() == 'newest' && document.title == '3.13'", field("note")));
    browser.fill(&field("cores"), "6");
    browser.inspect("app-rules");

    browser.choose(&field("cluster"), "old");
    browser.until_text("#help-cores", "Two at most");
    assert_eq!([versions(), most(), browser.value(&field("cores")).into()], ["3.9,3.11", "2", "2"]);
    browser.until(&format!("$('{}_wrapper').is(':hidden')", field("gpus")));

    // The card is open before the app is ready, so its view comes by a refresh.
    home.ok("onequeue clusters drain old");
    browser.click("#launch");
    browser.until_text(".launch", "drained");
    home.ok("onequeue clusters resume old");
    browser.until_there("#in[href]");
    browser.inspect("card");
    browser.click("#in");
    browser.until_text("body", "GET /there HTTP");
    home.let_jobs_end();
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab and the browser"]
    fn jupyterlab_lands_on_the_free_cluster_and_outlives_its_controller_and_the_daemon() {
        let lab = Lab::owning(&MEMBERS);
        for full in ["alpha", "gamma"] {
            lab.fill(full);
        }
        keep_on_loopback(&lab, "beta");
        let browser = signed_in(&lab);
        browser.press("Apps");
        browser.press("JupyterLab");
        assert_eq!(browser.value(&field("cluster")), "any");
        browser.fill(&field("directory"), lab.dir());
        browser.fill(
            &field("setup"),
            &format!("export HOME={}; source {}/bin/activate", lab.dir(), jupyter()),
        );
        browser.inspect("app-form");
        browser.click("#launch");
        browser.until_text(".launch .state", "Ready");
        assert_has(&browser.text(".launch .facts"), &["beta", "Time left"]);
        let id = browser.url().rsplit('/').next().unwrap().to_owned();
        let address = browser.run("return document.querySelector('.connect').href");
        browser.go("/apps");
        browser.inspect("apps");

        browser.open(address.as_str().unwrap());
        browser.click(".jp-LauncherCard[data-category=Notebook]");
        browser.until_text("#jp-main-statusbar", "Idle");
        run_cell(
            &browser,
            "n = 6 * 7; import os; os.environ['SLURM_CLUSTER_NAME'] + str(n)",
            "beta42",
        );

        lab.control("stop", "beta");
        lab.until_job(&id, "stale", |job| job["stale"] == true);
        let phase = || lab.until_launch(&id, "shown", |_| true)["phase"].clone();
        assert_eq!(phase(), "ready");
        run_cell(&browser, "n * 1001", "42042");
        lab.kill_daemon();
        lab.ok("onequeue jobs");
        assert_ne!(phase(), "ended");
        browser.run(
            "return fetch(location.pathname.replace(/lab.*/, 'api/status')).then(reply => reply.json())",
        );
        // If one of JupyterLab's polls failed while the daemon was down, a dialog says so and
        // covers the notebook.
        browser.run("setInterval(() => document.querySelector('.jp-Dialog-button')?.click(), 100)");
        browser.until("!document.querySelector('.jp-Dialog')");
        run_cell(&browser, "n * 10001", "420042");

        browser.run(&format!("window.open('/cards/{id}')"));
        browser.in_other_window(|| {
            browser.until_text(".launch .state", "Ready");
            assert_has(&browser.text(".launch"), &["Stale", "last known state", "Connect"]);
            browser.screenshot("card-stale");
            lab.control("start", "beta");
            browser.until("!document.querySelector('.launch .stale')");
            browser.press("Cancel…");
            browser.click("#confirm");
            browser.go(&format!("/cards/{id}"));
            browser.until_text(".launch .state", "Cancelled");
            browser.until_text(".launch pre", "ServerApp");
        });
        let states = lab.states(&id);
        assert_eq!(
            states
                .iter()
                .filter(|state| !["pending", "ending"].contains(&state.as_str()))
                .collect::<Vec<_>>(),
            ["running", "cancelled"]
        );
    }
}
