//! Parses `slurm.conf`. Every key is kept, with its file and line.

mod lines;

use std::path::{Path, PathBuf};

use onequeue_model::Problem;

/// Far more included files than any site has. The limit stops runaway includes.
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 20;
/// The limit on all files and all inherited `DEFAULT` settings together. Either can blow up a small
/// file.
const MAX_BYTES: usize = 256 << 20;
const MAX_FAULTS: usize = 1000;
/// Each key's current name and its former one. `Priority` was split into two keys.
const FORMER_NAMES: [(&str, &str); 7] = [
    ("CPUs", "Procs"),
    ("Features", "Feature"),
    ("OverSubscribe", "Shared"),
    ("PriorityTier", "Priority"),
    ("PriorityJobFactor", "Priority"),
    ("SlurmctldHost", "ControlMachine"),
    ("DefMemPerCPU", "DefMemPerTask"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The key as it is spelled in the file.
    pub key: String,
    pub value: String,
    /// `FILE:LINE`
    pub place: String,
}

/// Settings in order of rising precedence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub Vec<Setting>);

/// A line that declares something, such as nodes or a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entity {
    /// The line's first setting, whose value is a name or a host list.
    pub head: Setting,
    /// The settings inherited from earlier `DEFAULT` lines, and then the line's own.
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conf {
    pub file: String,
    pub settings: Settings,
    pub nodes: Vec<Entity>,
    pub node_sets: Vec<Entity>,
    pub down_nodes: Vec<Entity>,
    pub partitions: Vec<Entity>,
    /// Front ends and switches.
    pub others: Vec<Entity>,
    /// Lines that could not be understood, and were left out.
    pub faults: Vec<Problem>,
    /// `Include` lines whose files could not be read.
    pub unread: Vec<Problem>,
}

impl Setting {
    /// Whether this is the setting `key`, ignoring case and accepting the key's former name.
    pub fn is(&self, key: &str) -> bool {
        let former =
            FORMER_NAMES.iter().filter(|(current, _)| *current == key).map(|(_, former)| *former);
        former.chain([key]).any(|name| self.key.eq_ignore_ascii_case(name))
    }

    /// Whether the value is `word`, or is a list that contains `word`.
    pub fn has(&self, word: &str) -> bool {
        self.value.split(',').any(|item| item.eq_ignore_ascii_case(word))
    }

    /// Returns an error about this setting, located at its line.
    pub fn fault(&self, why: impl std::fmt::Display, hint: impl std::fmt::Display) -> Problem {
        Problem::new(format!("in {}={:.60}, {why}", self.key, self.value), hint).at(&self.place)
    }
}

impl Settings {
    /// Returns the setting that takes effect: the last one, except that `Priority` overrides both
    /// keys that replaced it.
    pub fn get(&self, key: &str) -> Option<&Setting> {
        let named = self.0.iter().filter(|setting| setting.is(key));
        named.max_by_key(|setting| setting.key.eq_ignore_ascii_case("Priority"))
    }

    pub fn has(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.has(word))
    }
}

struct Reader<'a> {
    conf: Conf,
    open: &'a dyn Fn(&Path) -> Result<String, String>,
    files: usize,
    bytes: usize,
    node_defaults: Settings,
    partition_defaults: Settings,
}

impl Conf {
    /// Parses a file's text. `open` returns the text of an included file, or why it cannot be read.
    pub fn read(file: &Path, text: &str, open: &dyn Fn(&Path) -> Result<String, String>) -> Self {
        let conf = Self { file: file.display().to_string(), ..Self::default() };
        let mut reader = Reader {
            conf,
            open,
            files: 0,
            bytes: 0,
            node_defaults: Settings::default(),
            partition_defaults: Settings::default(),
        };
        reader.read(&[file.to_owned()], text);
        reader.conf
    }
}

impl Reader<'_> {
    /// `chain` holds the nested includes, from the top file down to the one whose text this is.
    fn read(&mut self, chain: &[PathBuf], text: &str) {
        let name = chain.last().map(|file| file.display().to_string()).unwrap_or_default();
        self.bytes += text.len();
        for statement in lines::statements(&name, text) {
            if self.stop_at_limit(&statement) {
                return;
            }
            let words = statement.text.trim().split_once(char::is_whitespace);
            match words.filter(|(word, _)| word.eq_ignore_ascii_case("include")) {
                Some((_, target)) => {
                    self.include(chain, target.trim(), statement.place(&statement.text))
                }
                None => match statement.settings() {
                    Ok(settings) => self.add_line(settings),
                    Err(fault) => self.conf.faults.push(fault),
                },
            }
        }
    }

    /// Returns true if a limit has been reached, and records an error that says so.
    fn stop_at_limit(&mut self, statement: &lines::Statement<'_>) -> bool {
        let why = match self.conf.faults.len() {
            MAX_FAULTS.. => format!("after {MAX_FAULTS} bad lines"),
            _ if self.bytes > MAX_BYTES => format!(
                "since its includes and DEFAULT lines pass the limit of {} MiB",
                MAX_BYTES >> 20
            ),
            _ => return false,
        };
        let message = format!("the rest is not read, {why}");
        if self.conf.faults.last().is_none_or(|last| last.message != message) {
            let fault = Problem::new(message, "check that this is a slurm.conf");
            self.conf.faults.push(fault.at(statement.place(&statement.text)));
        }
        true
    }

    fn include(&mut self, chain: &[PathBuf], target: &str, place: String) {
        let cluster =
            self.conf.settings.get("ClusterName").map(|setting| setting.value.to_lowercase());
        let target = target.trim_matches('"').replace("%c", &cluster.unwrap_or_default());
        // As in Slurm, a relative path starts from the top file's directory.
        let file =
            chain.first().and_then(|first| first.parent()).unwrap_or(Path::new("")).join(&target);
        self.files += 1;
        if chain.contains(&file) || chain.len() > MAX_DEPTH || self.files > MAX_FILES {
            let message = format!(
                "{target:.200} includes itself, or is past the limit of {MAX_FILES} files or {MAX_DEPTH} levels"
            );
            return self.conf.faults.push(Problem::new(message, "remove this Include").at(place));
        }
        match (self.open)(&file) {
            Ok(text) => self.read(&[chain, &[file]].concat(), &text),
            Err(why) => {
                let message = format!(
                    "the included file {:.200} cannot be read: {why}",
                    file.display().to_string()
                );
                self.conf
                    .unread
                    .push(Problem::new(message, "put it there, or correct this line").at(place));
            }
        }
    }

    fn add_line(&mut self, mut settings: Vec<Setting>) {
        let Some(head) = settings.first().cloned() else { return };
        let (entities, defaults) = match head.key.to_ascii_lowercase().as_str() {
            "nodename" => (&mut self.conf.nodes, Some(&mut self.node_defaults)),
            "partitionname" => (&mut self.conf.partitions, Some(&mut self.partition_defaults)),
            "nodeset" => (&mut self.conf.node_sets, None),
            "downnodes" => (&mut self.conf.down_nodes, None),
            "frontendname" | "switchname" => (&mut self.conf.others, None),
            _ => return self.conf.settings.0.extend(settings),
        };
        // If the name is missing, the next setting has been read as the name.
        if head.value.is_empty() || head.value.contains('=') {
            let hint = format_args!("give a name right after {}=, with no space in it", head.key);
            return self.conf.faults.push(head.fault("the name is missing or runs on", hint));
        }
        settings.remove(0);
        if let Some(defaults) = defaults {
            let is_replaced = |default: &Setting| {
                settings.iter().any(|setting| setting.key.eq_ignore_ascii_case(&default.key))
            };
            let inherited = defaults.0.iter().filter(|default| !is_replaced(default));
            settings = inherited.chain(&settings).cloned().collect();
            let size = |setting: &Setting| {
                size_of::<Setting>() + setting.key.len() + setting.value.len() + setting.place.len()
            };
            self.bytes += settings.iter().map(size).sum::<usize>();
            if head.value.eq_ignore_ascii_case("default") {
                return defaults.0 = settings;
            }
        }
        entities.push(Entity { head, settings: Settings(settings) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Conf {
        let open = |file: &Path| match file.to_str().unwrap() {
            "/etc/big.nodes" => {
                Ok("nodename=n[1-2] \\\r\n  Procs = 4 Reason=\"no \\# 2\" # old\r\n".to_owned())
            }
            "/etc/loop" => Ok("include loop".to_owned()),
            _ => Err("no such file".to_owned()),
        };
        Conf::read(Path::new("/etc/slurm.conf"), text, &open)
    }

    #[test]
    fn defaults_includes_continued_lines_and_older_names_are_followed() {
        let conf = read(
            "ClusterName=Big Novel=1\nNodeName=DEFAULT CPUs=2 RealMemory=5\nINCLUDE %c.nodes\nNodeName=m",
        );
        assert_eq!((&conf.faults, &conf.unread), (&vec![], &vec![]));
        let get = |node: usize, key| {
            conf.nodes[node]
                .settings
                .get(key)
                .map(|setting| (&*setting.value, &*setting.place))
                .unwrap()
        };
        assert_eq!(get(0, "CPUs"), ("4", "/etc/big.nodes:2"));
        assert_eq!(get(0, "RealMemory"), ("5", "/etc/slurm.conf:2"));
        assert_eq!((get(0, "Reason").0, get(1, "CPUs").0), ("no # 2", "2"));
        assert!(conf.settings.has("novel", "1"));
    }

    #[test]
    fn each_bad_line_is_named_and_the_rest_is_read() {
        let conf = read("A=1, 2\nInclude loop\nB=\"x\nInclude gone\nC=3\nNodeName= CPUs=2");
        let places = |problems: &[Problem]| {
            problems.iter().map(|problem| problem.place.clone().unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(
            places(&conf.faults),
            ["/etc/slurm.conf:1", "/etc/loop:1", "/etc/slurm.conf:3", "/etc/slurm.conf:6"]
        );
        assert_eq!(places(&conf.unread), ["/etc/slurm.conf:4"]);
        assert!(conf.settings.has("C", "3"));
    }

    #[test]
    fn priority_wins_over_its_successors_and_any_operator_sets() {
        let conf = read("DebugFlags+=Backfill\nPartitionName=p Priority=7 PriorityTier=9");
        assert!(conf.settings.has("DebugFlags", "backfill"));
        assert!(conf.partitions[0].settings.has("PriorityTier", "7"));
    }

    #[test]
    fn file_that_would_multiply_or_is_all_bad_lines_ends_at_a_stated_limit() {
        let large = format!("NodeName=DEFAULT Features={}\n", "f".repeat(8 << 20));
        for (text, limit) in [
            (large + &"NodeName=n\n".repeat(1000), "256 MiB"),
            ("?\n".repeat(5000), "1000 bad lines"),
            ("A=1 ".repeat(5000), "limit of 200"),
        ] {
            let faults = read(&text).faults;
            assert!(faults.last().unwrap().message.contains(limit), "{:?}", faults.last());
        }
    }
}
