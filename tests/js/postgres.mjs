import { chownSync } from "node:fs";
import { freePort, run, temporaryFolder } from "./support.mjs";

const NOBODY = 65534;

/** Starts PostgreSQL on loopback until the test ends, and gives a function that runs psql on it. */
export async function startPostgres(t) {
  const [cwd, port] = [temporaryFolder(), await freePort()];
  // PostgreSQL refuses to run as root.
  const uid = process.getuid() || NOBODY;
  chownSync(cwd, uid, -1);
  const asOwner = (program, ...args) => run(program, ["-D", "data", ...args], { cwd, uid });
  await asOwner("initdb", "-U", "test", "--auth=trust", "--no-locale", "--no-sync");
  await asOwner("pg_ctl", "start", "--log", "log", "-o", `-h 127.0.0.1 -p ${port} -k '' -F`);
  t.after(() => asOwner("pg_ctl", "stop", "--mode", "immediate"));
  const server = ["-X", "-h", "127.0.0.1", "-p", port, "-U", "test", "-d", "postgres"];
  return (...args) => run("psql", [...server, ...args], { env: { ...process.env, LC_ALL: "C" } });
}
