//! The portal's pages of jobs and clusters, read without a browser.

use std::io::BufRead;

use crate::support::tab::Tab;
use crate::support::{Home, assert_has};

fn rows(page: &str) -> Vec<&str> {
    page.split("<tr id=\"job-").skip(1).map(|row| &row[..9]).collect()
}

#[test]
fn jobs_are_searched_filtered_sorted_and_paged() {
    let home = Home::new();
    let [good, bad] =
        ["-J Zebra --wrap true", "-J aardvark --wrap false"].map(|args| home.submit(args));
    home.ok("for n in {1..55}; do onequeue submit --hold -J held-$n job.sh; done");
    home.ends(&good, "completed", Some(0));
    home.ends(&bad, "failed", Some(1));
    let tab = Tab::of(&home);
    let list = |query: &str| tab.get(&format!("/jobs?{query}")).1;
    assert_eq!([rows(&list("")).len(), rows(&list("page=2")).len()], [50, 7]);
    assert_eq!(rows(&list("q=zeb")), [&good]);
    assert_eq!(rows(&list(&format!("q={bad}"))), [&bad]);
    assert_eq!(rows(&list("state=unsuccessful")), [&bad]);
    assert_eq!(rows(&list("state=finished&sort=name&ascending=true")), [&bad, &good]);
    assert_has(&list("state=finished"), &["badge failed", "badge completed"]);
    assert_has(&list("q=nothing"), &["No job matches"]);
    assert_has(&tab.get("/").1, &["Needs attention", "aardvark", "52 more held"]);
    assert_eq!([tab.get("/jobs/1").0, tab.get("/jobs?state=odd").0], [404, 400]);
}

#[test]
fn cancel_touches_only_the_jobs_that_its_preview_showed() {
    let home = Home::new();
    let ids = ["sweep", "sweep", "other"].map(|name| home.submit(&format!("-H -J {name} job.sh")));
    let tab = Tab::of(&home);
    let preview = tab.send("/orders/preview", "-d 'verb=cancel&all=1&back=/jobs?q=sweep'").1;
    assert_has(&preview, &["Cancel 2 jobs?"]);
    let release = tab.send("/orders/preview", "-d 'verb=release&all=1&back=/jobs?q=sweep'").1;
    assert_has(&release, &["Release 2 jobs?", "It may start."]);
    let late = home.submit("-H -J sweep job.sh");
    assert_eq!(home.jobs("").len(), 4);
    let shown = preview.split("name=\"id\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    tab.send("/orders", &format!("-d 'verb=cancel&id={shown}'"));
    ids[..2].iter().for_each(|id| drop(home.ends(id, "cancelled", None)));
    assert_eq!([&ids[2], &late].map(|id| home.show(id)["state"].clone()), ["held", "held"]);
}

#[test]
fn refused_form_keeps_its_text_and_one_sent_twice_makes_one_job() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let form = |time| {
        format!("-d 'key=k&name=mine&time={time}&script=%23!/bin/sh%0D%0Aecho+%3C/textarea%0D%0A'")
    };
    let (status, page) = tab.send("/submit", &form("soon"));
    assert_has(
        &page,
        &["role=\"alert\"", "value=\"soon\"", "value=\"mine\"", "echo &#60;/textarea"],
    );
    assert_eq!((status, home.jobs("--all").len()), (400, 0));
    assert_has(&tab.send("/submit/prospects", &form("5")).1, &["Can start now"]);
    assert_has(&tab.send("/submit/prospects", &form("5&cpus=9999")).1, &["9999 CPUs"]);
    let held = tab.send("/submit/prospects", &form("5&options=--hold")).1;
    assert!(held.contains("until you release it") && !held.contains("Can start now"), "{held}");
    assert_eq!([(); 2].map(|()| tab.send("/submit", &form("5")).0), [303, 303]);
    let [job] = &home.jobs("--all")[..] else { panic!("there is not one job") };
    let again = tab.get(&format!("/submit?again={}", job["id"])).1;
    assert_has(&again, &["value=\"5\"", "value=\"mine\"", "echo &#60;/textarea"]);
}

#[test]
fn markup_and_control_codes_stay_text_on_every_page() {
    let home = Home::with_clusters(&["here", "down"]);
    home.write("bin/scontrol", "#!/bin/sh\nprintf '<xss>\\033[31mno\\n' >&2; exit 1");
    home.cluster("down", &format!("adapter: slurm, bin: {}/bin", home.dir()));
    home.settings("portal: {title: <xss>, announcement: '**Note** <xss>'}");
    let id = home.ok(
        r#"x=$'<xss>"\e[31m\u202e'; mkdir "$x" && onequeue submit -M here -J "$x" --comment "$x" -D "$x" \
           --wrap "echo '$x'; exit 3""#,
    );
    home.ends(&id, "failed", Some(3));
    home.ok("onequeue clusters drain here --reason '<xss>'");
    let tab = Tab::of(&home);
    tab.send("/doctor", "-d ''");
    let job = [format!("/jobs/{id}"), format!("/submit?again={id}")];
    let others =
        ["/", "/jobs?q=%3Cxss%3E", "/clusters", "/clusters/here", "/clusters/down", "/files"];
    for path in job.iter().map(String::as_str).chain(others).chain(["/jobs/%3Cxss%3E"]) {
        let page = tab.get(path).1;
        // The form has to give the script back as it was.
        let page = page.split("<textarea").next().unwrap();
        assert_has(page, &["&#60;xss&#62;", "<strong>Note</strong> &lt;xss&gt;"]);
        assert!(!page.contains("<xss") && !page.contains(['\x1b', '\u{202e}']), "{path}: {page}");
    }
    assert_has(&tab.get("/clusters/down").1, &["Not answering", "[31mno"]);
    let output = tab.send(&format!("/jobs/{id}/output"), "-i").1;
    assert_has(&output, &["attachment", "nosniff", "<xss>"]);
}

#[test]
fn viewer_who_reads_nothing_delays_no_other() {
    let home = Home::new();
    let id = home.submit("--wrap './job.sh & while kill -0 $!; do seq 300000; sleep 0.2; done'");
    let tab = Tab::of(&home);
    let paths = [format!("/jobs/{id}/output/live?offset=0"), "/live?page=/jobs".to_owned()];
    let _stalled: Vec<_> =
        paths.iter().cycle().take(8).map(|path| tab.begin("GET", path, "")).collect();
    let mut lines = tab.begin("GET", &format!("/live?page=/jobs/{id}"), "").lines();
    assert!(lines.any(|line| line.unwrap().contains("Cancel job")));
    crate::support::until("the output is more than sockets hold", || {
        home.sh("(($(cat slurm-*.out | wc -c) > 20000000))").code == 0
    });
    home.let_jobs_end();
    assert!(lines.any(|line| line.unwrap().contains("Exit code")));
}

#[test]
fn hidden_cluster_is_left_out_and_pages_work_without_the_libraries() {
    let home = Home::with_clusters(&["open"]);
    home.write("oq/clusters.d/quiet.yml", "v2: {job: {adapter: local}, metadata: {hidden: true}}");
    home.ok("ONEQUEUE_ASSETS=/nowhere onequeue clusters");
    let tab = Tab::of(&home);
    for page in ["/", "/clusters"].map(|path| tab.get(path).1) {
        assert!(page.contains("/clusters/open") && !page.contains("quiet"), "{page}");
    }
    for page in ["/submit", "/clusters/open"].map(|path| tab.get(path).1) {
        assert!(page.contains("onequeue assets install") && !page.contains("/assets/"), "{page}");
    }
    assert_eq!(tab.send("/clusters/open/switch", "-d ''").0, 404);
}

#[test]
fn sites_logo_is_on_its_pages_and_can_run_no_script() {
    let home = Home::new();
    assert_eq!(Tab::of(&home).get("/logo").0, 404);
    home.write("oq/crest.svg", "<svg>crest</svg>");
    home.settings("portal: {logo: crest.svg}");
    let tab = Tab::of(&home);
    assert_has(&tab.get("/").1, &["<img src=\"/logo\""]);
    assert_has(&tab.send("/logo", "-i").1, &["image/svg+xml", "sandbox", "<svg>crest</svg>"]);
}
