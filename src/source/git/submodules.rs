//! The submodules that one commit declares.

use super::{Endpoint, Error, ErrorKind, Head, Repository};
use crate::{
    content::compose::{NodeKind, ObjectId},
    model::{git_url::GitUrl, path},
};

pub struct Submodule {
    /// From the root of the outermost repository.
    pub path: String,
    pub endpoint: Endpoint,
    pub commit: ObjectId,
}

#[derive(Default)]
pub struct Declared {
    pub wanted: Vec<Submodule>,
    /// The commits of those with `update = none`.
    pub skipped: Vec<ObjectId>,
}

/// As in Git, an entry without a gitlink is passed over. Blocks.
pub fn list(head: &Head, repository: &Repository, parent_path: &str) -> Result<Declared, Error> {
    let (mut found, parent) = (Declared::default(), &repository.endpoint);
    for (name, settings) in head.sections(".gitmodules", "submodule", &repository.git)? {
        let setting = |key: &str| settings.get(key).map_or("", String::as_str);
        let own_path = setting("path").trim_end_matches('/');
        let gitlink = head.node(own_path)?.filter(|node| node.kind == NodeKind::Submodule);
        let Some(gitlink) = gitlink else { continue };
        if setting("update") == "none" {
            found.skipped.push(gitlink.id);
            continue;
        }
        let path = path::join(parent_path, own_path);
        let url = initialised(head, parent, &name).map_or_else(|| parent.url.submodule(setting("url")), Ok);
        let url = url.map_err(|why| {
            Error::new(ErrorKind::Content, format!("submodule {path:?}: its url in .gitmodules {why}"))
        })?;
        found.wanted.push(Submodule { path, endpoint: parent.follow(url), commit: gitlink.id });
    }
    Ok(found)
}

/// A local clone keeps its submodules inside its own Git directory.
fn initialised(head: &Head, parent: &Endpoint, name: &str) -> Option<GitUrl> {
    let directory = head.objects.directory().with_file_name("modules").join(path::clean(name).ok()?);
    (matches!(parent.url, GitUrl::Local(_)) && directory.join("HEAD").is_file()).then_some(GitUrl::Local(directory))
}
