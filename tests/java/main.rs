//! A Java deployment comes across: a JVM writes the data, and shardwise takes it from an imported configuration.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

use serde_json::json;
use shardwise::keys::jdk;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::AsyncCommands;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use support::*;

fn ids() -> Vec<String> {
    (0..100).flat_map(|n| [n.to_string(), format!("user{n}"), format!("用户{n}"), format!("😀{n}é")]).collect()
}

/// Writes every id's cart, and keeps its connections open until it is waited for.
fn start_java(primaries: &[&LocalServer]) -> Child {
    let mut command = Command::new("java");
    command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/Router.java"), "3"]);
    let java = command
        .args(primaries.iter().map(|server| server.port().to_string()))
        .stdin(Stdio::piped())
        .spawn()
        .expect("java is on the PATH");
    writeln!(java.stdin.as_ref().unwrap(), "{}", ids().join("\n")).unwrap();
    java
}

fn keys_on(primaries: &[&LocalServer]) -> usize {
    primaries.iter().map(|server| format!("{}/3", server.url()).keys().len()).sum()
}

fn spring_xml() -> String {
    let templates = |role: &str, server: &str| {
        let entry = |n| {
            format!(
                r#"<entry key="{role}{n}"><bean class="org.springframework.data.redis.core.RedisTemplate"><property name="connectionFactory">
                   <bean parent="factory"><property name="port" value="${{{server}{n}}}"/></bean></property></bean></entry>"#
            )
        };
        format!(
            r#"<property name="{role}RedisKeys"><list><value>{role}1</value><value>{role}2</value></list></property>
               <property name="{role}RedisTemplateKeyInstancePairs"><map>{}{}</map></property>"#,
            entry(1),
            entry(2)
        )
    };
    format!(
        r#"<beans xmlns="http://www.springframework.org/schema/beans">
             <bean id="factory" abstract="true" class="org.springframework.data.redis.connection.jedis.JedisConnectionFactory">
               <property name="hostName" value="127.0.0.1"/><property name="database" value="3"/><property name="timeout" value="0"/>
             </bean>
             <bean class="com.example.Router">{}{}</bean>
           </beans>"#,
        templates("write", "master"),
        templates("read", "slave")
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn shardwise_reads_what_java_wrote_and_both_agree_after_growing_by_modulo() {
    let [a, b, c] = servers();
    let replicas = [replica_of(&a), replica_of(&b)];
    let mut java = start_java(&[&a, &b]);
    eventually("Java has written", || keys_on(&[&a, &b]) == ids().len());

    let cli = Cli::new(&json!({}));
    let properties = format!(
        "master1={}\nmaster2={}\nslave1={}\nslave2={}",
        a.port(),
        b.port(),
        replicas[0].port(),
        replicas[1].port()
    );
    replace_file(&cli.path("app.properties"), &properties);
    replace_file(&cli.path("redis.xml"), &spring_xml());
    let mut file: serde_json::Value =
        serde_json::from_str(&cli.run("import spring redis.xml app.properties").succeeds().stdout).unwrap();
    cli.save("topology.json", &file);
    cli.run("check").succeeds();
    cli.run("doctor").fails().says("run `shardwise adopt` once");
    cli.run("analyze --live").succeeds().says("they fit the rule \"cart:<id>\"");
    file["keys"] = json!(["cart:<id>"]);
    cli.save("topology.json", &file);
    cli.run("adopt --yes").succeeds();
    let report = cli.run("analyze --live --json").succeeds().json();
    assert_eq!(
        (&report["rules"][0]["keys"], &report["misplaced"], &report["unmatched"]),
        (&json!(400), &json!([]), &json!([]))
    );
    replicas.iter().zip([&a, &b]).for_each(|(replica, primary)| replica.wait_until_following(primary));
    let reader = client(&file);
    for id in ids() {
        let value: Vec<u8> = reader.read(&id).get(jdk::encode(&format!("cart:{id}"))).await.unwrap();
        assert_eq!(jdk::decode(&value).unwrap(), format!("of {id}"));
    }
    drop(reader);
    assert_eq!(cli.run("exec --jdk-keys 😀7é EXISTS cart:😀7é").succeeds().stdout, "1\n");

    file["shards"].as_array_mut().unwrap().push(json!({ "name": "write3", "primary": c.address() }));
    cli.save("new.json", &file);
    cli.run("plan --to new.json --out moving.json").succeeds();
    cli.run("-t moving.json migrate --yes").fails().says("connections reach Redis by themselves");
    assert!(java.wait().unwrap().success());
    cli.run("-t moving.json migrate --yes").succeeds().says("moving.final.json");
    assert!(start_java(&[&a, &b, &c]).wait().unwrap().success());
    assert_eq!(keys_on(&[&a, &b, &c]), ids().len(), "Java writes over the very keys that moved");
    cli.run("-t moving.final.json analyze --live").succeeds().says("Every key is where it belongs");
}
