use shardwise::ids::{FileError, IdFile, Layout};

fn read_in_chunks(text: &[u8], layout: &Layout, chunk_size: usize) -> Result<Vec<String>, FileError> {
    let (mut file, mut ids) = (IdFile::new(layout.clone()), Vec::new());
    let mut visit = |id: &[u8], hash| {
        ids.push(String::from_utf8(id.to_vec()).unwrap());
        assert_eq!(hash, shardwise::hash(ids.last().unwrap()));
    };
    text.chunks(chunk_size).try_for_each(|chunk| file.push(chunk, &mut visit))?;
    file.finish(&mut visit)?;
    Ok(ids)
}

fn read(text: &str, layout: &Layout) -> Result<Vec<String>, String> {
    read_in_chunks(text.as_bytes(), layout, 3).map_err(|error| error.to_string())
}

fn column(column: &str) -> Layout {
    Layout::Csv { column: Some(column.into()), has_header: None }
}

#[test]
fn a_table_gives_the_same_ids_however_it_was_saved() {
    for text in [
        "city,id,total\nOslo,007,1\nRome,08,2",
        "\u{feff}city,id,total\r\nOslo,007,1\r\n\r\n,,\r\nRome,08,2\r\n",
        "city;ID;total\rOslo;007;1,5\rRome;08;2,25\r",
        "city\t Id \ttotal\nOslo, Norway\t007\t1\nRome, Italy\t08\t2\n",
        "Orders, May 2026\n\ncity,id,total\nOslo,007,1\nRome,08,2\n",
        "Orders,,\n,,\ncity,id,total\nOslo,007,1\nRome,08,2\n",
        "city, id, total\nOslo, 007, 1\nRome, 08, 2\n",
        "sep=;\ncity;id;total\nOslo;007;1\nRome;08;2\n",
        "\"city\",\"id\",\"total\"\n\"Oslo,\n\"\"N\"\"\",\"007\",1\nRome,08,2\n",
        "city,id,total\nOslo,007,1,\nParis,,3,\nRome,08,2,\n",
    ] {
        for choice in ["id", "2"] {
            assert_eq!(read(text, &column(choice)).unwrap(), ["007", "08"], "column {choice} of {text:?}");
        }
    }
}

#[test]
fn a_name_matches_loosely_unless_a_column_has_it_exactly() {
    assert_eq!(read("n,User Id\n1, 2\n", &column("user_id")).unwrap(), [" 2"]);
    assert_eq!(read("User Id,user_id\n1,2\n", &column("user_id")).unwrap(), ["2"]);
    assert!(read("\n", &column("user_id")).unwrap().is_empty());
}

#[test]
fn a_long_table_is_read_across_chunks() {
    let ids: Vec<_> = (0..20_000).map(|number| format!("用户,{number:07}")).collect();
    let text = ids.iter().fold("n,id\r\n".to_owned(), |text, id| text + "1,\"" + id + "\"\r\n");
    for chunk_size in [7, 4096, usize::MAX] {
        assert_eq!(read_in_chunks(text.as_bytes(), &column("id"), chunk_size).unwrap(), ids);
    }
}

#[test]
fn a_header_is_not_guessed_where_it_could_be_an_id() {
    assert_eq!(read("Oslo,u7\nRome,u8\n", &column("2")).unwrap(), ["u7", "u8"]);
    for title in ["Users", "Exported 2026-05-01\nPage 1"] {
        let text = format!("{title}\nid\n{}", "7\n".repeat(50));
        assert!(read(&text, &column("1")).unwrap_err().contains("could be a header"));
        assert_eq!(read(&text, &column("id")).unwrap().len(), 50);
    }
    let names = "1,name\n2,李娜\n";
    assert_eq!(read(names, &column("2")).unwrap_err(), "line 1: \"name\" could be a header or an id");
    let told = |has_header| Layout::Csv { column: Some("2".into()), has_header: Some(has_header) };
    assert_eq!(read(names, &told(true)).unwrap(), ["李娜"]);
    assert_eq!(read(names, &told(false)).unwrap(), ["name", "李娜"]);
}

#[test]
fn plain_csv_is_not_taken_for_lines() {
    for text in ["id,city\n1,Oslo\n", "Title\n\n1;Oslo\n2;Rome\n", "1\tOslo\n2\tRome", "\"1\"\n\"2\"\n"] {
        assert!(read(text, &Layout::LinesUnlessCsv).unwrap_err().starts_with("this is CSV"), "{text:?}");
        assert!(read(text, &Layout::Lines).is_ok());
    }
    assert_eq!(read("a,b\n\"c\nd\ne;f\n", &Layout::LinesUnlessCsv).unwrap(), ["a,b", "\"c", "d", "e;f"]);
    assert_eq!(read("id\n\"1\"\n2\n", &Layout::Csv { column: None, has_header: None }).unwrap(), ["1", "2"]);
}

#[test]
fn a_broken_table_is_refused_with_its_line() {
    let error = |text: &str, choice| read(text, &column(choice)).unwrap_err();
    assert_eq!(error("a;b\n1;2\n", "id"), "there is no column \"id\"; the first row is \"a\", \"b\"");
    assert!(error("a;b\n1;2\n", "3").starts_with("there is no column 3"));
    assert!(error("a;b\n1;2\n", "0").starts_with("there is no column 0"));
    assert!(error("id,id\n1,2\n", "id").starts_with("columns 1 and 2 both"));
    assert!(error("city,id\r\nOslo,1\r\nRome, Italy,2\r\n", "id").starts_with("line 3: the row has more"));
    assert_eq!(error("id,city\n1,Oslo\n2,\"Rome\n3,Bern\n", "id"), "line 3: a quote is never closed");
    assert!(error(&format!("id\n1\n\"{}", "2\n".repeat(600_000)), "id").starts_with("line 3: a quote is never"));
    let latin1 = read_in_chunks(b"id,city\n1,K\xf6ln\n\xf6,Bern\n", &column("id"), 5);
    assert_eq!(latin1.unwrap_err().to_string(), "line 3: the id is not UTF-8 text");
}

#[test]
fn data_is_not_taken_for_a_header_or_cut_at_the_wrong_separator() {
    assert!(read("uid,role\n3,user\n4,user\n5,admin\n", &column("user")).unwrap_err().contains("no column"));
    assert_eq!(read("Exported,today\nuser,role\n3,admin\n4,guest\n", &column("user")).unwrap(), ["3", "4"]);
    for text in ["007;9,50\n008;1,25\n", "007\tDoe, Jane\n008\tRoe, Joe\n", "id,city\n007,Oslo\n008\n\n"] {
        assert_eq!(read(text, &column("1")).unwrap(), ["007", "008"], "{text:?}");
    }
    assert_eq!(read("id,city\n1,Oslo\n2\n3\n4\n", &column("1")).unwrap(), ["1", "2", "3", "4"]);
    assert_eq!(read("name, id\nann, \"u\"\"1\"\n", &column("id")).unwrap(), ["u\"1"]);
    assert_eq!(read("Report,2024\nemail,name\na@example.org,A\n", &column("email")).unwrap(), ["a@example.org"]);
    assert!(read("1,A,read;write\n2,B,read;list\n", &column("1")).unwrap_err().contains("commas and semicolons"));
    let one_column = Layout::Csv { column: None, has_header: Some(false) };
    assert!(read("Smith, J1\nu2\nu3\nu4\nDoe, J5\n", &one_column).unwrap_err().contains("no column of ids"));
}
