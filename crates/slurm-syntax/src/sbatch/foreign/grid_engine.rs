//! `#$` lines. What sbatch has no option for goes into `--sge`.

use super::{ErrorKind, Line, SbatchError, Translation};

const SWITCHES: [&str; 6] = ["-cwd", "-h", "-hard", "-notify", "-soft", "-V"];
/// Sites give names such as these to a parallel environment that keeps a job on one node.
const ON_ONE_NODE: [&str; 6] = ["omp", "openmp", "serial", "shared", "smp", "thread"];

/// Rewrites a path as a pattern of sbatch's. `kind` is `o` or `e`, for the name in a directory.
fn pattern(path: &str, kind: char) -> String {
    let mut pattern = path.replace('%', "%%");
    for (variable, letter) in [
        ("$JOB_ID", "%A"),
        ("$JOB_NAME", "%x"),
        ("$TASK_ID", "%a"),
        ("$USER", "%u"),
        ("$HOSTNAME", "%N"),
    ] {
        pattern = pattern.replace(variable, letter);
    }
    if pattern.ends_with('/') { format!("{pattern}%x.{kind}%j") } else { pattern }
}

/// With `is_native`, requests for resources go to Grid Engine as they are.
pub(super) fn translate(
    to: &mut Translation,
    lines: &[Line],
    is_native: bool,
) -> Result<(), SbatchError> {
    let (mut joins, mut at_once, mut is_soft) = (false, None, false);
    for (words, place) in lines {
        to.place.clone_from(place);
        let mut words = words.iter().map(String::as_str);
        while let Some(flag) = words.next() {
            let count = if SWITCHES.contains(&flag) { 0 } else { 1 + usize::from(flag == "-pe") };
            let values: Vec<&str> = words.by_ref().take(count).collect();
            match (flag, &values[..]) {
                _ if !flag.starts_with('-') => return Err(ErrorKind::Stray(flag.into()).at(place)),
                _ if values.len() < count => {
                    let why = format!("{flag} lacks a value");
                    let hint = "give it on the same line".to_owned();
                    return Err(ErrorKind::Expression { option: "sge", why, hint }.at(place));
                }
                // A job has its directory and its variables anyway, and its first line names its shell.
                ("-cwd" | "-V" | "-S", _) => {}
                ("-soft" | "-hard", _) => is_soft = flag == "-soft",
                ("-l" | "-q", &[value]) if is_soft => {
                    to.keep("sge", &["-soft", flag, value, "-hard"])
                }
                ("-A", &[account]) if !is_native => to.set("account", account),
                ("-e", &[path]) => to.set("error", pattern(path, 'e')),
                ("-h", _) => to.add("hold", None),
                ("-hold_jid", &[ids]) => {
                    to.set("dependency", format!("afterany:{}", ids.replace(',', ":")))
                }
                ("-i", &[path]) => to.set("input", pattern(path, 'i')),
                ("-j", &[answer]) => joins = answer.starts_with(['y', 'Y']),
                ("-l", &[list]) => list.split(',').for_each(|item| resource(to, item, is_native)),
                ("-m", &[letters]) => to.mail(letters),
                ("-M", &[address]) => to.set("mail-user", address),
                ("-N", &[name]) => to.set("job-name", name),
                ("-o", &[path]) => to.set("output", pattern(path, 'o')),
                ("-pe", &[name, slots]) if !is_native => {
                    let is_local = ON_ONE_NODE.iter().any(|known| name.starts_with(known));
                    let least = slots.split('-').find(|count| !count.is_empty()).unwrap_or(slots);
                    to.set(if is_local { "cpus-per-task" } else { "ntasks" }, least);
                }
                ("-r", &[answer]) => {
                    to.add(
                        if answer.starts_with(['y', 'Y']) { "requeue" } else { "no-requeue" },
                        None,
                    );
                }
                ("-t", &[range]) => to.set("array", range),
                ("-tc", &[limit]) => at_once = Some(limit),
                ("-v", &[list]) => {
                    let all = format!("{},{list}", to.get("export").unwrap_or("ALL"));
                    to.set("export", all);
                }
                ("-wd", &[directory]) => to.set("chdir", directory),
                _ => to.keep("sge", &[&[flag], &values[..]].concat()),
            }
        }
    }
    if let Some((range, limit)) = to.get("array").zip(at_once) {
        to.set("array", format!("{range}%{limit}"));
    }
    to.options.retain(|option| !(joins && option.name == "error"));
    Ok(())
}

fn resource(to: &mut Translation, item: &str, is_native: bool) {
    match item.split_once('=') {
        // A bare number counts seconds here, and minutes in Slurm.
        Some(("h_rt", time)) if !time.contains(':') => to.set("time", format!("0:{time}")),
        Some(("h_rt", time)) => to.set("time", time),
        Some(("h_vmem" | "mem_free", size)) if !is_native => to.set("mem-per-cpu", size),
        _ => to.keep("sge", &["-l", item]),
    }
}
