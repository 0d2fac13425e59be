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
        ("\u{FEFF}# Redis\nn=a", "a"),
        ("! note\\\nn=a#b", "a#b"),
        ("# see C:\\users\nn=a", "a"),
        ("n=\\u4e2d\\uD83D\\uDE00", "中😀"),
        ("n=\\\\ud83d\\\\ude00", "\\ud83d\\ude00"),
        ("a\\=b\\ c=d\nn=${a=b c}", "d"),
    ] {
        assert_eq!(expanded("${n}", properties).unwrap(), value, "{properties}");
    }
    assert_eq!(expanded("${n}", b"n=caf\xE9").unwrap(), "café");
    assert_refused(expanded("${n:x}", "\u{FEFF}n=a").map(|_| unreachable!()), &["byte order mark", "first key \"n\""]);
    assert_refused(import(XML, b"\xFF\xFEn\0=\0a\0"), &["overrides.properties", "UTF-16"]);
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
fn the_xml_can_name_the_encoding_of_its_properties() {
    let locations = "location='shop.properties,overrides.properties' file-encoding='GBK'";
    let xml = with_beans(&XML.replace(">archive<", ">${n}<"), &format!("<property-placeholder {locations}/>"));
    assert_eq!(import(xml, encoding_rs::GBK.encode("n=仓库").0).unwrap().file.shards[2].name, "仓库");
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
