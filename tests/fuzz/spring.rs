use crate::mutate::Target;
use crate::{SECRET, assert_no_secret};
use shardwise::Topology;
use shardwise::spring::{Imported, Options, Source};

const XML: &str = include_str!("../spring/fixtures/shop.xml");
const PROPERTIES: &str = include_str!("../spring/fixtures/shop.properties");
const PLACEHOLDER_TOKENS: &str = "${ } { : $ ${a} ${b:x} ${${a}} = # ! \\u \\ud83d \\ude00 \\\n";

/// Imports, and checks what holds for any input.
fn import(xml: &[u8], overrides: &[u8]) -> Option<Imported> {
    let [xml, defaults, overrides] =
        [xml, PROPERTIES.as_bytes(), overrides].map(|bytes| Source { name: "file", bytes });
    let result = shardwise::spring::import(xml, &[defaults, overrides], &Options::default());
    match &result {
        Ok(Imported { file, notes }) => {
            assert_eq!(Topology::parse(&file.to_json()).unwrap().file(), file);
            assert_no_secret((file.to_json(), notes));
            assert!(!notes.concat().contains(char::is_control), "{notes:?}");
        }
        Err(error) => {
            assert_no_secret(error);
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }
    result.ok()
}

#[test]
fn xml_gives_a_valid_topology_or_a_message() {
    let password = r#"p:password="${password}""#;
    let tokens = r#"< > /> " & &#x1b; &amp; ${ } ${stage} <null/> <ref/> <list/> <bean/> parent="router" merge="true""#;
    Target { cases: 600, seeds: &[XML], tokens }.bytes(|xml, _| {
        // A mutation that asks for the password in another place gets a harmless one.
        let is_moved = String::from_utf8_lossy(xml).replace(password, "").contains("password");
        import(xml, format!("password={}", if is_moved { "moved" } else { SECRET }).as_bytes()).is_some()
    });
}

#[test]
fn properties_give_a_valid_topology_or_a_message() {
    let seeds = ["a=1\nb=${a}${c:0}\n# note\ndatabase : ${b}\n", "stage=x\\\n  y\r\nhost.xy=\\u006cocalhost"];
    Target { cases: 300, seeds: &seeds, tokens: PLACEHOLDER_TOKENS }
        .bytes(|properties, _| import(XML.as_bytes(), properties).is_some());
}

#[test]
fn a_password_changes_nothing_and_is_never_shown() {
    let plain = import(XML.as_bytes(), b"").unwrap();
    let marked = format!("${{{SECRET}:{SECRET}}}");
    Target { cases: 300, seeds: &["plain", &marked], tokens: PLACEHOLDER_TOKENS }.text(|text, rng| {
        let password = format!("{SECRET}{}{SECRET}", text.replace(['\r', '\n', '"'], ""));
        let imported = if rng.bool() {
            import(XML.replace("${password}", &password).as_bytes(), b"")
        } else {
            import(XML.as_bytes(), format!("password={password}").as_bytes())
        };
        imported.inspect(|imported| assert_eq!(*imported, plain)).is_some()
    });
}
