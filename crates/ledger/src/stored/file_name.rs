//! The stored form of a file's name: a list of parts. The job's first node belongs between any two
//! strings that follow each other.

use onequeue_model::{self as model, Piece};
use serde::{Deserialize, Serialize};

use super::convert::Stored;

#[derive(Serialize, Deserialize)]
pub(super) struct FileName(Vec<Part>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Part {
    Text(String),
    Id { id_width: usize },
    ArrayId { array_id_width: usize },
}

impl Stored<model::FileName> for FileName {
    fn store(name: &model::FileName) -> Self {
        let mut parts = Vec::new();
        for piece in name.pieces() {
            match (piece, parts.last_mut()) {
                (Piece::Text(text), Some(Part::Text(last))) => last.push_str(text),
                (Piece::Text(text), _) => parts.push(Part::Text(text.clone())),
                (Piece::Host, Some(Part::Text(_))) => parts.push(Part::Text(String::new())),
                (Piece::Host, _) => parts.extend([(); 2].map(|()| Part::Text(String::new()))),
                (&Piece::Id(id_width), _) => parts.push(Part::Id { id_width }),
                (&Piece::ArrayId(array_id_width), _) => {
                    parts.push(Part::ArrayId { array_id_width })
                }
            }
        }
        Self(parts)
    }

    fn load(self) -> model::FileName {
        let mut name = model::FileName::default();
        let mut follows_text = false;
        for part in self.0 {
            let is_text = matches!(part, Part::Text(_));
            if std::mem::replace(&mut follows_text, is_text) && is_text {
                name.push(Piece::Host);
            }
            name.push(match part {
                Part::Text(text) => Piece::Text(text),
                Part::Id { id_width } => Piece::Id(id_width),
                Part::ArrayId { array_id_width } => Piece::ArrayId(array_id_width),
            });
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use onequeue_model::pattern::{Facts, expand};

    use super::*;

    #[test]
    fn every_order_of_hosts_and_ids_is_kept() {
        let facts = Facts { index: None, name: "", user: "", workdir: "" };
        for pattern in ["/%N", "/%j%N%A", "/%N%N-%3j", "/a%j%j%Nb"] {
            let name = expand(pattern, &facts);
            let json = serde_json::to_string(&FileName::store(&name)).unwrap();
            let loaded: model::FileName = serde_json::from_str::<FileName>(&json).unwrap().load();
            assert_eq!(loaded, name, "{json}");
        }
    }
}
