//! `onequeue apps check`

use crate::support::{Home, assert_has};

#[test]
fn what_the_site_lacks_is_a_warning_and_nothing_is_submitted() {
    let home = Home::new();
    let form = "cluster: owens\nform:\n  - auto_accounts\n  - global_size\n  - licence\nattributes:\n  licence: {required: true}";
    home.app("x", &[("form.yml", form)]);
    let result = home.sh("onequeue apps check oq/apps/x");
    assert_has(
        &result.stderr,
        &["form.yml:1", "owens", "form.yml:3", "form.yml:4", "form.yml:5", "is required"],
    );
    assert_has(&result.ok(), &["renders: 0 errors, 4 warnings"]);
    assert!(home.daemon().is_none());
    for own in ["jupyterlab", "desktop"] {
        let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../../apps");
        assert_has(
            &home.ok(&format!("onequeue apps check {dir}/{own}")),
            &["0 errors, 0 warnings"],
        );
    }
}

#[test]
fn each_kind_of_fault_is_named_with_its_file_and_line() {
    let home = Home::new();
    for (file, text, expected) in [
        ("form.yml", "form: [a]\nattributes: b: c", "form.yml:2"),
        ("form.yml.erb", "form: []\n<% require 'site_private' %>", "form.yml.erb:2"),
        ("manifest.yml", "name: [", "manifest.yml:"),
        ("submit.yml.erb", "script:\n  native: <%= '{a: b}' %>", "submit.yml.erb:2"),
        ("submit.yml", "batch_connect:\n  template: other", "submit.yml:2"),
        ("template/script.sh.erb", "\n\n<%= context.missing %>", "script.sh.erb:3"),
        ("view.html.erb", "<% if %>", "view.html.erb:1"),
    ] {
        home.ok("rm -rf oq/apps");
        home.app("x", &[("form.yml", "form: []"), (file, text)]);
        let result = home.sh("onequeue apps check oq/apps/x");
        assert_has(&result.stderr, &["error: ", expected, "hint: "]);
        assert_eq!(result.code, 1, "{result:?}");
    }
    assert_eq!(
        ["nowhere", "oq"].map(|dir| home.sh(&format!("onequeue apps check {dir}")).code),
        [1, 1]
    );
}

#[test]
fn app_that_was_saved_on_windows_runs_as_any_other() {
    let home = Home::new();
    let files = [
        ("form.yml.erb", "form:\n  - word\nattributes:\n  word: <%= 'é' %>\n"),
        ("submit.yml", "script:\n  job_name: saved\n"),
        ("template/before.sh", "export first=1\nexport second=2\n"),
        ("template/script.sh.erb", "#!/bin/bash\necho \"<%= context.word %>$first$second.\"\n"),
    ];
    let saved = files.map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    home.app(
        "x",
        &files.iter().zip(&saved).map(|(file, text)| (file.0, text.as_str())).collect::<Vec<_>>(),
    );
    home.ok("chmod -R a-x,u+X oq/apps");
    let id = home.ok("onequeue apps launch x");
    assert_eq!(home.ends(&id, "completed", Some(0))["name"], "saved");
    assert_eq!(home.ok(&format!("onequeue logs {id}")), "é12.");
}

#[test]
fn template_finds_its_own_folder_and_user_and_a_missing_name_is_one_line() {
    let home = Home::new();
    let script = "<% raise unless ENV['USER'] == Etc.getpwuid.name %>\
        <%= BatchConnect::App.from_token(session.token).root.join('form.yml').read %>";
    home.app("x", &[("form.yml", "form: []"), ("template/script.sh.erb", script)]);
    home.ok("onequeue apps check oq/apps/x");
    home.app("x", &[("template/script.sh.erb", "<%= context.size %>")]);
    assert_has(&home.sh("onequeue apps check oq/apps/x").stderr, &["no 'size' here\nhint: "]);
}
