//! Which native ids belong to one array.

use crate::support::pbs::FakePbs;
use crate::support::until;

#[test]
fn subjobs_of_an_adopted_array_share_one_id() {
    let pbs = FakePbs::new(false);
    let dir = pbs.dir();
    let qstat = format!(
        r#"#!/bin/bash
        [[ $1 == -t ]] || exec {dir}/pbs/bin/qstat "$@"
        sed "s/labuser1@/$(id -un)@/" {dir}/pbs/fixtures/array-t.json"#
    );
    pbs.write("qstat", qstat);
    pbs.write("qselect", "#!/bin/sh\necho '9[].pbs1'");
    let overrides = format!("qstat: {dir}/qstat, qselect: {dir}/qselect");
    pbs.cluster(
        "pbs",
        &format!("adapter: pbspro, exec: {dir}/pbs, bin_overrides: {{{overrides}}}"),
    );
    pbs.ok("onequeue shims install shims");
    let id = pbs.until_state("'pbs:9[1].pbs1'", "running")["id"].to_string();
    let listed = pbs.ok(&format!("shims/squeue -hr -o %i -j {id} | sort | xargs"));
    assert_eq!(listed, [1, 3, 5, 7].map(|index| format!("{id}_{index}")).join(" "));

    let child = pbs.submit(&format!("-d afterok:{id}_3 job.sh"));
    let parent = pbs.show("'pbs:9[3].pbs1'")["id"].to_string();
    let reason = format!("Dependency: it waits for job {parent} to complete");
    pbs.until_job(&child, "waiting for that task", |job| job["reason"] == *reason);

    pbs.settings("confirm_seconds: 1");
    pbs.ok("onequeue stop");
    pbs.ok(&format!("shims/scancel -t PD {id}"));
    until("both waiting subjobs are deleted", || pbs.calls("qdel").len() >= 2);
    assert_eq!(pbs.calls("qdel")[..2], ["qdel 9[5].pbs1", "qdel 9[7].pbs1"]);
}

#[test]
fn underscore_in_a_servers_name_makes_no_array() {
    let pbs = FakePbs::new(true);
    pbs.add_onequeue_keys("pbs", "pbspro: {servers: [pbs_a, pbs_b]}");
    pbs.native("for server in pbs_a pbs_b; do qsub -h -q workq@$server <<<true; done");
    pbs.ok("onequeue shims install shims");
    let [first, second] =
        ["pbs:0.pbs_a", "pbs:0.pbs_b"].map(|name| pbs.until_state(name, "held")["id"].to_string());
    pbs.sh("onequeue cancel pbs:0.pbs").refused(&["there is no job"]);
    pbs.ok(&format!("shims/scancel {first}"));
    pbs.until_state(&first, "cancelled");
    assert_eq!((pbs.calls("qdel").len(), &pbs.show(&second)["state"]), (1, &"held".into()));
}
