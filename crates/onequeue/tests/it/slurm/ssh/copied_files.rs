//! Files that go with a job to another host, and the directory that it gets there.

use super::Laptop;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn named_files_go_with_a_job_and_come_back_before_it_ends() {
    let laptop = Laptop::new();
    laptop.ok("mkdir -p work/sub && head -c 3000000 /dev/urandom >'work/sub/in put'");
    let copy = "cd sub && cp in?put $SLURM_ARRAY_TASK_ID.dat && pwd";
    let submitted = laptop.ok(&format!("cd work && onequeue submit -a 1-2 -o sub/%a.out --copy-in 'sub/in put' --copy-out sub/%a.dat --wrap '{copy}'"));
    laptop.ends(&submitted, "completed", Some(0));
    laptop.ok("cd work/sub && cmp in?put 1.dat && cmp in?put 2.dat");
    assert_has(
        &laptop.ok(&format!("onequeue logs {submitted}_2")),
        &["/sub\n", "so the job runs in"],
    );
    laptop.remove_own_directory(&format!("{submitted}_1"));

    laptop
        .sh("onequeue submit --copy-in nosuch job.sh")
        .refused(&["nosuch cannot be copied to far"]);
    laptop.sh("onequeue submit --copy-out ../x job.sh").refused(&["within the working directory"]);
}

#[test]
#[ignore = "needs the lab"]
fn jobs_that_copy_files_of_one_name_get_and_give_back_only_their_own() {
    let laptop = Laptop::new();
    let submit = |dir: &str, script: &str| {
        laptop.ok(&format!("mkdir {dir} && cd {dir} && echo {dir} | tee in >out"));
        let args = format!("--copy-in in --copy-out out,in --wrap '{script}'");
        laptop.ok(&format!("cd {dir} && onequeue submit -H {args}"))
    };
    let ids =
        [submit("a", "cat in in >out"), submit("b", "cat in in >out"), submit("c", "echo >out")];
    laptop.write("c/in", "edited");
    for id in &ids {
        laptop.ok(&format!("onequeue release {id}"));
        laptop.ends(id, "completed", Some(0));
        laptop.remove_own_directory(id);
    }
    assert_eq!(laptop.ok("cat a/out b/out c/out c/in | xargs"), "a a b b edited");
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_files_do_not_come_back_has_failed_and_its_dependent_never_starts() {
    let laptop = Laptop::new();
    // Both hosts have this directory, and the job does not write the file that lies there.
    laptop.there.write("old", "stale");
    let unwritten = laptop.submit_there("--copy-out old --wrap true");
    laptop.ok("mkdir -m 555 closed");
    let unstored =
        laptop.submit("--copy-out closed/result --wrap 'mkdir closed; date >closed/result'");
    let missing = laptop.submit_there("--copy-out none --wrap true");
    let child = laptop.submit_there(&format!("-d afterok:{missing} job.sh"));
    for (id, cause) in [
        (&unwritten, "the job did not write it"),
        (&unstored, "Permission denied"),
        (&missing, "none was not copied back from far: No such file"),
    ] {
        let job = laptop.ends(id, "failed", Some(0));
        assert_has(&job["reason"].to_string(), &["--copy-out", cause]);
    }
    laptop.ends(&child, "cancelled", None);
    laptop.remove_own_directory(&unstored);
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_working_directory_is_missing_gets_its_own_which_outlasts_the_clean_up() {
    let laptop = Laptop::new();
    let ids = ["a", "b"].map(|word| {
        laptop.submit(&format!("-o logs/out --wrap 'echo {word} >>result; echo \"in $PWD\"'"))
    });
    ids.iter().for_each(|id| drop(laptop.ends(id, "completed", Some(0))));
    until("the spool is empty", || laptop.there.ok("ls spool").is_empty());
    for (id, word) in ids.iter().zip(["a", "b"]) {
        let output = laptop.ok(&format!("onequeue logs {id}"));
        let dir = output.lines().next().unwrap().strip_prefix("in ").unwrap();
        assert_has(&laptop.why(id), &[&format!("its directory is {dir}")]);
        assert_has(&output, &[&format!("so the job runs in {dir}")]);
        assert_eq!(laptop.there.ok(&format!("cat {dir}/result")), word);
        laptop.remove_own_directory(id);
    }
}
