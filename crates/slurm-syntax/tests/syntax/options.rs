//! sbatch's options and `#SBATCH` lines.

use std::collections::BTreeMap;

use onequeue_model::TimeLimit;
use onequeue_slurm_syntax::sbatch::{self, Batch, SbatchError};
use onequeue_slurm_syntax::units;
use proptest::prelude::*;

use crate::seeded;

fn read(head: &str, words: &[&str]) -> Result<Batch, SbatchError> {
    let words: Vec<String> = words.iter().map(|word| word.to_string()).collect();
    sbatch::read("a.sh", format!("#!/bin/sh\n{head}\n").as_bytes(), &BTreeMap::new(), &words)
}

/// Returns the options that are passed on to Slurm.
fn passed_on(head: &str, words: &[&str]) -> Vec<String> {
    let options = read(head, words).unwrap().options.native.into_iter();
    options.map(|option| format!("{}={}", option.name, option.value.unwrap_or_default())).collect()
}

#[test]
fn each_spelling_of_an_option_means_the_same() {
    for words in [&["-H", "-c", "2"][..], &["-Hc2"], &["--hold", "--cpus-per-t", "2"]] {
        assert_eq!(passed_on("", words), ["cpus-per-task=2"]);
        assert!(read("", words).unwrap().options.hold);
    }
}

#[test]
fn directives_end_at_the_first_command_only() {
    let head =
        "\n# a remark\n#SBATCH -A a # why\n  #SBATCH -q indented\n##SBATCH -N9\n:\n#SBATCH -n9";
    assert_eq!(passed_on(head, &[]), ["account=a"]);
    let warnings = read(head, &[]).unwrap().warnings.into_iter();
    assert_eq!(
        warnings.map(|warning| warning.place.unwrap()).collect::<Vec<_>>(),
        ["a.sh:5", "a.sh:8"]
    );
}

#[test]
fn later_way_of_asking_for_memory_replaces_the_earlier() {
    assert_eq!(passed_on("#SBATCH --mem=1G", &["--mem-per-cpu=9"]), ["mem-per-cpu=9"]);
}

#[test]
fn sites_own_option_is_passed_on() {
    assert_eq!(passed_on("#SBATCH --burst-zone=x", &[]), ["burst-zone=x"]);
}

#[test]
fn value_is_not_taken_from_the_next_line() {
    assert_eq!(read("#SBATCH -J\n#SBATCH -H", &[]).unwrap_err().place, "a.sh:2");
}

#[test]
fn wrapped_command_holds_no_directives() {
    let batch = sbatch::read("wrap", &sbatch::wrap(b"#SBATCH -H"), &BTreeMap::new(), &[]).unwrap();
    assert!(!batch.options.hold);
}

#[test]
fn empty_value_is_as_if_the_option_were_not_given() {
    let options = read("#SBATCH -J x", &["--dependency=", "--job-name=", "--output=", "--export="]);
    assert_eq!(options.unwrap().options, Default::default());
}

#[test]
fn carriage_return_in_a_script_with_unix_line_ends_is_kept() {
    assert!(read("cat <<E\na,b\r\nE", &[]).unwrap().script.ends_with(b"a,b\r\nE\n"));
}

const HEAD: &str = r##"(#SBATCH |--?|mem|time|J|t|export|=|[0-9]{1,22}|[ ,:'"\\#%\n-]|\PC){0,25}"##;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_head_is_read_alike_with_crlf_and_a_byte_order_mark(head in HEAD) {
        let clean = format!("#!/bin/sh\n#SBATCH {head}\n");
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let read = |script: &str| {
            let batch = sbatch::read("a.sh", script.as_bytes(), &BTreeMap::new(), &[])?;
            Ok::<_, SbatchError>((batch.script, batch.options, batch.warnings))
        };
        prop_assert_eq!(read(&clean), read(&saved));
    }

    #[test]
    fn quoted_value_in_a_directive_is_that_of_the_command_line(name in r#"[ #'"\\=a-zé-]{1,12}"#) {
        let quoted = name.replace('\\', r"\\").replace('"', r#"\""#);
        let from_script = read(&format!("#SBATCH -J \"{quoted}\""), &[]).unwrap().options;
        prop_assert_eq!(&from_script, &read("", &["-J", &name]).unwrap().options);
        prop_assert_eq!(from_script.name, Some(name));
    }

    #[test]
    fn time_limit_is_the_least_whole_minutes_that_hold_it(seconds in 1..100_000_000u32) {
        let d = seconds / 86400;
        let h = seconds / 3600 % 24;
        let m = seconds / 60 % 60;
        let s = seconds % 60;
        let limit = Some(TimeLimit::Minutes(seconds.div_ceil(60)));
        prop_assert_eq!(units::time_limit(&format!("{d}-{h:02}:{m:02}:{s:02}")), limit);
        prop_assert_eq!(units::time_limit(&format!("{}:{s}", seconds / 60)), limit);
    }
}
