use crate::Folder;

/// Saves each JSON block under the file name that ends the text before it, and replays each console block.
#[test]
fn the_examples_in_the_planning_page_give_what_it_shows() {
    let parts: Vec<_> = include_str!("../../docs/planning.md").split("```").collect();
    let (mut folder, mut replayed) = (Folder::new(), 0);
    for [text, block] in parts.as_chunks().0 {
        if let Some(json) = block.strip_prefix("json\n") {
            folder = folder.with(text.rsplit('`').nth(1).unwrap(), json);
        }
        for example in block.split("$ shardwise ").skip(1) {
            let (args, shown) = example.split_once('\n').unwrap();
            let (stdout, stderr) = folder.run(args, 0);
            assert_eq!(stdout + &stderr, shown, "{args}");
            replayed += 1;
        }
    }
    assert!(replayed >= 3);
}
