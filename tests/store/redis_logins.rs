//! TLS, passwords and addresses on the way to Redis.

use crate::harness::*;

async fn relays_through(redis: Redis) {
    let (system, target) = (System::on(redis, &[], &[]).await, Target::ok().await);
    assert_eq!(system.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
}

#[tokio::test]
async fn a_redis_that_wants_a_client_certificate_gets_one_and_each_mistake_is_named() {
    let server = Server::with(&[], true).await;
    let (plain_url, relayer_url) = (server.url.clone(), format!("rediss://127.0.0.1:{}", server.public_port));
    let redis = Redis::of(vec![server], relayer_url);
    let (flags, folder) = (redis.tls_flags(), tempfile::TempDir::new().unwrap());
    let [ca, certificate, key] = [0, 1, 2].map(|place| flags[place].as_str());
    let [other_certificate, other_key] = Identity::new().write_to(folder.path());
    let cases = [
        (&redis.relayer_url, vec![certificate, key], "give --redis-ca-file"),
        (&redis.relayer_url, vec![ca], "give a client certificate"),
        (
            &redis.relayer_url,
            vec![ca, "--redis-cert", &other_certificate, "--redis-key", &other_key],
            "give a client certificate",
        ),
        (&redis.relayer_url, vec![ca, certificate], "give both"),
        (&redis.relayer_url, vec!["--redis-ca-file", &other_key], "holds no PEM certificate"),
        (&plain_url, vec![ca], "start --redis-url with rediss"),
    ];
    for (url, flags, advice) in cases {
        assert_contains(&Process::refusal(CONSUMER, &[&["--redis-url", url], &flags[..]].concat()).await, advice);
    }

    let _proxy = Proxy::to(redis.public_port).await;
    let misnamed = redis.relayer_url.replace("127.0.0.1", PROXIED);
    let refusal = Process::refusal(CONSUMER, &["--redis-url", &misnamed, ca, certificate, key]).await;
    assert_contains(&refusal, "its certificate must name that host");
    relays_through(redis).await;
}

#[tokio::test]
async fn cluster_nodes_may_show_a_certificate_for_the_name_in_the_url() {
    let (redis, mut proxies) = (Redis::cluster_on(PROXIED, 0, true).await, Vec::new());
    for server in &redis.servers {
        proxies.push(Proxy::to(server.public_port).await);
    }
    let system = System::on(redis, &[], &[]).await;
    system.api.relay(&closed_url(), &[]).await;
    // The hostnames are preferred, so the proxies carry everything.
    proxies.iter().for_each(|proxy| _ = proxy.line.send_replace(Line::Cut));
    system.api.is_not_ready().await;
}

#[tokio::test]
async fn a_clusters_hostnames_are_not_used_unless_it_prefers_them() {
    // Nothing listens at the hostnames.
    let (redis, target) = (Redis::cluster_on(PROXIED, 0, false).await, Target::ok().await);
    for preferred in ["ip", "unknown-endpoint"] {
        redis
            .servers
            .iter()
            .for_each(|server| server.call(&["CONFIG", "SET", "cluster-preferred-endpoint-type", preferred]));
        let ((_listener, api), _consumer) = tokio::join!(redis.listener(&[]), redis.consumer(&[]));
        assert_eq!(api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
    }
}

#[tokio::test]
async fn a_password_that_is_not_encoded_is_refused_and_not_printed() {
    let host = format!("127.0.0.1:{}", free_port());
    for (scheme, tail) in [("redis", ""), ("redis+cluster", ""), ("redis+sentinel", "/main?sentinel_password=third")] {
        for password in ["first@localhost#second", "first#second", "first/second", "first?second", "first@second"] {
            let url = format!("{scheme}://ann:{password}@{host}{tail}");
            let refusal = Process::refusal(CONSUMER, &["--redis-url", &url]).await;
            assert_contains(&refusal, "@ as %40");
            assert!(!["first", "second", "third"].iter().any(|part| refusal.contains(part)), "{refusal}");
        }
    }
    let mistyped = format!("redis+sentinel://{host}/main&sentinel_password=third");
    assert!(!Process::refusal(CONSUMER, &["--redis-url", &mistyped]).await.contains("third"));
}

#[tokio::test]
async fn the_sentinels_password_may_hold_special_characters_encoded_or_not() {
    let mut group = Redis::watched(false).await;
    for sentinel in &group.sentinels {
        let mut client = redis::Client::open(format!("redis://:watch@127.0.0.1:{}", sentinel.port)).unwrap();
        redis::cmd("ACL").arg(&["SETUSER", "default", ">first@localhost#/?second"]).exec(&mut client).unwrap();
    }
    let url = group.relayer_url.clone();
    for password in ["first@localhost#/?second", "first%40localhost%23%2F%3Fsecond"] {
        group.relayer_url = url.replace("=watch", &format!("={password}"));
        let (listener, api) = group.listener(&[]).await;
        api.relay(&closed_url(), &[]).await;
        assert!(!listener.output().contains("second"));
    }
    let flags = ["--listen", "0", "--beacon-tcp", "0", "--mpss", "0", "--no-history"];
    let up = Process::spawn(
        RELAYER,
        &[&["up", "--redis-url", &url.replace("=watch", "=first@localhost#/?second")], &flags[..]].concat(),
    );
    up.prints("sentinel_password=").await;
    assert!(!up.output().contains("second"));

    let refusal = Process::refusal(CONSUMER, &["--redis-url", &url.replace("=watch", "=first@localhost#wrong")]).await;
    assert!(refusal.contains("refused the user or password") && !refusal.contains("first"), "{refusal}");
}
