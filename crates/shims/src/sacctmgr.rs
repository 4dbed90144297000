//! The `sacctmgr` queries by which clients ask for a user's accounts.

use crate::getopt::{Grammar, abbreviates, items};
use crate::table::{self, Table};
use crate::{Environment, Output};

const GRAMMAR: Grammar = Grammar {
    command: "sacctmgr",
    options: "associations|s immediate|i noheader|n parsable|p parsable2|P quiet|Q readonly|r",
    variables: "",
};
const COLUMNS: [(&str, i32); 5] =
    [("User", 10), ("Account", 10), ("Cluster", 10), ("Partition", 10), ("QOS", 20)];
/// The format that Onequeue asks the real sacctmgr for.
pub const FORMAT: &str = "format=account,cluster,partition,qos";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Association {
    pub account: String,
    pub cluster: String,
    pub partition: String,
    pub qos: String,
}

impl Association {
    pub fn parse(output: &str) -> Vec<Self> {
        let parse_line = |line: &str| {
            let [account, cluster, partition, qos] =
                line.split('|').map(str::to_owned).collect::<Vec<_>>().try_into().ok()?;
            Some(Self { account, cluster, partition, qos })
        };
        output.lines().filter_map(parse_line).collect()
    }
}

pub struct Query {
    pub user: String,
    pub clusters: Option<Vec<String>>,
    table: Table,
}

impl Query {
    /// Returns `None` for any other request, which the real command must handle.
    pub fn read(words: &[String]) -> Result<Option<Self>, Output> {
        let arguments = match GRAMMAR.read(words, &Environment::new()) {
            Err(output) if output.code == 0 => return Err(output),
            read => read.unwrap_or_default(),
        };
        let [verb, entity, rest @ ..] = &arguments.operands[..] else { return Ok(None) };
        let mut user = None;
        let mut clusters = None;
        let mut format = None;
        let mut has_associations =
            arguments.has("associations") || abbreviates(entity, "associations", 3);
        for word in rest {
            match word.split_once('=') {
                Some((key, name))
                    if abbreviates(key, "users", 1) || abbreviates(key, "names", 1) =>
                {
                    user = Some(name)
                }
                Some((key, list)) if abbreviates(key, "clusters", 1) => {
                    clusters = Some(items(list))
                }
                Some((key, list)) if abbreviates(key, "format", 1) => format = Some(items(list)),
                None if abbreviates(word, "withassoc", 5) => has_associations = true,
                None if abbreviates(word, "where", 5) => {}
                None if abbreviates(entity, "users", 1) => user = Some(word),
                _ => return Ok(None),
            }
        }
        let named = |name: &str| {
            COLUMNS.into_iter().find(|(column, _)| abbreviates(name, &column.to_lowercase(), 1))
        };
        let columns =
            format.and_then(|all| all.iter().map(|item| table::column(item, named)).collect());
        let asks = (abbreviates(verb, "show", 3) || abbreviates(verb, "list", 3))
            && (abbreviates(entity, "users", 1) || abbreviates(entity, "associations", 3));
        let user =
            user.filter(|name| asks && has_associations && !name.contains(',') && !name.is_empty());
        Ok(user.zip(columns).map(|(user, columns)| Self {
            user: user.to_owned(),
            clusters,
            table: Table::new(&arguments, columns),
        }))
    }

    pub fn print(&self, associations: &[Association]) -> String {
        let mut out = String::new();
        self.table.header(&mut out);
        for Association { account, cluster, partition, qos } in associations {
            self.table.row(&mut out, |name, _| {
                let values = [&self.user, account, cluster, partition, qos];
                let mut text = COLUMNS
                    .iter()
                    .zip(values)
                    .find(|(column, _)| column.0 == name)
                    .map(|(_, value)| value.clone())
                    .unwrap_or_default();
                self.table.sanitize(&mut text);
                (text, Some("+"))
            });
        }
        out
    }
}
