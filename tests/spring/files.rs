//! Which file a location stands for. The container's own test covers what Spring then does with the files.

use crate::*;

/// Imports the shop with more beans, and gives its database and the notes.
fn database(beans: &str, files: &[(&str, &str)]) -> Result<(u32, String), ImportError> {
    let xml = with_beans(XML, beans);
    let others = [("conf/shop.properties", PROPERTIES)].into_iter().chain(files.iter().copied());
    let others: Vec<_> = others.map(|(name, text)| Source { name, bytes: text.as_bytes() }).collect();
    let source = Source { name: "conf/shop.xml", bytes: xml.as_bytes() };
    let Imported { file, notes } = shardwise::spring::import(source, &others, &Options::default())?;
    Ok((file.defaults.unwrap().database.unwrap(), notes.join("\n")))
}

fn after_shop(location: &str) -> String {
    format!("<property-placeholder location='classpath:shop.properties, {location}'/>")
}

#[track_caller]
fn assert_gives(result: Result<(u32, String), ImportError>, expected: u32, note: &str) {
    let (database, notes) = result.unwrap();
    assert!(database == expected && notes.contains(note), "{database}: {notes}");
}

#[track_caller]
fn assert_says(result: Result<(u32, String), ImportError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn files_of_one_name_are_told_apart_by_their_folders() {
    let beans = after_shop("file:/etc/live/shop.properties");
    assert_gives(database(&beans, &[("copy\\live\\shop.properties", "database=5")]), 5, "");
    assert_says(database(&beans, &[]), "\"file:/etc/live/shop.properties\" could define");
    assert_says(database(&beans, &[("other/shop.properties", "")]), "it could be \"conf/shop.properties\" or");
}

#[test]
fn a_missing_file_matters_only_where_it_could_change_a_value() {
    let beans = "<property-placeholder location='jdbc.properties, shop.properties, more.properties'/>";
    assert_gives(database(beans, &[("more.properties", "timeout=9")]), 2, "");
    assert_says(database(beans, &[("more.properties", "")]), "\"jdbc.properties\" could define \"timeout\"");
}

#[test]
fn a_location_may_have_a_placeholder_or_a_wildcard() {
    let [live, test] = [("db-live.properties", "database=5"), ("db-test.properties", "database=6")];
    let beans = after_shop("db-${env}.properties");
    assert_gives(database(&beans, &[live]), 5, "");
    assert_says(database(&beans, &[live, test]), "give only the one");
    assert_gives(
        database(&beans, &[test, live, ("system.properties", "env=test")]),
        6,
        "\"db-live.properties\" was not read",
    );
    assert_gives(database(&after_shop("classpath*:db-*.properties"), &[test, live]), 6, "was taken to match only");
    let nested = [("db/live/x.properties", "database=5"), ("x/y.properties", "timeout=9")];
    assert_gives(database(&after_shop("db/**/*.properties"), &nested), 5, "only \"db/live/x.properties\", in");
}

#[test]
fn a_file_that_the_xml_does_not_name_holds_system_properties() {
    let extra = [("extra.properties", "database=5")];
    assert_gives(database("<property-placeholder location='shop.properties'/>", &extra), 5, "system properties");
    let classic = "<bean class='PropertyPlaceholderConfigurer' p:location='shop.properties'/>";
    assert_gives(database(classic, &extra), 2, "system properties");
    assert_gives(
        database("<util:properties id='all' location='shop.properties'/>", &[]),
        2,
        "no configurer is defined",
    );
}

#[test]
fn the_first_configurer_gives_a_default_that_a_later_one_would_have_filled() {
    let beans = "<property-placeholder location='shop.properties'/><property-placeholder location='b.properties'/>";
    assert_gives(database(beans, &[("b.properties", "timeout=9")]), 2, "an earlier configurer gives it its default");
    let reversed = "<property-placeholder location='b.properties'/><property-placeholder location='shop.properties'/>";
    assert_says(database(reversed, &[("b.properties", "")]), "Spring would not start");
}

#[test]
fn a_fault_in_an_imported_file_names_that_file() {
    let import = "<import resource='../pools.xml'/>";
    assert_says(
        database(import, &[("pools.xml", "<beans>\n<bean id='pool' parent='none'/></beans>")]),
        "pools.xml, line 2",
    );
    assert_says(database(import, &[("pools.xml", "<beans><import resource='conf/shop.xml'/></beans>")]), "circular");
    assert_says(database(import, &[("pools.xml", "<project/>")]), "pools.xml: the root element is not <beans>");
    assert_gives(database("", &[("pools.xml", "<beans/>")]), 2, "\"pools.xml\" was not read");
}
