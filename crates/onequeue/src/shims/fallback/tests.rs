//! Each reason for which a command does not fall through, beside a case that does.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_auth::LocalUser;
use onequeue_broker::adoption::spool_record::SpoolRecord;
use onequeue_config::{Cluster, ClusterSummary, Config, IdConflict, Paths, Settings, Summary};
use onequeue_model::array::Array;
use onequeue_model::gate::{Claim, Entry, Gate};
use onequeue_model::routing::Route;
use onequeue_model::{
    Attempt, Ending, Job, JobId, JobKind, Listing, NativeState, Problem, Row, State, SubmissionId,
};
use onequeue_shims::{Id, scontrol};
use onequeue_slurm_syntax::sbatch;

use super::Refusal::{self, *};
use super::identify::{self, JobDirectory, Purpose};
use super::new_job::{self, NewJob};
use super::site::Site;
use super::{control, refusal};
use crate::client::ClientError;

const SLURM: &str = "v2: {job: {adapter: slurm}}";
const OWN_ID: u64 = 100_000_001;

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

/// Returns a site whose home is the cluster `a`, with free ids from 50, beside `b` with ids from 5000.
fn site() -> Site {
    let summary_of = |name: &str, first| {
        let cluster = ClusterSummary {
            native_name: name.to_uppercase(),
            is_drained: false,
            pins: false,
            has_accounting: true,
            is_only_slurm: false,
            free_ids: Ok(first..=first + 100),
        };
        (name.to_owned(), cluster)
    };
    let clusters = ["a", "b"].map(|name| (name.to_owned(), Cluster::from_text(name, SLURM)));
    Site {
        paths: Paths { config: "/c".into(), state: "/s".into(), run: "/r".into() },
        is_site: true,
        config: Config {
            settings: Settings { default: Some("a".into()), ..Settings::default() },
            clusters: clusters.into(),
            policy: None,
            broken: Vec::new(),
            warnings: Vec::new(),
        },
        summary: Some(Summary {
            ledger: "ours".into(),
            own_ids: OWN_ID..=OWN_ID + 1000,
            users_near_quota: Default::default(),
            clusters: [summary_of("a", 50), summary_of("b", 5000)].into(),
        }),
        user: LocalUser::this_process(),
        environment: BTreeMap::new(),
    }
}

fn site_where(change: impl FnOnce(&mut Site)) -> Site {
    let mut site = site();
    change(&mut site);
    site
}

fn site_with_summary(change: impl FnOnce(&mut ClusterSummary)) -> Site {
    site_where(|site| change(site.summary.as_mut().unwrap().clusters.get_mut("a").unwrap()))
}

fn site_with_file(text: &str) -> Site {
    site_where(|site| drop(site.config.clusters.insert("a".into(), Cluster::from_text("a", text))))
}

/// Returns the cluster of a new job, followed by the options that its submit gains.
fn submit_script(site: &Site, directive: &str, options: &str) -> Result<String, Refusal> {
    let script = format!("#!/bin/sh\n#SBATCH {directive}\n");
    let batch = sbatch::read("job", script.as_bytes(), &BTreeMap::new(), &words(options)).unwrap();
    let job = NewJob { given: &batch.given, options: &batch.options, noted_jobs: 2 };
    let plan = new_job::plan(site, &job)?;
    let pin = plan.pin.map(|name| format!("-M{name}"));
    Ok([vec![plan.cluster.name.to_owned()], pin.into_iter().collect(), plan.added]
        .concat()
        .join(" "))
}

fn submit(site: &Site, options: &str) -> Result<String, Refusal> {
    submit_script(site, "", options)
}

#[test]
fn only_a_request_that_reached_no_daemon_falls_through() {
    let problem = || Problem::new("", "");
    assert_eq!(refusal::check_unsent(&ClientError::Unreached(problem())), Ok(()));
    assert_eq!(
        refusal::check_unsent(&ClientError::Unanswered(problem())),
        Err(MayHaveBeenReceived)
    );
    assert_eq!(refusal::check_unsent(&ClientError::Failed(problem())), Err(OtherFailure));

    let given = sbatch::parse_words(&words("--idempotency-key=k"), &[]).unwrap().options;
    let job = NewJob { given: &given, options: &Default::default(), noted_jobs: 0 };
    assert_eq!(new_job::plan(&site(), &job).unwrap_err(), HasIdempotencyKey);
}

#[test]
fn no_list_of_jobs_falls_through() {
    assert_eq!(
        ["squeue", "sacct", "sprio"].map(refusal::check_command),
        [const { Err(PartialListing) }; 3]
    );
    assert_eq!(refusal::check_command("seff"), Err(OnlyDaemonAnswers));
    assert_eq!(scontrol_jobs(&site(), "show job"), Err(PartialListing));
    assert_eq!(scontrol_jobs(&site(), "ping"), Err(OnlyDaemonAnswers));
    assert_eq!(scontrol_jobs(&site(), "show partition"), Ok(Vec::new()));
}

#[test]
fn new_job_goes_to_its_home_or_named_cluster_with_that_clusters_settings() {
    assert_eq!(submit(&site(), "-t 5 -a 1-1000 -W").unwrap(), "a");
    assert_eq!(submit(&site(), "-M b").unwrap(), "b");
    assert_eq!(submit_script(&site(), "-M b", "").unwrap(), "b -MB");
    assert_eq!(submit(&site_with_summary(|a| a.pins = true), "").unwrap(), "a -MA");
    let keys = "{partitions: {x: y}, options: [--qos=q]}";
    let site =
        site_with_file(&format!("v2: {{job: {{adapter: slurm}}, custom: {{onequeue: {keys}}}}}"));
    assert_eq!(submit(&site, "-p x").unwrap(), "a --qos=q --partition=y");

    let mut site = site_with_summary(|a| a.is_drained = true);
    site.environment.insert("ONEQUEUE_CLUSTER".into(), "a,b".into());
    assert_eq!(submit(&site, "").unwrap(), "b");
}

#[test]
fn new_job_never_skips_a_rule_that_only_the_daemon_enforces() {
    let refusal = |site: Site| submit(&site, "-p x").unwrap_err();
    for policy in [Ok(String::new()), Err(Problem::new("unreadable", ""))] {
        let site = site_where(|site| site.config.policy = Some(policy));
        assert_eq!(scontrol_jobs(&site, "update job=60 timelimit=5"), Err(Policy));
        assert_eq!(refusal(site), Policy);
    }
    assert_eq!(refusal(site_where(|site| site.summary = None)), NoSummary);
    assert_eq!(refusal(site_with_summary(|a| a.is_drained = true)), Drained("a".into()));
    let root = site_where(|site| site.user.why_not_ordinary = Some("root".into()));
    assert_eq!(refusal(root), NotAnOrdinaryUser("root".into()));
    let acl = "v2: {job: {adapter: slurm}, acls: [{adapter: group, groups: [no-such-group]}]}";
    assert!(matches!(refusal(site_with_file(acl)), Closed { .. }));
    assert!(matches!(refusal(site_with_file("v2: [")), UnusableConfiguration(_)));
    let drops = "v2: {job: {adapter: slurm}, custom: {onequeue: {partitions: {x: null}}}}";
    assert!(matches!(refusal(site_with_file(drops)), OptionIsDropped { .. }));

    let with_limit = |limit| site_where(|site| site.config.settings.max_jobs_per_user = limit);
    assert_eq!(submit(&with_limit(6), "").unwrap(), "a");
    assert_eq!(submit(&with_limit(6), "-a 1-2"), Err(NearQuota(6)));
    let mut site = with_limit(6);
    site.summary.as_mut().unwrap().users_near_quota.insert(site.user.owner.uid);
    assert_eq!(refusal(site), NearQuota(6));
}

#[test]
fn new_job_needs_one_slurm_cluster_here_that_sees_its_files() {
    assert_eq!(submit(&site_where(|site| site.config.settings.default = None), ""), Err(NoHome));
    assert_eq!(submit(&site(), "-M c"), Err(UnknownCluster("c".into())));
    for options in ["-M a,b", "-M all"] {
        assert_eq!(submit(&site(), options), Err(SeveralClusters));
    }
    for job in ["adapter: local", "adapter: slurm, submit_host: far"] {
        let site = site_with_file(&format!("v2: {{job: {{{job}}}}}"));
        assert_eq!(submit(&site, ""), Err(NotSlurmHere("a".into())));
    }
    let site = site_with_file("v2: {job: {adapter: slurm}, custom: {onequeue: {storage: far}}}");
    assert_eq!(submit(&site, ""), Err(OtherStorage("a".into())));
}

#[test]
fn new_job_that_needs_something_from_onequeue_is_refused() {
    assert_eq!(submit(&site(), "--route=race"), Err(NeedsDaemon("route".into())));
    assert_eq!(submit_script(&site(), "--copy-in=a", ""), Err(NeedsDaemon("copy-in".into())));
    assert_eq!(submit(&site(), "-d singleton"), Err(NeedsDaemon("dependency=singleton".into())));
    assert_eq!(submit(&site(), "-a 0-1000"), Err(LargeArray(1000)));
    assert_eq!(submit_script(&site(), "-Q", ""), Err(OptionInScript("quiet".into())));
    let site = site_with_summary(|a| a.has_accounting = false);
    assert_eq!(submit_script(&site, "-M a", ""), Err(OptionInScript("clusters".into())));
}

#[test]
fn new_job_is_refused_unless_its_id_is_sure_to_stay() {
    let near = |conflict| submit(&site_with_summary(|a| a.free_ids = Err(conflict)), "");
    assert_eq!(near(IdConflict::OwnIds), Err(IdsNearOwn("a".into())));
    assert!(matches!(near(IdConflict::Cluster("b".into())), Err(IdsNearCluster { .. })));
    assert_eq!(new_job::check_next_id(&site(), "a", Some(50)), Ok(()));
    for next_id in [Some(49), Some(151), None] {
        assert_eq!(new_job::check_next_id(&site(), "a", next_id), Err(NextIdNotFree("a".into())));
    }
}

fn token(number: u8) -> SubmissionId {
    SubmissionId::from_random(u128::from(number) << 64)
}

fn row(native_id: &str, submission_id: Option<SubmissionId>) -> Row {
    let owner = LocalUser::this_process().owner;
    Row { native_id: native_id.into(), submission_id, owner, ..Row::default() }
}

/// Returns the directory of a job that took the number 7 on `a`, and has moved to `b` as 9.
fn moved_job() -> JobDirectory {
    let attempt = |cluster: &str, native_id: &str, number| Attempt {
        submitted_to: cluster.into(),
        native_id: Some(native_id.into()),
        submission_id: Some(token(number)),
        ..Attempt::default()
    };
    let mut job = Job {
        id: JobId(OWN_ID),
        owner: LocalUser::this_process().owner,
        attempts: vec![attempt("a", "7", 1), attempt("b", "9", 2)],
        ..Job::default()
    };
    job.routing.candidates = words("a b");
    JobDirectory {
        id: OWN_ID,
        linked_number: Some(7),
        record: Some(SpoolRecord { ledger: "ours".into(), job, array: None, request: None }),
        gate: Gate(vec![Entry::Open(vec![token(1)]), Entry::Closed, Entry::Open(vec![token(2)])]),
        ..JobDirectory::default()
    }
}

fn moved_job_where(change: impl FnOnce(&mut JobDirectory)) -> [JobDirectory; 1] {
    let mut directory = moved_job();
    change(&mut directory);
    [directory]
}

fn claim(number: u8) -> Entry {
    Entry::Claim(Claim {
        submission_id: token(number),
        native_id: "9".into(),
        restart: 0,
        at: Timestamp::UNIX_EPOCH,
        host: "node".into(),
        task_id: None,
    })
}

/// Returns what a command acts on. `line` is an id, and may have a cluster after it. Each cluster lists
/// the same `rows`.
fn act(
    site: &Site,
    line: &str,
    purpose: Purpose,
    directories: &[JobDirectory],
    rows: &[Row],
) -> Result<String, Refusal> {
    let (id, named) = line.split_once(' ').map_or((line, None), |(id, name)| (id, Some(name)));
    let id = Id::parse(id).unwrap();
    let located = identify::locate(site, &id, named, directories)?;
    let listing = |name: &str| (name.into(), Ok(Listing::new(Timestamp::MAX, rows.to_vec(), true)));
    let targets = identify::targets(site, &id, &located, purpose, &["a", "b"].map(listing).into());
    let targets: Vec<_> = targets.into_iter().collect::<Result<_, _>>()?;
    let describe = |target: identify::Target| {
        let gate = target.gate.map(|(_, index, _)| format!(" gate.{index}")).unwrap_or_default();
        format!("{}:{}{gate}", target.cluster, target.native_id.unwrap_or_default())
    };
    Ok(targets.into_iter().map(describe).collect::<Vec<_>>().join(", "))
}

fn cancel(line: &str, directories: &[JobDirectory], rows: &[Row]) -> Result<String, Refusal> {
    act(&site(), line, Purpose::Cancel, directories, rows)
}

#[test]
fn moved_job_is_cancelled_where_it_is_and_not_the_job_that_has_its_number_now() {
    let rows = [row("7", None), row("9", Some(token(2)))];
    for line in ["7", "7 a", "100000001"] {
        assert_eq!(cancel(line, &[moved_job()], &rows).unwrap(), "b:9 gate.3");
    }
    assert_eq!(cancel("7.0", &[moved_job()], &rows).unwrap(), "b:9.0");
    // The native id has gone to another job, so only the gate is closed.
    assert_eq!(cancel("7", &[moved_job()], &[row("9", Some(token(3)))]).unwrap(), "b: gate.3");
    // The attempt's native id is not the job's id.
    assert_eq!(cancel("9 b", &[], &rows), Err(Unidentified("9".into())));
}

#[test]
fn job_whose_attempt_is_not_certain_is_left_alone() {
    let rows = [row("9", Some(token(2)))];
    let cancel = |directories: &[JobDirectory]| cancel("100000001", directories, &rows);
    let name = || OWN_ID.to_string();
    assert_eq!(cancel(&[]), Err(Unidentified(name())));
    assert_eq!(cancel(&moved_job_where(|job| job.record = None)), Err(Unidentified(name())));
    let of_other_ledger = moved_job_where(|job| job.record.as_mut().unwrap().ledger.clear());
    assert_eq!(cancel(&of_other_ledger), Err(Unidentified(name())));
    for entry in [Entry::Closed, Entry::Open(vec![token(3)])] {
        assert_eq!(cancel(&moved_job_where(|job| job.gate.0.push(entry))), Err(InTransit(name())));
    }
    assert_eq!(cancel(&moved_job_where(|job| job.is_cancelled = true)), Err(Ended(name())));
    let mut race =
        moved_job_where(|job| job.record.as_mut().unwrap().job.routing.route = Route::Race);
    assert_eq!(cancel(&race), Err(Racing(name())));
    race[0].gate.0.push(claim(2));
    assert_eq!(cancel(&race).unwrap(), "b:9 gate.4");
    assert_eq!(self::cancel("7", &race, &[]), Err(Ended("7".into())));
}

#[test]
fn own_job_is_shown_only_while_it_is_queued_and_changed_only_if_it_cannot_move() {
    let queued = row("9", Some(token(2)));
    let ended = Row { state: NativeState::Ended(Ending::Failed), ..queued.clone() };
    let act = |purpose, directories: &[JobDirectory], row: &Row| {
        act(&site(), "7", purpose, directories, std::slice::from_ref(row))
    };
    assert_eq!(act(Purpose::Reach, &[moved_job()], &queued).unwrap(), "b:9");
    assert_eq!(act(Purpose::Reach, &[moved_job()], &ended), Err(Ended("7".into())));
    assert_eq!(act(Purpose::Change, &[moved_job()], &queued), Err(MayMove("7".into())));
    let stays =
        moved_job_where(|job| job.record.as_mut().unwrap().job.routing.candidates = words("b"));
    assert_eq!(act(Purpose::Change, &stays, &queued).unwrap(), "b:9");
}

#[test]
fn task_without_a_directory_is_refused() {
    let array = Array::new("1-2".parse().unwrap(), None, Default::default(), State::Pending);
    let first_task = moved_job_where(|directory| {
        let record = directory.record.as_mut().unwrap();
        let kind = JobKind::own(Default::default(), Some(array));
        record.array = Some(Job { kind, ..Job::default() });
        let spool = Default::default();
        record.job.kind = JobKind::Task { spool, array_id: JobId(OWN_ID), index: 1 };
        record.job.attempts[1].native_id = Some("9_1".into());
    });
    let rows = [row("9_1", Some(token(2)))];
    assert_eq!(cancel("7_1", &first_task, &rows).unwrap(), "b:9_1 gate.3");
    assert_eq!(cancel("7", &first_task, &rows), Err(Unidentified("7_2".into())));
}

#[test]
fn job_without_a_directory_is_reached_only_where_its_number_can_mean_no_other() {
    let mut others = row("61", None);
    others.owner.uid += 1;
    let rows = [row("7", None), row("60_1", None), row("5000", None), others];
    assert_eq!(cancel("60", &[], &rows).unwrap(), "a:60");
    assert_eq!(cancel("5000", &[], &rows).unwrap(), "b:5000");
    assert_eq!(cancel("7", &[], &rows), Err(AmbiguousNumber("7".into())));
    assert_eq!(cancel("7 b", &[], &rows).unwrap(), "b:7");
    let alone = site_with_summary(|a| a.is_only_slurm = true);
    assert_eq!(act(&alone, "7", Purpose::Cancel, &[], &rows).unwrap(), "a:7");
    for id in ["61", "62"] {
        assert_eq!(cancel(id, &[], &rows), Err(NotListed { cluster: "a".into(), id: id.into() }));
    }
}

#[test]
fn dependency_is_left_to_slurm_only_for_a_direct_job_of_the_same_cluster() {
    let directories = [moved_job()];
    let check = |id: &str, cluster| {
        let id = Id::parse(id).unwrap();
        let located = identify::locate(&site(), &id, None, &directories).unwrap();
        identify::check_parent(&id, &located, cluster)
    };
    assert_eq!(check("60", "a"), Ok(()));
    assert!(matches!(check("60", "b"), Err(ParentElsewhere { .. })));
    assert!(matches!(check("7", "b"), Err(ParentElsewhere { .. })));
}

fn scontrol_jobs(site: &Site, line: &str) -> Result<Vec<String>, Refusal> {
    let query = scontrol::Query::read(&words(line), &BTreeMap::new(), Timestamp::MIN).unwrap();
    Ok(control::jobs_of(site, &query.request)?.0.into_iter().map(|id| id.text).collect())
}

#[test]
fn scontrol_gets_native_ids_and_no_update_that_onequeue_keeps() {
    assert_eq!(scontrol_jobs(&site(), "hold 7,8 9_2").unwrap(), ["7", "8", "9_2"]);
    assert_eq!(scontrol_jobs(&site(), "hold name=x"), Err(Unidentified("name=x".into())));
    let native_ids = [("7", "9".to_owned()), ("8", "3_1,3_2".to_owned())].into();
    let translated = control::with_native_ids(&words("7,8 JobID=7 job=7 timelimit=7"), &native_ids);
    assert_eq!(translated, words("9,3_1,3_2 JobID=9 job=9 timelimit=7"));

    let directories = [moved_job()];
    let update = |id: &str, line: &str| {
        let located = identify::locate(&site(), &Id::parse(id).unwrap(), None, &directories);
        control::check_update(&site(), &words(line), &located.unwrap())
    };
    assert_eq!([update("7", "timelimit=5"), update("60", "stdout=x")], [Ok(()), Ok(())]);
    assert_eq!(update("7", "stdout=x"), Err(UpdateNeedsDaemon("stdout".into())));
    assert_eq!(update("60", "dependency=after:7"), Err(UpdateNeedsDaemon("dependency".into())));
}

#[test]
fn slurm_never_gets_onequeues_name_for_a_cluster() {
    let split = |line| control::without_clusters(&words(line), &BTreeMap::new());
    for line in ["-h -M b", "-Mb -h", "--clusters=b -h", "-h --cluster b"] {
        assert_eq!(split(line), Ok((words("-h"), Some("b".into()))), "{line}");
    }
    assert_eq!(split("-OMemory"), Ok((words("-OMemory"), None)));
    assert_eq!(split("-hM b"), Err(BundledClusters("-hM".into())));
    assert_eq!(site().cluster_to_ask(Some("a,b")).unwrap_err(), SeveralClusters);
}
