//! The dashboard's files, and where its graph is drawn.

mod layout;
mod pack;

pub use layout::Layouter;

pub const PAGE: &str = include_str!("assets/index.html");

macro_rules! assets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "address.js",
    "api.js",
    "bundle.js",
    "canvas.js",
    "connection.js",
    "consumer.js",
    "details.js",
    "diff.js",
    "dom.js",
    "edges.js",
    "files.js",
    "flux.js",
    "folds.js",
    "icon.svg",
    "labels.js",
    "list.js",
    "live.js",
    "main.js",
    "nodes.js",
    "panel.css",
    "panel.js",
    "repeat.js",
    "revisions.js",
    "search.js",
    "set.js",
    "stage.js",
    "style.css",
    "theme.css",
    "token.js",
    "viewport.js"
];

/// The media type and the text of a file that the page loads.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, text) = ASSETS.iter().find(|(known, _)| *known == name)?;
    let media_type = match name.rsplit('.').next()? {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((media_type, text))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_script_turns_text_into_markup() {
        for (name, text) in super::ASSETS {
            for sink in ["innerHTML", "outerHTML", "insertAdjacentHTML", "document.write", "DOMParser", "eval("] {
                assert!(!text.contains(sink), "{name} uses {sink}");
            }
        }
    }
}
