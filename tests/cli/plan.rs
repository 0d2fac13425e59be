use crate::{Folder, TWO_SHARDS};

fn folder() -> Folder {
    let new = r#"{"shards": [
        {"name": "a", "primary": "127.0.0.1:7001"},
        {"name": "b", "primary": "127.0.0.1:7003"},
        {"name": "c", "primary": "127.0.0.1:7005"}
    ]}"#;
    Folder::new().with("new.json", new)
}

#[test]
fn without_rebalance_it_says_what_that_would_save() {
    let folder = folder();
    assert!((folder.json("plan --to new.json")["moved_fraction"].as_f64().unwrap() - 2.0 / 3.0).abs() < 1e-9);
    let (stdout, _) = folder.run("plan --to new.json", 0);
    assert!(stdout.contains("With --rebalance 33.33% would move") && stdout.contains("Java router"), "{stdout}");
}

#[test]
fn the_moving_topology_moves_the_ids_that_the_plan_counted() {
    let folder = folder().with("ids", (0..3000).map(|id| format!("{id}\n")).collect::<String>());
    let report = folder.json("plan --to new.json --rebalance --ids ids --out moving.json");
    let (routes, _) = folder.run("-t moving.json route --ids ids", 0);
    assert_eq!(report["sample"]["moved"], routes.matches(" -> c\tmoving\n").count());
    assert!((900..1100).contains(&routes.matches("moving").count()));
    assert!(folder.read("moving.json").contains("cart:<id>"));
    folder.assert_fails("-t moving.json plan --to new.json", "moving.json: the current topology is still moving");
}

#[test]
fn the_current_topology_is_never_overwritten() {
    let folder = folder();
    folder.assert_fails("plan --to new.json --out ./topology.json", "would overwrite the current topology");
    assert_eq!(folder.read("topology.json"), TWO_SHARDS);
}
