//! Turns accounting's records into listing rows, for jobs that the controller no longer lists.

use onequeue_model::{Attribute, NativeState, Owner, Placement, Row};

use super::{Delimiters, exit_code, is_by_signal, present, state, time};
use crate::{array, units};

const FIELDS: &str = "JobID,UID,User,State,ExitCode,Submit,Start,End,Partition,NodeList,ReqCPUS,\
    Timelimit,WorkDir,JobName,Comment,Account,QOS,NNodes,ReqTRES,Group,GID";
const ATTRIBUTES: [Attribute; 6] = [
    Attribute::Account,
    Attribute::Qos,
    Attribute::Nodes,
    Attribute::Tres,
    Attribute::Group,
    Attribute::GroupId,
];

/// Returns the options that make sacct print what [`parse`] reads.
pub fn format(delimiters: &Delimiters) -> [String; 3] {
    ["-Xnp".into(), format!("--delimiter={}", delimiters.field), format!("--format={FIELDS}")]
}

fn rows(fields: &[&str]) -> Option<impl Iterator<Item = Row> + use<>> {
    #[rustfmt::skip]
    let &[
        ids, uid, user, word, exit, submit, start, end, partition, nodes, cpus, limit, workdir, name,
        comment, ref more @ ..,
    ] = fields else { return None };
    let owned = |text| present(text).filter(|text| *text != "None assigned").map(str::to_owned);
    let row = Row {
        owner: Owner { uid: uid.parse().ok()?, name: user.to_owned() },
        name: name.to_owned(),
        comment: owned(comment),
        state: Some(state(word.split(' ').next()?))
            .filter(|state| matches!(state, NativeState::Ended(_)))?,
        exit_code: exit_code(exit),
        is_by_signal: is_by_signal(exit),
        submitted_at: time(submit)?,
        started_at: time(start).filter(|_| owned(nodes).is_some()),
        ended_at: time(end),
        placement: Placement {
            partition: owned(partition),
            nodes: owned(nodes),
            cpus: units::count(cpus),
            time_limit: units::time_limit(limit),
        },
        attributes: ATTRIBUTES
            .into_iter()
            .zip(more)
            .filter_map(|(attribute, text)| Some((attribute, present(text)?)))
            .collect(),
        workdir: workdir.to_owned(),
        ..Row::default()
    };
    let tasks = array::expand(ids.rsplit('\n').next()?)?.into_iter();
    Some(tasks.map(move |(native_id, array_index)| Row {
        native_id: native_id.into(),
        array_index,
        ..row.clone()
    }))
}

/// Returns a row for each job that has ended.
pub fn parse(output: &str, delimiters: &Delimiters) -> Vec<Row> {
    let fields: Vec<&str> = output.split(&delimiters.field).collect();
    fields.chunks_exact(FIELDS.split(',').count()).filter_map(rows).flatten().collect()
}
