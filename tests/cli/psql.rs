//! Ids as a real `psql` prints them.
#![cfg(unix)]

use crate::Folder;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

const NOBODY: u32 = 65534;
const USERS: &str = "(VALUES (1007, 'ann'), (14, 'Lee, Bo'), (100021, NULL)) AS users (id, login)";

/// A server on loopback, which stops when dropped.
struct Postgres {
    folder: tempfile::TempDir,
    port: String,
}

impl Postgres {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // PostgreSQL refuses to run as root.
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), None).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let server = Self { folder, port };
        run(server.as_owner("initdb").args(["-U", "test", "-E", "UTF8", "--auth=trust", "--no-locale", "--no-sync"]));
        let options = format!("-h 127.0.0.1 -p {} -k '' -F", server.port);
        run(server.as_owner("pg_ctl").args(["start", "--log", "log", "-o", &options]));
        server
    }

    fn as_owner(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.uid(self.folder.path().metadata().unwrap().uid()).current_dir(&self.folder).env("PGDATA", "data");
        command
    }

    fn print(&self, options: &str, query: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-X", "-h", "127.0.0.1", "-p", &self.port, "-U", "test", "-d", "postgres", "-c", query]);
        run(psql.args(options.split_whitespace()).env("LC_ALL", "C").env("PGCLIENTENCODING", "UTF8"))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.as_owner("pg_ctl").args(["stop", "--mode", "immediate"]).output();
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().expect("PostgreSQL's programs are on the PATH; see scripts/with-tools");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_format_gives_the_ids_or_says_what_is_wrong() {
    let postgres = Postgres::start();
    let route = |printed: &str| {
        let folder = Folder::new().with("ids", printed);
        folder.command("route --ids ids").output().unwrap()
    };
    let select = |options, columns| postgres.print(options, &format!("SELECT {columns} FROM {USERS}"));
    let routes = Folder::new().with("ids", "1007\n14\n100021\n").run("route --ids ids", 0).0;

    let copied = postgres.print("", &format!("COPY (SELECT id FROM {USERS} UNION ALL SELECT NULL) TO STDOUT"));
    for (printed, options, message) in [
        (select("-At", "id"), "", ""),
        (select("--csv", "id"), "", "\"id\" is read as the header"),
        (select("--csv", "*"), "--column id", ""),
        (select("-A", "id"), "", "line 5: \"(3 rows)\" is printed around a table"),
        (select("-A", "*"), "--column id", "(3 rows)"),
        (select("-A", "login, id"), "--column id", "line 5: the row has no id"),
        (copied, "", "line 4: \"\\\\N\" marks a missing value"),
    ] {
        let (stdout, stderr) = Folder::new().with("ids", &printed).run(&format!("route --ids ids {options}"), 0);
        assert!(stdout == routes && stderr.contains(message), "{printed}{stdout}{stderr}");
    }
    for style in ["", "-P border=0", "-P border=2", "-P linestyle=unicode -P border=2", "-P title=Users"] {
        for (columns, options) in [("id", ""), ("*", ""), ("*", "--column id")] {
            let folder = Folder::new().with("ids", select(style, columns));
            folder.assert_fails(&format!("route --ids ids {options}"), "psql --csv");
        }
    }
    for style in ["-t", "-A", "-At", "-x", "-xA", "-xt", "-H", "-Az", "-At0", "--csv -t", "-P format=asciidoc"] {
        for columns in ["id", "*"] {
            let printed = select(style, columns);
            let output = route(&printed);
            assert!(output.stdout == routes.as_bytes() || !output.stderr.is_empty(), "hashed in silence:\n{printed}");
        }
    }
}
