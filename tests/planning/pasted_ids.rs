//! What tools print around ids, and what spreadsheets do to them.

use shardwise::ids::{Doubt, FileError, IdFile, Layout};

const IDS: [&str; 3] = ["1007", "1014", "1021"];

struct Reading {
    ids: Vec<String>,
    header: Option<String>,
    /// Each warning's code, first line and count.
    doubts: Vec<(Doubt, u64, u64)>,
}

fn read(text: impl AsRef<[u8]>, layout: Layout) -> Result<Reading, FileError> {
    let (mut file, mut ids) = (IdFile::new(layout), Vec::new());
    let mut visit = |id: &[u8], hash| {
        ids.push(String::from_utf8(id.to_vec()).unwrap());
        assert_eq!(hash, shardwise::hash(ids.last().unwrap()));
    };
    text.as_ref().chunks(5).try_for_each(|chunk| file.push(chunk, &mut visit))?;
    file.finish(&mut visit)?;
    let doubts = file.warnings().iter().map(|warning| (warning.code, warning.line, warning.count)).collect();
    Ok(Reading { ids, header: file.header().map(str::to_owned), doubts })
}

fn pasted(text: &str) -> Reading {
    read(text, Layout::LinesUnlessCsv).unwrap()
}

fn column(text: &str, name: &str) -> Reading {
    read(text, Layout::Csv { column: Some(name.into()), has_header: None }).unwrap()
}

#[test]
fn a_printed_table_or_wrapped_lines_are_refused_with_the_way_out() {
    for (text, cause) in [
        (
            "+------+\n| id   |\n+------+\n| 1007 |\n| 1014 |\n+------+\n2 rows in set (0.01 sec)\n",
            "line 1 is the border",
        ),
        ("┌──────┐\n│  id  │\n├──────┤\n│ 1007 │\n└──────┘\n", "line 1 is the border"),
        ("| id | city |\n|:---|---:|\n| 1007 | Oslo |\n", "line 2 is the border"),
        ("'1007'\n'1014'\n", "as in '…'"),
        ("id\n'1007',\n'1014',\n'1021'\n", "line 2: most lines have marks around them, as in '…',"),
        ("1007,\n1014,\n1021\n", "as in …,"),
        (" 9) \"1007\"\n10) \"1014\"\n", "as in 9) \"…\""),
        ("- 1007\n- 1014\n", "as in - …"),
        ("[\n  \"1007\",\n  \"1014\"\n]\n", "this is JSON"),
        ("{\"password\": \"hunter2\"}", "this is JSON"),
    ] {
        let message = read(text, Layout::LinesUnlessCsv).err().expect(text).to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{text:?}: {message}");
        let exact = read(text, Layout::Lines).unwrap();
        assert_eq!((exact.ids, exact.doubts), (text.lines().map(str::to_owned).collect(), vec![]));
        let streamed = read(text, Layout::LinesWithWarnings).unwrap();
        assert!(streamed.ids.len() == text.lines().count() && !streamed.doubts.is_empty(), "{text:?}");
    }
}

#[test]
fn a_header_that_names_ids_is_no_id_and_the_guess_can_be_overridden() {
    for header in ["id", "user_id", "User ID", "customerId", "UserID", "u.uid", "Email"] {
        let text = format!("{header}\n1007\n1014\n1021\n");
        let reading = pasted(&text);
        assert_eq!((reading.header.as_deref(), reading.doubts), (Some(header), vec![]));
        assert_eq!(reading.ids, IDS);
        assert_eq!(read(text, Layout::OneColumn { has_header: false }).unwrap().ids[0], header);
    }
    for word in ["admin", "david", "VALID", "用户"] {
        let text = format!("{word}\n1007\n1014\n1021\n");
        assert_eq!((pasted(&text).ids.len(), pasted(&text).doubts), (4, vec![(Doubt::Stray, 1, 1)]));
        assert_eq!(read(text, Layout::OneColumn { has_header: true }).unwrap().ids, IDS);
    }
    assert_eq!(read("id\n\"1007\"\n\"1014\"\n\"1021\"\n", Layout::OneColumn { has_header: true }).unwrap().ids, IDS);
    assert_eq!(read("a, b\n\"c\nd\ne\n", Layout::OneColumn { has_header: false }).unwrap().ids.len(), 4);
}

#[test]
fn what_is_certainly_no_id_is_left_out_with_a_warning() {
    for (reading, doubt) in [
        (column("id,plan\n1007,a\nNULL,a\n1014,b\n\\N,b\n1021,a\n", "id"), (Doubt::Null, 3, 2)),
        (column("1007\n(null)\n1014\n#N/A\n1021\n", "1"), (Doubt::Null, 2, 2)),
        (pasted("1007\nNone\n1014\n1021\n(nil)"), (Doubt::Null, 2, 2)),
        (column("id,plan\n1007,a\n,a\n1014,b\n1021,a\n", "id"), (Doubt::NoId, 3, 1)),
        (column("```csv\nid,plan\n1007,a\n1014,b\n1021,a\n```\n", "1"), (Doubt::Decoration, 6, 1)),
        (pasted("```\n1007\n1014\n1021\n```"), (Doubt::Decoration, 1, 2)),
        (column("id|login\n1007|a\n1014|b\n1021|c\n(3 rows)\n", "id"), (Doubt::Decoration, 5, 1)),
        (column("id,plan\n--,----\n1007,a\n1014,b\n1021,a\n\n(3 rows affected)\n", "id"), (Doubt::Decoration, 2, 2)),
        (column("\u{feff}id,plan\n1007,a\n\u{feff}id,plan\n1014,b\n1021,a\n", "id"), (Doubt::RepeatedHeader, 3, 1)),
    ] {
        assert_eq!((reading.ids, reading.doubts), (IDS.map(str::to_owned).to_vec(), vec![doubt]));
    }
}

#[test]
fn joined_files_lose_their_byte_order_marks() {
    let text = "\u{feff}1007\r\n\u{feff}1014\r\n\u{feff}\r\n1021\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for reading in [pasted(text), column(text, "1"), read(utf16, Layout::LinesWithWarnings).unwrap()] {
        assert_eq!((reading.ids, reading.doubts), (IDS.map(str::to_owned).to_vec(), vec![]));
    }
    assert_eq!(pasted("1007\n1014\u{feff}1021\n").doubts, [(Doubt::Divided, 2, 1)]);
}

#[test]
fn an_odd_line_is_hashed_with_a_warning_however_far_down_it_is() {
    let numbers: String = (1..=30_000).map(|number| format!("{number}\n")).collect();
    for (line, doubt) in [
        ("9.00001E+13", Doubt::FormattedNumber),
        ("9,00001E+13", Doubt::FormattedNumber),
        ("1007.0", Doubt::FormattedNumber),
        ("1,007", Doubt::FormattedNumber),
        ("1\u{a0}007\u{a0}014", Doubt::FormattedNumber),
        ("'007", Doubt::Wrapped),
        ("=\"007\"", Doubt::Wrapped),
        ("1007\u{a0}", Doubt::Padded),
        ("Time: 0.3 ms", Doubt::Divided),
        ("1007|ann", Doubt::Divided),
        ("Total", Doubt::Stray),
        ("2026-05-01", Doubt::Stray),
    ] {
        let reading = pasted(&format!("{numbers}{line}\n7\n"));
        assert_eq!((&*reading.ids[30_000], reading.doubts), (line, vec![(doubt, 30_001, 1)]));
    }
    let sheet = column("id,spent\n9.00001E+13,5\n9.00002E+13,7\nTotal,12\n", "id");
    assert_eq!(sheet.doubts, [(Doubt::FormattedNumber, 2, 2), (Doubt::Stray, 4, 1)]);
    assert_eq!(pasted("1790123456789010000\n1790123456789370000\n").doubts, [(Doubt::RoundedNumber, 1, 2)]);
    assert_eq!(column("id,n\nu1,1\nu2,1\nu3,1\nGrand total,3\n", "id").doubts, [(Doubt::Stray, 5, 1)]);
}

#[test]
fn ordinary_ids_draw_no_warning() {
    let kinds: [fn(&mut fastrand::Rng) -> String; 10] = [
        |rng| rng.u64(..).to_string(),
        |rng| rng.u64(10u64.pow(15)..10u64.pow(16)).to_string(),
        |rng| rng.i16(..).to_string(),
        |rng| format!("{:08x}", rng.u32(..)),
        |rng| (0..22).map(|_| rng.alphanumeric()).collect(),
        |rng| (0..rng.usize(5..12)).map(|_| rng.lowercase()).collect(),
        |rng| format!("{}.{}@example.org", rng.lowercase(), rng.alphanumeric()),
        |rng| format!("+47{}", rng.u32(10_000_000..99_999_999)),
        |rng| format!("127.{}.{}.{}", rng.u8(..), rng.u8(..), rng.u8(..)),
        |rng| (0..3).map(|_| rng.char('ぁ'..='龥')).collect(),
    ];
    for (seed, kind) in (1..).zip(kinds) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for count in [3, 100, 3000] {
            let ids: Vec<_> = (0..count).map(|_| kind(&mut rng)).collect();
            let reading = pasted(&ids.join("\n"));
            assert_eq!(reading.doubts, [], "{count} ids such as {}", ids[0]);
            assert_eq!(reading.ids, ids);
        }
    }
    assert_eq!(column("id\nauth0|17\nauth0|18\n", "1").ids, ["auth0|17", "auth0|18"]);
    assert_eq!(column("auth0|17,Oslo\nauth0|18,Rome\n", "1").doubts, []);
}

#[test]
fn the_limit_on_cells_is_exact_and_named() {
    let table = |cells: usize| format!("id{0}\n7{0}\n", ",x".repeat(cells - 1));
    assert_eq!(column(&table(16_384), "id").ids, ["7"]);
    for layout in [Layout::LinesUnlessCsv, Layout::Csv { column: Some("id".into()), has_header: None }] {
        let message = read(table(16_385), layout).err().unwrap().to_string();
        assert!(message.starts_with("line 1: the row has more than the limit of 16384 cells"), "{message}");
    }
}

#[test]
fn only_exact_lines_may_hold_a_zero_byte() {
    assert_eq!(read("a\0b\n\0\n", Layout::Lines).unwrap().ids, ["a\0b", "\0"]);
    assert!(matches!(read("a\0b\n\0\n", Layout::LinesUnlessCsv), Err(FileError::Text(_))));
}
