//! The name of a job's file, some parts of which are known only when the job starts.

/// An absolute path. No two pieces of text follow each other, and none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileName(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// The name of the job's first node.
    Host,
    /// The job's id, padded with zeros to this width.
    Id(usize),
    /// The id of the job's array, or of the job if it is in none, padded likewise.
    ArrayId(usize),
}

impl FileName {
    pub fn plain(path: impl Into<String>) -> Self {
        Self::from_iter([Piece::Text(path.into())])
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn has_host(&self) -> bool {
        self.0.contains(&Piece::Host)
    }

    pub fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (_, Piece::Text(text)) if text.is_empty() => {}
            (Some(Piece::Text(last)), Piece::Text(text)) => last.push_str(&text),
            (_, piece) => self.0.push(piece),
        }
    }

    /// Fills in the ids, which leaves only the host open.
    pub fn with_ids(&self, id: u64, array_id: u64) -> Self {
        let fill = |piece: &Piece| match *piece {
            Piece::Id(width) => Piece::Text(format!("{id:0width$}")),
            Piece::ArrayId(width) => Piece::Text(format!("{array_id:0width$}")),
            _ => piece.clone(),
        };
        self.0.iter().map(fill).collect()
    }

    pub fn path(&self, id: u64, array_id: u64, host: &str) -> String {
        let text = |piece| if let Piece::Text(text) = piece { text } else { host.to_owned() };
        self.with_ids(id, array_id).0.into_iter().map(text).collect()
    }
}

impl FromIterator<Piece> for FileName {
    fn from_iter<T: IntoIterator<Item = Piece>>(pieces: T) -> Self {
        let mut name = Self::default();
        pieces.into_iter().for_each(|piece| name.push(piece));
        name
    }
}
