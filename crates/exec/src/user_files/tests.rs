use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;
use crate::Runners;

fn setting() -> (Runner, TempDir) {
    let runner = Runners::new(None, PathBuf::new()).get(None, None, Duration::from_secs(60));
    (runner, TempDir::new().unwrap())
}

async fn write(
    runner: &Runner,
    path: &Path,
    replace: Replace,
    text: &str,
) -> Result<(), FileError> {
    let mut draft = runner.draft(path, &replace).await?;
    draft.add(text.as_bytes()).await?;
    draft.finish().await
}

async fn open(runner: &Runner, path: &Path) -> Opened {
    let Ok(Found::File(file)) = runner.look(path, u64::MAX, None).await else { panic!() };
    *file
}

#[tokio::test]
async fn any_name_is_written_listed_read_renamed_and_deleted() {
    let (runner, dir) = setting();
    for name in [&b"-rf"[..], b"a\nb\n", b"\xff\x1b[2J", b"<i>$(x) *: 'y\""] {
        let name = OsStr::from_bytes(name);
        let other = dir.path().join("other");
        let path = dir.path().join(name);
        write(&runner, &path, Replace::Nothing, "a\0b").await.unwrap();
        let Ok(Found::Directory(listed)) = runner.look(dir.path(), 0, Some("")).await else {
            panic!()
        };
        let [entry] = &listed.entries[..] else { panic!("{listed:?}") };
        assert_eq!((&*entry.name, entry.facts.size, entry.facts.mode), (name, 3, 0o644));
        assert_eq!(open(&runner, &path).await.chunk().await.unwrap().unwrap(), b"a\0b");
        runner.make_directory(&other).await.unwrap();
        assert!(matches!(runner.rename(&path, &other).await, Err(FileError::Exists)));
        runner.rename(&path, &other.join(name)).await.unwrap();
        runner.delete(&other).await.unwrap();
    }
}

#[tokio::test]
async fn replaced_file_keeps_its_mode_and_its_links_and_a_newer_one_stays() {
    let (runner, dir) = setting();
    let [file, soft, hard] = ["file", "soft", "hard"].map(|name| dir.path().join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o750)).unwrap();
    symlink("file", &soft).unwrap();
    let seen = Replace::Unchanged(open(&runner, &soft).await.stamp);
    write(&runner, &soft, seen.clone(), "new").await.unwrap();
    assert!(soft.is_symlink() && file.metadata().unwrap().mode() & 0o777 == 0o750);
    assert!(matches!(write(&runner, &soft, seen, "stale").await, Err(FileError::Changed)));
    assert_eq!(fs::read(&file).unwrap(), b"new");

    fs::hard_link(&file, &hard).unwrap();
    write(&runner, &file, Replace::Anything, "both").await.unwrap();
    assert_eq!(fs::read(&hard).unwrap(), b"both");
}

#[tokio::test]
async fn write_that_breaks_off_leaves_the_old_file_and_no_draft() {
    let (runner, dir) = setting();
    let file = dir.path().join("file");
    fs::write(&file, "old").unwrap();
    let mut draft = runner.draft(&file, &Replace::Anything).await.unwrap();
    draft.add(&[0; 1 << 20]).await.unwrap();
    drop(draft);
    let cleared = async {
        while dir.path().read_dir().unwrap().count() > 1 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(runner.deadline, cleared).await.unwrap();
    assert_eq!(fs::read(&file).unwrap(), b"old");
}

#[tokio::test]
async fn pipe_is_neither_read_nor_written() {
    let (runner, dir) = setting();
    let pipe = dir.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(matches!(runner.look(&pipe, 1, None).await, Ok(Found::Special)));
    assert!(matches!(runner.draft(&pipe, &Replace::Anything).await, Err(FileError::Refused(_))));
}
