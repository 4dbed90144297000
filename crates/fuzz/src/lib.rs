//! Feeds any bytes to Onequeue's parsers, and what they make of them to its first users.
//!
//! A target has found a fault if it panics, or takes much time or memory.

use std::hint::black_box as keep;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::gate::Entry;
use onequeue_model::tasks::Ranges;
use onequeue_model::usage::Measurement;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::totals::Sums;
use onequeue_model::{
    Indices, Job, JobRef, NativeId, Receipt, SubmissionId, pattern, routing, text,
};
use onequeue_shims::Origin;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::{JobRow, sacct, sacctmgr, scancel, scontrol, sinfo, sprio, squeue, srun};
use onequeue_simulator::workload::Workload;
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::{self, Delimiters, health, messages};
use onequeue_slurm_syntax::{array, hostlist, sbatch, units};

/// Says whether the input was understood.
pub type Target = fn(&[u8]) -> bool;

/// Each has a file of that name in `seeds`.
pub const TARGETS: [(&str, Target); 12] = [
    ("app", |input| onequeue_apps::fuzz::read(&lossy(input))),
    ("drop-in", |input| drop_in(&lossy(input)).is_some()),
    ("grid-engine", |input| onequeue_adapters::fuzz::grid_engine(&lossy(input))),
    ("pbs", |input| onequeue_adapters::fuzz::pbs(&lossy(input))),
    ("policy", |input| policy(input).is_some()),
    ("sbatch", script),
    ("settings", |input| onequeue_config::fuzz::read(&lossy(input))),
    ("slurm-conf", |input| slurm_conf(&lossy(input))),
    ("slurm-replies", |input| slurm_replies(&lossy(input))),
    ("spool", spool),
    ("values", |input| values(&lossy(input))),
    ("workload", |input| Workload::read("jobs", &lossy(input)).is_ok()),
];

fn lossy(input: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(input)
}

fn token() -> SubmissionId {
    SubmissionId::from_random(0)
}

fn script(input: &[u8]) -> bool {
    let environment = sbatch::from_export_file(input);
    let Ok(batch) = sbatch::read_as(sbatch::Reader::Portable, "job.sh", input, &environment, &[])
    else {
        return false;
    };
    keep(sbatch::exported(&batch.options, &environment));
    keep(sbatch::attributes(&batch.given, &batch.options.resources));
    batch.options.files.name_files(&mut Job::default());
    onequeue_adapters::fuzz::translate(&batch.options.resources, &batch.options.native);
    true
}

/// The fields that a policy has set, as JSON.
fn policy(input: &[u8]) -> Option<()> {
    let before = onequeue_policy::describe(&[], &Default::default());
    let mut after = before.clone();
    after.extend(serde_json::from_slice::<onequeue_policy::Fields>(input).ok()?);
    let (given, _) = onequeue_policy::amend(Vec::new(), &before, &after).ok()?;
    keep(onequeue_policy::describe(&given, &sbatch::Options::of(&given).ok()?.resources));
    Some(())
}

fn slurm_conf(text: &str) -> bool {
    // Each file that it includes is itself.
    let conf = Conf::read(Path::new("slurm.conf"), text, &|_| Ok(text.to_owned()));
    keep(onequeue_doctor::conf::check(&conf));
    onequeue_sched::Setup::of(&conf).is_ok()
}

/// Tabs and semicolons stand for the marks after a field and after a record.
fn slurm_replies(text: &str) -> bool {
    let marks = Delimiters::new(&token());
    let text = &text.replace('\t', "@f000000000000").replace(';', "@r000000000000");
    keep((health::config(text), health::partitions(text), health::nodes(text)));
    keep((
        health::nodes_with_other_conf(text),
        health::munge_error(text),
        replies::reasons::read(text),
    ));
    keep((messages::submitted(Some(0), text, text), messages::submitted(Some(1), text, text)));
    keep((messages::stated_end(text), messages::refusal_of("7", text, false)));
    keep((replies::cluster::config(text), replies::cluster::federation(text)));
    keep((sacctmgr::Association::parse(text), replies::sshare::parse(text)));
    keep(replies::usage::used_by(replies::usage::running_steps(text)));
    for AccountedRun { run, .. } in replies::usage::parse(text, &marks).unwrap_or_default() {
        keep((run.figures(), Sums::of(&run, &(0..i64::MAX))));
    }
    let layout = replies::layout::parse(text, &marks, text, text);
    keep(Inventory::new(text, text, text, layout.as_ref().unwrap_or(&Default::default())));
    let understood = [
        layout.is_ok_and(|layout| !layout.nodes.is_empty()),
        replies::squeue::parse(text.as_bytes(), &marks, None)
            .is_ok_and(|queue| !queue.rows.is_empty()),
        replies::sacct::parse(text.as_bytes(), &marks).is_ok_and(|runs| !runs.is_empty()),
        !replies::history::parse(text, &marks).is_empty(),
        replies::sprio::parse(text, replies::sprio::weights(text).unwrap_or([1; 6])).is_ok(),
    ];
    understood.contains(&true)
}

/// A command line, with a word on each line. Those like `NAME=VALUE` before it are its environment.
fn drop_in(text: &str) -> Option<()> {
    let variables = || text.lines().map_while(|line| line.split_once('='));
    let environment = &variables().map(|(name, value)| (name.into(), value.into())).collect();
    let words: Vec<String> = text.lines().skip(variables().count()).map(str::to_owned).collect();
    let (command, words) = words.split_first()?;
    let now = Timestamp::from_second(1_800_000_000).ok()?;
    let job = Arc::new(Job { name: "naïve 名".into(), ..Job::default() }).into();
    let mut rows = Vec::new();
    JobRow::of(&job, None, false, |row| rows.push(row));
    let nodes = "NodeName=n1 CPUTot=4 RealMemory=100 State=IDLE Partitions=all";
    let partitions = "PartitionName=all Default=YES Nodes=n1 State=UP";
    let inventory = &Inventory::new(nodes, partitions, "", &Default::default());
    let out = &mut String::new();
    match command.as_str() {
        "squeue" => squeue::Query::read(words, environment, "me", now).ok()?.print(rows, out),
        "sacct" => {
            let query = sacct::Query::read(words, environment, "me", now).ok()?;
            let mut lines = sacct::Lines::default();
            query.add(rows, &mut lines);
            *out = query.print(lines, &Origin::default());
        }
        "sinfo" => {
            let listed = [sinfo::Listed { name: "alpha", inventory, is_home: true }];
            sinfo::Query::read(words, environment, now).ok()?.print(&listed, out);
        }
        "scontrol" => {
            let query = scontrol::Query::read(words, environment, now).ok()?;
            keep((query.jobs(rows, &Origin::default()), query.records(&[inventory])));
            if let scontrol::Request::Update(_, words) = &query.request {
                let given = sbatch::merge([scontrol::update::changes(words).ok()?.options]).ok()?;
                keep(sbatch::Options::of(&given).ok());
            }
        }
        "sprio" => sprio::Query::read(words, environment).ok()?.print(Vec::new(), [1; 6], out),
        "sacctmgr" => *out = sacctmgr::Query::read(words).ok()??.print(&[]),
        "scancel" => drop(scancel::Query::read(words, environment, "me").ok()?),
        "srun" => drop(srun::read(words, environment).ok()?),
        _ => return None,
    }
    keep(out);
    Some(())
}

/// What a job can write into its directory, and what a host answers.
fn spool(input: &[u8]) -> bool {
    let text = &lossy(input);
    let receipt = Receipt::parse(text);
    let entry = Entry::from_text(text);
    assert_eq!(Entry::from_text(&entry.to_text(&token())), entry);
    keep((
        Measurement::parse_all(text),
        SubmissionId::find_in(text),
        onequeue_spool::wrapper::messages_for_user(text),
        text::last_words(text),
    ));
    onequeue_exec::fuzz::remote(input, &token()) || receipt.is_some() || entry != Entry::Closed
}

/// The small languages within an option's value.
fn values(text: &str) -> bool {
    keep((units::time_limit(text), units::megabytes(text), units::count(text)));
    keep((units::nodes(text), units::gres(text), units::signal(text), units::warning_signal(text)));
    keep((
        text.parse::<JobRef>().ok(),
        NativeId::from(text).array(),
        onequeue_shims::Id::parse(text),
    ));
    keep((Ranges::parse(text).map(|ranges| ranges.count()), array::expand_up_to(text, 1000)));
    keep(routing::admits(text, &["a".into()]));
    let facts = pattern::Facts { index: Some(2), name: text, user: "u", workdir: "/" };
    keep(pattern::expand(text, &facts));
    assert!(!text::printable(text).contains('\x1b'));
    let indices = text.parse::<Indices>();
    if let Ok(indices) = &indices {
        let again = indices.to_string().parse::<Indices>();
        assert!(again.is_ok_and(|again| again.iter().eq(indices.iter())));
    }
    let hosts = hostlist::expand(text);
    keep(hosts.as_ref().map(|hosts| hostlist::compress(hosts.iter().map(String::as_str))).ok());
    indices.is_ok() || hosts.is_ok()
}

#[cfg(test)]
mod tests {
    /// A seed that is refused at its first byte would lead the search nowhere.
    #[test]
    fn each_target_understands_each_of_its_seeds() {
        for (name, target) in super::TARGETS {
            let path = format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
            for seed in std::fs::read_to_string(path).unwrap().split("\n====\n") {
                assert!(target(seed.as_bytes()), "{name}: {seed}");
            }
        }
    }
}
