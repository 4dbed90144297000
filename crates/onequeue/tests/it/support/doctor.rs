//! What `onequeue doctor` finds.

use onequeue_api::{Diagnosis, Finding, Severity};

use super::{Home, assert_has};

#[derive(Debug)]
pub struct Findings(pub Vec<Finding>);

impl Home {
    /// Runs `onequeue doctor`, and asserts that its exit code matches its findings.
    #[track_caller]
    pub fn doctor(&self, args: &str) -> Findings {
        let result = self.sh(&format!("onequeue doctor --json {args}"));
        let diagnosis: Diagnosis = serde_json::from_str(&result.stdout).expect(&result.stderr);
        let findings = Findings(diagnosis.findings);
        assert_eq!(result.code, i32::from(!findings.errors().is_empty()), "{result:#?}");
        findings
    }
}

impl Findings {
    /// Returns each error as `SUBJECT CODE`.
    pub fn errors(&self) -> Vec<String> {
        let errors = self.0.iter().filter(|finding| finding.severity == Severity::Error);
        errors.map(|finding| format!("{} {}", finding.subject, finding.code)).collect()
    }

    /// Returns the full text of the findings that have this code.
    pub fn text(&self, code: &str) -> String {
        let text = |Finding { severity, subject, message, evidence, hint, .. }: &Finding| {
            format!(
                "{}: {subject}: {message}\n{}\n{hint}\n",
                severity.as_str(),
                evidence.join("\n")
            )
        };
        self.0.iter().filter(|finding| finding.code == code).map(text).collect()
    }

    #[track_caller]
    pub fn has(&self, code: &str, expected: &[&str]) -> &Self {
        assert_ne!(self.text(code), "", "no {code} in {self:#?}");
        assert_has(&self.text(code), expected);
        self
    }

    #[track_caller]
    pub fn lacks(&self, code: &str) -> &Self {
        assert_eq!(self.text(code), "");
        self
    }

    #[track_caller]
    pub fn has_errors(&self, errors: &[&str]) -> &Self {
        assert_eq!(self.errors(), errors, "{self:#?}");
        self
    }
}
