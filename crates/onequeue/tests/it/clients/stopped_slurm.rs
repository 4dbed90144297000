//! The clients that poll, while their cluster does not answer.

use serde_json::json;

use super::cases::submitted;
use super::client::{Client, SNAKEMAKE};
use crate::support::lab::Lab;

/// Wraps a command, and records one line for each of its answers during the outage.
const RECORDER: &str = r#"#!/bin/bash
real=$HOME/path/${0##*/} polls=${0%/*}/../polls
# Snakemake waits ten seconds longer after each poll, so its first is kept for the outage.
[[ " $* " != *" --name "* ]] || until [[ -e $HOME/stopped || ! -e $0 ]]; do sleep 0.2; done
[[ -e $HOME/stopped && ! -e $HOME/restarted ]] || exec "$real" "$@"
answer=$("$real" "$@") || { echo failed >>"$polls"; exit 1; }
echo $answer >>"$polls"
echo "$answer"
"#;

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the clients and the lab"]
    fn no_client_sees_its_job_end_while_the_controller_is_stopped() {
        let lab = Lab::owning(&["teach"]);
        for front in ["submitit/front/sacct", "parsl/front/sacct", "psij/front/squeue"] {
            lab.write(front, RECORDER);
        }
        lab.write("snakemake/front/sacct", RECORDER);
        let mut clients = [
            Client::drive(&lab, "submitit", "watch"),
            Client::drive(&lab, "parsl", "watch"),
            Client::drive(&lab, "psij", "watch"),
            Client::start(&lab, "snakemake", &format!("{SNAKEMAKE} waiting")),
        ];
        clients.iter_mut().for_each(Client::until_job_runs);
        let ids = submitted(&lab);
        assert_eq!(ids.len(), clients.len());
        ids.iter().for_each(|id| drop(lab.until_state(id, "running")));

        lab.control("stop", "teach");
        ids.iter().for_each(|id| drop(lab.until_job(id, "stale", |job| job["stale"] == true)));
        lab.write("stopped", "");
        for client in &mut clients {
            // PSI/J gives up at the third poll that fails.
            let polls = if client.name == "snakemake" { 3 } else { 5 };
            client.until("it has polled", |polling| polling.read("polls").lines().count() >= polls);
        }
        for client in &mut clients {
            let polls = client.read("polls");
            let running = if client.name == "psij" { " R None" } else { "RUNNING" };
            assert!(polls.lines().all(|line| line.contains(running)), "{}: {polls}", client.name);
            assert!(!client.has_exited(), "{}", client.name);
        }

        lab.write("restarted", "");
        lab.control("start", "teach");
        clients.iter().for_each(Client::let_jobs_end);
        let [submitit, parsl, psij, snakemake] = &mut clients;
        let submitit = submitit.report();
        let parsl = parsl.report();
        let psij = psij.report();
        for seen in [&submitit, &parsl] {
            assert_eq!(seen["states"].as_array().unwrap().last().unwrap(), "COMPLETED", "{seen}");
        }
        assert_eq!(submitit["result"], 0);
        assert_eq!((&psij["state"], &psij["code"]), (&json!("COMPLETED"), &json!(0)));
        snakemake.exits_with(0);
        assert!(clients.iter().all(|client| client.read("runs") == "run\n"));
    }
}
