use crate::Folder;

#[test]
fn check_accepts_a_valid_file_and_names_the_fault_in_another() {
    let folder = Folder::new().with("bad.json", r#"{"shards": [{"name": "a", "primary": "127.0.0.1:0"}]}"#);
    assert_eq!(folder.run("check", 0).0, "topology.json is valid: modulo over a, b\n");
    assert_eq!(folder.json("check")["shards"], 2);
    folder.assert_fails("-t bad.json check", "$.shards[0].primary");
    folder.assert_fails("-t absent.json check", "cannot read absent.json");
}
