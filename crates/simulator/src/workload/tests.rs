use onequeue_model::TimeLimit;

use super::*;

fn jobs(text: &str) -> Vec<TraceJob> {
    let jobs = Workload::read("w", text).unwrap().jobs.into_iter();
    jobs.map(|job| TraceJob { line: 0, ..job }).collect()
}

fn fault(text: &str) -> String {
    let problem = Workload::read("w", text).unwrap_err();
    format!("{problem}; {}", problem.hint)
}

#[test]
fn csv_reads_the_same_however_a_spreadsheet_saved_it() {
    let clean = jobs("id,submit,partition,cpus,runtime\n1,0,defq,2,100000\nb,5,low,1,60\n");
    assert_eq!(
        (clean[0].runtime, clean[1].submit, clean[0].resources.tasks),
        (100_000, 5, Some(2))
    );
    for text in [
        "Jobs of March;;;;\n;;;;\nid;submit;partition;cpus;runtime\n1;0;defq;2;100\u{202f}000\nb;5;low;1;60\n",
        "sep=;\r\nID;Submit;Partition;CPUs;Run time\r\n1;0;defq;2,0;1E+05\r\nb;5,00;low;1;60\r\n;;;;\r\n",
        "\"id\",\"submit\",\"partition\",\"cpus\",\"runtime\",\"note\"\n\"1\",0,\"defq\",2,100000.0,\"a,\nb\"\nb,5,low,1,60",
        "runtime\tid\tsubmit\tpartition\tcpus\t\t\r27:46:40\t1\t0\tdefq\t2\t\t\r60\tb\t5\tlow\t1\t\t\r",
        "# mine\n\nid, submit, partition, cpus, runtime\n 1, 0, \"defq\", 2, 100000\n\n# more\nb, 5, low\u{a0}, 1, 60\n",
        "id,submit,partition,cpus,runtime\n1,2031-03-09 14:00:00,defq,2,100000\nb,2031-03-09T14:00:05,low,1,60\n",
    ] {
        assert_eq!(jobs(text), clean, "{text}");
    }
}

#[test]
fn bad_line_is_named_with_its_cause() {
    for (line, expected) in [
        ("2,0,p,two,5", "w:4: its cpus is 'two'; give a whole number"),
        ("2,0,p,0,5", "w:4: its cpus is '0'; give at least 1"),
        ("2,0,p,1,-5", "w:4: its runtime is '-5'; give seconds"),
        ("2,0,p,1,NaN", "w:4: its runtime is 'NaN'; give seconds"),
        ("2,0,p,1,\"3,600\"", "w:4: its runtime is '3,600'; that could be a fraction or thousands"),
        ("2,0,p,1,3,600", "w:4: it has 6 fields, and the header has 5"),
        (
            "2,3/9/2031 14:00,p,1,5",
            "w:4: its submit is '3/9/2031 14:00'; give seconds from the start, or a date",
        ),
        ("2,0,p,1", "w:4: its runtime is empty"),
        ("1,0,p,1,5", "w:4: the id '1' is also on line 2"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let found =
                fault(&["id,submit,partition,cpus,runtime", "1,0,p,1,5", "", line].join(end));
            assert!(found.starts_with(expected), "{found}");
        }
    }
    assert!(fault("id,submit,cpus,runtime\n").starts_with("w:1: there is no column 'partition'"));
    assert!(fault("; trace\n1 0 0 5\n").starts_with("w:2: it has 4 fields"));
    assert!(fault("").starts_with("w: it has no job"));
}

#[test]
fn sacct_gives_one_job_for_each_allocation_that_ran() {
    let parsable = "JobID|Partition|Submit|Start|Elapsed|Timelimit|ReqCPUS|ReqMem|ReqTRES\n\
        7_1|gpuq|2031-03-09T14:00:00|2031-03-09T14:00:09|1-00:00:05|2-00:00:00|4|8G|cpu=4,gres/gpu=2\n\
        7_1.batch||2031-03-09T14:00:09|2031-03-09T14:00:09|1-00:00:05||4||\n\
        8|defq|2031-03-09T14:00:01|None|00:00:00|Partition_Limit|1|100M|cpu=1\n";
    let Workload { jobs: read, skipped } = Workload::read("w", parsable).unwrap();
    let TraceJob { id, submit, runtime, resources, .. } = &read[0];
    assert_eq!((read.len(), skipped, id.as_str(), *submit, *runtime), (1, 1, "7_1", 0, 86405));
    assert_eq!(resources.time_limit, Some(TimeLimit::Minutes(2880)));
    assert_eq!(
        (resources.memory_per_cpu_mb, resources.gpus.as_ref().unwrap().count),
        (Some(2048), 2)
    );

    let aligned = "JobID  Partition              Submit  Elapsed NCPUS \n\
                   ----- ---------- ------------------- -------- ----- \n\
                   9           defq 2031-03-09T14:00:00 00:01:00     2 \n";
    assert_eq!(jobs(aligned), jobs("id,submit,partition,cpus,runtime\n9,0,defq,2,60"));
    assert!(fault(&aligned.replace("      defq", "very_long+")).contains("run sacct with -P"));
}

#[test]
fn trace_gives_what_was_asked_for_and_skips_what_never_ran() {
    let text = "; Note\n1 10 5 90 4 -1 -1 8 61 2048 1 3 1 -1 -1 -1 -1 -1\n2 11 0 -1 -1 -1 -1 8 60 -1 5 3 1 -1 -1 -1 -1 -1\n";
    let Workload { jobs, skipped } = Workload::read("w", text).unwrap();
    let TraceJob { submit, runtime, resources, .. } = &jobs[0];
    assert_eq!((jobs.len(), skipped, *submit, *runtime, resources.tasks), (1, 1, 10, 90, Some(8)));
    assert_eq!(
        (resources.time_limit, resources.memory_per_cpu_mb),
        (Some(TimeLimit::Minutes(2)), Some(2))
    );
}

#[test]
fn unclosed_quote_is_refused_at_its_line_and_swallows_no_jobs() {
    for later in
        ["", "3,0,p,1,5,x", "3,0,p,1,5,\"x\"\n4,0,p,1,5,", "3,0,p,1,5,\"x", "3,0,p,1,5,\"\""]
    {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!(
                "id,submit,partition,cpus,runtime,note\n1,0,p,1,5,\"a\nb\"\n2,0,p,1,5,\"abc\n{later}"
            );
            let found = fault(&text.replace('\n', end));
            assert!(found.starts_with("w:4: it opens a double quote"), "{later}: {found}");
        }
    }
    for note in ["5\" disk", "\"a \"\"b\"\",\n\"\"c\"\"\" ", "\"a\" b", "\"\""] {
        let text = format!("id,submit,partition,cpus,runtime,note\n1,0,p,1,5,{note}\n2,0,p,1,5,\n");
        assert_eq!(jobs(&text).len(), 2, "{note}");
    }
}

#[test]
fn submits_are_all_dates_or_all_seconds() {
    let mixed =
        |a, b| fault(&format!("id,submit,partition,cpus,runtime\n1,{a},p,1,5\n2,{b},p,1,5"));
    let found = mixed("2031-03-09T14:00:00", "60");
    assert!(found.starts_with("w:3: its submit is '60', and that of line 2 is a date"), "{found}");
    assert!(mixed("60", "2031-03-09T14:00:00").contains("that of line 2 is in seconds"));
}

#[test]
fn number_is_read_by_its_own_marks_or_else_by_those_of_its_column() {
    let table = |cells: &[&str]| {
        let rows = cells.iter().enumerate().map(|(id, cell)| format!("{id};0.5;p;1;{cell}\n"));
        format!("id;submit;partition;cpus;runtime\n{}", rows.collect::<String>())
    };
    for (cells, expected) in [
        (
            &["3,600.00", "1,234,567", "3.600,00", "1.234.567"][..],
            &[3600, 1_234_567, 3600, 1_234_567][..],
        ),
        (&["12.345", "7.25", "3,600"], &[12, 7, 3600]),
        (&["12.345", "7,25", "3,600"], &[12_345, 7, 4]),
        (&["12,345", "1,234,567"], &[12_345, 1_234_567]),
        (&["12.345", "1234.567"], &[12, 1235]),
    ] {
        let read: Vec<i64> = jobs(&table(cells)).iter().map(|job| job.runtime).collect();
        assert_eq!(read, expected, "{cells:?}");
    }
    for cells in [&["12.345", "60"][..], &["12.345", "1.5", "1,5"], &["12.345", "0:01.5"]] {
        assert!(fault(&table(cells)).contains("could be a fraction or thousands"), "{cells:?}");
    }
    for cell in ["1,23,456", "1,2.5", "1.234,567.8", "9.3.2031", ","] {
        let is_refused = Workload::read("w", &table(&[cell])).is_err();
        assert!(is_refused, "{cell}");
    }
}

#[test]
fn sacct_job_takes_what_it_was_given_where_that_is_known() {
    let read = jobs(
        "JobID|Partition|Submit|Elapsed|ReqCPUS|AllocCPUS|ReqMem|ReqTRES|AllocTRES\n\
         1|p|2031-03-09T14:00:00|00:01:00|1|64|64G|gres/gpu=1|gres/gpu=4\n\
         2|p|2031-03-09T14:00:00|00:01:00|2|0|2G|gres/gpu=1|\n",
    );
    let size = |TraceJob { resources, .. }: &TraceJob| {
        (
            resources.tasks.unwrap(),
            resources.memory_per_cpu_mb.unwrap(),
            resources.gpus.as_ref().unwrap().count,
        )
    };
    assert_eq!(read.iter().map(size).collect::<Vec<_>>(), [(64, 1024, 4), (2, 1024, 1)]);
}
