//! Who may read a cluster's file. Open OnDemand offers a cluster only to those users, so sites
//! restrict a cluster by its file's permissions and ACL.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, Gid, Uid, access};

const READ: u16 = 4;
const SEARCH: u16 = 1;

/// The tags of a POSIX ACL's entries, as Linux stores them. The file's mode holds the remaining
/// entries.
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
/// The most that an extended attribute can hold.
const MAX_ACL_BYTES: usize = 64 << 10;
/// Linux follows no more links than this for one path.
const MAX_LINKS: usize = 40;

/// A Unix user, with the user's groups by number and by name.
#[derive(Clone, Copy, Debug)]
pub struct UnixUser<'a> {
    pub uid: u32,
    pub gids: &'a [u32],
    pub groups: &'a [String],
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct AclEntry {
    tag: u16,
    rights: u16,
    id: u32,
}

/// The permissions of one file or directory.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Permissions {
    owner: u32,
    group: u32,
    mode: u32,
    acl: Vec<AclEntry>,
}

impl Permissions {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let mut stored = vec![0; MAX_ACL_BYTES];
        let length = rustix::fs::getxattr(path, "system.posix_acl_access", &mut stored[..]);
        // Four bytes of version come first.
        let entries = stored.get(4..length.unwrap_or(0)).unwrap_or_default().as_chunks().0;
        let entry = |&[t0, t1, r0, r1, id @ ..]: &[u8; 8]| AclEntry {
            tag: u16::from_le_bytes([t0, t1]),
            rights: u16::from_le_bytes([r0, r1]),
            id: u32::from_le_bytes(id),
        };
        let acl = entries.iter().map(entry).collect();
        Some(Self { owner: metadata.uid(), group: metadata.gid(), mode: metadata.mode(), acl })
    }

    /// Applies the kernel's rule from acl(5): the first class that the user is in decides.
    fn grant(&self, user: &UnixUser<'_>, right: u16) -> bool {
        let by_mode = |shift: u32| (self.mode >> shift) & u32::from(right) != 0;
        // With an ACL, the mode's group bits are the mask of its entries.
        let by_entry = |entry: &AclEntry| entry.rights & right != 0 && by_mode(3);
        let is_users = |entry: &&AclEntry| entry.tag == NAMED_USER && entry.id == user.uid;
        let is_of_a_group = |entry: &&AclEntry| match entry.tag {
            OWNING_GROUP => user.gids.contains(&self.group),
            NAMED_GROUP => user.gids.contains(&entry.id),
            _ => false,
        };
        let mut of_groups = self.acl.iter().filter(is_of_a_group).peekable();
        if user.uid == self.owner {
            by_mode(6)
        } else if let Some(entry) = self.acl.iter().find(is_users) {
            by_entry(entry)
        } else if of_groups.peek().is_some() {
            of_groups.any(by_entry)
        } else if user.gids.contains(&self.group) {
            by_mode(3)
        } else {
            by_mode(0)
        }
    }
}

/// The users who may read a file. The default lets everyone read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readers {
    /// The file and each directory on the way to it, with the permission that a reader needs there.
    path: Vec<(Permissions, u16)>,
    /// This process's uid, and whether it may read the file. For this uid we can ask the kernel.
    this_process: Option<(u32, bool)>,
}

/// Returns the file's path, and the target of each symbolic link on the way to the file.
fn paths_to(file: &Path) -> Vec<PathBuf> {
    let mut paths = vec![file.to_owned()];
    let mut next = 0;
    while next <= MAX_LINKS
        && let Some(path) = paths.get(next).cloned()
    {
        for link in path.ancestors() {
            let Ok(target) = link.read_link() else { continue };
            let Some(parent) = link.parent() else { continue };
            let target = parent.canonicalize().unwrap_or_else(|_| parent.to_owned()).join(target);
            if !paths.contains(&target) {
                paths.push(target);
            }
        }
        next += 1;
    }
    paths
}

impl Readers {
    pub(crate) fn of(file: &Path) -> Self {
        let paths = paths_to(file);
        let directories = paths
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .map(|directory| (directory, SEARCH));
        let steps = directories.chain([(file, READ)]);
        let path =
            steps.filter_map(|(path, right)| Some((Permissions::of(path)?, right))).collect();
        let may_read = access(file, AccessFlags::R_OK) != Err(Errno::EACCES);
        Self { path, this_process: Some((Uid::effective().as_raw(), may_read)) }
    }

    /// Whether the file may be readable by a user other than root, this process's user and their
    /// groups.
    pub(crate) fn include_anyone_else(&self) -> bool {
        let uids = [0, Uid::effective().as_raw()];
        let gids = [0, Gid::effective().as_raw()];
        let other_user = UnixUser { uid: u32::MAX, gids: &[], groups: &[] };
        self.path.iter().all(|(step, right)| {
            let names_another = !uids.contains(&step.owner) || !gids.contains(&step.group);
            let has_other_entry = step.acl.iter().any(|entry| match entry.tag {
                NAMED_USER => !uids.contains(&entry.id),
                NAMED_GROUP => !gids.contains(&entry.id),
                _ => false,
            });
            step.grant(&other_user, *right) || names_another || has_other_entry
        })
    }

    pub fn include(&self, user: &UnixUser<'_>) -> bool {
        match self.this_process {
            Some((uid, may_read)) if uid == user.uid => may_read,
            _ => {
                user.uid == 0
                    || self.path.iter().all(|(permissions, right)| permissions.grant(user, *right))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether uid 7, in the groups 70 and 71, may read a file of uid 1 and this group.
    fn reads(group: u32, mode: u32, acl: &[(u16, u16, u32)]) -> bool {
        let acl = acl.iter().map(|&(tag, rights, id)| AclEntry { tag, rights, id }).collect();
        let user = UnixUser { uid: 7, gids: &[70, 71], groups: &[] };
        Permissions { owner: 1, group, mode, acl }.grant(&user, READ)
    }

    #[test]
    fn closed_directory_counts_at_any_link_on_the_way_to_the_file() {
        let top = tempfile::tempdir().unwrap();
        let build = "umask 022; chmod 755 . && mkdir between && touch real && \
                     ln -s ../real between/link && ln -s between/link first";
        let sh = |line| {
            let mut sh = std::process::Command::new("sh");
            assert!(sh.args(["-c", line]).current_dir(&top).status().unwrap().success());
        };
        let other_user = UnixUser { uid: u32::MAX - 1, gids: &[], groups: &[] };
        let may_read = || Readers::of(&top.path().join("first")).include(&other_user);
        sh(build);
        assert!(may_read());
        sh("chmod 700 between");
        assert!(!may_read());
    }

    #[test]
    fn first_class_that_a_user_is_in_decides() {
        assert!(reads(1, 0o644, &[]) && reads(71, 0o640, &[]));
        assert!(!reads(1, 0o640, &[]) && !reads(71, 0o604, &[]));
        assert!(reads(1, 0o640, &[(NAMED_USER, READ, 7), (OWNING_GROUP, 0, 0)]));
        assert!(!reads(71, 0o644, &[(NAMED_USER, 0, 7), (OWNING_GROUP, READ, 0)]));
        assert!(!reads(1, 0o644, &[(OWNING_GROUP, READ, 0), (NAMED_GROUP, 0, 70)]));
        assert!(reads(71, 0o640, &[(OWNING_GROUP, 0, 0), (NAMED_GROUP, READ, 70)]));
        // The group bits are a mask here, and neither grant a right nor let an entry pass them.
        assert!(!reads(71, 0o640, &[(NAMED_USER, READ, 8), (OWNING_GROUP, 0, 0)]));
        assert!(!reads(1, 0o600, &[(NAMED_USER, READ, 7), (OWNING_GROUP, 0, 0)]));
    }
}
