use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const HEAD: &str = "POST / HTTP/1.1\r\nHost: localhost\r\nX-Relayer-Host: http://127.0.0.1:1\r\n";

#[tokio::test]
async fn a_body_over_the_limit_is_413_however_it_is_sent() {
    let system = System::start().await;
    let too_large = vec![b'x'; (10 << 20) + 1];
    let announced = format!("{HEAD}Content-Length: {}\r\n\r\n", too_large.len()).into_bytes();
    let chunked = format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", too_large.len()).into_bytes();
    for request in [[&announced[..], &too_large].concat(), [chunked, too_large].concat(), announced] {
        let answer = system.api.raw(request).await;
        assert_contains(&answer, "HTTP/1.1 413");
        assert_contains(&answer, r#"{"ok":false,"errors":["the body is over 10.0 MiB (--max-body)"]}"#);
    }
    assert_eq!(system.redis.keys(), [""; 0]);
}

#[tokio::test]
async fn headers_and_policies_have_limits() {
    let (system, url) = (System::with(&["--max-retries", "3"], &[]).await, closed_url());
    let (huge, long) = ("x".repeat(40_000), "x".repeat(513));
    let cases = [
        (("x-big", &*huge), 431, "--max-header"),
        (("x-relayer-retry", "1,1,1,1"), 400, "--max-retries"),
        (("x-relayer-retry", "31d"), 400, "30d"),
        (("x-relayer-timeout", "2h"), 400, "1ms to 1h"),
        (("x-relayer-timeout", "0s"), 400, "1ms to 1h"),
        (("x-relayer-topic", &long), 400, "512 bytes"),
    ];
    for (header, status, cause) in cases {
        assert_contains(&system.api.offer(&url, &[header], "").await.errors(status), cause);
    }
    assert_eq!(system.redis.keys(), [""; 0]);
}

#[tokio::test]
async fn slow_and_broken_senders_are_cut_off_and_nothing_is_queued() {
    let system = System::with(&["--header-timeout", "500ms", "--body-timeout", "200ms"], &[]).await;
    assert_eq!(system.api.raw(HEAD).await, "");
    let half = format!("{HEAD}Content-Length: 10\r\n\r\nhalf");
    assert_contains(&system.api.raw(&half).await, "--body-timeout");
    assert_contains(&system.api.raw(format!("{HEAD}Transfer-Encoding: chunked\r\n\r\nzz\r\n")).await, "HTTP/1.1 400");

    assert_contains(
        &system.api.raw(format!("{HEAD}Transfer-Encoding: gzip, chunked\r\n\r\n")).await,
        "Content-Encoding",
    );

    let mut quitter = system.api.connect().await;
    quitter.write_all(half.as_bytes()).await.unwrap();
    quitter.shutdown().await.unwrap();
    quitter.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(system.redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_client_that_does_not_read_gives_its_memory_back() {
    let system = System::with(&["--body-timeout", "1s", "--max-buffered", "1MiB"], &[]).await;
    let target = Target::always(Act::body(vec![b'x'; 10 << 20])).await;
    let id = system.api.relay(&target.url, &[BODY]).await;
    system.redis.drained().await;

    let mut stalled = system.api.connect().await;
    stalled.write_all(format!("GET /response/{id} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    stalled.read_u8().await.unwrap();
    system.api.offer(&closed_url(), &[], vec![0; 1 << 20]).await.ok();
    let mut rest = Vec::new();
    assert!(stalled.read_to_end(&mut rest).await.is_err() || rest.len() < 10 << 20);
}

#[tokio::test]
async fn uploads_that_stall_hold_only_what_they_sent() {
    let system = System::with(&["--body-timeout", "1h"], &[]).await;
    let mut stalled = Vec::new();
    for _ in 0..40 {
        let mut stream = system.api.connect().await;
        stream
            .write_all(format!("{HEAD}Content-Length: 10000000\r\n\r\n{}", "x".repeat(70_000)).as_bytes())
            .await
            .unwrap();
        stalled.push(stream);
    }
    system.api.offer(&closed_url(), &[], vec![0; 5 << 20]).await.ok();
    system.api.dead_letters(1).await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused_until_one_closes() {
    let system = System::with(&["--max-connections", "2"], &[]).await;
    let held = [system.api.connect().await, system.api.connect().await];
    assert_contains(&system.api.get("/healthz").await.errors(503), "--max-connections");
    drop(held);
    until("it serves again", async || system.api.get("/healthz").await.status == 200).await;
}
