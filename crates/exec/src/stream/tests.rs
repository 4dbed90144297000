use tokio::io::AsyncWriteExt;

use super::*;
use crate::{Runners, shell};

fn runner() -> Runner {
    Runners::new(None, Default::default()).get(None, None, Duration::from_secs(60))
}

#[tokio::test]
async fn stream_carries_bytes_both_ways_and_tells_how_it_ended() {
    let command = shell::command("sh", &["-c", "cat; echo oops >&2; exit 3"]);
    let Running { mut input, mut output, mut process } = runner().start(&command).await.unwrap();
    input.write_all(b"\0\xff\n").await.unwrap();
    input.shutdown().await.unwrap();
    let mut echoed = Vec::new();
    output.read_to_end(&mut echoed).await.unwrap();
    let Ended { code, stderr } = process.ended().await;
    assert_eq!((&echoed[..], code, &stderr[..]), (&b"\0\xff\n"[..], Some(3), "oops\n"));
}

#[tokio::test]
async fn terminal_is_resized_and_its_command_ends_at_a_hang_up() {
    let script = r#"until [ "$(stty size)" = "30 100" ]; do :; done; echo $$; exec sleep 900"#;
    let command = shell::command("sh", &["-c", script]);
    let size = Size { rows: 5, columns: 9 };
    let mut running = runner().terminal(&command, size).await.unwrap();
    running.process.resize(Size { rows: 30, columns: 100 }).await.unwrap();
    let mut pid = String::new();
    running.output.read_line(&mut pid).await.unwrap();
    drop(running);
    let gone = async {
        while std::fs::exists(format!("/proc/{}", pid.trim())).unwrap() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), gone).await.unwrap();
}
