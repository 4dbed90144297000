//! Through the drop-in commands, an administrator has the rights that Slurm gives them.

use super::Site;
use crate::support::assert_has;

#[test]
#[ignore = "needs the lab"]
fn root_raises_a_time_limit_and_places_an_admins_hold_and_other_users_cannot() {
    let site = Site::serving(&["teach"], "");
    for home in [&*site, &site.ann, &site.bob] {
        home.ok("onequeue shims install path");
    }
    let id = site.ann.ok("sg labgroup -c 'onequeue submit -t 10 --begin=now+1day job.sh'");
    let native_id = site.ann.native_id(&id);
    let update = format!("scontrol update job={id} TimeLimit=20 Priority=77");
    for user in [&*site.ann, &site.bob] {
        let denied = user.sh(&update);
        assert_eq!(denied.code, 1, "{denied:#?}");
    }
    site.ok(&update);
    let ask = |format| {
        site.ann.slurm("teach", &format!("/usr/bin/squeue -h -o '{format}' -j {native_id}"))
    };
    assert_eq!(ask("%l %Q %g"), "20:00 77 labgroup");
    site.ok(&format!("scontrol hold {id}"));
    assert_eq!(ask("%r"), "JobHeldAdmin");
    site.ann.until_state(&id, "held");
    assert_has(&site.ann.sh(&format!("scontrol release {id}")).stderr, &["denied"]);
    site.ok(&format!("scontrol release {id}"));
    site.ann.until_state(&id, "pending");
    site.ann.ok(&format!("rm -r path && onequeue cancel {id}"));
}
