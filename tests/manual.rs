//! Runs the commands in the manual.

use crate::{echo::echo, harness::*};

/// Each `$` command of a page's console blocks, with the output that the page shows for it.
fn commands(page: &str) -> Vec<(String, String)> {
    let blocks = page.split("```console\n").skip(1).map(|block| block.split("```").next().unwrap().replace("\\\n", ""));
    let commands = |block: String| {
        let sessions = format!("\n{block}");
        let parts = sessions.split("\n$ ").skip(1).map(|part| part.split_once('\n').unwrap_or((part, "")));
        parts.map(|(command, shown)| (command.to_owned(), shown.trim().to_owned())).collect::<Vec<_>>()
    };
    blocks.flat_map(commands).collect()
}

/// `...` stands for any text.
fn is_shown_by(output: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return output == shown };
    output
        .strip_prefix(start)
        .is_some_and(|output| (0..=output.len()).any(|skipped| is_shown_by(&output[skipped..], rest)))
}

#[tokio::test]
async fn the_recipes_print_what_the_manual_shows() {
    let (fleet, (_echo, echo_url)) = (Fleet::start().await, echo(&[]).await);
    let commands = commands(include_str!("../docs/patterns.md"));
    assert!(commands.len() > 25);
    let mut last_id = String::new();
    for ((command, shown), api) in commands.iter().zip([&fleet.a, &fleet.b].into_iter().cycle()) {
        let line = command
            .replace("localhost:3001", &api.address)
            .replace("http://localhost:8000", &echo_url)
            .replace("<id>", &last_id);
        let mut shell = Process::spawn("sh", &["-c", &format!("{line} --silent --noproxy '*'")]);
        assert!(shell.exit().await.success());
        let output = shell.output();
        assert!(is_shown_by(output.trim(), shown), "{command}\nprinted {output}");
        last_id = output.split(r#""id":""#).nth(1).map_or(last_id, |rest| rest[..36].to_owned());
    }
}
