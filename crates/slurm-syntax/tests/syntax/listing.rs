//! squeue

use onequeue_model::{Ending, NativeState, TimeLimit};
use onequeue_slurm_syntax::replies::squeue::{self, Rows};
use proptest::prelude::*;

use crate::{FIELD, RECORD, delimiters, seeded};

/// Returns what squeue prints for our format. A field with no value is `(null)`.
fn row(values: &[(&str, &str)]) -> String {
    let usual = [
        ("JobArrayID", "70"),
        ("JobID", "70"),
        ("State", "RUNNING"),
        ("RestartCnt", "0"),
        ("SubmitTime", "1700000000"),
        ("UserID", "1000"),
    ];
    let format = squeue::format(&delimiters());
    let fields = format.split(',').map(|field| {
        let (name, mark) = field.split_once(':').unwrap();
        let value = values.iter().chain(&usual).find(|(known, _)| *known == name);
        format!("{}{mark}", value.map_or("(null)", |(_, value)| value))
    });
    fields.chain(["\n".to_owned()]).collect()
}

fn listing(rows: &[String]) -> String {
    row(&[("JobArrayID", "JOBID")]) + &rows.concat()
}

fn read(text: &str) -> Rows {
    squeue::parse(text.as_bytes(), &delimiters(), None).unwrap()
}

#[test]
fn cluster_line_before_the_rows_is_no_row() {
    let read = read(&format!("CLUSTER: b\n{}", listing(&[row(&[("NodeList", "n1")])])));
    assert!(read.complete && read.rows.len() == 1);
    assert_eq!(read.rows[0].state, NativeState::Running);
    assert_eq!(read.rows[0].placement.nodes.as_deref(), Some("n1"));
}

#[test]
fn time_limit_in_words_is_typed_and_never_zero() {
    for (text, limit) in [
        ("Partition_Limit", Some(TimeLimit::Partition)),
        ("UNLIMITED", Some(TimeLimit::Unlimited)),
        ("INVALID", None),
        ("365-00:00:00", Some(TimeLimit::Minutes(525_600))),
    ] {
        let read = read(&listing(&[row(&[("TimeLimit", text)])]));
        assert_eq!(read.rows[0].placement.time_limit, limit);
    }
}

#[test]
fn only_a_known_end_is_an_end() {
    let state = |word| read(&listing(&[row(&[("State", word)])])).rows.remove(0).state;
    assert_eq!(state("OUT_OF_MEMORY"), NativeState::Ended(Ending::OutOfMemory));
    assert_eq!(state("REVOKED"), NativeState::Elsewhere);
    assert_eq!(state("COMPLETING"), NativeState::Finishing);
    assert_eq!(state("EXPEDITING"), NativeState::Pending);
    assert_eq!(state("DORMANT"), NativeState::Other("DORMANT".into()));
}

#[test]
fn row_that_cannot_be_read_spares_the_others_and_proves_no_absence() {
    let read = read(&listing(&[row(&[("SubmitTime", "soon")]), row(&[])]));
    assert_eq!((read.rows.len(), read.complete), (1, false));
    assert!(squeue::parse(b"Welcome\n", &delimiters(), None).is_err());
}

#[test]
fn waiting_task_with_a_record_of_its_own_gets_its_own_row() {
    let merged = row(&[("JobArrayID", "70_[2-4]"), ("State", "PENDING")]);
    let mut rows = read(&listing(&[row(&[("JobArrayID", "70_1"), ("JobID", "71")]), merged]));
    let ids = b"CLUSTER: b\n70_1 71\n70_2 70\n70_3 72\n70_4 70\n80 80\n81_1 82\n";
    assert_eq!(rows.tasks_with_own_record(ids), ["72"]);

    let own = [("JobArrayID", "70_3"), ("JobID", "72"), ("State", "PENDING"), ("RestartCnt", "1")];
    rows.replace_tasks(read(&listing(&[row(&own)])));
    let restarts: Vec<_> = rows.rows.iter().map(|row| (row.array_index, row.restarts)).collect();
    assert_eq!(restarts, [(Some(1), 0), (Some(2), 0), (Some(3), 1), (Some(4), 0)]);
}

#[test]
fn waiting_tasks_do_not_get_the_reasons_of_tasks_that_were_merged_into_their_row() {
    for (listed, own) in [
        ("Resources,BeginTime,JobHeldUser", "Resources"),
        (
            "ReqNodeNotAvail, UnavailableNodes:n1,n7,JobHeldUser",
            "ReqNodeNotAvail, UnavailableNodes:n1,n7",
        ),
    ] {
        let tasks = row(&[("JobArrayID", "70_[2-4]"), ("State", "PENDING"), ("Reason", listed)]);
        assert_eq!(read(&listing(&[tasks])).rows[0].reason.as_deref(), Some(own));
    }
}

#[test]
fn only_the_first_thousand_unstarted_tasks_of_an_array_have_rows() {
    for state in ["PENDING", "CANCELLED"] {
        let rest = row(&[("JobArrayID", "70_[0-4,6-3999999%9]"), ("State", state)]);
        let held = row(&[("JobArrayID", "70_5"), ("State", "PENDING")]);
        let read = read(&listing(&[rest, held, row(&[("JobArrayID", "70_4000000")])]));
        assert_eq!((read.complete, read.rows.len()), (true, 1001));
        assert!(read.left_out.has("70_1000") && !read.left_out.has("70_4000000"));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_comes_back_whole_and_makes_no_other_row(
        text in r"(?s)(.|\||\n|@f|@r|99 COMPLETED|, ){1,12}",
        banner in "(?s).{0,30}",
    ) {
        let values = ["Name", "Comment", "WorkDir", "Reason"].map(|field| (field, text.as_str()));
        let read = read(&format!("{banner}{}{banner}", listing(&[row(&values), row(&[])])));
        prop_assert!(read.complete && read.rows.len() == 2);
        let row = &read.rows[0];
        let optional = [&row.comment, &row.reason].map(|field| field.as_ref().unwrap());
        prop_assert_eq!([[&row.name, &row.workdir], optional], [[&text; 2]; 2]);
    }

    #[test]
    fn listing_that_is_cut_inside_a_row_is_not_complete(cut in any::<prop::sample::Index>()) {
        let last = row(&[]);
        let begun = last.find(FIELD).unwrap() + FIELD.len();
        let length = begun + cut.index(last.trim_end().len() - begun);
        prop_assert!(!read(&listing(&[row(&[]), last[..length].to_owned()])).complete);
    }

    #[test]
    fn rubbish_in_any_field_never_makes_a_row_vanish_unnoticed(
        field in 0..27usize,
        rubbish in r"[0-9_\[\]%,:+-]{0,12}|.{0,8}",
    ) {
        let sound = row(&[]).replace(RECORD, "");
        let mut fields: Vec<&str> = sound.trim_end().split(FIELD).collect();
        fields[field] = &rubbish;
        let read = read(&listing(&[fields.join(FIELD) + RECORD]));
        prop_assert_eq!(read.complete, !read.rows.is_empty());
    }
}
