//! Runs each SDK's test program, with nothing but the variables that `relayer qstash env` prints.

use std::time::Duration;

use tokio::{process::Command, time::timeout};

use super::{Deployment, TOKEN};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

async fn run(program: &str, arguments: &[&str]) {
    let deployment = Deployment::start().await;
    let (is_ok, printed) = deployment.system.api.with_token(TOKEN).command(&["qstash", "env"]).await;
    let variables: Vec<_> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    // Without this variable, an SDK would call the hosted service.
    assert!(
        is_ok && variables.contains(&("QSTASH_URL", &format!("http://{}", deployment.system.api.address))),
        "{printed}"
    );

    let mut command = Command::new(program);
    command.args(arguments).current_dir(format!("{ROOT}/tests/qstash")).kill_on_drop(true);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(variables);
    let output = timeout(Duration::from_secs(600), command.output()).await.unwrap();
    let output = output.unwrap_or_else(|error| panic!("cannot start {program} ({error}); run `make test`"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

async fn run_python(test_class: &str) {
    run(&format!("{ROOT}/.tools/qstash/bin/python3"), &["-B", "sdk_test.py", "--buffer", "--failfast", test_class])
        .await;
}

#[tokio::test]
async fn the_javascript_sdk_works() {
    run("node", &["sdk.test.js"]).await;
}

#[tokio::test]
async fn the_python_sdk_works() {
    run_python("Blocking").await;
}

#[tokio::test]
async fn the_python_sdks_async_client_works() {
    run_python("Async").await;
}
