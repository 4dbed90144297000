use expect_test::expect;
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_shims::Output;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::sinfo::{Listed, Query};

use crate::fixtures::{cluster, now};
use crate::{Call, check};

fn sinfo_on(clusters: &[Listed<'_>], call: &Call) -> Result<Output, Output> {
    let mut stdout = String::new();
    Query::read(&call.words, &call.environment, now())?.print(clusters, &mut stdout);
    Ok(Output::of(stdout))
}

fn sinfo(call: &Call) -> Result<Output, Output> {
    sinfo_on(&[Listed { name: "alpha", inventory: &cluster(), is_home: true }], call)
}

#[test]
fn nodes_in_one_state_share_a_row_and_hidden_partitions_need_all() {
    check(
        sinfo,
        expect![[r#"
        $ sinfo
        PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
        defq*        up 2-00:00:00      1  drain n5
        defq*        up 2-00:00:00      1    mix n2
        defq*        up 2-00:00:00      1  alloc n1
        defq*        up 2-00:00:00      2   idle n[3-4]
        gpu          up   infinite      1   idle g1
        $ sinfo -sa
        PARTITION AVAIL  TIMELIMIT   NODES(A/I/O/T) NODELIST
        defq*        up 2-00:00:00          2/2/1/5 n[1-5]
        gpu          up   infinite          0/1/0/1 g1
        secret     down      30:00          0/1/0/1 g1
    "#]],
    );
}

#[test]
fn node_and_reason_listings_have_slurms_columns() {
    check(
        sinfo,
        expect![[r#"
        $ sinfo -N -n g1,n[1-2]
        NODELIST   NODES PARTITION STATE ¶
        g1             1       gpu idle  ¶
        n1             1     defq* alloc ¶
        n2             1     defq* mix   ¶
        $ sinfo -R
        REASON               USER      TIMESTAMP           NODELIST
        bad disk             root      2031-03-09T12:30:00 n5
    "#]],
    );
}

#[test]
fn partition_with_no_matching_node_keeps_an_empty_row() {
    check(
        sinfo,
        expect![[r#"
        $ sinfo -t drained
        PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
        defq*        up 2-00:00:00      1  drain n5
        gpu          up   infinite      0    n/a ¶
    "#]],
    );
}

#[test]
fn sizes_are_merged_unless_exact_and_a_node_in_two_partitions_counts_once() {
    check(
        sinfo,
        expect![[r#"
        $ sinfo -h -p defq -o '%c %m %N'
        8 16000+ n[1-5]
        $ sinfo -he -p defq -S m -o '%c %m %N'
        8 16000 n[1-3,5]
        8 32000 n4
        $ sinfo -aho %F/%C
        2/3/1/6/10/30/8/48
        $ sinfo -h -p defq -n n5 -O nodelist:4,statelong:.9,partition:.4
        n5    draineddef*
    "#]],
    );
}

#[test]
fn other_scheduler_is_listed_from_its_layout_and_only_the_home_has_a_default() {
    let size = Room { cpus: 4, memory_mb: 1000, gres: Vec::new() };
    let node = |name: &str, up| Node {
        name: name.to_owned(),
        features: Vec::new(),
        size: size.clone(),
        free: Room { cpus: 1, ..size.clone() },
        up,
    };
    let partition = Partition {
        name: "all.q".to_owned(),
        is_default: true,
        nodes: vec![0, 1],
        ..Partition::default()
    };
    let layout = ClusterLayout {
        nodes: vec![node("s1", true), node("s2", false)],
        partitions: vec![partition],
        ..ClusterLayout::default()
    };
    let clusters = [
        Listed { name: "alpha", inventory: &cluster(), is_home: true },
        Listed { name: "grid", inventory: &Inventory::new("", "", "", &layout), is_home: false },
    ];
    check(
        |call| sinfo_on(&clusters, call),
        expect![[r#"
        $ sinfo -h -o '%V %P %C'
        alpha defq* 10/22/8/40
        alpha gpu 0/8/0/8
        grid all.q 3/1/4/8
    "#]],
    );
}

#[test]
fn invalid_value_is_refused_by_name() {
    check(
        sinfo,
        expect![[r#"
        $ sinfo -t nonsense
        ! sinfo: error: Bad state string: "nonsense"
        [exit 1]
        $ sinfo -O nonsense
        ! sinfo: error: Invalid node format specification: nonsense
        [exit 1]
    "#]],
    );
}
