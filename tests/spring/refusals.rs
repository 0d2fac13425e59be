use crate::*;
use shardwise::spring::MAX_SOURCE_BYTES;

#[test]
fn a_list_and_its_map_must_agree() {
    let swapped = edited("<value>r1</value><value>r2</value>", "<value>r2</value><value>r1</value>");
    assert_refused(import(swapped, ""), &["\"readRedisKeys\" of bean \"router\"", "key 1 is \"r2\" here but \"r1\""]);
    assert_refused(import(edited("<value>r3</value>", ""), ""), &["key 3 is missing here but \"r3\""]);
    assert_refused(import(edited(">r3<", ">r1<"), ""), &["\"r1\" is listed twice"]);
}

#[test]
fn read_and_write_lists_must_be_as_long() {
    let xml = edited("<value>r3</value>", "").replace("<entry key=\"r3\" value-ref=\"cold\"/>", "");
    assert_refused(import(xml, ""), &["bean \"router\"", "writeRedisKeys has 3 keys and readRedisKeys has 2"]);
}

#[test]
fn a_fault_names_its_bean_or_property() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("value-ref=\"westReader\"", "value-ref='west'", &["line 26", "entry \"r2\"", "no bean is named \"west\""]),
        ("id=\"server\"", "id='server' parent='archive'", &["circular"]),
        ("name=\"archiveTemplate\" alias", "name='cold' alias", &["alias \"cold\" is circular"]),
        ("ref=\"westPrimary\"", "ref='westWriter'", &["bean \"westWriter\" is a template", "circular"]),
        ("ref=\"westPrimary\"", "ref='server'", &["bean \"server\" is abstract"]),
        ("ref=\"westPrimary\"", "ref='pool'", &["bean \"pool\"", "no hostName"]),
        (" p:connectionFactory-ref=\"westPrimary\"", "", &["bean \"westWriter\"", "\"connectionFactory\" is missing"]),
        ("name=\"readRedisKeys\"", "name='order'", &["\"readRedisKeys\" is missing"]),
        ("ref=\"readOrder\"", "", &["\"readRedisKeys\"", "exactly one value"]),
        (">7003<", ">70003<", &["\"port\" of bean \"westPrimary\"", "1 to 65535"]),
        (">7003<", ">#{ports.west}<", &["expression is not evaluated"]),
        (
            ">7003<",
            ">7001<",
            &["bean \"westPrimary\" (the master of \"西区\")", "already used by bean \"eastPrimary\""],
        ),
        ("\"::1\" p:port=\"7004\"", "'127.0.0.1' p:port='7001'", &["\"westReplica\"", "both a primary and a replica"]),
        ("\"::1\"", "'::1' p:database='4'", &["bean \"westReplica\" reads database 4", "writes database 2"]),
        ("\"::1\"", "'redis://:SECRET@localhost'", &["\"hostName\" of bean \"westReplica\""]),
        ("\"::1\"", "'two words'", &["bean \"westReplica\"", "not a host name"]),
        ("redis.clients.jedis.JedisPoolConfig", "RedisSentinelConfiguration", &["Sentinels are not imported"]),
        ("redis.clients.jedis.JedisPoolConfig", "RedisClusterConfiguration", &["constructor argument \"0\""]),
        ("id=\"archive\"", "id='archive' factory-method='make'", &["bean \"archive\"", "factory-method"]),
        ("name=\"port\"", "name='standaloneConfiguration.port'", &["nested property"]),
        ("<alias ", "<bean id='pool'/><alias ", &["bean \"pool\" is defined twice"]),
        ("<alias ", "<property-override/><alias ", &["property override"]),
        ("${password}", "a&SECRET;", &["line 43", "not XML", "&amp;"]),
    ];
    for (old, new, words) in cases {
        assert_refused(import(edited(old, new), ""), words);
    }
}

#[test]
fn other_files_are_told_apart() {
    assert_refused(import(PROPERTIES, ""), &["shop.xml, line 1", "not XML"]);
    assert_refused(import("", ""), &["not XML"]);
    assert_refused(import("<project/>", ""), &["not <beans>"]);
    assert_refused(
        import("<beans><import resource='a.xml'/></beans>", ""),
        &["line 1", "<import> of \"a.xml\"", "give that file"],
    );
}

#[test]
fn entities_are_not_expanded() {
    let tenfold = |n: usize| format!("<!ENTITY % e{} '{}'>", n + 1, format!("%e{n};").repeat(10));
    let declaring = |entities: &str| edited("<beans ", &format!("<!DOCTYPE beans [{entities}]><beans "));
    let external = declaring("<!ENTITY port SYSTEM 'port.txt'>").replace("7003", "7003&port;");
    assert_refused(import(external, ""), &["entities are not expanded"]);
    let growing = format!("<!ENTITY % e0 'x'>{}", (0..8).map(tenfold).collect::<String>());
    assert_refused(import(declaring(&growing), ""), &["shop.xml, line 2"]);
}

#[test]
fn limits_are_named() {
    assert_refused(import(XML, vec![b'#'; MAX_SOURCE_BYTES + 1]), &["overrides.properties", "larger than the limit"]);
    assert_refused(import("<beans>".repeat(100_000), ""), &["deeper than the limit of 32"]);
    assert_refused(import(format!("<beans xmlns:a='{}'/>", "a".repeat(300)), ""), &["namespaces are past the limit"]);
    let parents: String = (0..40).map(|n| format!("<bean id='p{n}' parent='p{}'/>", n + 1)).collect();
    let xml = with_beans(&edited("id=\"pool\"", "id='pool' parent='p0'"), &parents);
    assert_refused(import(xml, ""), &["chain of parents is longer"]);
    let crowded = edited("<constructor-arg ref=\"pool\"/>", &"<property name='a' value='b'/>".repeat(257));
    assert_refused(import(crowded, ""), &["more settings than the limit of 256"]);
}
