//! The fields that Open OnDemand defines, and the job options that they stand for.

use serde_json::{Value, json};

use super::Values;
use super::field::number;
use crate::SchedulerKind;
use crate::value::{merge, whole};

const VARIABLE: &str = "auto_environment_variable_";

pub(super) fn attributes(name: &str) -> Value {
    let count = |label| json!({"widget": "number_field", "label": label, "value": 1, "min": 1, "required": true});
    match name {
        "bc_num_hours" => count("Number of hours"),
        "bc_num_slots" | "bc_num_nodes" => count("Number of nodes"),
        "auto_cores" => count("Cores"),
        "bc_email_on_started" => json!({"widget": "check_box", "label": "Mail me when it starts"}),
        "bc_account" | "auto_accounts" | "auto_groups" => json!({"label": "Account"}),
        "bc_queue" | "auto_queues" => json!({"label": "Queue"}),
        "auto_qos" => json!({"label": "QOS"}),
        "bc_vnc_idle" => {
            json!({"widget": "number_field", "label": "Idle timeout, in seconds", "value": 0, "min": 0})
        }
        // The desktop takes the size of the browser's window.
        "bc_vnc_resolution" => json!({"fixed": true}),
        _ => match name.strip_prefix(VARIABLE) {
            Some(variable) => json!({"label": variable.to_uppercase()}),
            None => json!({}),
        },
    }
}

/// Returns the submit keys that the predefined fields stand for. The submit file is merged over
/// them.
pub(crate) fn options_of(values: &Values, scheduler: SchedulerKind) -> Value {
    let mut keys = json!({});
    for (name, value) in values.iter().map(|(name, value)| (name.as_str(), value.trim())) {
        let script = |key: &str, value: Value| json!({"script": {key: value}});
        let count = whole(value).max(1);
        let native = |words: [String; 2]| script("native", json!(words));
        let field_keys = match (name, scheduler) {
            _ if value.is_empty() => continue,
            // A time of zero would mean no limit.
            ("bc_num_hours", _) if let Some(hours @ 0.0..1e6) = number(value) => {
                script("wall_time", ((hours * 3600.0).round() as u64).max(60).into())
            }
            ("bc_num_hours", _) => script("wall_time", whole(value).saturating_mul(3600).into()),
            ("bc_email_on_started", _) => script("email_on_started", (whole(value) > 0).into()),
            ("bc_account" | "auto_accounts" | "auto_groups" | "auto_primary_group", _) => {
                script("accounting_id", value.into())
            }
            ("bc_queue" | "auto_queues", _) => script("queue_name", value.into()),
            ("auto_qos", _) => script("qos", value.into()),
            ("auto_cores", _) => script("cores", count.into()),
            ("bc_num_slots" | "bc_num_nodes", SchedulerKind::Slurm) => {
                native(["-N".into(), count.to_string()])
            }
            ("bc_num_slots", SchedulerKind::Pbs) => {
                native(["-l".into(), format!("select=1:ncpus={count}")])
            }
            ("bc_num_nodes", SchedulerKind::Pbs) => {
                native(["-l".into(), format!("select={count}")])
            }
            ("bc_vnc_resolution", _) => json!({"batch_connect": {"geometry": value}}),
            ("bc_vnc_idle", _) => json!({"batch_connect": {"idle": value}}),
            _ => match name.strip_prefix(VARIABLE) {
                Some(variable) => {
                    script("job_environment", json!({variable.to_uppercase(): value}))
                }
                None => continue,
            },
        };
        merge(&mut keys, field_keys);
    }
    keys
}
