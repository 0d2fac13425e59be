use crate::Folder;
use serde_json::json;

#[test]
fn lines_and_a_csv_column_give_the_same_counts() {
    let folder = Folder::new()
        .with("ids.txt", "01\n02\n04\n")
        .with("one.csv", "id\n01\n02\n04\n")
        .with("two.csv", "Users\n\ncity;id\nOslo;01\nRome;02\nBern;04\n");
    for args in ["ids.txt", "one.csv", "two.csv --column id", "two.csv --column 2"] {
        let report = folder.json(&format!("analyze --ids {args}"));
        assert_eq!((&report["counts"], &report["verdict"]), (&json!({"a": 2, "b": 1}), &json!("too_few")), "{args}");
    }
}

#[test]
fn csv_needs_a_column_and_an_empty_file_is_an_error() {
    let folder = Folder::new().with("ids", "id,city\n1,Oslo\n").with("empty", "\n");
    folder.assert_fails("analyze --ids ids", "first row is \"id\", \"city\"");
    assert_eq!(folder.json("analyze --ids ids --lines")["total"], 2);
    folder.assert_fails("analyze --ids empty", "no ids");
    for args in ["", "--ids ids --generate uuid", "--ids ids --count 5", "--generate uuid --column 1"] {
        folder.run(&format!("analyze {args}"), 2);
    }
}

#[test]
fn skew_and_stray_white_space_are_pointed_out() {
    let (stdout, stderr) = Folder::new().with("ids", "2 \n".repeat(100)).run("analyze --ids ids", 0);
    assert!(stdout.contains("Skewed") && stdout.contains('█'), "{stdout}");
    assert!(stderr.contains("ids: line 1 and 99 more: \"2 \" begins or ends with white space"), "{stderr}");
}

#[test]
fn a_sweep_finds_the_shard_counts_that_are_bad_for_the_ids() {
    let report = Folder::new().json("analyze --generate sequential --count 100001 --sweep 65");
    assert_eq!((&report["total"], &report["verdict"]), (&json!(100_001), &json!("even")));
    assert_eq!((&report["sweep"][63]["shards"], &report["sweep"][63]["verdict"]), (&json!(65), &json!("skewed")));
}

#[test]
fn every_command_warns_of_rewritten_numbers_and_names_a_file_that_is_not_text() {
    let folder = Folder::new().with("ids.csv", "id,n\n9.00001E+13,5\n7,1\n").with("ids.gz", b"\x1F\x8B\x08\0\0\0\0\0");
    for command in ["route", "analyze", "plan --to topology.json"] {
        let (_, stderr) = folder.run(&format!("{command} --ids ids.csv --column id"), 0);
        assert!(stderr.contains("warning: ids.csv: line 2: \"9.00001E+13\" looks like a number"), "{stderr}");
        folder.assert_fails(&format!("{command} --ids ids.gz"), "ids.gz: this is a gz archive");
    }
}
