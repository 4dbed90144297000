use expect_test::expect;
use onequeue_shims::Output;
use onequeue_shims::sacctmgr::{Association, Query};

use crate::{Call, check};

fn sacctmgr(call: &Call) -> Result<Output, Output> {
    let query = Query::read(&call.words)?.expect("it was left to the real command");
    let associations =
        Association::parse("Welcome\nresearch|alpha||high,normal\nvision|beta|gpu|normal\n");
    Ok(Output::of(query.print(&associations)))
}

#[test]
fn queries_of_open_ondemand_and_snakemake_are_answered() {
    check(
        sacctmgr,
        expect![[r#"
        $ sacctmgr -nP show users withassoc format=account,cluster,partition,qos where user=ann
        research|alpha||high,normal
        vision|beta|gpu|normal
        $ sacctmgr -n -s list user ann format=account%12
            research ¶
              vision ¶
        $ sacctmgr show assoc user=ann format=user,acc,qos
              User    Account                  QOS ¶
        ---------- ---------- -------------------- ¶
               ann   research          high,normal ¶
               ann     vision               normal ¶
    "#]],
    );
}

#[test]
fn query_names_its_user_and_clusters() {
    let call = Call::parse("sacctmgr show assoc where Users=bob Cluster=alpha,beta format=account");
    let query = Query::read(&call.words).unwrap().unwrap();
    assert_eq!(query.user, "bob");
    assert_eq!(query.clusters.unwrap(), ["alpha", "beta"]);
}

#[test]
fn any_other_request_is_left_to_the_real_command() {
    for line in [
        "sacctmgr",
        "sacctmgr show qos format=account",
        "sacctmgr show user ann format=account",
        "sacctmgr show assoc user=ann",
        "sacctmgr show assoc user=ann,bob format=account",
        "sacctmgr show assoc user=ann format=grptres",
        "sacctmgr show assoc user=ann account=x format=account",
        "sacctmgr -i delete assoc user=ann format=account",
        "sacctmgr --json show assoc user=ann format=account",
    ] {
        assert!(Query::read(&Call::parse(line).words).unwrap().is_none(), "{line}");
    }
}
