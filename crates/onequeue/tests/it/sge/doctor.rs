//! `onequeue doctor` on a real cell.

use crate::support::cells::Cells;

#[test]
#[ignore = "needs the cells"]
fn cell_runs_the_test_job_and_a_second_file_or_a_closed_port_is_named() {
    let cells = Cells::sharing();
    cells.doctor("--test-job --timeout 150").has_errors(&[]).has("test-job-passed", &["scc"]);

    cells.ok("cd oq/clusters.d && cp scc.yml twin.yml");
    cells.ok(r#"cd oq/clusters.d && sed "s/PORT: '[0-9]*'/PORT: '1'/" scc.yml >closed.yml"#);
    cells.doctor("").has_errors(&["twin cluster-mismatch", "closed controller-down"]);
}
