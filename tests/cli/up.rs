use mongodb::bson::{Document, doc};
use redis::{Client, InfoDict};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::harness::*;

struct Up {
    process: Process,
    api: Api,
    data: TempDir,
}

impl Up {
    async fn start(flags: &[&str]) -> Self {
        Self::with_env(&[&["--no-history"], flags].concat(), &[]).await
    }

    async fn with_env(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        // A space, as in many a home folder.
        let (data, address) =
            (TempDir::with_prefix_in("relayer data", "/tmp").unwrap(), format!("127.0.0.1:{}", free_port()));
        let own = ["up", "--data-dir", data.path().to_str().unwrap(), "--listen", &address];
        let process = Process::with_env(RELAYER, &[&own[..], flags].concat(), variables);
        process.prints("relayer-consumer").await;
        Self { process, api: Api::at(&address), data }
    }

    fn printed(&self, part: &str) -> String {
        self.process.output().lines().find(|line| line.contains(part)).unwrap().trim().to_owned()
    }

    fn redis(&self) -> Client {
        Client::open(format!("redis+unix://{}/redis/db.sock", self.data.path().display())).unwrap()
    }

    /// Whether this private server or its watcher still runs: both hold the lock on its log.
    fn runs(&self, server: &str) -> bool {
        std::fs::File::open(self.data.path().join(server).join("log")).unwrap().try_lock().is_err()
    }
}

async fn shell(line: &str) -> Value {
    let mut shell = Process::spawn("sh", &["-c", &format!("{line} --silent --noproxy '*'")]);
    assert!(shell.exit().await.success());
    serde_json::from_str(&shell.output()).unwrap()
}

#[tokio::test]
async fn the_printed_commands_work_as_they_stand() {
    let up =
        Up::with_env(&["--no-history", "--lease", "9s", "--max-body", "1MiB"], &[("RELAYER_NAMESPACE", "mine")]).await;
    let accepted = shell(&up.printed("X-Relayer-Host")).await;
    let result = shell(&up.printed("/response/").replace("ID", text(&accepted["id"]))).await;
    assert_eq!(result["statusCode"], "200");

    let command = up.printed("relayer-consumer");
    assert!(command.ends_with("--namespace=mine --lease=9s"), "{command}");
    let consumer = Process::spawn("sh", &["-c", &format!("exec {command}")]);
    consumer.prints("consuming").await;
    assert!(!consumer.output().contains("unavailable"));
}

#[tokio::test]
async fn the_private_redis_is_durable_and_off_the_network() {
    let up = Up::start(&[]).await;
    let expected = [
        ("appendonly", "yes"),
        ("appendfsync", "always"),
        ("maxmemory-policy", "noeviction"),
        ("maxmemory", "1073741824"),
        ("port", "0"),
    ];
    for (name, value) in expected {
        assert_eq!(
            redis::cmd("CONFIG").arg("GET").arg(name).query::<Vec<String>>(&mut up.redis()).unwrap(),
            [name, value]
        );
    }
}

#[tokio::test]
async fn after_kill_9_it_leaves_no_orphan_and_restarts_with_its_jobs() {
    let (mut up, target) = (Up::start(&["--lease", "1s"]).await, Target::always(Act::Hold).await);
    let id = up.api.relay(&target.url, &[STATUS]).await;
    target.first().await;
    up.process.restart();
    up.process.prints("Relayer is up").await;
    target.release();
    assert_eq!(Api::at(&up.api.address).result(&id).await["state"], "completed");

    assert!(up.runs("redis"));
    up.process.kill();
    until("the private Redis is gone", async || !up.runs("redis")).await;
}

#[tokio::test]
async fn it_restarts_a_redis_that_dies_and_stops_it_last() {
    let (mut up, target) = (Up::start(&[]).await, Target::ok().await);
    let before = up.api.outcome_of(&target.url, &[STATUS]).await;
    let pid = redis::cmd("INFO").query::<InfoDict>(&mut up.redis()).unwrap().get("process_id").unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();

    up.process.prints("starting it again").await;
    assert_eq!(up.api.result_with(text(&before["id"]), "state", "completed").await, before);
    up.api.outcome_of(&target.url, &[STATUS]).await;
    up.process.terminate().await;
    assert!(up.redis().get_connection().is_err());
    until("the watcher is gone", async || !up.runs("redis")).await;
}

#[tokio::test]
async fn a_data_folder_in_use_is_refused() {
    let up = Up::start(&[]).await;
    let refusal =
        Process::refusal(RELAYER, &["up", "--data-dir", up.data.path().to_str().unwrap(), "--listen", "0"]).await;
    assert_contains(&refusal, "is in use by another `relayer up`");
    up.api.get("/readyz").await.ok();
}

#[tokio::test]
async fn with_a_redis_url_it_starts_no_redis_and_prints_no_password() {
    let (redis, target) = (Redis::single(&["--requirepass", "hunter2"]).await, Target::ok().await);
    let up = Up::start(&["--redis-url", &redis.url.replace("//", "//:hunter2@")]).await;
    assert_eq!(up.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
    assert!(!up.data.path().join("redis").exists() && !up.process.output().contains("hunter2"));
}

#[tokio::test]
async fn a_missing_redis_server_says_what_to_install() {
    let data = TempDir::new().unwrap();
    let flags = ["up", "--listen", "0", "--data-dir", data.path().to_str().unwrap()];
    let mut up = Process::with_env(RELAYER, &flags, &[("PATH", "/nowhere")]);
    assert!(!up.exit().await.success());
    assert_contains(&up.output(), "apt install redis-server");
}

#[tokio::test]
async fn it_keeps_history_in_a_private_mongod_that_ends_with_it() {
    let (mut up, target) = (Up::with_env(&[], &[]).await, Target::ok().await);
    let id = up.api.relay(&target.url, &[]).await;
    up.api.history(&id, 3).await;

    up.process.restart();
    up.process.prints("relayer-consumer").await;
    let printed = up.printed("History is in");
    let states =
        mongodb::Client::with_uri_str(printed.rsplit(' ').next().unwrap()).await.unwrap().default_database().unwrap();
    let count = states.collection::<Document>("states").count_documents(doc! {"id": &id}).await.unwrap();
    assert_eq!(count, 3);
    up.process.kill();
    until("the private MongoDB is gone", async || !up.runs("mongo")).await;
}

#[tokio::test]
async fn without_a_working_mongod_it_says_so_and_relays() {
    let (redis, target, programs) = (Redis::single(&[]).await, Target::ok().await, TempDir::new().unwrap());
    let (flags, path) = (["--redis-url", &redis.url], [("PATH", programs.path().to_str().unwrap())]);
    for reason in ["mongod is not installed", "mongod did not start"] {
        let up = Up::with_env(&flags, &path).await;
        assert_contains(&up.printed("no history"), reason);
        assert_eq!(up.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
        assert_contains(&up.api.get("/history").await.errors(404), "--mongo-url");
        std::fs::write(programs.path().join("mongod"), "not a program").unwrap();
    }
}

#[tokio::test]
async fn it_retires_a_handler_that_nothing_is_configured_with() {
    let redis = Redis::single(&[]).await;
    let handler = |name| File::with(format!("[[handlers]]\ntype = 'exec'\nname = '{name}'\ncommand = 'cat'"));
    redis.consumer(&["--config", handler("gone").path()]).await.terminate().await;
    let _other = redis.consumer(&["--config", handler("elsewhere").path()]).await;

    let up = Up::start(&["--redis-url", &redis.url, "--config", handler("ours").path()]).await;
    assert_contains(&up.process.output(), "retired handler gone, which is no longer configured");
    let handlers = up.api.get("/handlers").await.ok();
    let names: Vec<_> = handlers["handlers"].as_array().unwrap().iter().map(|handler| text(&handler["name"])).collect();
    assert_eq!(names, ["elsewhere", "ours"]);
}

#[tokio::test]
async fn a_normal_start_and_stop_print_no_warning() {
    let mut up = Up::with_env(&[], &[]).await;
    up.process.terminate().await;
    let output = up.process.output();
    assert_contains(&output, "History is in MongoDB");
    assert!(!output.contains("WARN") && !output.contains("ERROR"), "{output}");
}

#[tokio::test]
async fn its_welcome_uses_the_public_url() {
    let up = Up::start(&["--public-url", "http://localhost:1/relayer/"]).await;
    assert_eq!(up.printed("dashboard"), "Its dashboard is at http://localhost:1/relayer/ui");
    assert_contains(&up.printed("is up at"), &up.api.address);
    assert_contains(&up.printed("ID?wait"), "http://localhost:1/relayer/response/ID");
}

impl Up {
    /// Stops everything, with one delayed job stored. Returns the job's id, and the folder of the append-only files.
    async fn stop_with_a_job(&mut self) -> (String, std::path::PathBuf) {
        let id = self.api.relay(&closed_url(), &[("x-relayer-delay", "1h")]).await;
        self.process.terminate().await;
        (id, self.data.path().join("redis/appendonlydir"))
    }
}

#[tokio::test]
async fn an_append_only_file_that_ends_in_zeros_is_copied_and_repaired() {
    let mut up = Up::start(&[]).await;
    let (id, folder) = up.stop_with_a_job().await;
    let file = folder.join("appendonly.aof.1.incr.aof");
    // The power went in the middle of a command, and the zeros are more than one read.
    let damaged = [std::fs::read(&file).unwrap(), b"*3\r\n$3\r\nSET\r\n$1".to_vec(), vec![0; 100_000]].concat();
    std::fs::write(&file, &damaged).unwrap();

    up.process.restart();
    up.api.is_ready().await;
    up.api.get(&format!("/jobs/{id}")).await.ok();
    let copy = up.printed("ended in 100000 zero bytes").split_once("as it was in ").unwrap().1.to_owned();
    assert!(std::fs::read(copy).unwrap() == damaged);
}

#[tokio::test]
async fn data_without_its_manifest_is_refused_and_the_advice_works() {
    let mut up = Up::start(&[]).await;
    let (id, folder) = up.stop_with_a_job().await;
    std::fs::remove_file(folder.join("appendonly.aof.manifest")).unwrap();
    up.process.restart();
    assert!(!up.process.exit().await.success());
    assert_contains(&up.process.output(), "appendonly.aof.manifest is missing");

    let output = up.process.output();
    let lines: Vec<_> = output.lines().filter(|line| line.starts_with("file ")).collect();
    std::fs::write(folder.join("appendonly.aof.manifest"), lines.join("\n") + "\n").unwrap();
    up.process.restart();
    up.api.is_ready().await;
    up.api.get(&format!("/jobs/{id}")).await.ok();
}

#[tokio::test]
async fn the_disk_is_in_the_metrics_and_in_doctors_report() {
    let up = Up::start(&[]).await;
    let metrics = up.api.raw("GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await;
    assert!(["free", "size", "reserve"].iter().all(|name| metrics.contains(&format!("\nrelayer_disk_{name}_bytes "))));
    let url = format!("redis+unix://{}/redis/db.sock", up.data.path().display());
    assert_contains(
        &up.api.command(&["doctor", "--redis-url", &url]).await.1,
        &format!("the disk of {}", up.data.path().display()),
    );
}
