//! One `copy` of an ArtifactGenerator, as includes.
//!
//! The generator treats a file that `from` matches otherwise than a file in a directory that it
//! matches: only the first is merged, or renamed. A manifest does not say which are there, so
//! where it matters each kind gets an include, of which one may stay empty.

use serde_json::{Value, json};

use super::{exclude, items, text};
use crate::model::path;

const ARCHIVES: [&str; 2] = [".tar.gz", ".tgz"];

/// `earlier` has the copies before this one.
pub fn includes(copy: &Value, pattern: &str, earlier: &[&Value]) -> Result<Vec<Value>, String> {
    let (from, into) = (path::clean(pattern)?, path::clean(destination(copy)?)?);
    let (for_matched, for_nested) = match text(copy, "/strategy") {
        "Extract" => return Ok(vec![extraction(copy, &from, &into)?]),
        _ if earlier.is_empty() => ("Fail", "Fail"),
        "Merge" if from.ends_with(".json") => {
            return Err(format!("a Bundle merges only YAML, not {from:?}; keep those values in a YAML file"));
        }
        "Merge" => ("Merge", "Overwrite"),
        _ => ("Overwrite", "Overwrite"),
    };
    let include = |mut fields: Value, on_conflict: &str, base: &str, depth: usize| {
        let lines =
            items(&copy["exclude"]).filter_map(Value::as_str).map(|one| exclude::ignore_lines(one, base, depth));
        fields["ignore"] = lines.collect::<Result<String, String>>()?.into();
        fields["onConflict"] = on_conflict.into();
        Ok::<_, String>(fields)
    };
    let depth = from.split('/').filter(|name| !name.is_empty()).count();

    let (matched, nested) = if is_glob(&from) {
        let base = from.split('/').take_while(|name| !is_glob(name)).collect::<Vec<_>>().join("/");
        let place = match from == path::join(&base, "**") {
            true => json!({"fromPath": base, "toPath": into}),
            // Any other glob keeps the whole path, and its `**` spans one level.
            false => json!({"select": [format!("/{}", exclude::single_stars(&from))], "toPath": into}),
        };
        (include(place.clone(), for_matched, &base, depth)?, include(place, for_nested, &base, depth)?)
    } else {
        // A directory always nests under its own name; a file does so if `to` is a directory.
        let inside = path::join(&into, path::file_name(&from));
        let as_directory = || include(json!({"fromPath": from, "toPath": inside}), for_nested, &from, depth + 1);
        if from.is_empty() || pattern.ends_with('/') {
            return Ok(vec![as_directory()?]);
        }
        let to = if goes_into_directory(copy, &into, earlier)? { &inside } else { &into };
        let as_file = include(json!({"fromPath": from, "toPath": to}), for_matched, "", depth)?;
        if from.ends_with(".yaml") || from.ends_with(".yml") {
            return Ok(vec![as_file]);
        }
        (as_file, as_directory()?)
    };
    if matched == nested {
        return Ok(vec![matched]);
    }
    let level = "/*".repeat(depth);
    let narrowed = |mut include: Value, lines: String| {
        include["ignore"] = (lines + text(&include, "/ignore")).into();
        include
    };
    Ok(vec![narrowed(nested, format!("{level}\n!{level}/\n")), narrowed(matched, format!("{level}/\n"))])
}

/// What all the archives hold goes straight into `into`, and a later file replaces an earlier one.
fn extraction(copy: &Value, from: &str, into: &str) -> Result<Value, String> {
    let names = Vec::from_iter(from.split('/'));
    let (last, is_deep) = (path::file_name(from), names.contains(&"**"));
    let is_archive = ARCHIVES.iter().any(|end| last.ends_with(end));
    let base = Vec::from_iter(names.iter().copied().take_while(|name| is_glob(from) && !is_glob(name))).join("/");
    let depth = names.iter().filter(|name| **name != "**").count().max(1);
    let excluded =
        items(&copy["exclude"]).filter_map(Value::as_str).map(|one| exclude::ignore_lines(one, &base, depth));
    let mut ignore = excluded.collect::<Result<String, String>>()?;
    let mut include = json!({"toPath": into, "unpack": true, "onConflict": "Overwrite"});
    if !is_glob(from) {
        if !is_archive {
            return Err(format!("{from:?} is no .tar.gz or .tgz to extract; name one, with its ending in lower case"));
        }
        include["fromPath"] = from.into();
    } else if from.contains(',') || (is_deep && !is_archive && !matches!(last, "*" | "**")) {
        return Err(format!(
            "no select pattern takes just the archives that {from:?} matches; end it in *.tgz or *.tar.gz"
        ));
    } else {
        // Flux passes over what is no archive, and does not look into a directory that matches.
        let others = if is_archive { String::new() } else { format!("*\n!*{}\n!*{}\n", ARCHIVES[0], ARCHIVES[1]) };
        let deeper = if is_deep { String::new() } else { format!("{}/\n", "/*".repeat(depth)) };
        ignore = others + &deeper + &ignore;
        let steps =
            names.iter().map(|name| if *name == "**" { (*name).to_owned() } else { exclude::single_stars(name) });
        include["select"] = json!([format!("/{}", Vec::from_iter(steps).join("/"))]);
    }
    include["ignore"] = ignore.into();
    Ok(include)
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', ']'])
}

fn destination(copy: &Value) -> Result<&str, String> {
    text(copy, "/to").strip_prefix("@artifact/").ok_or_else(|| "to must start with @artifact/".into())
}

/// `to` is a directory if it ends in a slash, or if an earlier copy has made one there.
fn goes_into_directory(copy: &Value, into: &str, earlier: &[&Value]) -> Result<bool, String> {
    if into.is_empty() || destination(copy)?.ends_with('/') {
        return Ok(true);
    }
    let mut may_exist = false;
    for earlier in earlier {
        let (written, place) = (destination(earlier)?, path::clean(destination(earlier)?)?);
        if path::below(&place, into).is_some()
            || place == into && (written.ends_with('/') || earlier["strategy"] == "Extract")
        {
            return Ok(true);
        }
        may_exist |= place == into || path::below(into, &place).is_some();
    }
    if may_exist && !path::file_name(into).contains('.') {
        return Err(format!(
            "an earlier copy may have made {into:?} a directory; end to with \"/\" if it is one, or else write this Bundle by hand"
        ));
    }
    Ok(false)
}
