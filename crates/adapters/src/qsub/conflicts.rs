//! Finds native qsub options that would override sbatch's options, or the policy's changes to them.

use onequeue_model::{NativeOption, Problem, Resources};

use super::options::{self, Syntax};

/// Whether the job says how many CPUs it wants, or how they are laid out.
pub(crate) fn asks_for_cpus(asked: &Resources) -> bool {
    asked.cpus_per_task.or(asked.tasks).or(asked.tasks_per_node).or(asked.min_nodes).is_some()
}

/// Names the sbatch options that a qsub setting is translated from.
fn source(setting: &str) -> &'static str {
    match setting {
        "-l h_rt" | "-l walltime" => "--time",
        "-l place" => "--exclusive or --nodes",
        "-q" => "--partition",
        "-A" | "-P" => "--account",
        "-M" => "--mail-user",
        "-m" => "--mail-type",
        "-r" => "--requeue or --no-requeue",
        _ => "resources",
    }
}

impl Syntax {
    /// Returns the settings that qsub's arguments make, such as `-q` and `-l h_rt`. Soft requests
    /// are left out, since they override nothing.
    fn settings(&self, words: &[String], full_name: &dyn Fn(&str) -> String) -> Vec<String> {
        let mut settings = Vec::new();
        let mut soft = false;
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let (flag, joined, count) = self.read_word(word);
            let values: Vec<&str> = words.by_ref().take(count).map(String::as_str).collect();
            match flag {
                "-soft" | "-hard" => soft = flag == "-soft",
                "-l" | "-q" if soft => {}
                "-l" => {
                    let items = values.first().unwrap_or(&joined).split([',', ' ', '\t']);
                    let names = items.filter_map(|item| item.split('=').next());
                    settings.extend(names.map(|name| format!("-l {}", full_name(name))));
                }
                _ => settings.push(flag.to_owned()),
            }
        }
        settings
    }

    /// Refuses native options that make the same setting as the `translated` arguments, or one of
    /// the `implied` settings, which the translation relies on being absent.
    pub fn refuse_conflict(
        &self,
        given: &[NativeOption],
        translated: &[String],
        implied: &[&str],
        full_name: &dyn Fn(&str) -> String,
    ) -> Result<(), Problem> {
        let mut own = self.settings(translated, full_name);
        own.extend(implied.iter().map(|setting| (*setting).to_owned()));
        own.extend(options::value(given, "mail-type").map(|_| "-m".to_owned()));
        let native = self.settings(&self.native_words(given)?, full_name);
        let Some(setting) = native.iter().find(|setting| own.contains(setting)) else {
            return Ok(());
        };
        let option = self.own_option;
        let source = source(setting);
        Err(Problem::new(
            format!("cannot take both {setting} in --{option} and sbatch's {source}"),
            format!(
                "leave {setting} out; the site's policy or cluster file may set sbatch's option"
            ),
        ))
    }
}
