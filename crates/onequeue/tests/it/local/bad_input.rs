//! Wrong options and scripts, and scripts as people really save them.

use crate::support::Home;

#[test]
fn wrong_option_is_refused_with_its_place_and_nothing_is_queued() {
    let home = Home::new();
    for (option, cause) in [
        ("--time=3600.0", "'3600.0' is not a valid value for --time"),
        ("--mem=4.5G", "500M or 4G"),
        ("--partiton=x", "did you mean --partition?"),
        ("--ex", "could be any of"),
        ("-Z", "no option '-Z'"),
        ("--mem=1 --mem-per-cpu=1", "cannot be used together"),
        ("--array=3-1", "the range 3-1 runs backwards"),
        ("--array=1-x", "'1-x' is not an index"),
        ("--array=1-9%many", "'%many' is not a limit"),
        ("--array=0-3999999", "more tasks than the limit"),
        ("-d afterok:1", "there is no job 1"),
        ("-d afterko:1", "did you mean afterok?"),
        ("-d afterok:", "lacks a job id"),
        ("-d after:1,after:2?after:3", "both ',' and '?'"),
        ("--route rcae", "did you mean race?"),
        ("--cluster-constraint=gpu", "has no features"),
        ("-M locl", "did you mean local?"),
        ("-D nowhere", "working directory"),
    ] {
        home.sh(&format!("onequeue submit {option} job.sh")).refused(&["command line", cause]);
        home.write("a.sh", format!("#!/bin/sh\n\n#SBATCH {option}\n"));
        home.sh("onequeue submit a.sh").refused(&["a.sh:3", cause]);
    }
    home.write("a.sh", "#!/bin/sh\n#SBATCH --test-only\n");
    home.sh("onequeue submit a.sh").refused(&["a.sh:2", "only on the command line"]);
    home.sh("SBATCH_TIMELIMIT=1h onequeue submit job.sh").refused(&["$SBATCH_TIMELIMIT", "'1h'"]);
    assert!(home.jobs("--all").is_empty());
}

#[test]
fn wrong_script_is_refused_with_the_cause() {
    let home = Home::new();
    let utf16: Vec<u8> = "\u{feff}#!/bin/sh\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (script, cause) in [
        (&b""[..], "is empty"),
        (b"echo hi\n", "#!/bin/bash"),
        (b"#!/bin/sh\recho hi\r", "carriage return"),
        (b"#!/bin/sh\n#SBATCH -J 'open\n", "not closed"),
        ("#!/bin/sh\n#SBATCH \u{2013}\u{2013}time=1\n".as_bytes(), "typographic dash"),
        (&utf16, "UTF-16"),
    ] {
        home.write("a.sh", script);
        home.sh("onequeue submit a.sh").refused(&["a.sh", cause]);
    }
    home.sh("onequeue submit missing.sh").refused(&["missing.sh", "No such file"]);
    home.sh("onequeue submit oq").refused(&["directory"]);
    assert!(home.jobs("--all").is_empty());
}

#[test]
fn script_saved_on_windows_runs_as_the_clean_one_does() {
    let home = Home::new();
    let clean = "#!/bin/bash\n#SBATCH -J nm\n#SBATCH -t 4:00\ncat <<END\n$SLURM_JOB_NAME\nEND\n";
    let crlf = clean.replace('\n', "\r\n");
    for script in [clean.to_owned(), format!("\u{feff}{crlf}"), crlf, format!("\n {clean}")] {
        home.write("a.sh", &script);
        let id = home.submit("a.sh");
        assert_eq!(home.ends(&id, "completed", Some(0))["time_limit_minutes"], 4, "{script:?}");
        assert_eq!(home.read(&format!("slurm-{id}.out")), "nm\n", "{script:?}");
    }
}

#[test]
fn input_past_a_limit_is_refused_and_input_within_it_runs() {
    let home = Home::new();
    home.sh("(echo '#!/bin/sh'; yes) | onequeue submit").refused(&["limit of 4 MiB"]);
    let variables =
        |count| format!("for i in $(seq {count}); do export V$i=$(printf %099999d); done");
    home.sh(&format!("{}; onequeue submit job.sh", variables(11))).refused(&["limit of 1 MiB"]);
    home.sh("onequeue submit -J $(printf %01025d) job.sh").refused(&["1024 bytes"]);
    for options in ["-o $(printf %04096d)", "-J $(printf %01024d) -e %x%x%x%x"] {
        home.sh(&format!("onequeue submit {options} job.sh")).refused(&["limit of 4095 bytes"]);
    }
    home.sh("onequeue submit -a 1-500 -p local$(printf ,local%.0s {1..15000}) job.sh")
        .refused(&["for 500 tasks", "limit of 16 MiB"]);
    assert!(home.jobs("--all").is_empty());

    home.write("big.sh", format!("#!/bin/sh\n{}echo ${{#V9}}\n", "# filler\n".repeat(450_000)));
    home.ok(&format!("{}; onequeue submit -W -o out big.sh", variables(9)));
    assert_eq!(home.read("out"), "99999\n");
}
