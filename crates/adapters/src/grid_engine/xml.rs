//! qstat's XML, which one job's name or variables can leave malformed.

use roxmltree::{Document, Node};

use crate::Silence;

/// The document with the root `root`, cut out of whatever was printed around it, and made legal.
pub(super) fn repaired(output: &str, root: &str) -> Result<String, Silence> {
    let (open, close) = (format!("<{root}"), format!("</{root}>"));
    let document = output.find(&open).zip(output.rfind(&close));
    let document = document.and_then(|(start, end)| output.get(start..end + close.len()));
    let document = document.ok_or_else(|| Silence(format!("qstat: its answer has no <{root}>")))?;
    let is_illegal = |c| matches!(c, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    Ok(document.replace(is_illegal, "\u{fffd}"))
}

pub(super) fn parse(text: &str) -> Result<Document<'_>, Silence> {
    Document::parse(text).map_err(|error| Silence(format!("qstat: its XML is broken: {error}")))
}

pub(super) fn all<'a>(node: Node<'a, 'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.descendants().filter(move |it| it.has_tag_name(tag))
}

pub(super) fn child<'a>(node: Node<'a, 'a>, tag: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|it| it.has_tag_name(tag))
}

pub(super) fn text<'a>(node: Node<'a, 'a>, tag: &str) -> Option<&'a str> {
    child(node, tag)?.text()
}

/// The text of the child `tag` that has this `name` attribute.
pub(super) fn named<'a>(node: Node<'a, 'a>, tag: &str, name: &str) -> Option<&'a str> {
    node.children().find(|it| it.has_tag_name(tag) && it.attribute("name") == Some(name))?.text()
}

/// Text of a user's. Son of Grid Engine misspells one entity.
pub(super) fn words(text: &str) -> String {
    text.replace("%lt;", "<")
}
