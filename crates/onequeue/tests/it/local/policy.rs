//! `policy.lua`

use crate::support::{Home, assert_has};

/// Writes `policy.lua`, in which `body` begins on line 2.
fn set_policy(home: &Home, body: &str) {
    let entry = "function slurm_job_submit(job_desc, part_list, submit_uid)";
    home.write("oq/policy.lua", format!("{entry}\n{body}\nend\nreturn slurm.SUCCESS\n"));
}

#[test]
fn policy_sees_the_home_and_the_clusters_and_can_choose_among_them() {
    let home = Home::with_clusters(&["a", "b", "c"]);
    home.settings("default: a");
    home.ok("onequeue clusters drain c");
    set_policy(
        &home,
        r#"slurm.log_user("%s from %s, %u", job_desc.clusters, slurm.CLUSTER_NAME, job_desc.argc)
        print("noise")
        if job_desc.clusters == nil and job_desc.name == "roam" then
            local open = {}
            for name, cluster in pairs(slurm.clusters) do
                if cluster.available and cluster.cpus > 0 and name ~= slurm.CLUSTER_NAME then open[#open + 1] = name end
            end
            job_desc.clusters = table.concat(open, ",")
        end
        return slurm.SUCCESS"#,
    );
    for (args, message, clusters, source) in [
        ("", "nil from a, 2", "a", "its home"),
        ("-J roam", "nil", "b", "the submit policy's choice"),
        ("-J roam -M a", "a from a", "a", "-M a"),
    ] {
        let submitted = home.sh(&format!("onequeue submit -H {args} job.sh 0"));
        assert_has(&submitted.stderr, &[&format!("policy: {message}")]);
        let id = submitted.ok();
        assert_eq!(home.viable(&id), clusters);
        assert_has(&home.why(&id), &[&format!("clusters come from {source}")]);
    }
}

#[test]
fn policy_reads_and_sets_fields_in_slurms_conventions() {
    let home = Home::new();
    set_policy(
        &home,
        r#"assert(job_desc.num_tasks == slurm.NO_VAL and job_desc.cpus_per_task == slurm.NO_VAL16)
        assert(job_desc.partition == nil and job_desc.min_mem_per_cpu == nil and job_desc.min_mem_per_node == 2048)
        assert(job_desc.user_id == submit_uid and job_desc.script:find("printenv"))
        if job_desc.time_limit == slurm.NO_VAL then job_desc.time_limit = 15 / 2 end
        for name, part in pairs(part_list) do
            if part.flag_default == 1 then job_desc.partition = part.name end
        end
        job_desc.comment, job_desc.min_mem_per_node = "checked", 10
        job_desc.environment.ADDED = job_desc.environment.MINE .. "!"
        job_desc.site_factor = 5
        return 0"#,
    );
    let submitted = home.sh("MINE=x onequeue submit --mem=2G -o out --wrap 'printenv ADDED'");
    assert_has(&submitted.stderr, &["job_desc.site_factor: setting this field has no effect"]);
    let job = home.ends(&submitted.ok(), "completed", Some(0));
    assert_eq!((&job["time_limit_minutes"], &job["comment"]), (&7.into(), &"checked".into()));
    assert_eq!(home.read("out"), "x!\n");
}

#[test]
fn refusal_or_fault_of_the_policy_names_its_line_and_queues_nothing() {
    let home = Home::new();
    home.settings("command_timeout_seconds: 60");
    for (body, expected) in [
        (
            "slurm.log_user('give -A')\nreturn slurm.ESLURM_INVALID_ACCOUNT",
            &["policy.lua:3", "refused", "invalid account", "give -A"][..],
        ),
        ("return slurm.ERROR", &["policy.lua:2", "refused"]),
        ("\nlocal n = job_desc.account .. 'x'", &["policy.lua:3", "nil value"]),
        ("if then", &["policy.lua:2", "near 'then'"]),
        ("slurm.log_info('%d', 'x')", &["policy.lua:2", "number expected"]),
        ("local n = 0", &["returned nil"]),
        ("while true do end", &["policy.lua:2", "more than 2 s of CPU time"]),
        ("local s = 'x' while true do s = s .. s end", &["policy.lua:2", "64 MiB"]),
        ("string.rep('a', 99999):find('.-.-.-b')", &["policy.lua", "more than 2 s of CPU time"]),
        ("os.exit(0)", &["without returning"]),
        ("job_desc.time_limit = 'soon' return 0", &["job_desc.time_limit", "'soon'"]),
        ("job_desc.clusters = 'locl' return 0", &["job_desc.clusters", "did you mean local?"]),
    ] {
        set_policy(&home, body);
        home.sh("onequeue submit job.sh").refused(expected);
    }
    assert!(home.jobs("--all").is_empty());
    set_policy(&home, "return slurm.SUCCESS");
    home.write(
        "oq/policy.lua",
        format!("\u{feff}{}", home.read("oq/policy.lua").replace('\n', "\r\n")),
    );
    home.submit("-H job.sh");
}

#[test]
fn time_off_the_cpu_counts_against_the_policys_deadline_alone() {
    let home = Home::new();
    home.settings("command_timeout_seconds: 60");
    set_policy(&home, "os.execute('sleep 6')\nreturn slurm.SUCCESS");
    home.submit("-H job.sh");

    home.settings("command_timeout_seconds: 1");
    home.ok("mkfifo silent");
    set_policy(&home, &format!("io.open('{}/silent')", home.dir()));
    home.sh("onequeue submit job.sh").refused(&["policy.lua", "no answer in 1 s"]);
    assert_eq!(home.jobs("--all").len(), 1);
}

#[test]
fn move_cannot_take_a_job_where_the_policy_would_not_let_it_be_submitted() {
    let home = Home::with_clusters(&["a", "b"]);
    set_policy(
        &home,
        "return job_desc.clusters == 'b' and slurm.ESLURM_ACCESS_DENIED or slurm.SUCCESS",
    );
    let id = home.submit("-M a -H job.sh");
    home.sh(&format!("onequeue move {id} -M b")).refused(&["access denied"]);
    assert_eq!(home.viable(&id), "a");
}

#[test]
fn script_for_an_older_lua_runs_and_its_messages_come_with_any_refusal() {
    let home = Home::new();
    set_policy(
        &home,
        r#"assert(job_desc.begin_time < 1 and job_desc.pn_min_cpus == 9999 and next(slurm.reservations) == nil)
        slurm.log_user("%d%% of %.1f, %s", unpack({job_desc.time_limit / 2, 0.5, job_desc.mem_per_tres}))
        job_desc.mem_per_tres = nil
        return slurm.SUCCESS"#,
    );
    home.sh("onequeue submit -t 5 -c 9999 --mem-per-gpu=1G job.sh")
        .refused(&["9999 CPUs", "policy: 2% of 0.5, gres/gpu:1024"]);
}
