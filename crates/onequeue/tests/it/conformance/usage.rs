//! What every scheduler must tell about a job's use of resources.

use serde_json::json;

use crate::support::usage::{assert_near, measured, true_sizes, write_burn};
use crate::support::{Home, assert_has};

pub fn job_of_known_size_reads_within_a_tenth(home: &Home) {
    write_burn(home);
    let id = home.submit("--mem=1000M --wrap './burn 300 2'");
    let job = measured(home, &id);
    let [(seconds, bytes)] = true_sizes(home)[..] else { panic!("{job:#}") };
    assert_near(&job["usage"]["cpu_seconds"], seconds);
    assert_near(&job["usage"]["max_rss_bytes"], bytes);
    assert_near(&job["usage"]["memory_efficiency"], bytes / f64::from(1000 << 20));
    assert_has(&home.ok(&format!("onequeue why {id}")), &["of 1000 MB; --mem=400M would do"]);
}

pub fn array_has_the_spread_of_its_tasks(home: &Home) {
    write_burn(home);
    let id = home.submit("-a 2-3%1 --mem=500M --wrap './burn ${SLURM_ARRAY_TASK_ID}50 1'");
    let peaks = [2, 3].map(|index| measured(home, &format!("{id}_{index}")));
    let peaks = peaks.map(|task| task["usage"]["max_rss_bytes"].as_f64().unwrap());
    let spread = &home.show(&id)["spread"];
    assert_eq!(spread["tasks"], 2);
    assert!(peaks[0] < peaks[1], "{peaks:?}");
    assert_near(&spread["max_rss_bytes"]["min"], peaks[0]);
    assert_near(&spread["max_rss_bytes"]["max"], peaks[1]);
}

pub fn running_job_has_figures_and_keeps_them_after_a_requeue(home: &Home) {
    write_burn(home);
    let id = home.submit("--wrap '[ -e sizes ] || ./burn 1 2; ./job.sh'");
    home.until_runs(1);
    let seconds = true_sizes(home)[0].0;
    let running = home.until_job(&id, "measured while it runs", |job| {
        job["usage"]["cpu_seconds"].as_f64().is_some_and(|used| used >= seconds - 0.1)
    });
    assert_eq!(
        (&running["state"], &running["usage"]["partial"]),
        (&json!("running"), &json!(true))
    );
    home.ok(&format!("onequeue requeue {id}"));
    home.until_runs(2);
    home.let_jobs_end();
    let job = measured(home, &id);
    let [first, last] = &job["runs"].as_array().unwrap()[..] else { panic!("{job:#}") };
    assert_eq!([&first["state"], &last["state"]], ["requeued", "completed"]);
    assert!(first["usage"]["cpu_seconds"].as_f64().unwrap() >= seconds - 0.1, "{job:#}");
    assert!(last["usage"]["cpu_seconds"].as_f64().unwrap() < seconds, "{job:#}");
}

pub fn job_that_never_ran_has_no_figures(home: &Home) {
    let id = home.submit("--hold job.sh");
    home.ok(&format!("onequeue cancel {id}"));
    let usage = &home.ends(&id, "cancelled", None)["usage"];
    for key in ["cpu_seconds", "max_rss_bytes", "cpu_efficiency", "memory_efficiency"] {
        assert_eq!(usage.get(key), Some(&json!(null)), "{usage:#}");
    }
}

pub fn process_that_leaves_its_parent_is_measured_too(home: &Home) {
    home.write("hold", "#!/usr/bin/perl\nmy $data = 'x'; $data x= 200 << 20; system './job.sh';");
    let id = home.submit("--wrap '(setsid ./hold &); ./job.sh'");
    home.until_runs(2);
    home.until_job(&id, "measured", |job| job["usage"]["max_rss_bytes"].as_u64() > Some(200 << 20));
    home.let_jobs_end();
}
