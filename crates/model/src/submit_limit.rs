//! The schedulers' limits on how many jobs may be queued.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitLimit {
    /// Only the user's own jobs count towards the limit.
    Own,
    /// The jobs of an account, a group or a QOS count towards the limit together.
    Shared,
}

/// Slurm's names for its limits.
const SLURM: [(&str, SubmitLimit); 5] = [
    ("AssocMaxSubmitJobLimit", SubmitLimit::Own),
    ("QOSMaxSubmitJobPerUserLimit", SubmitLimit::Own),
    ("MaxSubmitJobsPerAccount", SubmitLimit::Shared),
    ("AssocGrpSubmitJobsLimit", SubmitLimit::Shared),
    ("QOSGrpSubmitJobsLimit", SubmitLimit::Shared),
];

impl SubmitLimit {
    /// Returns the limit that a refusal names. A limit on a whole scheduler or queue does not
    /// count, since it says nothing about the user.
    pub fn named_in(refusal: &str) -> Option<Self> {
        let slurms = SLURM.iter().find(|(name, _)| refusal.contains(name));
        // These are PBS's words, for a limit of all users alike and for one user's.
        let is_per_user =
            ["per-user limit", " for user "].iter().any(|phrase| refusal.contains(phrase));
        slurms.map(|(_, limit)| *limit).or(is_per_user.then_some(Self::Own))
    }

    /// Slurm's own name for the limit that a refusal names.
    pub fn slurm_name_in(refusal: &str) -> Option<&'static str> {
        SLURM.iter().map(|(name, _)| *name).find(|name| refusal.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limit_on_a_user_or_an_account_is_named() {
        for (refusal, limit) in [
            ("QOSMaxSubmitJobPerUserLimit; Batch job submission failed", Some(SubmitLimit::Own)),
            ("AssocGrpSubmitJobsLimit; Batch job submission failed", Some(SubmitLimit::Shared)),
            ("qsub: would exceed complex's per-user limit", Some(SubmitLimit::Own)),
            ("qsub: Maximum number of jobs in 'Q' state for user ann", Some(SubmitLimit::Own)),
            ("qsub: Maximum number of jobs already in queue", None),
            ("Slurm temporarily unable to accept job: MaxJobCount", None),
        ] {
            assert_eq!(SubmitLimit::named_in(refusal), limit, "{refusal}");
        }
    }
}
