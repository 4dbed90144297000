//! One user's storage stops answering.

use std::process::Child;

use super::Site;
use crate::support::lab::Lab;
use crate::support::until;

/// A FUSE file system, which hangs as NFS does while its process is stopped.
struct Storage<'a>(&'a Site, Child);

impl Storage<'_> {
    fn signal(&self, signal: &str) {
        self.0.ok(&format!("kill -{signal} {}", self.1.id()));
    }
}

impl Drop for Storage<'_> {
    fn drop(&mut self) {
        self.signal("CONT");
        self.0.ok("umount -l spools/labuser2");
        self.signal("KILL");
        self.1.wait().unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn others_jobs_run_and_end_while_one_users_spool_hangs() {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    site.ok("install -d -olabuser1 spools/labuser1 && install -d -olabuser2 spools/labuser2");
    site.add_onequeue_keys("dev", &format!("spool: '{}/spools/%u'", site.dir()));
    // Whatever waited for the storage would wait for longer than the test.
    site.set("command_timeout_seconds: 3600\nadopt: mine");
    site.start();
    let (ann, bob) = (&site.ann, &site.bob);
    let storage = Storage(
        &site,
        site.command("exec bindfs -f spools/labuser2 spools/labuser2").spawn().unwrap(),
    );
    until("it is mounted", || site.sh("mountpoint spools/labuser2").code == 0);
    let bobs = bob.submit("-H job.sh");
    bob.until_job(&bobs, "accepted", |job| job["native_id"].is_string());

    storage.signal("STOP");
    let cancel = bob.command(&format!("onequeue cancel {bobs}")).spawn();
    bob.until_job(&bobs, "being cancelled", |job| job["history"].to_string().contains("cancel"));
    assert_eq!(ann.ok("onequeue run -- echo through"), "through");
    assert_eq!(bob.show(&bobs)["state"], "held");

    storage.signal("CONT");
    bob.ends(&bobs, "cancelled", None);
    cancel.unwrap().wait().unwrap();
}
