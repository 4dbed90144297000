//! A job of known size, and comparing figures with it.

use serde_json::Value;

use super::Home;

/// Takes as many megabytes and CPU seconds as its arguments say. Then it appends the kernel's own figures
/// for its process to the file `sizes`, as CPU seconds and peak kilobytes.
const BURN: &str = r#"#!/usr/bin/perl
my $data = "x";
$data x= $ARGV[0] << 20;
sub used { my @times = times; $times[0] + $times[1] }
1 until used() >= $ARGV[1];
open my $status, "<", "/proc/self/status";
my ($peak) = map { /VmHWM:\s*(\d+)/ } <$status>;
open my $sizes, ">>", "sizes";
print $sizes used(), " $peak\n";
"#;

pub fn write_burn(home: &Home) {
    home.write("burn", BURN);
}

/// Returns the CPU seconds and the peak bytes of each run of `burn`.
pub fn true_sizes(home: &Home) -> Vec<(f64, f64)> {
    let parse = |line: &str| {
        let (seconds, kilobytes) = line.split_once(' ').unwrap();
        (seconds.parse().unwrap(), 1024.0 * kilobytes.parse::<f64>().unwrap())
    };
    home.read("sizes").lines().map(parse).collect()
}

#[track_caller]
pub fn assert_near(figure: &Value, truth: f64) {
    let is_near = figure.as_f64().is_some_and(|figure| (figure / truth - 1.0).abs() <= 0.1);
    assert!(is_near, "{figure} is not within a tenth of {truth}");
}

/// Waits until the job has ended and its figures are final, and returns the job.
pub fn measured(home: &Home, id: &str) -> Value {
    home.until_job(id, "measured", |job| {
        let usage = &job["usage"];
        job["ended_at"].is_string() && usage["cpu_seconds"].is_number() && usage["partial"] == false
    })
}
