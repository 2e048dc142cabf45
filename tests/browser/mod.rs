//! Tests of the dashboard in a real browser. The stories are in `tasks.js` and `faults.js`.

use std::time::Duration;

use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    Local,
    Shared,
    /// Shared mode, with two listeners behind nginx, which serves them over TLS and under a path prefix.
    BehindNginx,
    /// Shared mode in Firefox, which runs only the tasks.
    Firefox,
}

#[tokio::test(flavor = "multi_thread")]
async fn every_story_works_in_local_mode() {
    run_stories(Setup::Local).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_story_works_in_shared_mode_and_axe_finds_nothing_serious() {
    run_stories(Setup::Shared).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_story_works_through_tls_behind_nginx_with_two_listeners() {
    run_stories(Setup::BehindNginx).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tasks_work_in_firefox() {
    run_stories(Setup::Firefox).await;
}

async fn run_stories(setup: Setup) {
    let (mongo, users) =
        (Mongo::start().await, File::with("[[users]]\nname = 'shop'\ntoken = 'shop-token'\nrelay = true"));
    let (framer_port, proxy) = (free_port().to_string(), format!("127.0.0.1:{}", free_port()));
    let (framer, public_url) = (format!("http://localhost:{framer_port}"), format!("https://{proxy}/relayer"));
    let (token, mut flags) = (if setup == Setup::Local { "" } else { "admin" }, vec!["--frame-origin", &framer]);
    if setup != Setup::Local {
        flags.extend(["--token", token, "--config", users.path()]);
    }
    if setup == Setup::BehindNginx {
        flags.extend(["--public-url", &public_url]);
    }
    let system = mongo.system(&flags, &["--allow-target", "127.0.0.1"]).await;
    system.api.with_token(token).beacon().await.ok("POST", "beacon/display", 0).await;
    let api = format!("http://{}", system.api.address);
    let _proxy_and_listener = if setup == Setup::BehindNginx {
        let (listener, second) = system.redis.listener(&[&flags[..], &["--mongo-url", &mongo.url]].concat()).await;
        Some((Nginx::with_tls(&proxy, [&system.api.address, &second.address]).await, listener))
    } else {
        None
    };

    let mut node = tokio::process::Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/dashboard.test.js")).kill_on_drop(true);
    node.envs([
        ("API", &*api),
        ("SITE", if setup == Setup::BehindNginx { &public_url } else { &api }),
        ("TOKEN", token),
        ("FRAMER_PORT", &framer_port),
        ("BROWSER", if setup == Setup::Firefox { "firefox" } else { "chromium" }),
        ("CHECKS_ACCESSIBILITY", if setup == Setup::Shared { "yes" } else { "" }),
    ]);
    let output = tokio::time::timeout(Duration::from_secs(900), node.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[tokio::test]
async fn its_files_need_no_token_and_allow_no_other_source() {
    let system = System::with(&["--token", "t"], &[]).await;
    let get =
        async |path: &str| system.api.raw(format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")).await;
    assert_contains(&get("/ui").await, "location: ui/");
    assert_contains(&get("/ui/").await, "content-security-policy: default-src 'none'; script-src 'self';");
    assert_contains(&get("/ui/..%2FCargo.toml").await, "404 Not Found");
    assert_eq!(system.api.get("/openapi.json").await.ok()["info"]["version"], env!("CARGO_PKG_VERSION"));
    system.api.get("/status").await.errors(401);
}
