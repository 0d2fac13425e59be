//! Events and metrics.

use crate::support::*;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

#[tokio::test]
async fn each_choice_is_traced_with_the_callers_label() {
    let shards = servers::<2>();
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(log.reopen().unwrap());
    // A second subscriber keeps tracing from caching "disabled" for a call site that another test's thread meets first.
    let _other = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    let _scope = tracing::subscriber::set_default(subscriber.finish());
    send::<()>(client(&file_of(&shards)).read("user2").label("checkout"), "PING").await.unwrap();
    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(text.contains(r#"shardwise::route: label="checkout" id="user2" role="read" index=1 shard="b""#), "{text}");
}

#[tokio::test]
async fn counts_errors_and_latency_are_kept_for_each_shard() {
    let shards = servers::<2>();
    let recorder = DebuggingRecorder::new();
    let _scope = metrics::set_default_local_recorder(&recorder);
    let client = client(&file_of(&shards));
    client.write_batch(["SET x text", "INCR x", "GET x"].map(|line| ("user2", command(line)))).await;
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let of_b = |name: &str| {
        let is_wanted = |key: &metrics::Key| {
            key.name() == name && key.labels().take(2).map(|label| label.value()).eq(["b", "write"])
        };
        &snapshot.iter().find(|(key, ..)| is_wanted(key.key())).unwrap().3
    };
    assert_eq!(of_b("shardwise_commands_total"), &DebugValue::Counter(3));
    assert_eq!(of_b("shardwise_errors_total"), &DebugValue::Counter(1));
    assert!(matches!(of_b("shardwise_request_seconds"), DebugValue::Histogram(samples) if samples.len() == 1));
}
