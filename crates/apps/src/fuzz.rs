//! The fuzzer's entry point to this crate's parsers.

use std::hint::black_box as keep;

use crate::connection::Connection;
use crate::form::{Form, Values};
use crate::{AppContext, Cluster, Definition, SchedulerKind, native, options};

/// Whether the text is a form, a submit file or a `connection.yml`.
pub fn read(text: &str) -> bool {
    let Ok(keys) = onequeue_config::read_yaml("form.yml", text) else { return false };
    let cluster = |id: &str| Cluster { id: id.into(), title: id.into(), ..Cluster::default() };
    let context =
        AppContext { clusters: vec![cluster("alpha"), cluster("beta")], ..AppContext::default() };
    let script = &keys["script"];
    for scheduler in [SchedulerKind::Slurm, SchedulerKind::Pbs, SchedulerKind::GridEngine] {
        keep(native::read(&script["native"], scheduler, &context).ok());
    }
    keep(options::environment(script).ok());
    let submits = options::of_script(script).is_ok_and(|options| !options.is_empty());
    let form = Form::new(&Definition { keys, ..Definition::default() }, &context, &[]);
    let form = form.map(|form| keep(form.validate(&form.opened(&Values::new()).values).is_ok()));
    submits | form.is_ok() | Connection::parse(text).is_ok()
}
