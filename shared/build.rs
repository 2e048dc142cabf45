//! Joins each of the store's Lua scripts with the files that it includes, since Redis runs a script as one text.
//!
//! A line such as `-- @include queue/include/ticket.lua` names a file below `src/store`. Each included file appears
//! once, after the files that it includes itself. The joined scripts go to `OUT_DIR`, where `script!` reads them.
//!
//! Redis runs a script from its top at each call, and so pays each time for every function and key name in it. Those
//! that a script never mentions are therefore left out.

use std::{
    collections::{HashMap, HashSet},
    env, fs, io,
    path::Path,
};

const STORE: &str = "src/store";
/// Every script may run when Redis is at `maxmemory`, because otherwise a full queue could never drain. So each script
/// must itself limit how much it adds.
const FLAGS: &str = "#!lua flags=allow-oom\n";
/// Every script starts with this file, which decodes its request.
const PROTOCOL: &str = "redis/include/protocol.lua";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={STORE}");
    let output = env::var("OUT_DIR").map_err(io::Error::other)?;
    for folder in fs::read_dir(STORE)?.flatten().filter(|entry| entry.path().is_dir()) {
        let joined_folder = Path::new(&output).join(folder.file_name());
        fs::create_dir_all(&joined_folder)?;
        for file in fs::read_dir(folder.path())?.flatten() {
            if file.path().extension().is_some_and(|extension| extension == "lua") {
                let (mut joined, mut included) = (FLAGS.to_owned(), HashSet::new());
                include(PROTOCOL, &mut joined, &mut included)?;
                append(&file.path(), &mut joined, &mut included)?;
                fs::write(joined_folder.join(file.file_name()), without_unused(&joined))?;
            }
        }
    }
    Ok(())
}

fn include(name: &str, joined: &mut String, included: &mut HashSet<String>) -> io::Result<()> {
    if included.insert(name.to_owned()) { append(&Path::new(STORE).join(name), joined, included) } else { Ok(()) }
}

fn append(path: &Path, joined: &mut String, included: &mut HashSet<String>) -> io::Result<()> {
    let source = fs::read_to_string(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    for name in source.lines().filter_map(|line| line.strip_prefix("-- @include ")) {
        include(name.trim(), joined, included)?;
    }
    joined.push_str(&source);
    Ok(())
}

fn without_unused(script: &str) -> String {
    let code = script.lines().filter_map(|line| line.split("-- ").next()).map(str::trim_end);
    let mut lines: Vec<_> = code.filter(|line| !line.is_empty() && line.trim_start() != "--").collect();
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.';
    // A table that is indexed, as in `keys[name]`, may need any of its members.
    let indexed_tables: HashSet<_> = lines
        .iter()
        .flat_map(|line| line.match_indices('[').filter_map(|(at, _)| line[..at].rsplit(is_separator).next()))
        .collect();
    loop {
        let mut mentions = HashMap::<_, usize>::new();
        lines.iter().flat_map(|line| line.split(is_separator)).for_each(|name| *mentions.entry(name).or_default() += 1);
        let count = |name: &str| mentions.get(name).copied().unwrap_or(0);
        let is_unused = |line: &str| {
            let Some(name) = defined_name(line) else { return false };
            let may_be_looked_up = name.split_once('.').is_some_and(|(table, _)| indexed_tables.contains(table));
            !may_be_looked_up && count(&name) == usize::from(line.contains(&name))
        };
        let unused: Vec<_> = (0..lines.len()).filter(|index| is_unused(lines[*index])).collect();
        if unused.is_empty() {
            return lines.join("\n");
        }
        // Dropping these may leave others unused, which the next pass finds.
        for first in unused.into_iter().rev() {
            lines.drain(first..first + definition_length(&lines[first..]));
        }
    }
}

/// The name by which scripts use the function or the key that this line starts to define.
fn defined_name(line: &str) -> Option<String> {
    let line = line.trim_start();
    if let Some(rest) = line.strip_prefix("local function ").or(line.strip_prefix("function ")) {
        return rest.split('(').next().map(str::to_owned);
    }
    // The remaining forms are those of `keys.lua`.
    match line.split_once(" = ")? {
        (key, value) if value.starts_with("prefix .. '") && value.ends_with(',') => Some(format!("keys.{key}")),
        (key, value) if value.starts_with("named('") => {
            Some(key.strip_prefix("local ").map_or(format!("key_for.{key}"), str::to_owned))
        }
        _ => None,
    }
}

/// How many lines the definition at the start takes. A function of several lines ends at an `end` that is indented as
/// its first line is.
fn definition_length(lines: &[&str]) -> usize {
    let code = lines[0].trim_start();
    if !(code.starts_with("local function ") || code.starts_with("function ")) || code.ends_with(" end") {
        return 1;
    }
    let end = format!("{}end", &lines[0][..lines[0].len() - code.len()]);
    1 + lines.iter().position(|line| *line == end).expect("a function has an end")
}
