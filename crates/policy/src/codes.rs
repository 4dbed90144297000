//! The constants that a script finds in the Lua table `slurm`.

pub(crate) const NO_VAL: i64 = 0xffff_fffe;
pub(crate) const NO_VAL16: i64 = 0xfffe;
pub(crate) const INFINITE: i64 = 0xffff_ffff;
pub(crate) const NICE_OFFSET: i64 = 0x8000_0000;
/// As in Slurm's Lua plugin, the 64-bit constants are floats.
pub(crate) const NO_VAL64: f64 = u64::MAX as f64;
pub(crate) const MEM_PER_CPU: f64 = (1_u64 << 63) as f64;

pub(crate) const CONSTANTS: [(&str, i64); 11] = [
    ("SUCCESS", 0),
    ("ERROR", -1),
    ("FAILURE", -1),
    ("NO_VAL", NO_VAL),
    ("NO_VAL16", NO_VAL16),
    ("NO_VAL8", 0xfe),
    ("INFINITE", INFINITE),
    ("NICE_OFFSET", NICE_OFFSET),
    ("JOB_SHARED_NONE", 0),
    ("JOB_SHARED_OK", 1),
    ("JOB_SHARED_USER", 2),
];

/// Slurm's error numbers that a policy is likely to return, named without `ESLURM_`.
pub(crate) const ERRORS: [(&str, i64); 34] = [
    ("INVALID_PARTITION_NAME", 2000),
    ("DEFAULT_PARTITION_NOT_SET", 2001),
    ("ACCESS_DENIED", 2002),
    ("TOO_MANY_REQUESTED_CPUS", 2005),
    ("INVALID_NODE_COUNT", 2006),
    ("JOB_MISSING_SIZE_SPECIFICATION", 2008),
    ("JOB_SCRIPT_MISSING", 2009),
    ("USER_ID_MISSING", 2010),
    ("PATHNAME_TOO_LONG", 2012),
    ("REQUESTED_NODE_CONFIG_UNAVAILABLE", 2014),
    ("REQUESTED_PART_CONFIG_UNAVAILABLE", 2015),
    ("INVALID_NODE_NAME", 2018),
    ("BAD_TASK_COUNT", 2025),
    ("INVALID_FEATURE", 2029),
    ("NOT_SUPPORTED", 2036),
    ("DISABLED", 2037),
    ("DEPENDENCY", 2038),
    ("BATCH_ONLY", 2039),
    ("INVALID_TASK_MEMORY", 2044),
    ("INVALID_ACCOUNT", 2045),
    ("INVALID_LICENSES", 2048),
    ("ACCOUNTING_POLICY", 2050),
    ("INVALID_TIME_LIMIT", 2051),
    ("RESERVATION_ACCESS", 2052),
    ("RESERVATION_INVALID", 2053),
    ("INVALID_WCKEY", 2057),
    ("INVALID_QOS", 2066),
    ("INVALID_CPU_COUNT", 2069),
    ("PARTITION_NOT_AVAIL", 2070),
    ("INVALID_GRES", 2072),
    ("INVALID_ARRAY", 2081),
    ("SUBMISSIONS_DISABLED", 2105),
    ("INVALID_CLUSTER_NAME", 7104),
    ("MISSING_TIME_LIMIT", 8000),
];
