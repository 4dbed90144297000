//! What all the commands share: `getopt_long`'s grammar, variables, ids and limits. Also `srun`,
//! which has options but no output.

use expect_test::expect;
use onequeue_shims::size::{MAX_OUTPUT_BYTES, check_call};
use onequeue_shims::{Id, Output, srun};

use crate::squeue::squeue;
use crate::{Call, check};

#[test]
fn each_spelling_of_an_option_means_the_same() {
    for line in [
        "squeue -h -o %j -p gpu",
        "squeue -ho%j -pgpu",
        "squeue --noheader --format=%j --partition gpu --",
        "squeue --noh --form %j --part=gpu",
        "squeue -h -o %i -o %j -p defq -p gpu",
        "SQUEUE_FORMAT=%j SQUEUE_PARTITION=gpu squeue -h",
        "SQUEUE_FORMAT2=state SQUEUE_PARTITION=defq squeue -h -o %j -p gpu",
    ] {
        assert_eq!(squeue(&Call::parse(line)), Ok(Output::of("train\n".to_owned())), "{line}");
    }
}

#[test]
fn misuse_is_refused_in_the_words_of_glibc() {
    check(
        squeue,
        expect![[r#"
        $ squeue --nonsense=1
        ! squeue: unrecognized option '--nonsense=1'
        ! Try "squeue --help" for more information
        [exit 1]
        $ squeue -hZ
        ! squeue: invalid option -- 'Z'
        ! Try "squeue --help" for more information
        [exit 1]
        $ squeue -hp
        ! squeue: option requires an argument -- 'p'
        ! Try "squeue --help" for more information
        [exit 1]
        $ squeue --form
        ! squeue: option '--format' requires an argument
        ! Try "squeue --help" for more information
        [exit 1]
        $ squeue --me=ann
        ! squeue: option '--me' doesn't allow an argument
        ! Try "squeue --help" for more information
        [exit 1]
        $ squeue --lo
        ! squeue: option '--lo' is ambiguous; possibilities: '--local' '--long'
        ! Try "squeue --help" for more information
        [exit 1]
    "#]],
    );
}

#[test]
fn option_that_only_slurm_has_is_refused_by_name_and_left_out_of_the_help() {
    check(
        squeue,
        expect![[r#"
        $ squeue -i 5 --yaml
        ! squeue: error: --yaml is not supported by Onequeue's squeue
        [exit 1]
        $ squeue -V
        slurm 24.11.0-onequeue
    "#]],
    );
    let help = squeue(&Call::parse("squeue --help")).unwrap_err();
    assert_eq!(help.code, 0);
    assert!(help.stdout.contains("  --format, -o=VALUE\n") && !help.stdout.contains("yaml"));
}

#[test]
fn id_may_name_tasks_and_a_step() {
    let parse = |text| Id::parse(text).map(|id| (id.number, id.indices, id.step));
    assert_eq!(parse("7_*"), Some((7, None, None)));
    assert_eq!(parse("7_[1-3,9%2]"), Some((7, "1-3,9".parse().ok(), None)));
    assert_eq!(parse("7_2.batch"), Some((7, "2".parse().ok(), Some("batch".to_owned()))));
    for text in ["", "0", "-7", "x", "7_x", "_1", "99999999999999999999"] {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn oversized_call_or_answer_is_refused_whole() {
    let ids = |count| vec!["7_[0-4000000]".to_owned(); count];
    assert_eq!(check_call("scancel", &ids(4), &Default::default()), Ok(()));
    assert_eq!(check_call("scancel", &ids(5), &Default::default()).unwrap_err().code, 1);
    let answer = Output::of("x".repeat(MAX_OUTPUT_BYTES + 1)).within_limit("squeue");
    assert_eq!((answer.code, answer.stdout.len()), (1, 0));
}

#[test]
fn outage_has_the_words_that_clients_wait_on_and_none_that_they_act_on() {
    let output = Output::unreachable("squeue", "Socket timed out; Invalid job id specified");
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    assert!(output.stderr.starts_with("slurm_load_jobs error: Unable to contact slurm controller"));
    assert!(!output.stderr.contains("Socket timed out") && !output.stderr.contains("Invalid job"));
}

#[test]
fn srun_splits_its_options_between_job_and_step_and_leaves_the_commands_alone() {
    let read = |line| {
        let call = Call::parse(line);
        srun::read(&call.words, &call.environment)
    };
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    assert_eq!(
        read("SLURM_ACCOUNT=lab srun -ln2 --mem 1G ls -l --pty"),
        Ok(srun::Request::Job {
            job: words("--account=lab --ntasks=2 --mem=1G"),
            step: words("--label --ntasks=2"),
            command_words: 3,
        })
    );
    assert_eq!(read("srun -I --pty bash"), Ok(srun::Request::Real));
    assert_eq!(read("srun -n1"), Err(Output::failure("srun: fatal: No command given to execute.")));
    assert_eq!(read("srun -I ls"), Ok(srun::Request::Real));
}
