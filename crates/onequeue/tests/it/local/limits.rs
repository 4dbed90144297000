//! Input far past each stated limit, with every process limited to 1 GB of data and a minute of
//! CPU.

use crate::support::Home;
use crate::support::tab::Tab;

const CAPS: &str = "ulimit -d 1000000 -t 60";
/// Makes a file that is larger than the cap, and takes no room.
const HUGE: &str = "truncate -s 8G";

/// Starts the daemon under the caps. Then asserts that each command line prints its expected text,
/// and that the daemon survives.
fn refuses(home: &Home, cases: &[(&str, &str)]) {
    let fault = |(line, expected): &(&str, &str)| {
        let result = home.sh(&format!("{CAPS}; exec 2>&1; {}", line.replace("HUGE", HUGE)));
        let is_clear = result.stdout.contains(expected) && result.stdout.len() < 4000;
        (!is_clear).then(|| format!("{line}: {}, {:.600}", result.code, result.stdout))
    };
    let daemon = || (home.ok(&format!("{CAPS}; onequeue jobs")), home.daemon()).1;
    let before = daemon();
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(before.is_some() && daemon() == before);
}

#[test]
fn submit_past_a_limit_is_refused_in_little_memory() {
    let home = Home::new();
    home.write("word", "x".repeat(120_000));
    refuses(
        &home,
        &[
            ("HUGE big.sh; onequeue submit big.sh", "4 MiB"),
            ("yes | onequeue submit", "4 MiB"),
            ("export V{1..12}=$(<word); onequeue submit job.sh", "1 MiB"),
            ("w=$(<word); onequeue submit job.sh $w $w $w $w $w $w $w $w $w $w $w $w", "1 MiB"),
            ("onequeue submit -J $(<word) job.sh", "1024"),
            ("onequeue submit --comment $(<word) job.sh", "1024"),
            ("onequeue submit --idempotency-key $(<word) job.sh", "255"),
            ("onequeue submit -a 0-4000000 job.sh", "limit of 1000001"),
            ("onequeue submit -a 1-99999999999 job.sh", "4000000"),
            ("onequeue submit -d afterok:$(seq -s: 20000) job.sh", "more than 10000 jobs"),
            (
                "id=$(onequeue submit -Ha 0-999999 job.sh); onequeue cancel ${id}_[1-999999]",
                "limit of 10000",
            ),
        ],
    );
}

#[test]
fn settings_past_a_limit_are_refused_in_little_memory() {
    let home = Home::with_clusters(&["a"]);
    let laughs = (1..10).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10)));
    home.write("laughs", "a0: &a0 x\n".to_owned() + &laughs.collect::<String>());
    home.write("deep", "[".repeat(500_000));
    home.write("endless.lua", "local s = 'x' while true do s = s .. s end");
    home.settings("command_timeout_seconds: 60");
    refuses(
        &home,
        &[
            ("HUGE oq/clusters.d/b.yml; onequeue clusters", "1 MiB"),
            ("rm oq/*/b.yml; cp laughs oq/clusters.d/c.yml; onequeue clusters", "c.yml"),
            ("rm oq/*/c.yml; cp deep oq/clusters.d/d.yml; onequeue clusters", "d.yml"),
            (
                "rm oq/*/d.yml; mkdir many; touch many/{1..5000}.yml; mv oq/clusters.d few; \
                 mv many oq/clusters.d; onequeue clusters; rm -r oq/clusters.d; mv few oq/clusters.d",
                "1000",
            ),
            ("cp endless.lua oq/policy.lua; onequeue submit job.sh", "64 MiB"),
            ("echo 'while true do end' >oq/policy.lua; onequeue submit job.sh", "2 s"),
        ],
    );
}

#[test]
fn simulation_past_a_limit_is_refused_in_little_memory() {
    let home = Home::new();
    home.write("ok.conf", "NodeName=n CPUs=1\nPartitionName=p Nodes=n Default=YES\n");
    home.write("ok.csv", "submit,runtime\n0,1\n");
    home.write("wide.conf", "NodeName=n[1-99999]x[1-99999] CPUs=1\n");
    home.write("loop.conf", "Include loop.conf\nInclude loop.conf\n");
    refuses(
        &home,
        &[
            ("HUGE big.conf; onequeue simulate --slurm-conf big.conf --jobs ok.csv", "16 MiB"),
            ("HUGE big.csv; onequeue simulate --slurm-conf ok.conf --jobs big.csv", "512 MiB"),
            ("onequeue simulate --slurm-conf wide.conf --jobs ok.csv", "1048576"),
            ("onequeue simulate --slurm-conf loop.conf --jobs ok.csv", "loop.conf"),
        ],
    );
}

#[test]
fn app_past_a_limit_is_refused_in_little_memory() {
    let home = Home::new();
    let numbers = |count: u32| (0..count).map(|n| format!("f{n},")).collect::<String>();
    let choices =
        format!("form: [a]\nattributes: {{a: {{widget: select, options: [{}]}}}}", numbers(20_000));
    home.app("fields", &[("form.yml", &format!("form: [{}]", numbers(5000)))]);
    home.app("choices", &[("form.yml", &choices)]);
    home.app("erb", &[("form.yml.erb", "<%= 'x' * 100_000_000 %>")]);
    home.app("plain", &[("form.yml", "form: [a]")]);
    refuses(
        &home,
        &[
            ("onequeue apps launch fields", "500 fields"),
            ("onequeue apps launch choices", "10000 choices"),
            ("onequeue apps launch erb", "4 MiB"),
            ("onequeue apps launch plain --set a=$(printf %100000s | tr ' ' x)", "4096"),
            ("HUGE oq/apps/plain/template/big; onequeue apps launch plain", "256 MiB"),
            (
                "cd oq/apps/plain/template; rm big; touch {1..10500}; onequeue apps launch plain",
                "10000 files",
            ),
            ("HUGE oq/apps/plain/form.yml; onequeue apps launch plain", "4 MiB"),
        ],
    );
}

#[test]
fn request_past_a_limit_is_refused_in_little_memory() {
    let home = Home::new();
    home.write("deep", "[".repeat(9_000_000));
    home.ok(&format!("{CAPS}; {HUGE} big; onequeue jobs"));
    let api = |args: &str| {
        let curl = "curl -sS --unix-socket oq/onequeue.sock -H content-type:application/json";
        format!("{curl} -X POST {args} http://x/api/v1/jobs")
    };
    let tab = Tab::of(&home);
    let big = format!("path={}/big", home.dir());
    let page = |path: &str, args| tab.curl(path, args) + " | grep -o '>[^<]*[.]<'";
    let form = "-X POST -T big -H content-type:application/x-www-form-urlencoded";
    refuses(
        &home,
        &[
            (&api("-T big"), "40 MiB"),
            (&api("-T - <big"), "40 MiB"),
            (&api("-T deep"), "recursion limit"),
            (&page(&format!("/files/edit?{big}"), ""), "2.0 MiB"),
            (&page(&format!("/files/edit?{big}"), form), "form is too large"),
        ],
    );
}
