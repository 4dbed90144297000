//! `#PBS` lines, with the meaning that Slurm's sbatch gives them.

use super::{Line, SbatchError, Translation};

/// With `is_native`, requests for resources go to PBS as they are.
pub(super) fn translate(
    translation: &mut Translation,
    lines: &[Line],
    is_native: bool,
) -> Result<(), SbatchError> {
    translation.read_letters(lines, "hIVz", |to, letter, value| {
        match letter {
            'l' if is_native => value.split(',').for_each(|item| match item.split_once('=') {
                Some(("walltime", time)) => to.set("time", time),
                _ => to.keep("pbs", &["-l", item]),
            }),
            'a' | 'p' | 'P' if is_native => to.keep("pbs", &[&format!("-{letter}"), value]),
            'a' => to.set("begin", value),
            'A' => to.set("account", value),
            'd' | 'w' => to.set("chdir", value),
            'e' => to.set("error", value),
            'h' => to.add("hold", None),
            'J' | 't' => to.set("array", value),
            'l' => resources(to, value),
            'm' => to.mail(value),
            'M' => to.set("mail-user", value),
            'N' => to.set("job-name", value),
            'o' => to.set("output", value),
            'p' => to.set("nice", value),
            'q' => to.set("partition", value),
            'v' => {
                let earlier = to.get("export").map(|list| format!("{list},")).unwrap_or_default();
                to.set("export", earlier + value);
            }
            'W' => match value.split_once('=') {
                Some(("depend", dependency)) => to.set("dependency", dependency),
                Some(("umask", mask)) => to.set("umask", mask),
                _ if is_native => to.keep("pbs", &["-W", value]),
                _ => {}
            },
            'c' | 'C' | 'I' | 'j' | 'k' | 'r' | 'S' | 'u' | 'V' | 'z' => {}
            _ => return false,
        }
        true
    })
}

/// Translates the value of `-l`, such as `select=2:ncpus=8:mpiprocs=4,walltime=1:00:00`.
fn resources(to: &mut Translation, list: &str) {
    let without_bytes = |size: &str| size.trim_end_matches(['b', 'B']).to_owned();
    let mut gpus = None;
    let (mut has_select, mut cpus, mut tasks) = (false, None, None);
    for item in list.split(',') {
        // Only these two have a colon within their value.
        let is_whole = |name: &str| name == "nodes" || name == "walltime" || name.ends_with("cput");
        let mut rest = item;
        while let Some((name, after)) = rest.split_once('=') {
            let name = name.rsplit(':').next().unwrap_or(name);
            let value;
            (value, rest) =
                after.split_once(':').filter(|_| !is_whole(name)).unwrap_or((after, ""));
            match name {
                "accelerator" if value.eq_ignore_ascii_case("true") => gpus = gpus.or(Some("1")),
                "cput" | "pcput" | "walltime" => to.set("time", value),
                "file" => to.set("tmp", without_bytes(value)),
                "mem" => to.set("mem", without_bytes(value)),
                "mpiprocs" => {
                    tasks = value.parse::<u32>().ok();
                    to.set("ntasks-per-node", value);
                }
                "naccelerators" => gpus = Some(value),
                "ncpus" => {
                    cpus = value.parse::<u32>().ok();
                    to.set("mincpus", value);
                }
                "nice" => to.set("nice", value),
                "nodes" => nodes(to, value),
                "proc" => to.set("constraint", value),
                "select" => {
                    has_select = true;
                    to.set("nodes", value);
                }
                _ => {}
            }
        }
    }
    if let Some((cpus, tasks @ 1..)) =
        cpus.zip(tasks).filter(|(cpus, tasks)| has_select && cpus > tasks)
    {
        to.set("cpus-per-task", cpus / tasks);
    }
    if let Some(gpus) = gpus {
        to.set("gres", format!("gpu:{gpus}"));
    }
}

/// Translates the value of `nodes=`, such as `2:ppn=4+big7`.
fn nodes(to: &mut Translation, value: &str) {
    let (mut count, mut per_node, mut names) = (0_u32, 0_u32, Vec::new());
    for part in value.split([':', '+']).filter(|part| !part.is_empty()) {
        match (part.split_once('='), part.parse()) {
            (Some(("gpus", gpus)), _) => to.set("gpus-per-node", gpus),
            (Some(("ppn", tasks)), _) => {
                per_node = per_node.saturating_add(tasks.parse().unwrap_or(0))
            }
            (_, Ok(more)) => count = count.saturating_add(more),
            _ => names.push(part),
        }
    }
    if count > 0 {
        to.set("nodes", count);
    }
    if per_node > 0 {
        to.set("ntasks", per_node.saturating_mul(count.max(1)));
    }
    if !names.is_empty() {
        to.set("nodelist", names.join(","));
    }
}
