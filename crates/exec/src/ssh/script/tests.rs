use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use onequeue_spool::{FileOp, random_id};

use super::*;

fn bash(script: &[u8]) -> Vec<u8> {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", SHELL]).env("SECRET", "1").env("KEPT", "2");
    let mut shell =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(script).unwrap();
    shell.wait_with_output().unwrap().stdout
}

fn ask(body: &str) -> Output {
    let mark = random_id();
    unframe(&bash(&framed(body, &mark)), &mark).unwrap()
}

#[test]
fn only_a_whole_frame_is_an_answer_whatever_surrounds_it() {
    let mark = random_id();
    let banner = "42|alice|RUNNING\n".repeat(14).into_bytes();
    let stdout = bash(&framed("printf 'a\\0b'; echo oh no >&2; exit 3", &mark));
    let output = unframe(&[&banner[..], &stdout, &banner].concat(), &mark).unwrap();
    assert_eq!(
        (output.code, &output.stdout[..], &*output.stderr),
        (Some(3), &b"a\0b"[..], "oh no")
    );
    for cut in 0..stdout.len() - 1 {
        assert!(unframe(&[&stdout[..cut], &banner[..]].concat(), &mark).is_none(), "{cut}");
    }
}

#[test]
fn script_that_is_cut_short_does_nothing() {
    let script = framed("echo one\necho two", &random_id());
    assert!((0..script.len()).step_by(7).all(|cut| bash(&script[..cut]).is_empty()));
}

#[test]
fn command_gets_its_words_its_input_and_only_its_variables() {
    let hostile = "$(id) `id` '\"; * \\\n!! é";
    let show = r#"printf '%s|' "$1" "$2" "$OWN" "${SECRET-}" "$KEPT"; cat"#;
    let sent = Command {
        group: None,
        program: "sh".into(),
        arguments: ["-c", show, "sh", hostile, ""].map(str::to_owned).into(),
        inherited: vec!["KEPT".into(), "PATH".into()],
        environment: vec![("OWN".into(), hostile.into())],
        stdin: b"\0\xff".to_vec(),
        conf: None,
    };
    let output = ask(&command(&sent, Duration::from_secs(100)).unwrap());
    assert_eq!(output.stdout, [format!("{hostile}||{hostile}||2|").as_bytes(), b"\0\xff"].concat());
}

#[test]
fn shell_does_to_files_what_this_program_does() {
    let token = random_id();
    let name = "a 'b' $(c)";
    let run = |perform: &dyn Fn(FileOp) -> io::Result<Vec<u8>>| {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(name).join(path);
        let dirs = vec![at("1"), at("2")];
        let mut message = Vec::new();
        let look =
            || FileOp::Look(["1", "2", "3", "1/script"].map(|dir| (at(dir), token.clone())).into());
        let link = |index, text: &str| FileOp::Link { dir: at("1"), index, text: text.to_owned() };
        let read = |path, offset| FileOp::Read { path: at(path), offset, limit: 4 };
        let write = |path, text: &str, mode| FileOp::Write {
            draft: at("d"),
            bytes: text.into(),
            path: at(path),
            mode,
        };
        let deliver =
            || FileOp::Deliver { dir: at("1"), run: "r".into(), text: "!".into(), to: at("out") };
        let stage = || FileOp::Stage {
            dirs: dirs.clone(),
            script: "#!x".into(),
            environment: "A=1\0".into(),
        };
        for work in [
            stage(),
            link(0, "open:a:b"),
            link(0, "shut:late"),
            link(1, &format!("claim:{token}:7:0:1:host:n")),
            link(2, "two\nlines"),
            write("1/receipt.1", "rece\0ipt\n\n", Some(0o600)),
            write("out", "ab", None),
            write("out", "\0c", Some(0o750)),
            deliver(),
            deliver(),
            stage(),
            look(),
            read("out", 1),
            read("out", u64::MAX),
            read("2/environment", 0),
            read("none", 0),
            read("1", 0),
            FileOp::ReplaceEach(vec![(at("1/record"), "a".into()), (at("2/record"), "b".into())]),
            FileOp::ReplaceEach(vec![(at("2/record"), "c".into())]),
            FileOp::ReplaceEach(vec![(at("none/record"), "d".into())]),
            read("2/record", 0),
            FileOp::List(at("1")),
            FileOp::List(at("none")),
            FileOp::Enter(at("1")),
            FileOp::Enter(at("out")),
            FileOp::Enter(at("none")),
            FileOp::CleanUp(vec![at("1"), at("none")]),
            link(0, "shut:gone"),
            FileOp::Remove(vec![at("out"), at("none")]),
            read("out", 0),
        ] {
            let text = |answer: Vec<u8>| {
                let text = answer.escape_ascii().to_string();
                text.replace(" (os error 20)", "").replace("\\x00100", "\\x00")
            };
            message.push(
                perform(work).map(text).map_err(|error| error.kind() == io::ErrorKind::NotFound),
            );
        }
        assert_eq!(at("2").metadata().unwrap().permissions().mode() & 0o777, 0o700);
        message
    };
    let here = run(&FileOp::perform);
    let there = run(&|op| file_op_result(ask(&op.to_bash().unwrap())));
    assert_eq!(here[12], Ok(r"5\x00750\x00b\x00c!".to_owned()));
    here.iter().zip(&there).enumerate().for_each(|(step, (a, b))| assert_eq!(a, b, "step {step}"));
}

#[test]
fn shell_gives_a_file_the_stamp_that_this_program_gives() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let stamp = || FileOp::Stamp(file.path().to_owned());
    assert_eq!(
        file_op_result(ask(&stamp().to_bash().unwrap())).unwrap(),
        stamp().perform().unwrap()
    );
}

#[test]
#[ignore = "needs root and bindfs"]
fn shell_and_this_program_see_new_files_behind_a_cache_of_missing_names() {
    let token = random_id();
    let top = tempfile::tempdir().unwrap();
    let [server, client] = ["server", "client"].map(|name| top.path().join(name));
    let run = |program: &str, words: &[&std::ffi::OsStr]| {
        assert!(std::process::Command::new(program).args(words).status().unwrap().success());
    };
    run("mkdir", &[server.as_ref(), client.as_ref()]);
    run(
        "bindfs",
        &["-onegative_timeout=3600,attr_timeout=3600".as_ref(), server.as_ref(), client.as_ref()],
    );
    let look = || {
        let look = || FileOp::Look(vec![(client.clone(), token.clone())]);
        let answers = [look().perform(), file_op_result(ask(&look().to_bash().unwrap()))];
        answers.map(|answer| answer.unwrap_or_default().escape_ascii().to_string())
    };
    look();
    std::os::unix::fs::symlink(format!("claim:{token}:7:0:1:host:n"), server.join("gate.0"))
        .unwrap();
    look();
    std::fs::write(server.join("receipt.0"), "the end").unwrap();
    let answers = look();
    run("umount", &["-l".as_ref(), client.as_ref()]);
    assert!(
        answers.iter().all(|answer| answer.contains("claim:") && answer.contains("the end")),
        "{answers:?}"
    );
}
