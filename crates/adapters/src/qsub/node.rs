//! The settings that `node.bash` reads.

use onequeue_model::routing::Shape;
use onequeue_spool::wrapper;

use super::options;
use crate::SubmitRequest;

/// Slurm's variables, as far as they are known before the job starts.
pub(crate) fn settings(cluster: &str, submit: &SubmitRequest<'_>) -> String {
    let asked = &submit.request.resources;
    let options = &submit.request.options;
    let count = |count: Option<u32>| count.map(|count| count.to_string());
    let tasks = count(asked.tasks.or(asked.tasks_per_node).map(|_| Shape::of(asked).tasks));
    let variables = [
        ("CLUSTER_NAME", Some(cluster.to_owned())),
        ("NTASKS", tasks.clone()),
        ("NPROCS", tasks),
        ("NTASKS_PER_NODE", count(asked.tasks_per_node)),
        ("CPUS_PER_TASK", count(asked.cpus_per_task)),
        ("MEM_PER_NODE", asked.memory_mb.map(|megabytes| megabytes.to_string())),
        ("MEM_PER_CPU", asked.memory_per_cpu_mb.map(|megabytes| megabytes.to_string())),
        ("GPUS", asked.gpus.as_ref().map(|gpus| gpus.count.to_string())),
        ("JOB_ACCOUNT", options::value(options, "account").map(str::to_owned)),
    ];
    let set =
        variables.into_iter().filter_map(|(name, value)| Some(format!("SLURM_{name}={}", value?)));
    format!("_oq_asked=({})\n", wrapper::words(set))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn variables_that_bash_cannot_set_reach_the_script_by_no_command_line() {
        let dir = tempfile::TempDir::new().unwrap();
        let entries =
            ["a.b=secret ${HOME} 'x'\n=", "BASH_FUNC_f%%=() { echo secret; }", "IFS=secret"];
        std::fs::write(dir.path().join("environment"), entries.join("\0") + "\0").unwrap();
        for env_has_option in ["true", "false"] {
            let code = format!(
                r#"{}{}
                _oq_env_can_expand() {{ {env_has_option}; }}
                _oq_dir=$1
                _oq_take_environment NONE
                echo "${{_oq_before[*]}}" >&2
                exec "${{_oq_before[@]}}" /usr/bin/env -0"#,
                super::wrapper::ENVIRONMENT,
                crate::qsub::NODE_CODE
            );
            let mut bash = Command::new("/bin/bash");
            let output =
                bash.env_clear().args(["-pc", &code, "-"]).arg(dir.path()).output().unwrap();
            let command_line = String::from_utf8(output.stderr).unwrap();
            assert!(!command_line.contains("secret"), "{command_line}");
            let environment = String::from_utf8(output.stdout).unwrap();
            let mut secrets: Vec<_> =
                environment.split('\0').filter(|entry| entry.contains("secret")).collect();
            secrets.sort_unstable();
            assert_eq!(secrets, [entries[1], entries[2], entries[0]]);
        }
    }
}
