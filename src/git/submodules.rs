//! The submodules that one commit declares.

use super::{Endpoint, Error, ErrorKind, Head, config};
use crate::{
    compose::{NodeKind, ObjectId},
    model::{git_url::GitUrl, path},
};

pub struct Submodule {
    /// From the root of the outermost repository.
    pub path: String,
    pub endpoint: Endpoint,
    pub commit: ObjectId,
}

/// As in Git, an entry without a gitlink or with `update = none` is passed over. Blocks.
pub fn list(head: &Head, parent: &Endpoint, parent_path: &str) -> Result<Vec<Submodule>, Error> {
    let mut found = Vec::new();
    for (name, settings) in config::sections(&head.text(".gitmodules")?, "submodule") {
        let setting = |key: &str| settings.get(key).map_or("", String::as_str);
        let own_path = setting("path").trim_end_matches('/');
        let gitlink = head.node(own_path)?.filter(|node| node.kind == NodeKind::Submodule);
        let Some(gitlink) = gitlink.filter(|_| setting("update") != "none") else { continue };
        let path = path::join(parent_path, own_path);
        let url = initialised(head, parent, &name).map_or_else(|| parent.url.submodule(setting("url")), Ok);
        let url = url.map_err(|why| {
            Error::new(ErrorKind::Content, format!("submodule {path:?}: its url in .gitmodules {why}"))
        })?;
        found.push(Submodule { path, endpoint: parent.follow(url), commit: gitlink.id });
    }
    Ok(found)
}

/// A local clone keeps its submodules inside its own Git directory.
fn initialised(head: &Head, parent: &Endpoint, name: &str) -> Option<GitUrl> {
    let directory = head.objects.directory().with_file_name("modules").join(path::clean(name).ok()?);
    (matches!(parent.url, GitUrl::Local(_)) && directory.join("HEAD").is_file()).then_some(GitUrl::Local(directory))
}
