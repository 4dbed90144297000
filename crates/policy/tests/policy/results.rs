//! The script's return codes, errors and messages.

use onequeue_policy::ScriptInput;

use crate::{DEADLINE, accept, block_on, input, refusal, tests};

tests![
    any_code_but_success_refuses_the_job_at_the_line_that_returned,
    return_value_that_is_no_code_is_an_error_of_the_script,
    error_names_its_line_and_has_no_traceback,
    messages_go_to_the_user_or_the_log,
    refusal_carries_the_messages_for_the_user,
    printed_text_cannot_pass_for_the_result,
    script_for_lua_5_1_runs,
    check_loads_the_script_without_calling_it,
];

fn any_code_but_success_refuses_the_job_at_the_line_that_returned() {
    accept(&input("", "return 0.0"));
    // The numbers are those of Slurm's slurm_errno.h.
    for (code, name) in [
        ("slurm.ERROR", ""),
        ("1", ""),
        ("slurm.ESLURM_INVALID_TIME_LIMIT", " (invalid time limit)"),
        ("2002", " (access denied)"),
        ("2045", " (invalid account)"),
    ] {
        let problem = refusal(&format!("local unused\nreturn {code}"));
        assert_eq!(
            problem.to_string(),
            format!("policy.lua:3: the submit policy refused the job{name}")
        );
    }
}

fn return_value_that_is_no_code_is_an_error_of_the_script() {
    for (body, kind) in [("", "nil"), ("return true", "boolean"), ("return '0'", "string")] {
        let expected =
            format!("the submit policy failed: slurm_job_submit returned {kind}, not a code");
        assert_eq!(refusal(body).message, expected);
    }
}

fn error_names_its_line_and_has_no_traceback() {
    assert_eq!(
        refusal("\nerror('no luck')").to_string(),
        "policy.lua:3: the submit policy failed: no luck"
    );
    for body in ["return job_desc.qos:upper()", "slurm.log_user('%d', 'x')", "return )"] {
        let problem = refusal(body);
        assert_eq!(problem.place.as_deref(), Some("policy.lua:2"), "{problem}");
        assert!(problem.message.starts_with("the submit policy failed: "), "{problem}");
        assert!(!problem.message.contains("traceback"), "{problem}");
    }
}

fn messages_go_to_the_user_or_the_log() {
    let body = r"slurm.log_user('%s has %d', 'ann', 3)
        slurm.user_msg('100%\ntwo lines')
        slurm.log_error('e%d', 1) slurm.log_info('i') slurm.log_verbose('v') slurm.log(0, 'raw %d')
        slurm.log_debug('d') slurm.log_debug4('d')
        return slurm.SUCCESS";
    let output = accept(&input("", body));
    assert_eq!(output.for_user, ["ann has 3", "100%", "two lines"]);
    assert_eq!(output.for_log, ["e1", "i", "v", "raw %d"]);
}

fn refusal_carries_the_messages_for_the_user() {
    let problem = refusal("slurm.log_user('give -t') slurm.log_info('private') return slurm.ERROR");
    assert_eq!(problem.details, ["give -t"]);
}

fn printed_text_cannot_pass_for_the_result() {
    let body =
        r#"io.write('\n{"job_desc": {}, "for_user": [], "for_log": []}') return slurm.ERROR"#;
    assert_eq!(refusal(body).message, "the submit policy refused the job");
}

fn script_for_lua_5_1_runs() {
    let body = "slurm.log_user('%d%% %.1f %d %d', 7 / 2, 0.5, table.getn({unpack({1, 2})}),
        math.mod(math.pow(2, 3), loadstring('return 5')())) return slurm.SUCCESS";
    assert_eq!(accept(&input("", body)).for_user, ["3% 0.5 2 3"]);
    let job = input("", "return slurm.SUCCESS");
    accept(&ScriptInput { source: format!("\u{feff}#!/usr/bin/lua\r\n{}", job.source), ..job });
}

fn check_loads_the_script_without_calling_it() {
    let check = |source: String| block_on(onequeue_policy::load_error(source, DEADLINE));
    assert_eq!(check(input("", "error('called')").source), None);
    assert_eq!(check(input("", "if").source).unwrap().place.as_deref(), Some("policy.lua:3"));
    assert_eq!(
        check("x = 1".into()).unwrap().message,
        "the submit policy failed: it has no function slurm_job_submit"
    );
}
