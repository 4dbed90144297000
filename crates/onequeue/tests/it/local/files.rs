//! The portal's files, on this host.

use crate::support::tab::Tab;
use crate::support::{Home, assert_has, until};

fn version(page: &str) -> &str {
    page.split("name=\"version\" value=\"").nth(1).unwrap().split('"').next().unwrap()
}

#[test]
fn files_are_made_uploaded_renamed_and_deleted_by_plain_forms() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let dir = format!("?path={}/d", home.dir());
    let new = format!("/files/new?path={}", home.dir());
    assert_eq!(tab.send(&new, "-d 'name=d&is_folder=true'").0, 303);
    let (status, page) = tab.send(&new, "-d name=job.sh");
    assert_has(&page, &["name is taken", "value=\"job.sh\""]);
    assert_eq!((status, tab.send(&new, "-d name=../x").0), (409, 400));

    home.ok("echo one >a; echo two >b");
    let upload = |args| tab.send(&format!("/files/upload{dir}"), args).0;
    assert_eq!(upload("-F file=@a -F file=@b"), 303);
    let (status, page) = tab.send(&format!("/files/upload{dir}"), "-F file=@a -F file=@b");
    assert_has(&page, &["/d/a cannot be written", "/d/b cannot be written"]);
    assert_eq!(status, 409);
    assert_eq!(upload("-F 'file=@b;filename=../c'"), 400);
    assert_eq!(tab.send(&format!("/files/rename{dir}/a"), "-d name=b").0, 409);
    assert_eq!(home.ok("cat d/a d/b; stat -c %a d d/a"), "one\ntwo\n755\n644");
    assert_eq!(upload("-F replace=true -F 'file=@b;filename=a'"), 303);
    assert_eq!(tab.send(&format!("/files/rename{dir}/a"), "-d name=c").0, 303);
    assert_eq!(tab.get(&format!("/files/download{dir}/c")), (200, "two\n".to_owned()));

    home.ok("ln -s d link");
    assert_eq!(tab.send(&format!("/files/delete{dir}/../link/"), "-X POST").0, 303);
    assert_has(&tab.get(&format!("/files/delete{dir}")).1, &["everything in it"]);
    assert_eq!(home.ok("ls d"), "b\nc");
    assert_eq!(tab.send(&format!("/files/delete{dir}/.."), "-X POST").0, 422);
    assert_eq!(tab.send(&format!("/files/delete{dir}"), "-X POST").0, 303);
    home.ok("[[ ! -e d && ! -L link ]]");
}

#[test]
fn names_and_contents_stay_text_and_a_large_directory_is_paged() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let dir = format!("?path={}/d", home.dir());
    home.ok(r"mkdir d && cd d && touch n{1..300} && mkfifo pipe && echo '<script>x</script>' | tee a.svg $'<img src=x>\e\n\xff'");
    let page = tab.get(&format!("/files{dir}")).1;
    assert_has(
        &page,
        &[r"img src=x&#62;\u{1b}\n\xff", "/d/%3Cimg%20src%3Dx%3E%1B%0A%FF", "page 1 of 2"],
    );
    let view = tab.get(&format!("/files{dir}/%3Cimg%20src%3Dx%3E%1B%0A%FF")).1;
    assert_has(&view, &["&#60;script&#62;x"]);
    assert!(![page, view].concat().contains("<img src=x"));
    assert_has(&tab.get(&format!("/files{dir}&q=N30")).1, &["2 entries"]);
    home.ok("touch d/Ärger");
    assert_has(&tab.get(&format!("/files{dir}&q=%C3%A4rg")).1, &["Ärger"]);
    assert_has(&tab.get("/files?path=/proc/version").1, &["Linux version"]);

    let head = |more| tab.send(&format!("/files/download{dir}/a.svg{more}"), "-I").1;
    assert_has(&head(""), &["attachment", "application/octet-stream", "nosniff", "sandbox"]);
    assert_has(&head("&inline=true"), &["text/plain", "nosniff", "sandbox"]);
    for page in ["", "/download", "/edit"] {
        assert_eq!(tab.get(&format!("/files{page}{dir}/pipe")).0, 422);
    }
}

#[test]
fn edit_keeps_the_files_form_and_is_refused_with_its_text_if_the_file_is_newer() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let edit = format!("/files/edit?path={}/link", home.dir());
    home.ok("ln -s job.sh link");
    let save = |form: String| tab.send(&edit, &format!("-d '{form}'"));
    let opened = tab.get(&edit).1;
    let form = |text| format!("version={}&text={text}", version(&opened));
    assert_eq!(save(form("one%0D%0A")).0, 303);
    assert_eq!(home.read("job.sh"), "one\n");
    home.ok("[[ -L link && -x job.sh ]]");

    let (status, page) = save(form("typed+%3C/textarea%3E"));
    assert_has(&page, &["has changed", "typed &#60;/textarea&#62;</textarea>"]);
    assert_eq!((status, &*home.read("job.sh")), (409, "one\n"));
    assert_eq!(save(format!("{}&over={}", form("two"), version(&tab.get(&edit).1))).0, 303);
    assert_eq!(home.read("job.sh"), "two");
}

#[test]
fn upload_that_breaks_off_leaves_the_old_file_and_no_draft() {
    let home = Home::new();
    let tab = Tab::of(&home);
    home.ok("mkdir d && echo old >d/f && truncate -s 1G large");
    let has_draft = || home.ok("ls -A d") != "f";
    for (path, args) in [("d/f", "-T large"), ("d", "-F replace=true -F 'file=@large;filename=f'")]
    {
        let path = format!("/files/upload?replace=true&path={}/{path}", home.dir());
        let curl = tab.curl(&path, &format!("--limit-rate 1M {args}"));
        let mut curl = home.command(&format!("exec {curl}")).spawn().unwrap();
        until("the draft is there", has_draft);
        curl.kill().unwrap();
        curl.wait().unwrap();
        until("the draft is gone", || !has_draft());
        assert_eq!(home.read("d/f"), "old\n");
    }
}

#[test]
fn new_files_folders_and_jobs_get_the_umask_of_the_users_login() {
    for (at_start, startup_file, modes, umask) in [
        ("022", "umask 027", "640 640 750", "0027"),
        ("022", "[[ $- == *i* ]] || return; echo Welcome; umask 002", "664 664 775", "0002"),
        ("077", "umask 022", "600 600 700", "0077"),
        ("022", "exit", "600 600 700", "0077"),
    ] {
        let home = Home::new();
        home.write(".bash_profile", startup_file);
        home.ok(&format!("umask {at_start}; SHELL=/bin/bash onequeue jobs"));
        let tab = Tab::of(&home);
        let dir = home.dir();
        assert_eq!(tab.send(&format!("/files/upload?path={dir}/sent"), "-T job.sh").0, 204);
        for form in ["name=empty", "name=folder&is_folder=true"] {
            assert_eq!(tab.send(&format!("/files/new?path={dir}"), &format!("-d '{form}'")).0, 303);
        }
        assert_eq!(home.ok("echo $(stat -c %a sent empty folder)"), modes, "{startup_file}");
        tab.send("/submit", r"--data-urlencode script=$'#!/bin/sh\numask >mask'");
        until("the job has run", || !home.read("mask").is_empty());
        assert_eq!(home.read("mask").trim(), umask);
    }
}

/// A file with a second name is overwritten in place. The disk has room for the draft, but not for
/// the file to grow, or for its holes to be filled.
#[test]
#[ignore = "needs root"]
fn save_on_a_full_disk_keeps_the_old_content() {
    let home = Home::new();
    home.ok("mkdir disk && unshare --mount sh -c 'mount -t tmpfs -o size=1m none disk && onequeue jobs'");
    let tab = Tab::of(&home);
    let daemon = home.daemon().unwrap();
    let on_disk = |line: &str| home.ok(&format!("cd /proc/{daemon}/root$PWD/disk && {line}"));
    let upload = format!("/files/upload?replace=true&path={}/disk/file", home.dir());
    let save = |size: &str| {
        home.ok(&format!("head -c {size} /dev/urandom >new"));
        tab.send(&upload, "-T new")
    };
    for (old, new) in
        [("seq 9999 >file", "700k"), ("echo old >file; truncate -s 400k file", "400k")]
    {
        let before = on_disk(&format!("{old}; ln -f file twin; cksum file"));
        for size in [new, "2M"] {
            let (status, page) = save(size);
            assert_eq!(status, 422, "{old}, {size}");
            assert_has(&page, &["No space left"]);
            until("the draft is gone", || on_disk("ls -A") == "file\ntwin");
            assert_eq!(on_disk("cksum file"), before, "{old}, {size}");
        }
    }
    for size in ["10k", "200k", "0"] {
        assert_eq!(save(size).0, 204);
        on_disk(&format!("cmp twin {}/new", home.dir()));
    }
}
