//! A job's owner gets the mails that Slurm would send, wherever the job goes.

use crate::support::lab::{DIR, Lab};
use crate::support::until;

/// Runs the commands with `$mail` set to the options for mail, and with `$id` then the job's id.
/// Returns the subjects of its mails, up to their first comma.
fn mails(lab: &Lab, line: &str) -> Vec<String> {
    let to = lab.dir().rsplit('.').next().unwrap();
    let options = format!("--mail-type=BEGIN,END,FAIL --mail-user={to} -J j");
    let id = lab.ok(&format!("mail='{options}'; {line}; onequeue wait $id >&2; echo $id"));
    // Mails go out in order, so a later job's shows that no more will come.
    let last = format!(
        "onequeue submit -M dev,teach -a 1 --mail-type=END --mail-user={to}-{id} --wrap true"
    );
    lab.ok(&last);
    let log = || std::fs::read_to_string(format!("{}/log/mail", *DIR)).unwrap();
    until("the last mail is sent", || log().contains(&format!("{to}-{id} ")));
    let own = |line: &str| {
        Some(line.strip_prefix(to)?.strip_prefix(" Slurm ")?.split(',').next()?.to_owned())
    };
    let subjects = log().lines().filter_map(own).collect::<Vec<_>>();
    subjects.iter().map(|subject| subject.replace(&id, "ID")).collect()
}

fn lab() -> Lab {
    let lab = Lab::sharing(&["dev", "teach"]);
    lab.ok("onequeue shims install shims");
    lab
}

#[test]
#[ignore = "needs the lab"]
fn array_sends_one_mail_of_each_type_whether_it_goes_whole_or_in_parts() {
    for clusters in ["dev", "dev,teach"] {
        let submit = format!(
            "shims/sbatch --parsable -M {clusters} -a 1-5%2 $mail --wrap 'test $SLURM_ARRAY_TASK_ID != 3'"
        );
        let head = "Array Summary Job_id=ID_* (ID) Name=j";
        assert_eq!(
            mails(&lab(), &format!("id=$({submit})")),
            [format!("{head} Began"), format!("{head} Failed")]
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn raced_and_moved_jobs_send_their_mails_once_under_their_ids() {
    for line in [
        "id=$(shims/sbatch --parsable -M dev,teach --route race $mail --wrap true)",
        "id=$(shims/sbatch --parsable -M teach -H $mail --wrap true); onequeue move -M dev $id >&2; onequeue release $id >&2",
    ] {
        assert_eq!(
            mails(&lab(), line),
            ["Job_id=ID Name=j Began", "Job_id=ID Name=j Ended"],
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_that_onequeue_ends_sends_one_mail() {
    for submit in ["shims/sbatch --parsable", "onequeue submit"] {
        let line = format!(
            "id=$({submit} -M dev --kill-on-invalid-dep=yes -d afterok:$(onequeue submit -M dev --wrap false) $mail job.sh)"
        );
        assert_eq!(mails(&lab(), &line), ["Job_id=ID Name=j Ended"], "{submit}");
    }
}
