//! A site on a kernel as old as those of Enterprise Linux 8 and 9.

use super::Site;
use crate::support::lab::Lab;

#[test]
#[ignore = "needs the lab"]
fn local_job_is_measured_and_survives_where_the_kernel_does_not_hand_out_auxv() {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    site.cluster("here", "adapter: local");
    site.write("without_auxv.py", include_str!("without_auxv.py"));
    site.start_through("python3 without_auxv.py");
    let id = site.ann.submit("-M here job.sh");
    let job = site.ann.until_job(&id, "measured or ended", |job| {
        job["usage"]["cpu_seconds"].is_number() || job["ended_at"].is_string()
    });
    assert_eq!(job["state"], "running");
    site.ann.let_jobs_end();
    site.ann.ends(&id, "completed", Some(0));
}
