//! Cluster files, read from text.
#![cfg(test)]

use onequeue_config::{ClusterFile, Scheduler};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const FILE: &str = "---
v2:
  metadata:
    title: Gamma
  job:
    adapter: slurm
    cluster: gamma # for -M
    conf: /etc/slurm/gamma.conf
    bin: /opt/drop-in
    bin_overrides:
      sbatch: /opt/site/sbatch
  custom:
    onequeue:
      bin: /usr/bin
      env: {SLURM_JWT: x}
";

#[test]
fn own_bin_wins_over_the_portals() {
    let file = ClusterFile::parse("f", FILE).unwrap();
    let Ok(Scheduler::Slurm(slurm)) = file.scheduler else { panic!("{file:?}") };
    assert_eq!(
        (slurm.commands.bin.unwrap(), slurm.cluster.unwrap()),
        ("/usr/bin".into(), "gamma".into())
    );
    assert_eq!(slurm.commands.bin_overrides["sbatch"].to_str(), Some("/opt/site/sbatch"));
    assert_eq!((slurm.commands.env["SLURM_JWT"].as_str(), file.warnings), ("x", vec![]));
}

#[test]
fn keys_for_shells_are_read_as_the_portal_reads_them() {
    let read = |body: &str| ClusterFile::parse("f", &format!("v2: {{{body}}}")).unwrap();
    let file = read(
        "metadata: {hidden: yes}, login: {host: gate, default: 1, user: x}, \
         batch_connect: {ssh_allow: no, basic: {set_host: x}}",
    );
    assert!(file.hidden && file.is_default_login && !file.allows_node_shell);
    assert_eq!((file.login_host.as_deref(), file.warnings), (Some("gate"), vec![]));
    let file = read("login: {host: -oProxyCommand=x}");
    assert!(file.login_host.is_none() && file.warnings.len() == 1 && file.allows_node_shell);
}

#[test]
fn file_means_the_same_with_empty_keys_quotes_and_capitals() {
    let read = |text: &str| {
        let file = ClusterFile::parse("f", text).unwrap();
        ClusterFile { for_apps: Default::default(), ..file }
    };
    let plain = "v2:
  job: {adapter: slurm, submit_host: gate}
  acls: [{adapter: group, groups: ['500'], type: blocklist}]
  batch_connect: {ssh_allow: false}
  custom: {onequeue: {features: [gpu], job_ids: native, tunnel: false, env: {A: '1.50', B: ''}}}";
    let typed = "v2:
  metadata:
    title:
  login:
  job: {adapter: SLURM, submit_host: gate, conf: '', bin_overrides: {sbatch: }}
  acls: {adapter: Group, groups: 500, type: BlockList}
  batch_connect: {ssh_allow: 'false'}
  custom:
    onequeue: {features: gpu, job_ids: Native, tunnel: 'No', env: {A: 1.50, B: }, sge: , qos: }";
    assert_eq!(read(typed), read(plain));
    let local = "v2: {job: {adapter: Local}, custom: {onequeue: {qos_priorities: {high: '9'}}}}";
    let Ok(Scheduler::Local(local)) = read(local).scheduler else { panic!() };
    assert_eq!(local.qos_priorities["high"], 9);
}

#[test]
fn acl_whose_groups_are_missing_or_run_together_admits_nobody() {
    for groups in ["", "'guests, students'"] {
        let acl = format!("{{adapter: group, type: blocklist, groups: {groups}}}");
        let problem = ClusterFile::parse("f", &format!("v2: {{acls: [{acl}]}}")).unwrap_err();
        assert!(problem.message.contains("groups"), "{problem}");
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(1000)
    })]

    #[test]
    fn mistyped_file_is_read_alike_with_crlf_and_a_byte_order_mark(
        at in 0..FILE.len(),
        typed in r##"[\]\[{}:,&*!|>'"#%\t\n a-z0-9é-]{0,4}"##,
    ) {
        let clean = format!("{}{typed}{}", &FILE[..at], &FILE[at + 1..]);
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let read = |text| ClusterFile::parse("f", text).ok();
        prop_assert_eq!(read(&clean), read(&saved));
    }
}
