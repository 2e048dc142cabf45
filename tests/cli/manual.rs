//! Runs the commands in the manual, each page against a fresh system, and compares what they print.
//!
//! The test runs the `curl`, `relayer` and `cat` commands in a page's code blocks, in order. In a `console` block, a
//! command follows `$ ` and its output follows the command. In an `sh` block, the output is in comments. In that output,
//! `...` stands for any text, and ids and times stand for any id or time. `<id>` in a command is the latest id that was
//! printed. A comment on the line before a block, which readers do not see, changes how the block is used:
//!
//! - `<!-- test: config -->` makes the block the config file of the page's listener and consumer.
//! - `<!-- test: skip, because ... -->` leaves its commands out.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::echo::echo;
use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const RECIPES: &str = "docs/guides/messaging-patterns.md";

struct Page {
    name: String,
    config: String,
    examples: Vec<Example>,
}

struct Example {
    command: String,
    /// What the page shows as the command's output. If it shows none, the command only has to succeed.
    shown: String,
}

impl Page {
    /// `name` is the page's path in the repository.
    fn read(name: &str) -> Self {
        let markdown = std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap().replace("\\\n", "");
        let parts: Vec<&str> = markdown.split("```").collect();
        let mut page = Self { name: name.to_owned(), config: String::new(), examples: Vec::new() };
        for index in (1..parts.len()).step_by(2) {
            let line_before = parts[index - 1].trim_end().lines().next_back().unwrap_or("");
            let (language, block) = parts[index].split_once('\n').unwrap();
            if line_before == "<!-- test: config -->" {
                page.config.push_str(block);
            } else if !line_before.starts_with("<!-- test: skip") {
                page.examples.extend(examples_in(language, block));
            }
        }
        page
    }
}

fn examples_in(language: &str, block: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    for line in block.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (command, output) = match language {
            "console" => (line.strip_prefix("$ "), line),
            "sh" if line.starts_with('#') => (None, line.trim_start_matches('#')),
            "sh" => (Some(line), ""),
            _ => return Vec::new(),
        };
        if let Some(command) = command {
            examples.push(Example { command: command.replace("target/release/", ""), shown: String::new() });
        } else if let Some(example) = examples.last_mut() {
            let has_open_quote = example.command.matches('\'').count() % 2 == 1;
            let continued = if has_open_quote { &mut example.command } else { &mut example.shown };
            continued.push(' ');
            continued.push_str(output);
        }
    }
    examples.retain(Example::is_runnable);
    examples
}

impl Example {
    fn is_runnable(&self) -> bool {
        let is_ours = |part: &str| ["curl ", "relayer ", "cat "].iter().any(|program| part.starts_with(*program));
        // The test starts the system itself.
        self.command.split("| ").any(is_ours) && !self.command.starts_with("relayer up")
    }

    /// A command that looks at the system may run before a consumer has done what it looks for, so it is repeated.
    fn is_repeatable(&self) -> bool {
        let words: Vec<&str> = self.command.split_whitespace().collect();
        match words[0] {
            "cat" => true,
            "relayer" => {
                ["channels", "dead", "doctor", "handlers", "history", "lanes", "status"].contains(&words[1])
                    || words[1..].starts_with(&["schedules", "show"])
            }
            // A relay or a poll changes something, even as a GET.
            "curl" => !["-d ", "-X ", "X-Relayer-Host", "/channels/"].iter().any(|part| self.command.contains(*part)),
            _ => false,
        }
    }
}

fn is_id(text: &str) -> bool {
    let fits = |(index, byte): (usize, u8)| {
        if [8, 13, 18, 23].contains(&index) { byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    text.bytes().enumerate().all(fits)
}

fn first_id(text: &str) -> Option<&str> {
    (0..text.len()).filter_map(|start| text.get(start..start + 36)).find(|part| is_id(part))
}

/// The text with single spaces, and with placeholders for its ids and times.
fn plain(text: &str) -> String {
    let is_time = |word: &str| word.len() > 20 && word.starts_with("20") && word.ends_with('Z');
    let mut text =
        text.split_whitespace().map(|word| if is_time(word) { "<time>" } else { word }).collect::<Vec<_>>().join(" ");
    while let Some(id) = first_id(&text) {
        text = text.replace(id, "<id>");
    }
    text
}

/// `...` stands for any text, or for none.
fn is_shown_by(output: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return output == shown };
    let skip = |output: &str| {
        (0..=output.len()).filter_map(|skipped| output.get(skipped..)).any(|left| is_shown_by(left, rest.trim_start()))
    };
    output.strip_prefix(start.trim_end()).is_some_and(skip)
}

/// Stands in for the reader's machine: the folder that the commands run in, and the ports that the manual names.
struct Machine {
    folder: TempDir,
    _echo: Process,
    /// The echo server's port, which is 8000 in the manual.
    echo_port: String,
    /// Port 8001 in the manual, on which a page may start a second echo server.
    spare_port: u16,
    /// Port 9 in the manual, on which nothing listens.
    closed_port: u16,
}

impl Machine {
    async fn start() -> Self {
        let (process, url) = echo(&[]).await;
        let echo_port = url.rsplit_once(':').unwrap().1.to_owned();
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join(".curlrc"), "silent\nnoproxy = *\n").unwrap();
        Self { folder, _echo: process, echo_port, spare_port: free_port(), closed_port: free_port() }
    }

    /// Replaces the manual's addresses with those of this test.
    fn localize(&self, text: &str, api: &Api) -> String {
        text.replace("localhost:3001", &api.address)
            .replace(":8000", &format!(":{}", self.echo_port))
            .replace(":8001", &format!(":{}", self.spare_port))
            .replace("localhost:9", &format!("localhost:{}", self.closed_port))
    }

    /// Writes the page's config file, and returns its path.
    fn write_config(&self, page: &Page) -> String {
        // The example handler's output goes to our folder, and not to the repository.
        let failures = self.folder.path().join("failures.jsonl");
        let config = page.config.replace("failures.jsonl", failures.to_str().unwrap());
        let path = self.folder.path().join("relayer.toml");
        std::fs::write(&path, config.replace("\"examples/", &format!("\"{ROOT}/examples/"))).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Returns whether the command succeeded, and what it printed.
    async fn shell(&self, command: &str, api: &Api, redis: &Redis) -> (bool, String) {
        let path = format!("{}:{}", Path::new(RELAYER).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let folder = self.folder.path().to_str().unwrap();
        let variables = [
            ("PATH", path.as_str()),
            ("CURL_HOME", folder),
            ("RELAYER_URL", api.address.as_str()),
            ("RELAYER_REDIS_URL", redis.relayer_url.as_str()),
        ];
        let script = format!("cd \"$CURL_HOME\" && {command}");
        let mut shell = Process::with_env("sh", &["-c", &script], &variables);
        let has_succeeded = shell.exit().await.success();
        (has_succeeded, shell.output())
    }

    /// Runs the page's commands, on each of the listeners in turn.
    async fn run(&self, page: &Page, apis: &[&Api], redis: &Redis) {
        let mut last_id = String::new();
        let mut servers = Vec::new();
        for (index, example) in page.examples.iter().enumerate() {
            if example.command == "relayer echo --listen 8001" {
                let server = Process::spawn(RELAYER, &["echo", "--listen", &self.spare_port.to_string()]);
                server.prints("echoing").await;
                servers.push(server);
                continue;
            }
            let api = apis[index % apis.len()];
            let command = self.localize(&example.command, api).replace("<id>", &last_id);
            let shown = plain(&self.localize(&example.shown, api));
            let mut last_output = String::new();
            let what = format!("`{command}` prints what {} shows: {shown}", page.name);
            let output = eventually(&what, async || {
                let (has_succeeded, output) = self.shell(&command, api, redis).await;
                let is_right = if shown.is_empty() {
                    has_succeeded && !output.contains(r#""ok":false"#)
                } else {
                    is_shown_by(&plain(&output), &shown)
                };
                assert!(is_right || example.is_repeatable(), "expected that {what}\nbut it printed {output}");
                if !is_right && output != last_output {
                    println!("`{command}` printed {output}");
                    last_output.clone_from(&output);
                }
                is_right.then_some(output)
            })
            .await;
            if let Some(id) = first_id(&output) {
                last_id = id.to_owned();
            }
        }
    }
}

/// The pages in one folder of the repository.
fn pages_in(folder: &str) -> Vec<Page> {
    let entries = std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no pages");
    paths.iter().map(|path| Page::read(path.strip_prefix(ROOT).unwrap().to_str().unwrap())).collect()
}

async fn run_on_a_fresh_system(page: &Page) {
    assert!(!page.examples.is_empty(), "{} has no command that this test can run", page.name);
    let machine = Machine::start().await;
    let config = machine.write_config(page);
    let flags = ["--config", config.as_str()];
    let mongo = Mongo::start().await;
    let system = mongo.system(&flags, &flags).await;
    machine.run(page, &[&system.api], &system.redis).await;
}

#[tokio::test]
async fn the_recipes_print_what_the_manual_shows() {
    let page = Page::read(RECIPES);
    assert!(page.examples.len() >= 26, "only {} commands were found", page.examples.len());
    let machine = Machine::start().await;
    let fleet = Fleet::start().await;
    machine.run(&page, &[&fleet.a, &fleet.b], &fleet.redis).await;
}

#[tokio::test]
async fn the_readme_and_the_tutorial_print_what_they_show() {
    for name in ["README.md", "docs/tutorial.md"] {
        run_on_a_fresh_system(&Page::read(name)).await;
    }
}

#[tokio::test]
async fn every_guide_has_commands_that_print_what_it_shows() {
    for page in pages_in("docs/guides") {
        if page.name != RECIPES {
            run_on_a_fresh_system(&page).await;
        }
    }
}

#[tokio::test]
async fn the_reference_prints_what_it_shows() {
    for page in pages_in("docs/reference") {
        if !page.examples.is_empty() {
            run_on_a_fresh_system(&page).await;
        }
    }
}
