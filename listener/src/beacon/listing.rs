use std::collections::BTreeMap;

use relayer_shared::{
    msgpack::{NIL, Writer},
    pubsub::{Topic, TopicFilter},
};

use super::{
    response::{Refusal, Response},
    verbs::{Answer, Target},
};

/// A resource has no entries.
#[derive(Default)]
struct Node<'a>(Option<BTreeMap<&'a str, Node<'a>>>);

/// It shows what the user may read, and the directories that lead there.
pub async fn list(Target { app, user, path }: &Target<'_>, is_recursive: bool) -> Answer {
    user.topics
        .readable(&path.as_ref().map_or_else(TopicFilter::everything, Topic::and_below))
        .map_err(Refusal::Forbidden)?;
    let nodes =
        app.store.list_nodes(path.as_ref()).await?.ok_or(Refusal::NotFound("there is no directory at this path"))?;

    let start = path.as_ref().map_or(0, |path| path.as_str().len() + 1);
    let mut root = Node(Some(BTreeMap::new()));
    for (path, is_directory) in nodes.iter().filter(|(path, _)| user.topics.read.has(path)) {
        let node = path[start..]
            .split('/')
            .fold(&mut root, |node, name| node.0.get_or_insert_default().entry(name).or_default());
        if *is_directory {
            node.0.get_or_insert_default();
        }
    }
    let mut writer = Writer(Vec::new());
    root.write(&mut writer, if is_recursive { usize::MAX } else { 1 });
    Ok(Response::with(writer.0))
}

impl Node<'_> {
    fn write(&self, writer: &mut Writer, levels: usize) {
        match &self.0 {
            None => _ = writer.raw(NIL),
            Some(_) if levels == 0 => _ = writer.map(0),
            Some(entries) => {
                writer.map(entries.len());
                entries.iter().for_each(|(name, node)| node.write(writer.text(name), levels - 1));
            }
        }
    }
}
