use crate::*;

/// What a text comes to, seen as the name of the first shard.
fn expanded(text: &str, properties: impl AsRef<[u8]>) -> Result<String, ImportError> {
    let xml = edited(">east<", &format!(">{text}<")).replace("key=\"east\"", &format!("key=\"{text}\""));
    import(xml, properties).map(|imported| imported.file.shards[0].name.clone())
}

#[test]
fn later_files_override_earlier_ones() {
    assert_eq!(import(XML, "database=9").unwrap().file.defaults.unwrap().database, Some(9));
}

#[test]
fn reads_the_whole_syntax() {
    for (properties, value) in [
        ("  n : a b", "a b"),
        ("n\ta", "a"),
        ("n=a\\\n    b\\\r\n c", "abc"),
        ("n=a\\", "a"),
        ("n=x\rn=a", "a"),
        ("\u{FEFF}n=中", "中"),
        ("! note\\\nn=a#b", "a#b"),
        ("# see C:\\users\nn=a", "a"),
        ("n=\\u4e2d\\uD83D\\uDE00", "中😀"),
        ("n=\\\\ud83d\\\\ude00", "\\ud83d\\ude00"),
        ("a\\=b\\ c=d\nn=${a=b c}", "d"),
    ] {
        assert_eq!(expanded("${n}", properties).unwrap(), value, "{properties}");
    }
    assert_eq!(expanded("${n}", b"n=caf\xE9").unwrap(), "café");
    assert_refused(import(XML, "\npassword=\\uSECRET"), &["overrides.properties, line 2", "hex digits"]);
}

#[test]
fn placeholders_nest_and_have_defaults() {
    for (text, value) in [
        ("${a}-${b}", "1-11"),
        ("${key.${a}}", "one"),
        ("${none:${nor:x:y}}", "x:y"),
        ("${key.${none:1}:other}", "one"),
        ("x${none:}", "x"),
        ("${none:{x}}", "{x}"),
        ("${a:b}", "colon"),
        ("${a", "${a"),
    ] {
        assert_eq!(expanded(text, "a=1\nb=${a}${a}\nkey.1=one\na\\:b=colon").unwrap(), value, "{text}");
    }
}

#[test]
fn the_xml_can_list_properties_and_name_their_encoding() {
    let configurer = |settings: &str| {
        let inline = "<props><prop key='timeout'>40</prop><prop key='database'>5</prop></props>";
        let bean = format!("<bean class='PropertyPlaceholderConfigurer' {settings}><property name='properties'>");
        with_beans(&XML.replace(">archive<", ">${n:x}<"), &format!("{bean}{inline}</property></bean>"))
    };
    let file = import(configurer("p:fileEncoding='GBK'"), encoding_rs::GBK.encode("n=仓库").0).unwrap().file;
    assert_eq!((&*file.shards[2].name, file.shards[0].settings.timeout_ms), ("仓库", Some(40)));
    assert_eq!(file.defaults.unwrap().database, Some(2));
    assert_eq!(import(configurer("p:localOverride='true'"), "").unwrap().file.defaults.unwrap().database, Some(5));
    let twice = configurer("").replace("key='timeout'", "key='database'");
    assert_refused(import(twice, ""), &["\"database\" has two values"]);
}

#[test]
fn a_placeholder_that_cannot_be_expanded_is_named() {
    assert_refused(import(XML, "stage=test"), &["line 42", "\"hostName\" of bean \"eastPrimary\"", "\"host.test\""]);
    assert_refused(import(XML, "database=${a}\na=${database}"), &["\"database\" refers to itself"]);
    assert_refused(import(edited("${password}", "${vault.redis}"), ""), &["\"password\" of", "\"vault.redis\""]);
    assert_refused(import(XML, "password=a${SECRET}b"), &["a placeholder in the password"]);
}

#[test]
fn expansion_is_bounded() {
    let chain = |value: fn(usize) -> String, length| {
        let links: String = (0..length).map(|n| format!("p{n}={}\n", value(n + 1))).collect();
        format!("{links}p{length}=\ndatabase=1${{p0}}")
    };
    assert!(import(XML, chain(|next| format!("${{p{next}}}"), 30)).is_ok());
    assert_refused(import(XML, chain(|next| format!("${{p{next}}}"), 31)), &["deeper than the limit of 32"]);
    assert_refused(import(XML, chain(|next| format!("${{p{next}}}").repeat(9), 20)), &["expand past the limit"]);
}

#[test]
fn what_the_xml_says_of_its_properties_is_followed_or_refused() {
    let configurer =
        |body: &str| format!(r#"<bean class="org.springframework.PropertyPlaceholderConfigurer">{body}</bean>"#);
    let inline = configurer(r#"<property name="properties"><value>timeout=50</value></property>"#);
    assert!(
        import(with_beans(XML, &inline), "")
            .unwrap()
            .file
            .to_json()
            .lines()
            .any(|line| line.trim().trim_end_matches(',') == r#""timeout_ms": 50"#)
    );
    assert_refused(import(with_beans(XML, &format!(r#"<beans profile="dev">{inline}</beans>"#)), ""), &["--profile"]);

    let listing = |first: &str, second: &str| {
        let list = format!(
            "<list><value>classpath:{first}.properties</value><value>file:/etc/{second}.properties</value></list>"
        );
        import(with_beans(XML, &configurer(&format!(r#"<property name="locations">{list}</property>"#))), "")
    };
    assert!(listing("shop", "overrides").is_ok() && listing("jdbc", "shop").is_ok());
    assert_refused(listing("overrides", "shop"), &["in that order"]);
    assert_refused(listing("shop", "shop"), &["give it too"]);
    assert_refused(listing("shop", "live"), &["live.properties", "give it too"]);
    assert_refused(
        import(edited(r#"<property name="port">"#, r#"<property name="standaloneConfiguration.port">"#), ""),
        &["nested property"],
    );
}
