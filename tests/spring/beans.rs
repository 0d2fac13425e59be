use crate::*;

const ARCHIVE: &str = r#"<bean id="archive" parent="server" p:port="7005" p:timeout="0" p:useSsl="true"/>"#;

#[test]
fn follows_the_beans_however_they_are_written() {
    let imported = import(XML, "").unwrap();
    assert_eq!(imported.file, expected());
    assert_eq!(
        imported.notes,
        [
            "set REDIS_PASSWORD to the password of bean \"eastPrimary\"",
            "Jedis's timeout 0 became \"timeout_ms\": 0, with which a command waits for ever on a silent primary; consider a deadline (Spring Data Redis 1.x reads a factory's 0 as 2000)",
            "no properties file defines \"timeout\", so its default was used",
            "not carried over: property \"testOnBorrow\" (bean \"pool\")",
            "the templates write JDK-serialized keys; reach them with `shardwise exec --jdk-keys`",
        ]
    );
}

#[test]
fn reads_the_file_in_its_declared_or_marked_encoding() {
    let declaring = |label: &str| edited("UTF-8", label);
    let utf16 = format!("\u{FEFF}{}", declaring("UTF-16"));
    for bytes in [
        encoding_rs::GBK.encode(&declaring("GBK")).0.into_owned(),
        encoding_rs::GBK.encode(&declaring("gb2312")).0.into_owned(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        utf16.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\u{FEFF}{}", XML.replace('\n', "\r\n")).into_bytes(),
        XML.split_once('\n').unwrap().1.into(),
    ] {
        assert_eq!(import(bytes, "").unwrap().file, expected());
    }
    assert_refused(import(encoding_rs::GBK.encode(XML).0, ""), &["line 9", "not in the declared encoding"]);
    assert_refused(import(declaring("runes"), ""), &["encoding \"runes\" is unknown"]);
}

#[test]
fn other_spellings_give_the_same_topology() {
    let standalone = r#"<bean id="archive" class="JedisConnectionFactory" p:timeout="0" p:useSsl="yes" p:poolConfig-ref="pool">
        <constructor-arg><bean class="RedisStandaloneConfiguration" p:database="2">
          <constructor-arg index="1" value="7005"/><constructor-arg name="hostName" value="127.0.0.1"/>
          <property name="password">
            <bean class="RedisPassword" factory-method="of"><constructor-arg value="${password}"/></bean>
          </property>
        </bean></constructor-arg></bean>"#;
    let first_key = r#"<bean id="base" abstract="true">
        <property name="writeRedisKeys"><list><value>east</value></list></property></bean>"#;
    let merging = edited("<list><value>east</value>", "<list merge='true'>").replace("id=\"router\"", "parent='base'");
    for xml in [
        edited("<beans ", "<!DOCTYPE beans PUBLIC '-//SPRING//DTD BEAN//EN' 'http://127.0.0.1:9/beans.dtd'><beans "),
        edited("<value>7003</value>", "<description>West</description><value>\n 70<!-- -->0<![CDATA[3]]>\n</value>"),
        edited("value-ref=\"eastWriter\"", "value-ref='${writer:eastWriter}'"),
        edited("name=\"westWriter\"", "name='west, westWriter'"),
        edited("ref=\"readOrder\"", "value='r1, r2,r3'"),
        edited(ARCHIVE, standalone),
        with_beans(&merging, first_key),
        with_beans(XML, "<bean id='mailer' parent='elsewhere' p:host='${undefined}'/>"),
    ] {
        assert_eq!(import(&xml, "").unwrap().file, expected(), "{xml}");
    }
}

#[test]
fn different_passwords_get_variables_of_their_own() {
    let imported = import(edited("p:useSsl", "p:password='other-SECRET' p:useSsl"), "").unwrap();
    let variables: Vec<_> = imported.file.shards.iter().map(|shard| shard.settings.password_env.as_deref()).collect();
    assert_eq!(variables, [Some("REDIS_PASSWORD_EAST"), Some("REDIS_PASSWORD___"), Some("REDIS_PASSWORD_ARCHIVE")]);
    assert!(imported.notes.contains(&"set REDIS_PASSWORD_ARCHIVE to the password of bean \"archive\"".to_owned()));

    let alike = edited("p:useSsl", "p:password='other-SECRET' p:useSsl").replace(">archive<", ">EAST<");
    let imported = import(alike, "").unwrap();
    assert_eq!(imported.file.shards[2].settings.password_env.as_deref(), Some("REDIS_PASSWORD_EAST_3"));

    assert_eq!(import(XML, "password=").unwrap().file.defaults.unwrap().password_env, None);
}

#[test]
fn what_a_topology_cannot_say_is_noted() {
    let xml = edited("p:port=\"7004\"", "p:port='7004' p:password='other-SECRET'").replace("\"20\"", "'-1'");
    let imported = import(&xml, "").unwrap();
    assert!(imported.file.shards[1].replicas.is_empty());
    assert_eq!(imported.file.defaults.unwrap().pool_size, None);
    let notes = imported.notes.join("\n");
    for words in ["reads go to the primary (bean \"westReplica\")", "no limit (bean \"pool\")"] {
        assert!(notes.contains(words), "{notes}");
    }
}

#[test]
fn profiles_must_be_chosen_where_they_matter() {
    let xml = with_beans(XML, "<beans profile='qa,dev'><bean id='archive' parent='server' p:port='7105'/></beans>");
    assert_refused(import(&xml, ""), &["depends on the profiles \"dev\", \"qa\"", "--profile"]);
    let with =
        |profile: &str| import_with(&xml, "", &Options { profiles: vec![profile.into()], router: None }).unwrap();
    assert_eq!(with("default").file, expected());
    assert!(with("deb").notes.contains(&"no <beans> has the profile \"deb\"".to_owned()));
    assert_eq!(
        import(with_beans(XML, "<beans profile='dev'><bean id='mailer'/></beans>"), "").unwrap().file,
        expected()
    );
    assert_eq!(with("dev").file.shards[2].primary, Some("127.0.0.1:7105".into()));
}

#[test]
fn one_of_several_routers_must_be_chosen() {
    let xml = with_beans(XML, "<bean id='sessions' parent='router'/>");
    assert_refused(import(&xml, ""), &["bean \"router\" and bean \"sessions\"", "--bean"]);
    let options = Options { router: Some("sessions".into()), ..Options::default() };
    assert_eq!(import_with(&xml, "", &options).unwrap().file, expected());
}

#[test]
fn a_shard_info_overrides_its_factory() {
    let with = |arguments: &str| {
        let info =
            format!("<bean class='JedisShardInfo' p:password='${{password}}' p:soTimeout='0'>{arguments}</bean>");
        let property = format!("p:port='9' p:useSsl='true'><property name='shardInfo'>{info}</property></bean>");
        import(edited(ARCHIVE, &format!("<bean id='archive' parent='server' {property}")), "")
    };
    let host = "<constructor-arg value='127.0.0.1'/>";
    let imported = with(&format!("{host}<constructor-arg type='int' value='7005'/>")).unwrap();
    assert_eq!(imported.file, expected());
    assert!(imported.notes.concat().contains("\"port\", which shardInfo overrides"));
    assert_refused(with(&format!("{host}<constructor-arg value='7005'/>")), &["uses port 6379", "type=\"int\""]);
    assert_refused(with("<constructor-arg value='redis://:SECRET@127.0.0.1'/>"), &["not a bare host"]);
    let autowired =
        with_beans(&edited("<beans ", "<beans default-autowire='byType' "), "<bean class='JedisShardInfo'/>");
    assert_refused(import(autowired, ""), &["autowiring"]);
}
