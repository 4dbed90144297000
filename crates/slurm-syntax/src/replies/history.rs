//! Jobs that only accounting still knows, as the rows that a listing would have had.

use onequeue_model::{NativeState, Owner, Particular, Placement, Row};

use super::{Delimiters, exit_code, present, state, time};
use crate::{array, units};

const FIELDS: &str = "JobID,UID,User,State,ExitCode,Submit,Start,End,Partition,NodeList,ReqCPUS,\
    Timelimit,WorkDir,JobName,Comment,Account,QOS,NNodes,ReqTRES,Group,GID";
const PARTICULARS: [Particular; 6] = [
    Particular::Account,
    Particular::Qos,
    Particular::Nodes,
    Particular::Tres,
    Particular::Group,
    Particular::GroupId,
];

/// The options that make sacct print what [`parse`] reads.
pub fn format(marks: &Delimiters) -> [String; 3] {
    ["-Xnp".into(), format!("--delimiter={}", marks.field), format!("--format={FIELDS}")]
}

fn rows(fields: &[&str]) -> Option<impl Iterator<Item = Row> + use<>> {
    #[rustfmt::skip]
    let &[
        ids, uid, user, word, exit, submit, start, end, partition, nodes, cpus, limit, workdir, name,
        comment, ref more @ ..,
    ] = fields else { return None };
    let owned = |text| present(text).filter(|it| *it != "None assigned").map(str::to_owned);
    let row = Row {
        owner: Owner { uid: uid.parse().ok()?, name: user.to_owned() },
        name: name.to_owned(),
        comment: owned(comment),
        state: Some(state(word.split(' ').next()?))
            .filter(|it| matches!(it, NativeState::Ended(_)))?,
        exit_code: exit_code(exit),
        submitted_at: time(submit)?,
        started_at: time(start).filter(|_| owned(nodes).is_some()),
        ended_at: time(end),
        placement: Placement {
            partition: owned(partition),
            nodes: owned(nodes),
            cpus: units::count(cpus),
            time_limit: units::time_limit(limit),
        },
        particulars: PARTICULARS
            .into_iter()
            .zip(more)
            .filter_map(|(it, text)| Some((it, present(text)?)))
            .collect(),
        workdir: workdir.to_owned(),
        ..Row::default()
    };
    let tasks = array::expand(ids.rsplit('\n').next()?)?.into_iter();
    Some(tasks.map(move |(native_id, array_index)| Row { native_id, array_index, ..row.clone() }))
}

/// Only those that have ended.
pub fn parse(output: &str, marks: &Delimiters) -> Vec<Row> {
    let fields: Vec<&str> = output.split(&marks.field).collect();
    fields.chunks_exact(FIELDS.split(',').count()).filter_map(rows).flatten().collect()
}
