//! A site hides the jobs that a cluster hides.

use nix::sys::signal::Signal;

use super::{SERVICE, Site, call};
use crate::support::lab::Lab;
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

pub const PORTAL: &str = "portal: {listen: '127.0.0.1:0'}";
/// Options that mark a job with text that appears nowhere else.
pub const MARKED: &str = "-J classified --comment classified -o classified.out";

/// Returns everything that Bob gets from the commands and pages that list jobs.
fn listings(site: &Site) -> String {
    let commands = "onequeue shims install shims; PATH=$PWD/shims:$PATH
        onequeue jobs --all --json; onequeue jobs -u labuser1; onequeue priority --json
        onequeue cancel --dry-run -u labuser1; onequeue doctor --json; onequeue clusters --json
        squeue -t all -o %all; squeue -u labuser1; sprio; sacct -aP -o all; scontrol show job";
    let tab = Tab::of(&site.bob);
    let result = site.bob.sh(commands);
    let pages = ["/", "/jobs?user=*", "/jobs?user=labuser1", "/clusters/dev", "/live?page=/"];
    let pages = pages.map(|page| tab.ask("GET", page, "").1);
    format!("{}{}{}", result.stdout, result.stderr, pages.concat())
}

/// Asserts that Bob cannot see a job that Ann has submitted to `dev` with [`MARKED`].
pub fn assert_hidden_from_bob(site: &Site, id: &str) {
    let bob = &site.bob;
    let native_id = site.ann.native_id(id);
    // Other tests' daemons give the same ids to Bob's jobs, and those ids appear in spool paths.
    let shown = listings(site).replace(&format!("spool/{id}"), "");
    assert!(!shown.contains("classified") && !shown.contains(id), "{shown}");
    for name in [id.to_owned(), format!("dev:{native_id}")] {
        for command in ["show ", "why ", "priority ", "logs ", "hold ", "submit -M dev -d after:"] {
            let script = if command.starts_with("submit") { " job.sh" } else { "" };
            bob.sh(&format!("onequeue {command}{name}{script}")).refused(&["there is no job"]);
        }
        assert_eq!(call(bob, &format!("/api/v1/jobs/{name}/wait")).0, 404);
        assert_eq!(Tab::of(bob).get(&format!("/jobs/{name}")).0, 404);
    }
    for number in [id, &native_id] {
        let result = bob.sh(&format!(
            "PATH=$PWD/shims:$PATH; squeue -j {number}; scontrol show job {number}; sacct -Pj {number}"
        ));
        assert!(
            !result.stdout.contains("classif") && result.stderr.contains("Invalid job"),
            "{result:?}"
        );
    }
    // The owner and the admins still see it.
    for reader in [&*site.ann, &**site] {
        assert_eq!(reader.show(id)["name"], "classified");
        assert_has(&Tab::of(reader).get("/jobs?user=*").1, &["classified"]);
    }
}

/// Gives `dev` a `scontrol` that reports `PrivateData=jobs` while the file `private` exists, and
/// fails while `mute` does. The account that polls then still sees all jobs, as an operator's does.
fn site_with_an_operator() -> Site {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    let dir = site.dir().to_owned();
    let conf = site.ann.conf("dev");
    let scontrol = format!(
        "#!/bin/bash\nset -o pipefail\n[[ -e {dir}/mute ]] && exit 1\n\
         [[ -e {dir}/private ]] || exec scontrol \"$@\"\n\
         scontrol \"$@\" | sed 's/^PrivateData .*/PrivateData = accounts,jobs/'"
    );
    site.write("scontrol", scontrol);
    let job = format!("adapter: slurm, conf: {conf}, bin_overrides: {{scontrol: {dir}/scontrol}}");
    site.cluster("dev", &job);
    site.add_onequeue_keys("dev", &format!("poll_user: {SERVICE}"));
    site.cluster("here", "adapter: local");
    site.set(PORTAL);
    site.start();
    site
}

#[test]
#[ignore = "needs the lab"]
fn jobs_are_hidden_until_their_cluster_says_that_it_shows_them() {
    let mut site = site_with_an_operator();
    let waits = "--begin=now+1day job.sh";
    let id = site.ann.submit(&format!("-M dev {MARKED} {waits}"));
    let local = site.ann.submit("-M here -H -J public job.sh");
    let either = site.ann.submit(&format!("-M here,dev {MARKED} -d after:{local} job.sh"));
    assert_has(&listings(&site), &["classified", &id, &either]);

    // The ledger still remembers that dev showed its jobs.
    site.end(Signal::SIGTERM);
    site.write("mute", "");
    site.start();
    site.bob.sh(&format!("onequeue show {id}")).refused(&["there is no job"]);

    site.ok("touch private && rm mute");
    until("dev answers", || site.json("onequeue clusters --json")[0]["reachable"] == true);
    assert_hidden_from_bob(&site, &id);
    assert_eq!(site.bob.show(&local)["name"], "public");

    // Counts tell nothing of Ann's jobs either.
    let his = site.bob.submit("-M dev -H job.sh");
    let waiting = |user: &crate::support::Home| {
        let metrics = call(user, "/metrics").1;
        let of_dev =
            metrics.lines().filter(|line| line.starts_with("onequeue_jobs{cluster=\"dev\""));
        let of_dev = of_dev.filter(|line| line.contains("pending") || line.contains("held"));
        let counts = of_dev.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        let listed = user.json("onequeue clusters --json")[0]["waiting"].as_u64().unwrap();
        (counts.sum::<f64>() as usize, listed as usize)
    };
    // Bob's jobs from other tests come and go.
    until("his counts are his own jobs", || {
        let own = site.bob.jobs("-M dev --state pending,held").len();
        waiting(&site.bob) == (own, own)
    });
    assert!(waiting(&site).0 >= 2);
    site.bob.ok(&format!("onequeue cancel {his}"));
}

#[test]
#[ignore = "needs the lab"]
fn pbs_shows_jobs_to_other_users_only_with_query_other_jobs() {
    let mut site = Site::of(Lab::sharing(&[]));
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../adapters/tests/fixtures/pbs");
    site.write("pbs/fake", include_str!("../../support/fake-pbs.bash"));
    site.ok(&format!(
        "cd pbs && mkdir bin jobs && cp -r '{fixtures}' fixtures && install -m 666 /dev/null calls \
         && install -m 666 /dev/null lock && for name in qstat qselect pbsnodes; do ln -s ../fake bin/$name; done"
    ));
    site.cluster("pbs", &format!("adapter: pbspro, host: pbs1, exec: {}/pbs", site.dir()));
    site.cluster("here", "adapter: local");
    site.start();
    let parent = site.ann.submit("-M here -H job.sh");
    let id = site.ann.submit(&format!("-M pbs -d afterok:{parent} job.sh"));
    assert_eq!(site.bob.until_state(&id, "pending")["user"], "labuser1");

    site.end(Signal::SIGTERM);
    site.ok("sed -i /query_other_jobs/s/True/False/ pbs/fixtures/server.json");
    site.start();
    until("pbs answers", || site.json("onequeue clusters --json")[1]["reachable"] == true);
    site.bob.sh(&format!("onequeue show {id}")).refused(&["there is no job"]);
    assert_eq!(site.bob.jobs("").len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn finished_jobs_are_hidden_where_only_the_accounting_database_hides_them() {
    let mut site = Site::of(Lab::sharing(&["teach"]));
    site.set(PORTAL);
    site.start();
    let [ended, held] = [MARKED, ""].map(|args| site.ann.submit(&format!("-H {args} job.sh")));
    site.ann.ok(&format!("onequeue cancel {ended}"));
    site.ann.until_state(&ended, "cancelled");
    site.bob.until_state(&ended, "cancelled");

    // All of the lab's clusters share one slurmdbd, so its answer is edited and not its settings.
    let edit = "/SlurmDBD configuration/,$s/^PrivateData .*/PrivateData = jobs,usage/";
    site.write("sacctmgr", format!("#!/bin/bash\nsacctmgr \"$@\" | sed '{edit}'"));
    let conf = site.ann.conf("teach");
    let dir = site.dir();
    site.cluster(
        "teach",
        &format!("adapter: slurm, conf: {conf}, bin_overrides: {{sacctmgr: {dir}/sacctmgr}}"),
    );
    site.ok("onequeue clusters");
    site.bob.until_state(&held, "held");
    assert!(!listings(&site).contains("classified"));
    site.bob.sh(&format!("onequeue show {ended}")).refused(&["there is no job"]);
    assert_eq!(site.ann.show(&ended)["name"], "classified");
}
