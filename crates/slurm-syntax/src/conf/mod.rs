//! `slurm.conf`, as sites write it. Every key is kept, with the line that it stands on.

mod lines;

use std::path::{Path, PathBuf};

use onequeue_model::Problem;

/// Far more than any site has. It ends a file that includes itself.
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 20;
/// For all files and for the copies of `DEFAULT` settings, either of which can multiply a small file.
const MAX_BYTES: usize = 256 << 20;
const MAX_FAULTS: usize = 1000;
/// A key's present name, and its older one. `Priority` stood for two.
const OLDER: [(&str, &str); 7] = [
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
    /// As it was typed.
    pub key: String,
    pub value: String,
    /// `FILE:LINE`
    pub place: String,
}

/// In order of rising precedence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub Vec<Setting>);

/// A line that describes something, such as some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entity {
    /// Its first setting, whose value is its name or its list of hosts.
    pub head: Setting,
    /// Those of the `DEFAULT` lines before it, and then its own.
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
    /// In any letter case, and by its older name too.
    pub fn is(&self, key: &str) -> bool {
        let older = OLDER.iter().filter(|(now, _)| *now == key).map(|(_, older)| *older);
        older.chain([key]).any(|name| self.key.eq_ignore_ascii_case(name))
    }

    /// Whether its value is this word, or a list that has it.
    pub fn has(&self, word: &str) -> bool {
        self.value.split(',').any(|it| it.eq_ignore_ascii_case(word))
    }

    pub fn fault(&self, why: impl std::fmt::Display, hint: impl std::fmt::Display) -> Problem {
        Problem::new(format!("in {}={:.60}, {why}", self.key, self.value), hint).at(&self.place)
    }
}

impl Settings {
    /// The one that counts: the last, except that `Priority` wins over both keys that replaced it.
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
    /// `open` gives the text of an included file, or why there is none.
    pub fn read(file: &Path, text: &str, open: &dyn Fn(&Path) -> Result<String, String>) -> Self {
        let conf = Self { file: file.display().to_string(), ..Self::default() };
        let (node_defaults, partition_defaults) = Default::default();
        let mut reader =
            Reader { conf, open, files: 0, bytes: 0, node_defaults, partition_defaults };
        reader.read(&[file.to_owned()], text);
        reader.conf
    }
}

impl Reader<'_> {
    /// `chain` is the first file, and those through which the last one is included.
    fn read(&mut self, chain: &[PathBuf], text: &str) {
        let name = chain.last().map(|file| file.display().to_string()).unwrap_or_default();
        self.bytes += text.len();
        for statement in lines::statements(&name, text) {
            if self.is_spent(&statement) {
                return;
            }
            let words = statement.text.trim().split_once(char::is_whitespace);
            match words.filter(|(word, _)| word.eq_ignore_ascii_case("include")) {
                Some((_, target)) => {
                    self.include(chain, target.trim(), statement.place(&statement.text))
                }
                None => match statement.settings() {
                    Ok(settings) => self.take(settings),
                    Err(fault) => self.conf.faults.push(fault),
                },
            }
        }
    }

    /// Whether reading ends here, which the last fault then says.
    fn is_spent(&mut self, at: &lines::Statement<'_>) -> bool {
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
            self.conf.faults.push(fault.at(at.place(&at.text)));
        }
        true
    }

    fn include(&mut self, chain: &[PathBuf], target: &str, place: String) {
        let cluster = self.conf.settings.get("ClusterName").map(|it| it.value.to_lowercase());
        let target = target.trim_matches('"').replace("%c", &cluster.unwrap_or_default());
        // As in Slurm, a relative name is beside the first file.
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

    fn take(&mut self, mut settings: Vec<Setting>) {
        let Some(head) = settings.first().cloned() else { return };
        let (entities, defaults) = match head.key.to_ascii_lowercase().as_str() {
            "nodename" => (&mut self.conf.nodes, Some(&mut self.node_defaults)),
            "partitionname" => (&mut self.conf.partitions, Some(&mut self.partition_defaults)),
            "nodeset" => (&mut self.conf.node_sets, None),
            "downnodes" => (&mut self.conf.down_nodes, None),
            "frontendname" | "switchname" => (&mut self.conf.others, None),
            _ => return self.conf.settings.0.extend(settings),
        };
        // With no name, the next setting has been taken for it.
        if head.value.is_empty() || head.value.contains('=') {
            let hint = format_args!("give a name right after {}=, with no space in it", head.key);
            return self.conf.faults.push(head.fault("the name is missing or runs on", hint));
        }
        settings.remove(0);
        if let Some(defaults) = defaults {
            let is_replaced =
                |it: &Setting| settings.iter().any(|own| own.key.eq_ignore_ascii_case(&it.key));
            let inherited = defaults.0.iter().filter(|it| !is_replaced(it));
            settings = inherited.chain(&settings).cloned().collect();
            let size = |it: &Setting| {
                size_of::<Setting>() + it.key.len() + it.value.len() + it.place.len()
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
            conf.nodes[node].settings.get(key).map(|it| (&*it.value, &*it.place)).unwrap()
        };
        assert_eq!(get(0, "CPUs"), ("4", "/etc/big.nodes:2"));
        assert_eq!(get(0, "RealMemory"), ("5", "/etc/slurm.conf:2"));
        assert_eq!((get(0, "Reason").0, get(1, "CPUs").0), ("no # 2", "2"));
        assert!(conf.settings.has("novel", "1"));
    }

    #[test]
    fn each_bad_line_is_named_and_the_rest_is_read() {
        let conf = read("A=1, 2\nInclude loop\nB=\"x\nInclude gone\nC=3\nNodeName= CPUs=2");
        let places =
            |all: &[Problem]| all.iter().map(|it| it.place.clone().unwrap()).collect::<Vec<_>>();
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
